from collections.abc import Callable
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

from mlflow_prompteval.config.eval_config import DEFAULT_TIMEOUT_SECONDS, Config
from mlflow_prompteval.core import compute_digest, parse_target_name
from mlflow_prompteval.models import ModelPool

from .function import FunctionTarget
from .function.checkpoint import Checkpoint
from .function.invocation import InProcessExecutor
from .function.worker import Checkout, WorkerExecutor, WorkerSpec
from .interaction import add_interaction
from .prompt import PromptTarget
from .recording import RecordedTarget
from .target import Target
from .tool_functions import ToolFunctions

type TargetSpec = str | Callable[..., Any]


class TargetPool:
    """The targets of one job, each created once. With `checkout`, `root` is inside it and all code comes from it."""

    def __init__(
        self,
        root: Path,
        models: ModelPool,
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
        checkout: Checkout | None = None,
        config: Config | None = None,  # for `tools` and `conversation`
    ) -> None:
        self._root, self._models, self._config = root, models, config
        self._timeout_seconds, self._checkout = timeout_seconds, checkout
        self._targets: dict[object, Target] = {}
        self._function_targets: list[FunctionTarget] = []
        models.job.exit_stack.callback(self.close)

    def get_target(self, spec: TargetSpec) -> Target:
        """Raises `TargetLoadError` if the code of a `python:` target cannot be loaded."""
        key = spec if isinstance(spec, str) else id(spec)
        if key not in self._targets:
            target = self._create_target(spec)
            if self._config:
                functions = self._tool_functions if target.kind == "model" else None
                target = add_interaction(target, self._config, functions, self._models)
            self._targets[key] = target
        return self._targets[key]

    def discard_checkpoints(self) -> None:
        """Call this once a run is logged, so that the next run calls its functions again."""
        for target in self._function_targets:
            target.discard_checkpoint()

    def close(self) -> None:
        """Stop the worker processes. Closing the `ModelPool` does this too."""
        for target in self._function_targets:
            target.close()
        if functions := vars(self).get("_tool_functions"):  # without loading them
            functions.executor.close()

    @cached_property
    def _tool_functions(self) -> ToolFunctions | None:
        if not (self._config and self._config.tools and (functions := self._config.tools.functions)):
            return None
        if not isinstance(functions, str):
            return ToolFunctions.from_callables(functions)
        location = f"{functions.removeprefix('python:')}:"
        spec = WorkerSpec(location, self._root.resolve(), self._timeout_seconds, self._checkout, is_tool_module=True)
        return ToolFunctions.from_module(spec)

    def _create_target(self, spec: TargetSpec) -> Target:
        if callable(spec):
            name = self._generate_function_name(spec)
            self._function_targets.append(FunctionTarget(name, InProcessExecutor(name, spec), self._models.job))
            return self._function_targets[-1]
        match parse_target_name(spec):
            case "function", location:
                self._function_targets.append(self._create_worker_target(location))
                return self._function_targets[-1]
            case "recording", column:
                return RecordedTarget(spec, column)
            case _:
                return PromptTarget(spec, self._models.get_model(spec))

    def _create_worker_target(self, location: str) -> FunctionTarget:
        job, root = self._models.job, self._root.resolve()
        spec = WorkerSpec(location, root, self._timeout_seconds, self._checkout)
        executor = WorkerExecutor(spec)
        source = self._checkout.revision if self._checkout else str(root)
        file_name = f"{compute_digest([source, location, executor.code_digest])}.jsonl"
        checkpoint = Checkpoint(job.cache.path.parent / "checkpoints" / file_name, job.cache.fresh)
        return FunctionTarget(spec.name, executor, job, self._timeout_seconds, checkpoint)

    def _generate_function_name(self, function: Callable[..., Any]) -> str:
        """Runs are keyed by their target's name, so two lambdas, or two closures of one factory, need one each."""
        function = getattr(function, "func", function)  # of a partial
        base_name = f"python:{getattr(function, '__name__', type(function).__name__)}"
        used_names = {target.name for target in self._targets.values()}
        names = (f"{base_name}-{number}" if number > 1 else base_name for number in count(1))
        return next(name for name in names if name not in used_names)
