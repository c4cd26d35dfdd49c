"""A test for each case, and one for the gate. The session fails exactly when `prompteval run` would."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from mlflow_prompteval.core import PromptEvalError
from mlflow_prompteval.reports.cases import build_candidate_pairs
from mlflow_prompteval.reports.junit import get_junit_status
from mlflow_prompteval.reports.terminal import render_plain_text
from mlflow_prompteval.reports.text import escape_control_characters
from mlflow_prompteval.workflows.job import Job
from mlflow_prompteval.workflows.options import RunOptions
from mlflow_prompteval.workflows.project import Project

from .fixture import get_eval_fixture


class EvalFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            job = Job.from_project(Project.from_config(self.path), RunOptions())
        except PromptEvalError as error:
            raise self.CollectError(str(error)) from None
        for case in job.dataset.cases:
            yield CaseItem.from_parent(self, name=f"case[{escape_control_characters(case.id)}]", case_id=case.id)
        yield GateItem.from_parent(self, name="gate")


class _EvalItem(pytest.Item):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class CaseItem(_EvalItem):
    def __init__(self, *, case_id: str, **node_arguments: Any) -> None:
        super().__init__(**node_arguments)
        self.case_id = case_id

    def runtest(self) -> None:
        report = get_eval_fixture(self.config, self.path).report
        is_new_failure, details, xfail_reason = False, [], "the case failed, but the gate passed"
        for section in report.document.sections:
            # A baseline of stored outputs has none for a new case.
            pair = section.analysis.pairs_by_id.get(self.case_id) or next(
                iter(build_candidate_pairs(section.analysis.run, [self.case_id]))
            )
            tag, message = get_junit_status(pair)
            if pair.kind == "ungraded":
                pytest.skip("ungraded: no grader applies to this case")
            if tag == "skipped":
                xfail_reason = message
            if tag:
                is_new_failure |= tag != "skipped"
                details.append("\n".join([message, *map(str, section.analysis.build_excerpt(pair))]))
        if details:
            if report.passed or not is_new_failure:
                pytest.xfail(xfail_reason)  # a no-op under --runxfail
            pytest.fail(escape_control_characters("\n\n".join(details)), pytrace=False)


class GateItem(_EvalItem):
    def runtest(self) -> None:
        report = get_eval_fixture(self.config, self.path).report
        if not report.passed:
            pytest.fail(render_plain_text(report.document), pytrace=False)
