"""Collects evals as tests. Every pytest session loads this module, so its import must be fast."""

from __future__ import annotations  # pytest inspects fixture signatures, which would resolve lazy imports.

from pathlib import Path

import pytest

lazy from mlflow_prompteval.config.eval_config import find_config

lazy from .fixture import EvalFixture, get_eval_fixture
lazy from .items import EvalFile

CONFIG_FILE_NAMES = ("eval.yaml", "eval.yml")


def pytest_addoption(parser: pytest.Parser) -> None:
    help_text = "Collect every eval.yaml as tests. This sends model requests."
    parser.getgroup("prompteval").addoption("--prompteval", action="store_true", help=help_text)
    parser.addini("prompteval_config", "The config file of the prompteval fixture.", type="paths")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_argument = parent.session.isinitpath(file_path)
    if parent.config.getoption("prompteval"):
        should_collect = file_path.name in CONFIG_FILE_NAMES or (is_argument and file_path.suffix in (".yaml", ".yml"))
    else:
        should_collect = is_argument and file_path.name in CONFIG_FILE_NAMES
    return EvalFile.from_parent(parent, path=file_path) if should_collect else None


@pytest.fixture(scope="session")
def prompteval(pytestconfig: pytest.Config) -> EvalFixture:
    """The eval's results, for custom assertions.

    def test_refunds(prompteval):
        assert prompteval.case("refund").output == "billing"
        assert prompteval.ask(ticket="I want my money back") == "billing"
    """
    return get_eval_fixture(pytestconfig, find_config(next(iter(pytestconfig.getini("prompteval_config")), None)))
