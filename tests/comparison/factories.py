"""Factories that build results from strings of status codes."""

from dataclasses import replace

from mlflow_prompteval.comparison import compare_results
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import Case, CaseResult, Grade, GraderInfo, ModelResponse, Prompt, Result, Trajectory
from mlflow_prompteval.evaluation import RecheckPolicy
from tests.support.sampling import run_policy

EXACT = GraderInfo("exact", "exact", "d")
RUBRIC = GraderInfo("rubric", "rubric", "d", "rating", (1.0, 10.0))
PAIRWISE = GraderInfo("pairwise", "pairwise", "d", "preference")


def make_answered_result(case, text, grades, **response_fields):
    return CaseResult(case, 0, Trajectory.from_response(ModelResponse(text, **response_fields)), grades)


def make_case_result(case, status_code, repeat=0):
    """`status_code` is P (passed), F (failed), E (model error), G (grader error) or U (ungraded)."""
    if status_code == "E":
        return CaseResult(case, repeat, model_error="overloaded")
    grades = {"exact": Grade(status_code == "P")} if status_code in "PF" else {}
    errors = {"exact": "no verdict"} if status_code == "G" else {}
    return replace(make_answered_result(case, f"{status_code} {case.id}", grades), repeat=repeat, grader_errors=errors)


def replace_response(case_result, text="", **response_fields):
    return replace(case_result, trajectory=Trajectory.from_response(ModelResponse(text, **response_fields)))


def make_cases(count, critical=(), **columns):
    return [
        Case(
            {"text": f"text {index}"},
            id=f"c{index}",
            annotations={name: values[index] for name, values in columns.items()},
            critical=index in critical,
        )
        for index in range(count)
    ]


def make_result(case_results, graders=(EXACT,), **fields):
    return Result("run", Prompt.from_text("{{ text }}"), "claude-haiku-5-5", graders, tuple(case_results), **fields)


def make_run(status_codes, dataset=None, **fields):
    """`status_codes` is a string with a code for each case, or a list with a string of repeats for each case."""
    rows = zip(dataset or make_cases(len(status_codes)), status_codes, strict=True)
    case_results = [make_case_result(case, code, repeat) for case, codes in rows for repeat, code in enumerate(codes)]
    return replace(make_result(case_results, repeats=len(status_codes[0])), **fields)


def make_scored_run(*graders, dataset=None, **scores):
    """`scores` has a list for each grader's name. A rating passes at 7, and a check above 0."""

    def make_grade(grader, index):
        score = scores[grader.name][index]
        return Grade({"rating": score >= 7, "check": score > 0, "preference": None}[grader.kind], score)

    case_results = [
        make_answered_result(case, case.id, {grader.name: make_grade(grader, index) for grader in graders})
        for index, case in enumerate(dataset or make_cases(len(scores[graders[0].name])))
    ]
    return make_result(case_results, graders)


def edit_prompt(result):
    return replace(result, prompt=Prompt.from_text("Edited: {{ text }}"))


def compare_runs(baseline, candidate, dataset=None, rechecks=None, slices=None, **gate):
    """Compare two versions of a prompt, each given as a `Result` or as status codes."""
    baseline, candidate = (
        side if isinstance(side, Result) else make_run(side, dataset) for side in (baseline, candidate)
    )
    return compare_results(baseline, edit_prompt(candidate), GateConfig(**gate), rechecks, slices)


def compare_with_rechecks(baseline, candidate, dataset=None, recheck_codes=None, **gate):
    """A recheck repeats the first result, unless `recheck_codes` has a cycle of codes for its (side, case id)."""
    runs = {"baseline": make_run(baseline, dataset), "candidate": edit_prompt(make_run(candidate, dataset))}
    runs = {side: replace(run, label=side) for side, run in runs.items()}

    def sample_case(side, case, sample):
        codes = (recheck_codes or {}).get((side, case.id), runs[side].by_case[case.id][0].output[0])
        return replace(make_case_result(case, codes[sample.number % len(codes)], sample.number), is_recheck=True)

    policy = run_policy(RecheckPolicy(*runs.values(), GateConfig(**gate)), sample_case)
    return compare_runs(*runs.values(), rechecks=policy.rechecks, **gate)
