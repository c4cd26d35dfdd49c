"""A baseline, and the rule that selects which of its variants a candidate replaced."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from mlflow_prompteval.core import Prompt
from mlflow_prompteval.evaluation import Variant
from mlflow_prompteval.targets import Target

from .revision import Revision

# The state of everything besides the prompt and the target's name: code, tools, conversation and recorded outputs.
# It is unknown if only files changed that the code does not visibly refer to.
type CodeStatus = Literal["same", "unknown", "changed"]


@dataclass(frozen=True, eq=False)
class EarlierVariant:
    """A variant of a commit or a stored run. Its target is created only if a candidate is compared with it."""

    prompt_label: str
    prompt: Prompt
    target_name: str
    create_target: Callable[[], Target]
    code_status: CodeStatus = "same"
    code_digest: str | None = None
    code_commit: str | None = None
    case_ids: frozenset[str] | None = None  # the only cases that it has outputs for, if it cannot produce more

    def compare_with(self, variant: Variant) -> CodeStatus:
        is_same = (self.prompt.digest, self.target_name) == (variant.prompt.digest, variant.target.name)
        return self.code_status if is_same else "changed"


@dataclass(frozen=True)
class Baseline:
    label: str
    description: str
    variants: Sequence[EarlierVariant]
    revision: Revision | None = None  # set if the candidate must also pass that revision's suite
    is_informational: bool = False  # The comparison does not affect the gate.

    def find_counterpart(self, candidate: Variant, candidates: Sequence[Variant]) -> EarlierVariant:
        """Return the variant that `candidate`, one of `candidates`, replaced."""
        old_labels = [variant.prompt_label for variant in self.variants]
        label = _find_replaced(candidate.prompt_label, [variant.prompt_label for variant in candidates], old_labels)
        if label != candidate.prompt_label:  # The prompt may only have a new label.
            same_prompts = (variant for variant in self.variants if variant.prompt.digest == candidate.prompt.digest)
            label = next((variant.prompt_label for variant in same_prompts), label)
        by_name = {variant.target_name: variant for variant in self.variants if variant.prompt_label == label}
        names = [variant.target.name for variant in candidates if variant.prompt_label == candidate.prompt_label]
        return by_name[_find_replaced(candidate.target.name, names, list(by_name))]

    def compare_with(self, candidates: Sequence[Variant]) -> set[CodeStatus]:
        return {self.find_counterpart(candidate, candidates).compare_with(candidate) for candidate in candidates}


def _find_replaced(name: str, current_names: Sequence[str], old_names: Sequence[str]) -> str:
    """The added names replace the removed names, in order. Any further one is compared with the first old name."""
    if name in old_names:
        return name
    added_names = [current for current in dict.fromkeys(current_names) if current not in old_names]
    removed_names = [old for old in dict.fromkeys(old_names) if old not in current_names]
    return dict(zip(added_names, removed_names, strict=False)).get(name, old_names[0])
