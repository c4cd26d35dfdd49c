"""Dataset coverage, and the case id format that records which coverage target a case was generated for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlflow_prompteval.core import Case, to_text
from mlflow_prompteval.graders.conditions import Condition

from .eval_spec import EvalSpec

BASE_CASE_TYPES = ("simple", "complex", "edge")
_NUMBERED_CASE_ID = re.compile(r"(?:[A-Za-z]+[-_])?([0-9]{1,7})(?:$|[-_](.*))")


@dataclass(frozen=True)
class ConditionBranch:
    """The true or the false branch of a grader's `if` condition."""

    condition: Condition
    expected_result: bool

    def matches_case(self, case: Case) -> bool:
        with suppress(ValueError):  # validation reports a condition that cannot be evaluated
            return self.condition.matches_case(case) == self.expected_result
        return False

    def __str__(self) -> str:
        return f"`{self.condition.text}` is {str(self.expected_result).lower()}"


@dataclass(frozen=True)
class Coverage:
    """Each value is a case count."""

    targets: dict[str, int]  # by coverage target: a base case type or a grader name
    branches: dict[ConditionBranch, int]
    categories: dict[str, int]

    @property
    def uncovered_branches(self) -> list[ConditionBranch]:
        return [branch for branch, count in self.branches.items() if not count]

    def to_dict(self) -> dict[str, dict[str, int]]:
        branches = {str(branch): count for branch, count in self.branches.items()}
        return {"aims": self.targets, "branches": branches, "categories": self.categories}


def compute_coverage(eval_spec: EvalSpec, cases: Sequence[Case]) -> Coverage:
    suffixes = [f"{match[2]}-" for case in cases if (match := _NUMBERED_CASE_ID.match(case.id)) and match[2]]
    targets = [*BASE_CASE_TYPES, *(requirement.name for requirement in eval_spec.requirements)]
    prefixes = {target: f"{_slugify_text(target)}-" for target in targets}
    branches = [ConditionBranch(condition, result) for condition in eval_spec.conditions for result in (True, False)]
    categories = Counter(to_text(case.columns.get("category")) for case in cases)
    return Coverage(
        {target: sum(suffix.startswith(prefix) for suffix in suffixes) for target, prefix in prefixes.items()},
        {branch: sum(map(branch.matches_case, cases)) for branch in branches},
        {seed.category: categories[seed.category] for seed in eval_spec.config.generation.seeds},
    )


def parse_case_number(case: Case) -> int:
    """Return 3 for `case-003-edge` or `task-0003`, and 0 for an id with no number."""
    return int(match[1]) if (match := _NUMBERED_CASE_ID.match(case.id)) else 0


def get_max_case_number(cases: Iterable[Case]) -> int:
    return max(map(parse_case_number, cases), default=0)


def build_case_id(number: int, coverage_target: str, title: str) -> str:
    """`title` is model output, so it is reduced to characters that are safe in a directory name."""
    prefix = _slugify_text(coverage_target)
    return "-".join(filter(None, [f"case-{number:03}", prefix, _slugify_text(title).removeprefix(f"{prefix}-")]))


def _slugify_text(text: str) -> str:
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return "-".join(re.findall(r"[a-z0-9]+", ascii_text)[:6])[:40].rstrip("-")
