"""The differences between two versions of a suite: its cases, its graders and its gate."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from mlflow_prompteval.core import Case, format_plural
from mlflow_prompteval.core.text import normalize_values

MAX_LISTED_IDS = 40


@dataclass(frozen=True)
class SuiteChange:
    """How the suite differs from the suite at the baseline's commit.

    Attributes:
        digest: The value of `gate.accept_suite_change` that accepts this change.
        accepted: Whether the config has that value.
        added_cases, removed_cases: Case ids.
        edited_expected, emptied_expected: The ids of cases whose expected value was edited or emptied.
        edited_cases: The ids of cases with an edit to an input or another column.
        lost_critical: The ids of cases that are no longer critical.
        graders, limits: A sentence for each change to a grader, and to the gate or `slices`.
        targets: A sentence for each target that a recording replaced, so that it is no longer run.
        error: Why the earlier suite could not be read, in which case the lists are incomplete.
    """

    digest: str
    accepted: bool = False
    added_cases: Sequence[str] = ()
    removed_cases: Sequence[str] = ()
    edited_expected: Sequence[str] = ()
    emptied_expected: Sequence[str] = ()
    edited_cases: Sequence[str] = ()
    lost_critical: Sequence[str] = ()
    graders: Sequence[str] = ()
    limits: Sequence[str] = ()
    targets: Sequence[str] = ()
    error: str | None = None

    def describe_changes(self) -> list[str]:
        """Return a sentence for each change that can hide a regression. Added cases cannot."""
        ids_by_template = {
            "Removed {}": self.removed_cases,
            "Edited the expected value of {}": self.edited_expected,
            "Emptied the expected value of {}": self.emptied_expected,
            "Edited the inputs or other columns of {}": self.edited_cases,
            "Removed the critical mark of {}": self.lost_critical,
        }
        sentences = [
            f"{template.format(format_plural(len(ids), 'case'))}: {_format_ids(ids)}."
            for template, ids in ids_by_template.items()
            if ids
        ]
        errors = [f"The earlier suite cannot be read: {self.error}"] if self.error else []
        return [*sentences, *self.graders, *self.limits, *self.targets, *errors]

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}


def diff_cases(old_cases: Sequence[Case], new_cases: Sequence[Case]) -> dict[str, Any]:
    """Return the fields of `SuiteChange` that list case ids."""
    old_by_id, new_by_id = ({case.id: case for case in cases} for cases in (old_cases, new_cases))
    pairs = [(old, new) for old in old_cases if (new := new_by_id.get(old.id)) and old != new]
    relabelled = [new for old, new in pairs if old.expected is not None and not has_same_expected(old, new)]
    return {
        "added_cases": [case.id for case in new_cases if case.id not in old_by_id],
        "removed_cases": [case.id for case in old_cases if case.id not in new_by_id],
        "edited_expected": [case.id for case in relabelled if case.expected is not None],
        "emptied_expected": [case.id for case in relabelled if case.expected is None],
        "edited_cases": [old.id for old, new in pairs if not has_columns_of(new, old)],
        "lost_critical": [old.id for old, new in pairs if old.critical and not new.critical],
    }


def diff_settings(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield `KEY from OLD to NEW` for each differing value, with the keys of nested mappings joined by dots."""
    for key in {**old, **new}:
        old_value, new_value = old.get(key), new.get(key)
        if isinstance(old_value, Mapping) and isinstance(new_value, Mapping):
            yield from diff_settings(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value:
            yield f"{prefix}{key} from {_format_setting(old_value)} to {_format_setting(new_value)}"


def has_same_expected(old: Case, new: Case) -> bool:
    return normalize_values({"": old.expected}) == normalize_values({"": new.expected})


def has_columns_of(case: Case, other: Case) -> bool:
    """Return whether `case` has all the inputs and annotations of `other`, ignoring differences of file format."""
    values, other_values = (normalize_values({**item.inputs, **item.annotations}) for item in (case, other))
    return other_values.items() <= values.items()


def _format_setting(value: object) -> str:
    return "unset" if value is None else f"{value:g}" if isinstance(value, float) else f"{value!r:.200}"


def _format_ids(ids: Sequence[str]) -> str:
    omitted_count = len(ids) - MAX_LISTED_IDS
    return ", ".join(ids[:MAX_LISTED_IDS]) + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
