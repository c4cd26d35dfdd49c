"""Runs an eval on first use, and only once across all xdist workers."""

import pickle
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest
from filelock import FileLock

from mlflow_prompteval.comparison import Comparison
from mlflow_prompteval.core import CaseResult, PromptEvalError, Result, compute_digest, format_suggestion
from mlflow_prompteval.reports.report import Report
from mlflow_prompteval.workflows.api import generate_output, run


class EvalFixture:
    """The value of the `prompteval` fixture."""

    def __init__(self, config_path: Path, shared_directory: Path | None) -> None:
        self._config_path = config_path
        self._shared_directory = shared_directory

    @property
    def report(self) -> Report:
        if isinstance(self._report_or_error, PromptEvalError):
            pytest.fail(str(self._report_or_error), pytrace=False)
        return self._report_or_error

    @property
    def result(self) -> Result:
        """The result of the newest prompt."""
        return self.report.runs[-1]

    @property
    def comparison(self) -> Comparison | None:
        """The comparison of the newest prompt with its baseline, if it has one. Of several, the one that failed."""
        comparisons = (item for item in self.report.comparisons if item.candidate_result.label == self.result.label)
        return max(comparisons, key=lambda comparison: comparison.exit_code, default=None)

    def case(self, case_id: str, repeat: int = 0) -> CaseResult:
        """Return the newest prompt's result for `case_id`, with `output`, `passed` and `grades`."""
        if case_id not in self.result.by_case:
            pytest.fail(f"There is no case '{case_id}'. {format_suggestion(case_id, self.result.by_case)}")
        return self.result.by_case[case_id][repeat]

    def ask(self, **inputs: Any) -> str:
        """Return the newest prompt's output for `inputs`, which need not be in the dataset. The response is cached."""
        return generate_output(self._config_path, inputs)

    @cached_property
    def _report_or_error(self) -> Report | PromptEvalError:
        if self._shared_directory is None:
            return self._run_evaluation()
        pickle_path = self._shared_directory / f"prompteval-{compute_digest(str(self._config_path))}.pickle"
        with FileLock(pickle_path.with_suffix(".lock")):
            if not pickle_path.exists():
                pickle_path.write_bytes(pickle.dumps(self._run_evaluation()))
        report_or_error: Report | PromptEvalError = pickle.loads(pickle_path.read_bytes())
        return report_or_error

    def _run_evaluation(self) -> Report | PromptEvalError:
        try:
            return run(self._config_path)
        except PromptEvalError as error:
            return error


_FIXTURES_STASH_KEY = pytest.StashKey[dict[Path, EvalFixture]]()


def get_eval_fixture(pytest_config: pytest.Config, config_path: Path) -> EvalFixture:
    # The parent of each xdist worker's base directory is private to this test session.
    shared_directory = Path(pytest_config.option.basetemp).parent if hasattr(pytest_config, "workerinput") else None
    fixtures, config_path = pytest_config.stash.setdefault(_FIXTURES_STASH_KEY, {}), config_path.resolve()
    return fixtures.setdefault(config_path, EvalFixture(config_path, shared_directory))
