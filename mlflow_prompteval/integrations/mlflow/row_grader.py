"""Grades rows for MLflow, which calls a scorer from many threads and has no teardown hook."""

from importlib import import_module
from pathlib import Path

from anyio.from_thread import BlockingPortalProvider

from mlflow_prompteval.core import Case, Grade, GraderError, Trajectory, parse_target_name
from mlflow_prompteval.graders import Grader, GraderContext, grade_trajectory
from mlflow_prompteval.models import ModelPool
from mlflow_prompteval.models.names import resolve_provider
from mlflow_prompteval.models.providers.hosted import HostedProvider


def _import_provider_sdk(model_name: str, root: Path) -> None:
    """`mlflow.genai.evaluate` hooks the first import of each SDK, with a loader that Python 3.15 cannot call."""
    if parse_target_name(model_name).kind == "model":
        provider = resolve_provider(model_name, root)
        if isinstance(provider, HostedProvider):
            import_module(provider.sdk_name)


class RowGrader:
    """Concurrent rows share one ModelPool, so a judge has one rate limiter and a local model is loaded once."""

    def __init__(self, grader: Grader, root: Path) -> None:
        self._grader, self._root = grader, root
        self._portal_provider = BlockingPortalProvider()
        self._active_row_count = 0
        if grader.info.judge:
            _import_provider_sdk(grader.info.judge, root)

    def grade_row(self, case: Case, trajectory: Trajectory) -> Grade | None:
        with self._portal_provider as portal:
            return portal.call(self._grade_row_async, case, trajectory)

    async def _grade_row_async(self, case: Case, trajectory: Trajectory) -> Grade | None:
        if not self._active_row_count:
            self._models = ModelPool(self._root)
        self._active_row_count += 1
        try:
            context = GraderContext(case, trajectory, model_factory=self._models.get_model)
            case_result = await grade_trajectory([self._grader], context)
            if error := case_result.grader_errors.get(self._grader.info.name):
                raise GraderError(error)
            return case_result.grades.get(self._grader.info.name)
        finally:
            self._active_row_count -= 1
            if not self._active_row_count:
                await self._models.__aexit__()
