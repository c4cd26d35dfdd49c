"""Reports on synthetic or public outputs, scored and compared by the real code."""

import csv
import json
import random
import re
from dataclasses import replace

from mlflow_prompteval.comparison import attach_metrics, check_run, compare_results
from mlflow_prompteval.config.eval_config import GateConfig
from mlflow_prompteval.core import (
    Case,
    CaseResult,
    Grade,
    GraderInfo,
    ModelResponse,
    Prompt,
    Result,
    Trajectory,
    compute_digest,
)
from mlflow_prompteval.reports.report import Report

EXACT = GraderInfo("exact", "exact", "digest")
COMPARISON_URL = (
    f"http://127.0.0.1:5000/#/experiments/1/evaluation-runs/{'a' * 32}/details?compare=true&compareRuns={'b' * 32}"
)
UI_COMMAND = f"mlflow ui --backend-store-uri sqlite:////{'long/' * 12}mlflow.db"


def make_case_result(case, output, repeat=0, answer=None):
    """An exception as `output` gives a model error."""
    if isinstance(output, Exception):
        return CaseResult(case, repeat, model_error=str(output))
    passed = (output if answer is None else answer) == case.expected
    grades = {} if case.expected is None else {"exact": Grade(passed, answer=answer)}
    return CaseResult(case, repeat, Trajectory.from_response(ModelResponse(output)), grades)


def make_result(label, case_results, prompt="Answer: {{ question }}", graders=(EXACT,), **fields):
    run = Result(label, Prompt.from_text(prompt), "recorded:output", graders, tuple(case_results))
    return attach_metrics(replace(run, **{"run_id": compute_digest(label, 32), **fields}))


def make_run(label, status_codes, **fields):
    """A case for each status code: `+` passes, `-` fails, `!` is an error and `?` has no expected value."""
    outputs = {"+": "yes", "-": "no", "?": "maybe"}
    case_results = [
        make_case_result(
            Case({"question": f"question {index}"}, None if code == "?" else "yes", f"case-{index}"),
            outputs.get(code, Exception(f"529 overloaded (request req_{index:06})")),
        )
        for index, code in enumerate(status_codes)
    ]
    return make_result(label, case_results, **fields)


def make_report(*runs, name="tickets", **fields):
    """The first run is the baseline of the others."""
    gate, (baseline, *candidates) = GateConfig(), runs
    return Report(
        name,
        runs,
        tuple(compare_results(baseline, run, gate) for run in candidates),
        checks={} if candidates else {baseline.label: check_run(baseline, gate)},
        links={run.label: COMPARISON_URL for run in candidates or runs},
        ui_command=UI_COMMAND,
        **fields,
    )


def load_bbh_runs(shared_data, task):
    rows = map(json.loads, (shared_data / "bbh" / f"{task}.jsonl").read_text().splitlines())
    case_results = {"direct": [], "cot": []}
    for index, row in enumerate(rows):
        case = Case({"input": row["input"]}, row["target"], f"{task}-{index}")
        answers = re.findall(r"the answer is (.*?)\.?$", row["cot"], re.MULTILINE)
        case_results["direct"].append(make_case_result(case, row["direct"]))
        case_results["cot"].append(make_case_result(case, row["cot"], answer=answers[-1] if answers else ""))
    prompts = shared_data / "bbh" / "prompts"
    return [
        make_result(label, results, (prompts / f"{task}.{label}.txt").read_text() + "\n\nQ: {{ input }}")
        for label, results in case_results.items()
    ]


def simulate_banking77_run(shared_data, label, accuracy):
    """The real messages and intents, answered by a simulated model that confuses neighbouring intents."""
    with (shared_data / "banking77" / "test.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    intents, rng = sorted({row["category"] for row in rows}), random.Random(label)
    case_results = []
    for index, row in enumerate(rows):
        neighbour = intents[intents.index(row["category"]) - rng.choice([1, 1, 1, 2, 9])]
        output = row["category"] if rng.random() < accuracy else rng.choice([neighbour] * 9 + ["I can't say."])
        case_results.append(make_case_result(Case({"text": row["text"]}, row["category"], f"row-{index}"), output))
    return make_result(label, case_results, "Name the intent: {{ text }}")


def make_report_with_text(text):
    """A report with `text` in every field that can contain user text."""
    grader = GraderInfo(text, "exact", "digest")
    cases = [
        Case(
            {"question": text}, f"{text}{index % 2}", f"{text}{index}", {text: f"{text}{index // 10}"}, index == 0, text
        )
        for index in range(20)
    ]
    passing_results = [
        CaseResult(case, 0, Trajectory.from_response(ModelResponse(case.expected)), {text: Grade(True)})
        for case in cases
    ]
    failing_results = [
        CaseResult(
            case, 0, Trajectory.from_response(ModelResponse(text)), {text: Grade(False, reason=text, answer=text)}
        )
        for case in cases
    ]
    failing_results[-1] = make_case_result(cases[-1], Exception(text))
    runs = [
        make_result(f"{text}{index}", case_results, f"{text} {{{{ question }}}}", (grader,), model=text)
        for index, case_results in enumerate([passing_results, failing_results, passing_results])
    ]
    return make_report(*runs, name=text, notes=(text,))


def normalize_whitespace(text):
    """Replace line breaks and padding with single spaces."""
    return " ".join(text.split())
