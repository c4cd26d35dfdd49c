"""The examples in the docs run, their configs are valid, and their links lead somewhere."""

import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from mlflow_prompteval.config import parse_yaml
from mlflow_prompteval.config.eval_config import Config
from mlflow_prompteval.config.prompts import parse_prompt_mapping
from mlflow_prompteval.graders import build_graders
from tests.support.cli import run_cli

PROJECT = Path(__file__).parents[1]
PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), *PROJECT.glob("examples/*/README.md")])


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))
    ]


def agreeable(call):
    """A valid verdict for a judge, and a label for anything else."""
    if call.schema is None:
        return "billing"
    return {name: field.get("enum", ["Fine."])[0] for name, field in call.schema["properties"].items()}


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(block, api, store):
    api.responder = agreeable
    if block.startswith("def test_"):
        run_cli("init")
        Path("test_example.py").write_text(block)
        subprocess.run([sys.executable, "-m", "pytest", "-q"], check=True)
    else:
        exec(compile(block, "example", "exec"), {"__name__": "example"})


@pytest.mark.parametrize(
    "text",
    [
        *(block for block in blocks("yaml") if "jobs:" not in block.values[0]),
        *(pytest.param(path.read_text(), id=path.parent.name) for path in PROJECT.glob("examples/*/eval.yaml")),
    ],
)
def test_configs_are_valid_for_us_and_for_editors(text):
    data = parse_yaml(text, "example")
    if "messages" in data:
        assert parse_prompt_mapping(data, "example").variables
        return
    data = {"name": "example", "dataset": "cases.csv", **data}
    assert build_graders(Config.parse_mapping(data, "example").graders, root=Path(), judge="claude-haiku-5-5")
    jsonschema.validate(data, json.loads((PROJECT / "mlflow_prompteval/starter/eval.schema.json").read_text()))


@pytest.mark.heavy
def test_the_workflow_passes_actionlint():
    (workflow,) = [block.values[0] for block in blocks("yaml") if "jobs:" in block.values[0]]
    subprocess.run([PROJECT / ".tools/actionlint/bin/actionlint", "-"], input=workflow, text=True, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
