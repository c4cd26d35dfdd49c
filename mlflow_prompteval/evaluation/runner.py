"""Executes and grades the trials that a sampling policy selects."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mlflow_prompteval.core import Case, CaseResult, ModelCallError, SampleId, Trajectory, UsageError
from mlflow_prompteval.core.concurrency import cancel_tasks, gather_or_cancel
from mlflow_prompteval.graders import Grader, GraderContext, grade_trajectory
from mlflow_prompteval.models import Model
from mlflow_prompteval.targets import TargetCall

from .events import CaseFinished, EventListener, Notice, ignore_event
from .sampling import MAX_PENDING_CALLS, ResultsByLabel, SamplingPolicy, Trial
from .variant import Variant


@dataclass(frozen=True)
class Runner:
    variants: Sequence[Variant]
    graders: Sequence[Grader]
    get_model: Callable[[str], Model]
    on_event: EventListener = ignore_event

    async def run_policy(self, policy: SamplingPolicy) -> None:
        """Run trials concurrently until the policy has no more. An error that stops the job cancels the rest."""
        running: dict[asyncio.Task[ResultsByLabel], Trial] = {}
        finished = asyncio.Queue[asyncio.Task[ResultsByLabel]]()
        max_trials = MAX_PENDING_CALLS
        try:
            while True:
                while len(running) < max_trials and (trial := policy.take_trial()):
                    task = asyncio.create_task(self._run_trial(trial))
                    task.add_done_callback(finished.put_nowait)
                    running[task] = trial
                    max_trials = trial.max_concurrency
                if not running:
                    return
                task = await finished.get()
                policy.record_results(running.pop(task), task.result())
        finally:
            await cancel_tasks(running)

    def _report_progress(self, text: str) -> None:
        self.on_event(Notice(text))

    async def _run_trial(self, trial: Trial) -> ResultsByLabel:
        variants = [
            variant for variant in self.variants if variant.label in trial.labels and variant.has_case(trial.case)
        ]
        rounds = await gather_or_cancel(self._run_sample(variants, trial.case, sample) for sample in trial.samples)
        return {variant.label: [results[index] for results in rounds] for index, variant in enumerate(variants)}

    async def _run_sample(self, variants: Sequence[Variant], case: Case, sample: SampleId) -> list[CaseResult]:
        """The variants run concurrently, so that they run under the same load and `pairwise` has both responses."""
        calls = [
            TargetCall(case, variant.prompt, variant.build_request(case), sample, self._report_progress)
            for variant in variants
        ]
        outputs = await gather_or_cancel(map(_call_target, variants, calls, strict=True))
        labelled_outputs = zip((variant.label for variant in variants), outputs, strict=True)
        trajectories = {label: output for label, output in labelled_outputs if isinstance(output, Trajectory)}

        async def grade_output(variant: Variant, call: TargetCall, output: Trajectory | str) -> CaseResult:
            if isinstance(output, Trajectory):
                baseline, variables = trajectories.get(variant.baseline or ""), variant.get_input_names(case)
                response = baseline.response if baseline else None
                context = GraderContext(
                    case, output, call.request, sample, response, self.get_model, variables, baseline
                )
                case_result = await grade_trajectory(self.graders, context)
            else:
                case_result = CaseResult(case, sample.number, model_error=output, is_recheck=sample.is_recheck)
            self.on_event(CaseFinished(variant.label, call.request, case_result))
            return case_result

        return await gather_or_cancel(map(grade_output, variants, calls, outputs, strict=True))


async def _call_target(variant: Variant, call: TargetCall) -> Trajectory | str:
    """Return the trajectory, or the message of the case's error."""
    try:
        return await variant.target.run_case(call)
    except ModelCallError as error:
        return str(error) or "The call failed."
    except UsageError as error:
        if not variant.is_external:
            raise
        return str(error)  # The user cannot correct a past version, such as one whose model has been retired.
