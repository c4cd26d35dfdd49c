import pytest

from mlflow_prompteval.core import ModelCallError
from tests.targets.helpers import run_target


def test_output_is_read_from_the_column():
    assert run_target("recorded:old").response.text == "billing"
    assert run_target("recorded:blank").response.text == ""


def test_missing_column_is_a_case_error():
    with pytest.raises(ModelCallError, match="column 'new'"):
        run_target("recorded:new")
