"""Targets that stand in for another one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from mlflow_prompteval.core import Case, CaseResult, ModelCallError, TargetKind, Trajectory

from .target import Target, TargetCall


@dataclass(frozen=True)
class ReplayTarget:
    """Returns the trajectories that a variant has already produced. `fallback` runs every other sample."""

    name: str
    kind: TargetKind
    results_by_case: Mapping[str, Sequence[CaseResult]]
    fallback: Target | None = None
    code_digest: str | None = None
    accepts_render: bool = False

    async def run_case(self, call: TargetCall) -> Trajectory:
        results, number = self.results_by_case.get(call.case.id, ()), call.sample.number
        if self.fallback and (call.sample.is_recheck or number >= len(results) or not results[number].trajectory):
            return await self.fallback.run_case(call)
        if (result := results[number % len(results)]).trajectory is None:
            raise ModelCallError(result.model_error)
        return result.trajectory


@dataclass(frozen=True)
class OtherDatasetTarget:
    """Runs `target` on the case with the same id in another version of the dataset, which holds its recording."""

    target: Target
    cases_by_id: Mapping[str, Case]

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def kind(self) -> TargetKind:
        return self.target.kind

    async def run_case(self, call: TargetCall) -> Trajectory:
        if (case := self.cases_by_id.get(call.case.id)) is None:
            raise ModelCallError("The case was removed, so it has no recorded output.")
        return await self.target.run_case(replace(call, case=case))


@dataclass(frozen=True)
class UnavailableTarget:
    """A target that could not be loaded. Every case gets `error`."""

    name: str
    kind: TargetKind
    error: str
    accepts_render: bool = True  # so that no request needs to be complete

    async def run_case(self, call: TargetCall) -> Trajectory:
        raise ModelCallError(self.error)
