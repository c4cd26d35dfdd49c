from pathlib import Path

import pytest

from mlflow_prompteval import evaluate


@pytest.mark.parametrize(("header", "column"), [("Output", "output"), ("Model Output", "model output")])
def test_a_recorded_column_in_an_option_matches_the_header_in_any_case(store, header, column):
    Path("cases.csv").write_text(f"q,{header},expected\nHi,a,a\nBye,a,b\n")
    result = evaluate("{{ q }}", "cases.csv", model=f"recorded:{column}")
    assert result.metrics["accuracy"] == 0.5


def test_plain_promptfoo_values_are_compared_verbatim_by_default(store):
    Path("cases.csv").write_text("q,output,__expected\nHi,yes,yes\nBye,Yes ,yes\n")
    assert evaluate("{{ q }}", "cases.csv", model="recorded:output").metrics["accuracy"] == 0.5
