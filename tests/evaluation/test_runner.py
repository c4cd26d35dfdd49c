import asyncio

import pytest

from mlflow_prompteval.comparison import EarlyStop
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, ModelResponse, Prompt, Trajectory, UsageError
from mlflow_prompteval.evaluation import AllCasesPolicy, EarlyStopPolicy, Runner, Variant
from mlflow_prompteval.evaluation.sampling import MAX_PENDING_CALLS
from tests.comparison.factories import EXACT, make_case_result, make_cases

CASES = [Case({"q": str(number)}, id=str(number)) for number in range(MAX_PENDING_CALLS + 50)]


def run_with_blocked_first_case(generate_response):
    """The first case finishes only after the last."""

    class BlockingTarget:
        name, kind, last_case_finished = "blocking", "function", asyncio.Event()

        async def run_case(self, call):
            if call.case is CASES[0]:
                await self.last_case_finished.wait()
            response = generate_response(call.case.id)
            if call.case is CASES[-1]:
                self.last_case_finished.set()
            return Trajectory.from_response(response)

    runner = Runner([Variant("v1", Prompt.from_text("{{ q }}"), BlockingTarget())], [], None)
    policy = AllCasesPolicy(CASES, ["v1"])
    asyncio.run(asyncio.wait_for(runner.run_policy(policy), 60))
    return policy.results["v1"]


def test_slow_case_blocks_no_other_case_and_results_keep_dataset_order():
    assert [result.output for result in run_with_blocked_first_case(ModelResponse)] == [case.id for case in CASES]


def test_fatal_error_does_not_wait_for_a_slow_case():
    def raise_usage_error(case_id):
        raise UsageError(f"No key for {case_id}")

    with pytest.raises(UsageError, match="No key"):
        run_with_blocked_first_case(raise_usage_error)


@pytest.mark.parametrize("finishing_index", [0, -1], ids=["oldest first", "newest first"])
def test_early_stop_case_count_is_independent_of_completion_order(finishing_index):
    policy = EarlyStopPolicy({("F", "P"): EarlyStop(GateConfig(), [EXACT], make_cases(100))}, ["F", "P"])
    running = []
    while running := running + list(iter(policy.take_trial, None)):
        trial = running.pop(finishing_index)
        policy.record_results(trial, {code: [make_case_result(trial.case, code)] for code in trial.labels})
    assert len(policy.results["P"]) == 22  # the verdict is final after 11 cases, when 11 more have started
