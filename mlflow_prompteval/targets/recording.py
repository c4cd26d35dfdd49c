from dataclasses import dataclass, replace

from mlflow_prompteval.core import Case, ModelCallError, TargetKind, Trajectory, UsageError
from mlflow_prompteval.models.transcripts import MalformedTranscriptError, parse_trajectory

from .target import TargetCall


@dataclass(frozen=True)
class RecordedTarget:
    """Reads the output, or a whole message list, from a column of the dataset."""

    name: str
    column: str
    kind: TargetKind = "recording"

    async def run_case(self, call: TargetCall) -> Trajectory:
        if call.case.columns.get(self.column) is None:
            raise ModelCallError(f"No output is recorded in the column '{self.column}'.")
        trajectory = parse_recording(call.case, self.column)
        return replace(trajectory, response=replace(trajectory.response, cost_usd=0.0))


def parse_recording(case: Case, column: str) -> Trajectory:
    try:
        return parse_trajectory(case.columns.get(column))
    except MalformedTranscriptError as error:
        raise UsageError(f"recorded:{column}: case {case.id}: {error}.") from None
