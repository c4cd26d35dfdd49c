"""The `mlflow.model_evaluator` entry point. MLflow loads it for every evaluation, so its import must be fast."""

from typing import Any

lazy from mlflow_prompteval.integrations.mlflow.model_evaluation import evaluate_model


class Evaluator:
    """Implements `mlflow.models.evaluate(..., evaluators="prompteval", evaluator_config={"graders": [...]})`."""

    _was_queried = False

    def can_evaluate(self, *, evaluator_config: dict[str, Any] | None = None, **_: Any) -> bool:
        # MLflow creates an instance per evaluation and calls this just before `evaluate`. Only if `evaluators` is None
        # does it also make an earlier call, to select from all plugins. So a second call means that this evaluator
        # was not requested by name, and it must then be skipped unless `graders` is set.
        is_first_call, self._was_queried = not self._was_queried, True
        return is_first_call or "graders" in (evaluator_config or {})

    def evaluate(self, **arguments: Any) -> Any:
        return evaluate_model(**arguments)
