"""Applies the `tools` and `conversation` settings to the targets of a job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.core import Case, Prompt, TargetKind, Trajectory, UsageError, compute_digest, format_suggestion
from mlflow_prompteval.models import ModelPool

from .conversation import ConversationTarget
from .function import accepts_render, get_code_digest
from .prompt import PromptTarget
from .target import Target, TargetCall
from .tool_functions import ToolFunctions
from .tool_loop import ToolLoopTarget
from .toolbox import Toolbox


@dataclass(frozen=True)
class InteractiveTarget:
    """A tool loop or a conversation, with the settings that make it part of a variant."""

    name: str
    kind: TargetKind
    tool_loop: ToolLoopTarget | None
    conversation: ConversationTarget | None
    settings: Mapping[str, str]  # by their key path in eval.yaml
    code_digest: str  # covers `settings` too
    accepts_render: bool

    @property
    def columns(self) -> dict[str, str]:
        """The columns that drive the interaction, by the key that names them. They are not the prompt's input."""
        keys = ("tools.results", "conversation.turns", "conversation.goal")
        return {key: self.settings[key] for key in keys if key in self.settings}

    def validate_cases(self, prompt: Prompt, cases: Sequence[Case]) -> None:
        known_columns = dict.fromkeys(*case.columns for case in cases)
        for key, column in self.columns.items():
            if column not in known_columns:
                raise UsageError(f"{key}: no case has a column '{column}'. {format_suggestion(column, known_columns)}")
        if self.tool_loop:
            self.tool_loop.toolbox.validate_tools(prompt, cases)
        elif self.kind == "model" and prompt.settings.tools:
            raise UsageError("conversation: the prompt defines tools, whose calls need results. Add `tools`.")
        if self.conversation:
            self.conversation.validate_cases(cases)
        elif prompt.settings.tools and prompt.has_prefill:
            raise UsageError("tools: a tool loop cannot continue a prefill. End the prompt with a user message.")

    async def run_case(self, call: TargetCall) -> Trajectory:
        target = self.conversation or self.tool_loop
        assert target is not None
        return await target.run_case(call)


def add_interaction(target: Target, config: Config, functions: ToolFunctions | None, models: ModelPool) -> Target:
    """`tools` applies to models only, since a function runs its own. Nothing applies to a recording."""
    tool_loop = conversation = None
    settings: dict[str, object] = {}
    if config.tools and isinstance(target, PromptTarget):
        toolbox = Toolbox(functions, config.tools.results, models.job)
        tool_loop = ToolLoopTarget(target.name, target.model, toolbox, config.tools.max_steps)
        settings |= {f"tools.{key}": value for key, value in config.tools}
        settings |= {"tools.functions": functions.name, "tools.code_digest": functions.code_digest} if functions else {}
    if config.conversation and target.kind != "recording":
        simulator_model = models.get_model(config.models.judge) if config.conversation.goal else None
        conversation = ConversationTarget(tool_loop or target, config.conversation, simulator_model)
        settings |= {f"conversation.{key}": value for key, value in config.conversation}
        settings["conversation.simulator"] = simulator_model and simulator_model.name
    if not settings:
        return target
    params = {key: str(value) for key, value in settings.items() if value is not None}
    code_digest = compute_digest([params, get_code_digest(target)])
    return InteractiveTarget(
        target.name, target.kind, tool_loop, conversation, params, code_digest, accepts_render(target)
    )


def get_target_settings(target: Target) -> Mapping[str, str]:
    return target.settings if isinstance(target, InteractiveTarget) else {}
