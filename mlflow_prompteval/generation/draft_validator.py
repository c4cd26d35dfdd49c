"""Accepts or rejects generated cases. Rejection reasons are sent to the model, so they are part of cache keys."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import PurePosixPath

from mlflow_prompteval.config import parse_yaml
from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.datasets import load_dataset
from mlflow_prompteval.datasets.duplicates import DuplicateIndex

from .case_checks import build_deduplication_case, find_explicit_leaks, is_empty, is_filler
from .eval_spec import EvalSpec
from .plan import CaseSlot
from .response_schema import CaseDraft, ResponseSchema


class DraftValidator:
    """Each accepted draft is added to the duplicate index."""

    def __init__(self, eval_spec: EvalSpec, existing_cases: Iterable[Case]) -> None:
        self._eval_spec = eval_spec
        self._duplicate_index = DuplicateIndex(build_deduplication_case(eval_spec, case) for case in existing_cases)

    def get_rejection_reason(
        self, schema: ResponseSchema, draft: CaseDraft, slot: CaseSlot, require_branch: bool
    ) -> str | None:
        """Return None to accept `draft`. With `require_branch`, a draft that misses `slot.branch` is rejected."""
        if schema.copies_description(draft):
            return "a field copies its description"
        allow_empty_inputs = slot.coverage_target == "edge" and not self._eval_spec.input_file
        if reason := _find_draft_error(self._eval_spec, draft, allow_empty_inputs):
            return reason
        if require_branch and slot.branch and not slot.branch.matches_case(draft.case):
            return f"it is not one where {slot.branch}"
        optional_paths = self._eval_spec.optional_companion_paths
        files = {name: text.encode() for name, text in draft.files.items() if name not in optional_paths}
        key_case = build_deduplication_case(self._eval_spec, draft.case, files)
        return None if not key_case.inputs or self._duplicate_index.add_case(key_case) else "it repeats another case"


def _find_draft_error(eval_spec: EvalSpec, draft: CaseDraft, allow_empty_inputs: bool) -> str | None:
    case = draft.case
    values = [*case.inputs.values(), *draft.files.values()]
    if not case.inputs or (all if allow_empty_inputs else any)(map(is_empty, values)):
        return "an input is empty"
    if any(map(is_filler, values)):
        return "an input is filler"
    if any(find_explicit_leaks(eval_spec, case)):
        return "an input gives the answer away"
    directories = {parent.as_posix() for name in draft.files for parent in PurePosixPath(name).parents}
    if directories & draft.files.keys():
        return "a file has the name of a folder"
    for name in eval_spec.companion_paths if eval_spec.has_case_directories else ():
        if name.rstrip("/") not in {*directories, *draft.files}:
            return f"it has no {name}"
    try:
        parse_yaml(draft.files.get("answers.yaml", ""), "answers.yaml")
        anonymous_case = replace(case, id="new")  # a fixed id, so that equal reasons are counted together
        [loaded_case] = load_dataset([anonymous_case], eval_spec.config.dataset, eval_spec.variables).cases
        for grader in eval_spec.graders:
            grader.is_applicable(anonymous_case)
    except UsageError as error:
        return str(error).splitlines()[0].rpartition("case new: ")[2]
    return None if loaded_case.inputs == case.inputs else "an input names a file"
