from dataclasses import dataclass, replace

from mlflow_prompteval.core import Case, Prompt, Request
from mlflow_prompteval.targets import InteractiveTarget, Target, accepts_render, render_partially


@dataclass(frozen=True)
class Variant:
    """One prompt version on one target."""

    label: str
    prompt: Prompt
    target: Target
    baseline: str | None = None  # the label of the variant that it is compared with; a baseline has its own label
    recorded_columns: frozenset[str] = frozenset()  # the job's recorded outputs, which are never inputs
    prompt_label: str = ""  # the part of `label` that names the prompt
    is_external: bool = False  # a baseline from a commit, a stored run or the registry
    case_ids: frozenset[str] | None = None  # the only cases that a variant of stored outputs has
    code_digest: str | None = None  # of its code, tools or recorded outputs; None for a single call to a model
    code_commit: str | None = None  # the commit that has exactly this code, if one does

    def has_case(self, case: Case) -> bool:
        return self.case_ids is None or case.id in self.case_ids

    def get_input_names(self, case: Case) -> tuple[str, ...]:
        if self.prompt.variables:  # without those that a function supplies at run time
            return tuple(name for name in self.prompt.variables if name in case.inputs)
        interaction_columns = self.target.columns.values() if isinstance(self.target, InteractiveTarget) else ()
        return tuple(name for name in case.inputs if name not in (*self.recorded_columns, *interaction_columns))

    def build_request(self, case: Case) -> Request:
        """For a conversation, return only the prompt's own messages, of which there may be none."""
        add_user_message = not (isinstance(self.target, InteractiveTarget) and self.target.conversation)
        if self.prompt.variables and accepts_render(self.target):
            return render_partially(self.prompt, case, add_user_message=add_user_message)
        if self.prompt.variables or not add_user_message:
            return self.prompt.render_request(case, add_user_message=add_user_message)
        inputs = {name: case.inputs[name] for name in self.get_input_names(case)}
        # Functions and recordings read the case themselves, so they need no single input.
        if len(inputs) != 1 and self.target.kind != "model":
            inputs = {"inputs": inputs}
        return replace(self.prompt.render_request(Case(inputs, id=case.id)), case=case)
