"""Dataset commands on an unmodified agent-eval-harness eval.yaml."""

from pathlib import Path

import mlflow
import pytest

from mlflow_prompteval.config import read_yaml
from mlflow_prompteval.workflows.dataset_build import build_dataset
from mlflow_prompteval.workflows.dataset_validation import validate_dataset
from tests.support.cli import run_cli

HARNESS_CONFIG = """\
name: Issue Triage
init: something of the project's own
execution:
  skill: tools:triage
  arguments: '--board {board} {request} {notes?} {"literal": true}'
models: {skill: opus, judge: sonnet}
inputs:
  tools: [{match: Questions asked through AskUserQuestion}]
mlflow:
dataset:
  path: cases
  workspace: {files: [strategy.md]}
  schema: |
    - input.yaml: 'board' ([EXTERNAL: Jira] - an existing key), 'request', optionally 'notes'.
    - annotations.yaml: expected_label (one of bug, task)
judges:
  - name: finds_duplicate
    if: annotations.get('is_duplicate', False)
    check: |
      open("ran", "w")
  - {name: wrote_files, if: "outputs.get('files')", module: trap, function: judge}
  - {name: sneaky, if: "open('ran', 'w')", llm_rubric: "{{ outputs }}"}
thresholds: {finds_duplicate: {min_pass_rate: 1}}
"""


def test_config_is_discovered_built_and_validated_without_executing_its_code(write_file, case_generator, api):
    write_file("eval/triage/eval.yaml", HARNESS_CONFIG)
    write_file("eval/broken.yaml", "a: [")
    write_file("eval/triage/trap.py", 'open("ran", "w")')
    write_file(".claude/skills/triage/SKILL.md", "Look for duplicates first.")

    def edit_case(case, goal):
        case["annotations"]["is_duplicate"] = str("is true" in goal).lower()
        case["inputs"]["notes"] = "" if "simple" in goal else "Urgent"
        case["further"] = [{"place": "annotations", "name": "expected_label", "value": "bug"}]

    case_generator.edit_case = edit_case
    result = run_cli("dataset", "build", "--json")
    assert result.exit_code == 0, result.stderr
    simple_case, _, _, duplicate_case, _ = sorted(Path("eval/triage/cases").glob("case-*"))
    assert read_yaml(simple_case / "input.yaml").keys() == {"board", "request"}
    assert read_yaml(duplicate_case / "input.yaml")["board"] == "TODO_JIRA_BOARD"
    annotations = read_yaml(duplicate_case / "annotations.yaml")
    assert annotations == {"is_duplicate": True, "expected_label": "bug", "labelled_by": "model"}
    assert {"strategy.md", "answers.yaml"} <= {file.name for file in simple_case.iterdir()}
    assert api.calls[0].model == "claude-sonnet-5-6" and "Look for duplicates" in api.calls[0].system
    warnings = [warning["message"] for warning in result.json["validation"]["warnings"]]
    assert len(warnings) == 3 and "'init' is ignored" in warnings[0]
    assert not list(Path().rglob("ran"))


@pytest.mark.parametrize(
    ("execution", "missing"),
    [
        ({"prompt": "{a} {b?} {c-d}"}, ["a", "c-d"]),
        ({"prompt": "{{ input.a }} {{ input['b'] }} {{ input.c | default('') }} {{ input.get('d') }}"}, ["a", "b"]),
        ({"prompt": "{% if input.b is defined %}{{ input.b }}{% endif %} {x}"}, []),
        ({"steps": [{"id": "1", "prompt": "{a}"}, {"id": "2", "skill": "s", "arguments": "{b}"}]}, ["a", "b"]),
        ({"mode": "batch", "skill": "s", "arguments": "--input batch.yaml {a}"}, []),
    ],
)
def test_template_fields_are_parsed_as_in_the_harness(write_file, execution, missing):
    write_file("eval.yaml", {"execution": execution, "dataset": {"path": "cases"}})
    write_file("cases/one/input.yaml", {"other": "text", "a": " "})
    assert [error.message.split("'")[1] for error in validate_dataset().errors] == missing


def test_synthetic_seeds_default_to_a_prompt_input(write_file, case_generator):
    seeds = [{"category": "navigation", "count": 1, "builtin": "navigation"}]
    generation = {"strategy": "synthetic", "seeds": seeds}
    write_file("eval.yaml", {"models": {"skill": "opus"}, "dataset": {"path": "cases"}, "generation": generation})
    [case_id] = build_dataset().created
    assert list(read_yaml(Path("cases", case_id, "input.yaml"))) == ["prompt"]


def test_from_traces_reads_the_configured_experiment(write_file, store, api):
    experiment_id = store.create_experiment("support")
    span = store.start_trace("app", inputs={"question": "Where is my parcel?"}, experiment_id=experiment_id)
    store.end_trace(span.trace_id, outputs="On its way")
    mlflow.flush_trace_async_logging()
    generation = {"strategy": "from-traces"}
    config = {"name": "support", "execution": {"prompt": "{question}"}, "generation": generation}
    write_file("eval.yaml", config | {"dataset": {"path": "cases"}})
    api.responder = lambda call: {name: [] for name in call.schema["properties"]}
    report = build_dataset()
    assert (report.exit_code, report.validation.cases) == (0, 1)
    assert read_yaml(Path("cases", *report.created, "input.yaml")) == {"question": "Where is my parcel?"}


def test_template_is_sandboxed(write_file):
    judge = {"name": "kind", "llm_rubric": "It is kind.", "feedback_type": "bool"}
    template = "{{ cycler.__init__.__globals__.os.mkdir('ran') }}"
    write_file("eval.yaml", {"execution": {"prompt": template}, "dataset": {"path": "cases"}, "judges": [judge]})
    write_file("cases/one/input.yaml", {"prompt": "Hello"})
    result = run_cli("dataset", "build", "--count", 0, "--harbor", "--image", "a:1")
    assert result.exit_code == 2 and "cannot be rendered" in result.stderr
    assert not Path("ran").exists()


def test_dataset_path_may_be_relative_to_the_repository_root(write_file):
    write_file("eval/a/eval.yaml", {"skill": "a", "dataset": {"path": "eval/a/cases"}})
    write_file("eval/a/cases/one/input.yaml", {"prompt": "Hello"})
    assert validate_dataset().cases == 1


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("skill: a\ndataset:\njudges:\n", "dataset.path is required"),
        ("skill: a\ndataset: {path: c}\njudges: [{check: x}]", "judges[0].name"),
        ("execution: {prompt: '{{ input.'}\ndataset: {path: c}", "line 1 of the template"),
    ],
)
def test_invalid_config_is_reported(write_file, config, message):
    write_file("eval.yaml", config)
    result = run_cli("dataset", "validate")
    assert result.exit_code == 2 and message in result.stderr


def test_multiple_configs_require_the_config_option(write_file):
    for name in ("a", "b"):
        write_file(f"eval/{name}.yaml", {"skill": name, "dataset": {"path": "cases"}})
    write_file("eval/cases/one/input.yaml", {"prompt": "Hello"})
    assert "several configs" in run_cli("dataset", "validate").stderr
    assert run_cli("dataset", "validate", "--config", "eval/b.yaml").exit_code == 0


def test_cases_with_different_files_are_not_duplicates(write_file, case_generator):
    dataset = {"path": "cases", "workspace": {"files": ["plan.md"]}}
    write_file("eval.yaml", {"execution": {"prompt": "{prompt}"}, "dataset": dataset})
    case_generator.edit_case = lambda case, goal: case["inputs"].update(prompt="Review plan.md")
    report = build_dataset(count=3)
    assert (len(report.created), report.validation.warnings) == (3, [])
    plan = Path("cases", report.created[0], "plan.md").read_text()
    case_generator.edit_case = lambda case, goal: case.update(
        inputs={"prompt": "Review plan.md"}, files={"plan.md": plan}
    )
    assert build_dataset(count=1).build_result.rejected == {"it repeats another case": 3}


@pytest.mark.parametrize(
    ("files", "answers", "reason"),
    [
        ([], "", "it has no src"),
        (["src/a", "src/a/b.py"], "", "the name of a folder"),
        (["src/a.py"], "a: b: [", "not valid YAML"),
    ],
)
def test_case_with_invalid_files_is_rejected(write_file, case_generator, files, answers, reason):
    dataset = {"path": "cases", "workspace": {"files": ["src"]}}
    write_file("eval.yaml", {"skill": "a", "inputs": {"tools": ["AskUserQuestion"]}, "dataset": dataset})
    further = [{"place": "files", "name": name, "value": "print(1)"} for name in files]
    case_generator.edit_case = lambda case, goal: case.update(files={"answers.yaml": answers}, further=further)
    [rejection_reason] = build_dataset(count=1).build_result.rejected
    assert reason in rejection_reason and not Path("cases").exists()


def test_annotations_are_decoded_to_json_types(write_file, case_generator):
    condition = "annotations.get('n') == 3 and annotations.get('dup') is False and annotations.get('code')"
    judges = [{"name": "a/b", "if": condition, "llm_rubric": "Kind.", "feedback_type": "bool"}]
    seeds = [{"category": "a", "count": 1, "builtin": "edge", "owner": "a key of their own"}]
    generation = {"strategy": "synthetic", "seeds": seeds}
    write_file("eval.yaml", {"dataset": {"path": "cases"}, "judges": judges, "generation": generation})
    case_generator.edit_case = lambda case, goal: case["annotations"].update(n="3", dup="False", code="007")
    [case_id] = build_dataset().created
    annotations = read_yaml(Path("cases", case_id, "annotations.yaml"))
    assert annotations == {"n": 3, "dup": False, "code": "007", "category": "a"}
