from dataclasses import dataclass

from mlflow_prompteval.core import TargetKind, Trajectory
from mlflow_prompteval.models import Model

from .target import TargetCall


@dataclass(frozen=True)
class PromptTarget:
    """Sends the rendered prompt to a model, once."""

    name: str
    model: Model
    kind: TargetKind = "model"

    async def run_case(self, call: TargetCall) -> Trajectory:
        return Trajectory.from_response(await self.model.generate_response(call.request, call.sample.storage_index))
