"""Converts results to and from run artifacts.

MLflow's table viewer allows only `columns` and `data` in `results.json`, so run-level fields are in `run.json`.
Steps are in `trajectories.json`, so that the table stays small and a run of single calls has no such file.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from mlflow_prompteval.comparison import Comparison, ConfusionMatrix, Rechecks
from mlflow_prompteval.comparison.divergence import format_step
from mlflow_prompteval.config.prompts import parse_prompt_mapping, serialize_prompt
from mlflow_prompteval.core import Case, CaseResult, Grade, GraderInfo, Result, SampleId, compute_digest

from . import storage_keys as keys
from .trajectory_serialization import (
    deserialize_response,
    deserialize_trajectory,
    serialize_response,
    serialize_trajectory,
)

COLUMNS_PATTERN = re.compile(r'\s*\{\s*"columns"\s*:\s*')
FIRST_ROW_PATTERN = re.compile(r'\s*,\s*"data"\s*:\s*\[\s*')
NEXT_ROW_PATTERN = re.compile(r"\s*,\s*")
TABLE_END_PATTERN = re.compile(r"\s*\]")
EMPTY_MAPPING: Mapping[str, Any] = frozendict()  # shared by all rows

_encode_json = json.JSONEncoder(default=str).encode
_decode_json_prefix = json.JSONDecoder().raw_decode


def write_result(result: Result, directory: Path) -> None:
    header = {
        "format": keys.FORMAT_VERSION,
        "label": result.label,
        "prompt": serialize_prompt(result.prompt),
        "model": result.model,
        "graders": [asdict(grader) for grader in result.graders],
        "repeats": result.repeats,
        "partial": result.partial,
        "stopped_early": result.stopped_early,
        "metrics": dict(result.metrics),
        "interaction": dict(result.interaction),
    }
    (directory / keys.RUN_FILE).write_text(json.dumps(header, indent=1, default=str))
    (directory / "prompt.txt").write_text(result.prompt.text, encoding="utf-8", errors="replace")
    trajectories: list[str] = []
    with (directory / keys.RESULTS_FILE).open("w") as file:
        for index, row in enumerate(_serialize_case_results(result, result.outcomes)):
            if trajectory := row.pop("trajectory", None):
                row["reply"]["trajectory_index"] = len(trajectories)
                trajectories.append(_encode_json(trajectory))
            file.write(",\n" if index else f'{{"columns": {_encode_json(list(row))}, "data": [\n')
            file.write(_encode_json(list(row.values())))
        file.write("\n]}\n")
    if trajectories:
        (directory / keys.TRAJECTORIES_FILE).write_text(f"[\n{',\n'.join(trajectories)}\n]\n")


def write_confusion_matrix(matrix: ConfusionMatrix, directory: Path) -> None:
    """Write the cells as a table, with the most frequent errors first and the correct answers last."""
    cells = sorted(matrix.counts.items(), key=lambda item: (item[0][0] == item[0][1], -item[1], item[0]))
    table = {"columns": ["expected", "answered", "cases"], "data": [[*cell, count] for cell, count in cells]}
    (directory / keys.CONFUSIONS_FILE).write_text(_encode_json(table))


def write_comparison(comparison: Comparison, directory: Path) -> None:
    rechecks = {
        "baseline": list(_serialize_case_results(comparison.baseline_result, comparison.rechecks.baseline)),
        "candidate": list(_serialize_case_results(comparison.candidate_result, comparison.rechecks.candidate)),
    }
    path = directory / keys.build_comparison_path(comparison.baseline)
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        _encode_json(
            {
                "format": keys.FORMAT_VERSION,
                **comparison.to_dict(),
                "rechecks": rechecks,
                "deterministic": comparison.rechecks.is_deterministic,
            }
        )
    )


def read_header(header: Mapping[str, Any], run_id: str) -> Result:
    """Parse `run.json` into a result without case results."""
    keys.check_format_version(header["format"], f"Run {run_id}")
    return Result(
        label=header["label"],
        prompt=parse_prompt_mapping(header["prompt"], f"run {run_id}"),
        model=header["model"],
        graders=tuple(GraderInfo(**grader | {"scale": tuple(grader["scale"])}) for grader in header["graders"]),
        outcomes=(),
        repeats=header["repeats"],
        partial=header["partial"],
        stopped_early=header["stopped_early"],
        metrics=header["metrics"],
        run_id=run_id,
        interaction=header.get("interaction", {}),
    )


def read_result(header: Result, read_artifact: Callable[[str], str]) -> Result:
    """Add the case results to `header`. `read_artifact` returns the text of a run's artifact."""
    case_results, trajectories = [], None
    for row in _iter_table_rows(read_artifact(keys.RESULTS_FILE)):
        if row["reply"] and "trajectory_index" in row["reply"]:
            trajectories = trajectories or json.loads(read_artifact(keys.TRAJECTORIES_FILE))
            row["trajectory"] = trajectories[row["reply"]["trajectory_index"]]
        case_results.append(_deserialize_case_result(row))
    return replace(header, outcomes=tuple(case_results))


def read_rows(table: Mapping[str, Any], case_id: str | None) -> list[dict[str, Any]]:
    """Return the rows with only the columns of `Result.to_rows`."""
    _check_table_format(table)
    columns = table["columns"][: table["columns"].index("annotations")]
    return [dict(zip(columns, row, strict=False)) for row in table["data"] if case_id in (None, row[0])]


def read_rechecks(comparison: Mapping[str, Any]) -> Rechecks:
    keys.check_format_version(comparison["format"], "The stored comparison")
    baseline, candidate = (
        tuple(map(_deserialize_case_result, comparison["rechecks"][side])) for side in ("baseline", "candidate")
    )
    return Rechecks(baseline, candidate, comparison.get("deterministic", False))


def compute_case_result_digest(case_result: CaseResult) -> str:
    """Hash the output, steps, grades and error. Cost, latency and tool call ids are excluded."""
    grades = [[name, grade.passed, grade.score, grade.reason] for name, grade in case_result.grades.items()]
    values = [case_result.case.id, case_result.sample.storage_index, case_result.output, grades, case_result.error]
    if (trajectory := case_result.trajectory) and not trajectory.is_single_call:
        values += [list(map(format_step, trajectory.steps)), trajectory.limit_reached]
    return compute_digest(values)


def compute_results_digest(case_results: Iterable[CaseResult]) -> str:
    return hashlib.sha256("".join(sorted(map(compute_case_result_digest, case_results))).encode()).hexdigest()[:16]


def _check_table_format(table: Mapping[str, Any]) -> None:
    """Call this before reading any other column, which a newer format may not have."""
    keys.check_format_version(table["data"][0][table["columns"].index("format")], keys.RESULTS_FILE)


def _iter_table_rows(text: str) -> Iterator[dict[str, Any]]:
    """Parse one row at a time. Parsing them all first would keep enough objects alive to trigger full collections."""
    position = 0

    def decode_after(pattern: re.Pattern[str]) -> Any:
        nonlocal position
        if not (match := pattern.match(text, position)):
            raise json.JSONDecodeError("Expecting a table of columns and data", text, position)
        value, position = _decode_json_prefix(text, match.end())
        return value

    columns, values = decode_after(COLUMNS_PATTERN), decode_after(FIRST_ROW_PATTERN)
    _check_table_format({"columns": columns, "data": [values]})
    yield dict(zip(columns, values, strict=True))
    while not TABLE_END_PATTERN.match(text, position):
        yield dict(zip(columns, decode_after(NEXT_ROW_PATTERN), strict=True))


def _serialize_case_results(result: Result, case_results: Sequence[CaseResult]) -> Iterator[dict[str, Any]]:
    for case_result in case_results:
        case, response = case_result.case, case_result.response
        row = result.build_row(case_result) | {
            "repeat": case_result.sample.storage_index,
            "annotations": dict(case.annotations),
            "critical": case.critical,
            "note": case.note,
            "reply": response and serialize_response(response),
            "grading": {
                "grades": {name: [grade.passed, grade.answer] for name, grade in case_result.grades.items()},
                "errors": dict(case_result.grader_errors),
                "cost_usd": case_result.judge_cost_usd,
                "spent_usd": case_result.judge_spent_usd,
            },
            "format": keys.FORMAT_VERSION,
        }
        if trajectory := case_result.trajectory and serialize_trajectory(case_result.trajectory):
            row["trajectory"] = trajectory
        yield row


def _deserialize_case_result(row: Mapping[str, Any]) -> CaseResult:
    grading, sample = row["grading"], SampleId.from_storage_index(row["repeat"])
    response = row["reply"] and deserialize_response(row["reply"], row["output"])
    grade_fields = [
        (name, passed, row[f"{name}/score"], row[f"{name}/reason"], answer)
        for name, (passed, answer) in grading["grades"].items()
    ]
    annotations = row["annotations"] or EMPTY_MAPPING
    return CaseResult(
        Case(row["inputs"], row["expected"], row["case_id"], annotations, row["critical"], row["note"]),
        sample.number,
        deserialize_trajectory(row.get("trajectory"), response) if response else None,
        grades=_build_grades(*grade_fields),
        model_error=None if response else row["error"],
        grader_errors=grading["errors"] or EMPTY_MAPPING,
        judge_cost_usd=grading["cost_usd"],
        judge_spent_usd=grading["spent_usd"],
        is_recheck=sample.is_recheck,
    )


@lru_cache(1024)
def _build_grades(*grade_fields: tuple[str, bool | None, float, str, str | None]) -> Mapping[str, Grade]:
    """Most rows have equal grades, and share one immutable mapping."""
    return frozendict(
        {name: Grade(passed, score, reason, answer) for name, passed, score, reason, answer in grade_fields}
    )
