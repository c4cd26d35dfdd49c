"""Makes two stored runs comparable if different revisions of the built-in graders graded them."""

from collections.abc import Sequence
from dataclasses import replace

from mlflow_prompteval.comparison import attach_metrics
from mlflow_prompteval.core import CaseResult, GraderInfo, Message, Request, Result, UsageError
from mlflow_prompteval.graders import Grader, GraderContext, build_graders, grade_trajectory
from mlflow_prompteval.tracking.sync import run_sync


def align_grader_revisions(baseline: Result, candidate: Result, slices: Sequence[str] | None) -> tuple[Result, Result]:
    """Grade both runs' stored outputs again with each code grader whose revision differs. No model is called.

    Equal digests mean equal settings, so the newer run supplies those that the older one did not store.
    """
    baseline_infos = {(info.name, info.digest): info for info in baseline.graders}
    outdated = [
        max(old, new, key=lambda info: info.revision)
        for new in candidate.graders
        if (old := baseline_infos.get((new.name, new.digest))) and old.revision != new.revision
    ]
    if not outdated:
        return baseline, candidate
    for result in (baseline, candidate):
        _check_reasoning_was_ungraded(result, [info for info in outdated if info.settings is None])
    if not (specs := [{**info.settings, "name": info.name} for info in outdated if info.settings]):
        return baseline, candidate
    graders = build_graders(specs)
    baseline, candidate = (
        attach_metrics(run_sync(_regrade_run(run, graders)), slices) for run in (baseline, candidate)
    )
    return baseline, candidate


def _check_reasoning_was_ungraded(result: Result, graders: Sequence[GraderInfo]) -> None:
    """Judges and functions cannot be applied again here, and their revision 0 graded a leading reasoning block."""
    responses = (case_result.response for case_result in result.outcomes if case_result.response)
    if graders and any(response.separate_reasoning() != response for response in responses):
        raise UsageError(
            f"'{result.label}' was graded with its reasoning blocks, which '{graders[0].name}' no longer sees. "
            "Grade its cached responses again with `prompteval run --baseline RUN`."
        )


async def _regrade_run(result: Result, graders: Sequence[Grader]) -> Result:
    return replace(result, outcomes=tuple([await _regrade_case(result, item, graders) for item in result.outcomes]))


async def _regrade_case(result: Result, stored: CaseResult, graders: Sequence[Grader]) -> CaseResult:
    if stored.trajectory is None:
        return stored
    request = _rebuild_request(result, stored)
    regraded = await grade_trajectory(graders, GraderContext(stored.case, stored.trajectory, request, stored.sample))
    names = {grader.info.name for grader in graders}
    grades = {name: grade for name, grade in stored.grades.items() if name not in names}
    errors = {name: error for name, error in stored.grader_errors.items() if name not in names}
    return replace(
        stored,
        trajectory=regraded.trajectory,
        grades={**grades, **regraded.grades},
        grader_errors={**errors, **regraded.grader_errors},
    )


def _rebuild_request(result: Result, stored: CaseResult) -> Request:
    """Code graders read only the request's prefill. A function or a recording may have no renderable prompt."""
    try:
        return result.prompt.render_request(stored.case)
    except UsageError:
        return Request((Message("user", ""),))
