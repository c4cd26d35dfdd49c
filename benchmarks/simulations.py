"""Seeded simulations of the real sampling policies and gate: `python -m benchmarks.simulations [TRIALS] [BBH_DIR]`."""

import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from statistics import fmean, median

from mlflow_prompteval.comparison import Comparison, EarlyStop, compare_results
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import (
    Case,
    CaseResult,
    Grade,
    GraderInfo,
    ModelResponse,
    Prompt,
    Result,
    SampleId,
    Trajectory,
)
from mlflow_prompteval.evaluation import AllCasesPolicy, EarlyStopPolicy, RecheckPolicy
from tests.support.sampling import run_policy

GATE = GateConfig()
EMPTY_TRAJECTORY = Trajectory.from_response(ModelResponse(""))
GRADES = {True: Grade(True), False: Grade(False)}
CHANGED_CASE_SCENARIOS = [
    (0, 0, "at most 5%"),
    (0, 30, ""),
    (1, 0, "at least 90%"),
    (5, 0, "at least 98%"),
    (5, 30, ""),
]
LABELS = ("baseline", "candidate")

type PassProbabilities = Sequence[Sequence[float]]  # by case index, then by grader index


@dataclass(frozen=True)
class Simulation:
    """A baseline and a candidate, each given as the probability that each grader passes each case."""

    random: Random
    cases: Sequence[Case]
    baseline: PassProbabilities
    candidate: PassProbabilities

    @property
    def graders(self) -> tuple[GraderInfo, ...]:
        return tuple(GraderInfo(f"g{index}", "python", "") for index in range(len(self.baseline[0])))

    def compare_with_rechecks(self, repeats: int = 1) -> Comparison:
        results = self._run_first_pass(AllCasesPolicy(self.cases, LABELS, repeats), repeats)
        policy = run_policy(RecheckPolicy(*results, GATE), self._sample_case)
        return compare_results(*results, GATE, policy.rechecks)

    def compare_with_early_stop(self) -> Comparison:
        policy = EarlyStopPolicy({LABELS: EarlyStop(GATE, self.graders, self.cases)}, LABELS)
        return compare_results(*self._run_first_pass(policy), GATE)

    def _run_first_pass(self, policy: AllCasesPolicy, repeats: int = 1) -> list[Result]:
        results = run_policy(policy, self._sample_case).results
        stopped_early = len(results["candidate"]) < len(self.cases) * repeats
        fields = {"repeats": repeats, "partial": stopped_early, "stopped_early": stopped_early}
        return [make_result(label, self.graders, results[label], **fields) for label in LABELS]

    def _sample_case(self, label: str, case: Case, sample: SampleId) -> CaseResult:
        probabilities = (self.baseline if label == "baseline" else self.candidate)[parse_case_index(case.id)]
        grades = {f"g{index}": GRADES[self.random.random() < value] for index, value in enumerate(probabilities)}
        return CaseResult(case, sample.number, EMPTY_TRAJECTORY, grades, is_recheck=sample.is_recheck)


def make_result(label: str, graders: tuple[GraderInfo, ...], case_results: Sequence[CaseResult], **fields) -> Result:
    return Result(label, Prompt.from_text(label), "model", graders, tuple(case_results), **fields)


def make_cases(random: Random, count: int, columns: Sequence[int] = ()) -> list[Case]:
    """`columns` has the number of values in each slice column. The ids are random, so that the shuffle varies."""
    return [
        Case(
            {},
            id=f"{index}-{random.random()}",
            annotations={f"c{column}": f"v{random.randrange(size)}" for column, size in enumerate(columns)},
        )
        for index in range(count)
    ]


def parse_case_index(case_id: str) -> int:
    return int(case_id.partition("-")[0])


def simulate_unchanged_model(
    random: Random, case_count: int, grader_count: int = 1, columns: Sequence[int] = ()
) -> Simulation:
    """For each grader, 20% of the cases pass with probability 0.5, and 10% of the others always fail."""
    by_grader = []
    for _ in range(grader_count):
        flaky_indices = set(random.sample(range(case_count), round(case_count * 0.2)))
        by_grader.append(
            [0.5 if index in flaky_indices else float(random.random() > 0.1) for index in range(case_count)]
        )
    probabilities = list(zip(*by_grader, strict=True))
    return Simulation(random, make_cases(random, case_count, columns), probabilities, probabilities)


def run_trials[T](trial_count: int, run_trial: Callable[[Random], T]) -> list[T]:
    return [run_trial(Random(seed)) for seed in range(trial_count)]


def estimate_failure_rate(trial_count: int, run_trial: Callable[[Random], Comparison]) -> float:
    return fmean(run_trials(trial_count, lambda random: not run_trial(random).passed))


def estimate_false_positive_rate(
    trial_count: int, case_count: int, grader_count: int = 1, columns: Sequence[int] = (), repeats: int = 1
) -> float:
    def run_trial(random: Random) -> Comparison:
        return simulate_unchanged_model(random, case_count, grader_count, columns).compare_with_rechecks(repeats)

    return estimate_failure_rate(trial_count, run_trial)


def estimate_early_stop_error_rate(trial_count: int, case_count: int) -> float:
    def run_trial(random: Random) -> bool:
        return simulate_unchanged_model(random, case_count).compare_with_early_stop().verdict in ("better", "worse")

    return fmean(run_trials(trial_count, run_trial))


def simulate_changed_cases(trial_count: int, broken_count: int, fixed_count: int = 0) -> dict[str, float]:
    """Of 200 cases, 40 pass with probability 0.5. The broken ones fall from 0.99 to 0.01, and the fixed ones rise."""
    unchanged = [[0.5]] * 40 + [[1.0]] * (160 - broken_count - fixed_count)
    baseline = [[0.99]] * broken_count + [[0.01]] * fixed_count + unchanged
    candidate = [[0.01]] * broken_count + [[0.99]] * fixed_count + unchanged

    def run_trial(random: Random) -> dict[str, float]:
        comparison = Simulation(random, make_cases(random, 200), baseline, candidate).compare_with_rechecks()
        is_broken = [parse_case_index(case_id) < broken_count for case_id in comparison.regressions]
        return {
            "failed": not comparison.passed,
            "recall": sum(is_broken) / max(broken_count, 1),
            "false_regressions": is_broken.count(False),  # unconfirmed ones too
            "extra_calls": (len(comparison.rechecks.baseline) + len(comparison.rechecks.candidate)) / 400,
        }

    trials = run_trials(trial_count, run_trial)
    return {name: fmean(trial[name] for trial in trials) for name in trials[0]}


def estimate_partial_regression_power(trial_count: int, columns: Sequence[int] = ()) -> float:
    """30% of 50 cases fall from 0.98 to 0.6."""
    baseline, candidate = [[0.98]] * 50, [[0.6]] * 15 + [[0.98]] * 35

    def run_trial(random: Random) -> Comparison:
        return Simulation(random, make_cases(random, 50, columns), baseline, candidate).compare_with_rechecks()

    return estimate_failure_rate(trial_count, run_trial)


def estimate_slice_regression_power(trial_count: int) -> float:
    """Of 200 cases in ten slices, five cases of one slice regress, and 40 in the other slices improve."""
    unchanged = [[0.5]] * 40 + [[1.0]] * 100
    baseline, candidate = [[1.0]] * 20 + [[0.0]] * 40 + unchanged, [[0.0]] * 5 + [[1.0]] * 55 + unchanged

    def run_trial(random: Random) -> Comparison:
        cases = [
            replace(case, annotations={"topic": f"t{0 if index < 20 else random.randint(1, 9)}"})
            for index, case in enumerate(make_cases(random, 200))
        ]
        return Simulation(random, cases, baseline, candidate).compare_with_rechecks()

    return estimate_failure_rate(trial_count, run_trial)


def estimate_rubric_regression_power(trial_count: int, case_count: int) -> float:
    """Ratings are drawn with a mean of 9.2, then independently with a mean of 7.7. 90% of the latter still pass."""
    graders = (GraderInfo("rubric", "rubric", "", "rating", (1.0, 10.0)),)

    def sample_result(random: Random, label: str, ratings: Sequence[int]) -> Result:
        case_results = [
            CaseResult(Case({}, id=str(index)), 0, EMPTY_TRAJECTORY, {"rubric": Grade(rating >= 7, rating)})
            for index, rating in enumerate(random.choices(ratings, k=case_count))
        ]
        return make_result(label, graders, case_results)

    def run_trial(random: Random) -> Comparison:
        baseline = sample_result(random, "baseline", [8, 8, 9, 9, 9, 9, 10, 10, 10, 10])
        candidate = sample_result(random, "candidate", [6, 7, 7, 7, 8, 8, 8, 8, 9, 9])
        return compare_results(baseline, candidate, GATE)

    return estimate_failure_rate(trial_count, run_trial)


def simulate_bbh_early_stop(trial_count: int, path: Path) -> dict[str, float]:
    """Replay the recorded responses to a direct and a chain-of-thought prompt in `trial_count` random orders."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    baseline, candidate = (
        [[extract_bbh_answer(row[column]) == row["target"]] for row in rows] for column in ("direct", "cot")
    )

    def run_trial(random: Random) -> Comparison:
        return Simulation(random, make_cases(random, len(rows)), baseline, candidate).compare_with_early_stop()

    comparisons = run_trials(trial_count, run_trial)
    return {
        "better": fmean(comparison.verdict == "better" for comparison in comparisons),
        "call_fraction": median(comparison.paired / len(rows) for comparison in comparisons),
    }


def extract_bbh_answer(response: str) -> str:
    return response.rpartition("the answer is ")[2].strip().removesuffix(".")


def print_row(description: str, value: float, target: str = "", format_spec: str = ".1%") -> None:
    print(f"{description:<72}{value:>8{format_spec}}  {target}", flush=True)


def main(trial_count: int, bbh_directory: Path | None) -> None:
    for case_count in (30, 50, 200):
        rates = {
            ": gate fails": estimate_false_positive_rate(trial_count, case_count),
            ", 12 slices": estimate_false_positive_rate(trial_count, case_count, 1, (4, 8)),
            ", 3 graders, 12 slices": estimate_false_positive_rate(trial_count, case_count, 3, (4, 8)),
            ", 3 repeats": estimate_false_positive_rate(trial_count, case_count, repeats=3),
            ", early stop: better or worse": estimate_early_stop_error_rate(trial_count, case_count),
        }
        for suffix, rate in rates.items():
            print_row(
                f"Unchanged, {case_count} cases{suffix}", rate, "at most 6%" if "early stop" in suffix else "at most 5%"
            )
    rate = estimate_early_stop_error_rate(trial_count // 4, 2000)
    print_row("Unchanged, 2,000 cases, early stop: better or worse", rate, "at most 6%")
    for broken_count, fixed_count, target in CHANGED_CASE_SCENARIOS:
        rates = simulate_changed_cases(trial_count, broken_count, fixed_count)
        print_row(
            f"200 cases, 40 flaky, {broken_count} broken, {fixed_count} fixed: gate fails", rates["failed"], target
        )
        if broken_count:
            print_row("  broken cases listed", rates["recall"])
        print_row(
            "  false regressions per run", rates["false_regressions"], "" if broken_count else "at most 0.1", ".3f"
        )
        print_row("  extra calls", rates["extra_calls"], "at most 50%")
    power = estimate_partial_regression_power(trial_count)
    print_row("30% of 50 cases fall from 0.98 to 0.6: gate fails", power, "at least 93%")
    print_row("  with 12 slices", estimate_partial_regression_power(trial_count, (4, 8)), "at least 93%")
    print_row(
        "5 cases of one slice regress, 40 others improve: gate fails", estimate_slice_regression_power(trial_count)
    )
    for case_count in (10, 30):
        power = estimate_rubric_regression_power(trial_count, case_count)
        print_row(f"Rubric falls from 9.2 to 7.7, {case_count} cases: gate fails", power)
    if bbh_directory:
        rates = simulate_bbh_early_stop(trial_count, bbh_directory / "date_understanding.jsonl")
        print_row("BBH date_understanding, early stop: better", rates["better"])
        print_row("  median fraction of the calls", rates["call_fraction"], "at most 30%")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4000, Path(sys.argv[2]) if sys.argv[2:] else None)
