import json
import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import entry_points
from pathlib import Path

import pytest

import mlflow_prompteval
from mlflow_prompteval.core import UsageError
from mlflow_prompteval.integrations.harbor import verify_answer
from mlflow_prompteval.workflows.dataset_build import build_dataset
from tests.support.cli import run_cli
from tests.support.fake_api import FakeApiError

TEST_DIRECTORY = Path(__file__).parent
HARBOR_EXECUTABLE = TEST_DIRECTORY.parents[1] / ".tools/harbor/bin/harbor"
ANSWERS = {"right": "billing", "wrong": "a bug, I would think"}
GRADERS = [
    "exact",
    {"type": "length", "max_words": 1, "if": "annotations.get('channel') == 'secret-sms'"},
    {"type": "contains", "value": "Dear", "if": "annotations.get('channel') == 'email'"},
    "python:checks/custom.py:is_tidy",
]


def package_tasks():
    return build_dataset(count=0, harbor=True, image="tickets:1")


def compute_rewards(task, answer):
    Path("answer.txt").write_text(answer)
    verify_answer(Path(task, "tests"), Path("answer.txt"), Path("logs"))
    return json.loads(Path("logs/reward.json").read_text())


def read_agent_files(task):
    files = [task / "instruction.md", task / "task.toml", *(task / "environment").rglob("*")]
    return {file.relative_to(task).as_posix(): file.read_bytes() for file in files if file.is_file()}


@pytest.fixture
def local_grades(write_config, write_file, api, store):
    """Package two cases, and return a local run's grades for the answer in `ANSWERS` that has each case's id."""
    write_config(graders=GRADERS)
    write_file("checks/custom.py", "from tidy_rules import COMMA\ndef is_tidy(output):\n    return COMMA not in output")
    write_file("checks/tidy_rules.py", "COMMA = ','")
    write_file("eval.md", "---\ncompanion_files: [docs/]\n---\n")
    for name in ANSWERS:
        write_file(f"cases/{name}/input.yaml", {"ticket": f"def f():\n    {name}", "unused": "secret-column"})
        write_file(f"cases/{name}/annotations.yaml", {"channel": "secret-sms"})
        write_file(f"cases/{name}/reference.md", "billing")
        write_file(f"cases/{name}/docs/policy.md", "Our policy")
    api.responder = lambda call: ANSWERS[call.text.split()[-1]]
    grades = {
        result.case.id: {"reward": result.passed} | {name: grade.score for name, grade in result.grades.items()}
        for result in mlflow_prompteval.run(traces=False).runs[0].outcomes
    }
    assert [grades[name]["reward"] for name in ANSWERS] == [1, 0]
    assert run_cli("dataset", "build", "--count", 0, "--harbor", "--image", "tickets:1").exit_code == 0
    for directory in ("checks", "cases"):
        shutil.rmtree(directory)
    return grades


def test_verifier_matches_local_grades_and_agent_sees_only_inputs(local_grades):
    for name, answer in ANSWERS.items():
        assert compute_rewards(f"harbor-tasks/{name}", answer) == local_grades[name]
    assert Path("harbor-tasks/right/tests/code/checks/tidy_rules.py").exists()
    agent_files = read_agent_files(Path("harbor-tasks/right"))
    assert agent_files.keys() == {"instruction.md", "task.toml", "environment/docs/policy.md"}
    assert b"def f():\n    right" in agent_files["instruction.md"]
    assert not [name for name, content in agent_files.items() if b"billing" in content or b"secret" in content]


def test_task_calls_the_console_script_which_reports_a_version_mismatch(write_config, write_file, monkeypatch):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "id,ticket,expected\na,Hi,billing\n")
    write_file("answer.txt", "billing")
    package_tasks()
    command = Path("harbor-tasks/a/tests/test.sh").read_text().splitlines()[-1].split()[0]
    assert command == "prompteval-harbor-verify"
    main = entry_points(group="console_scripts")[command].load()
    monkeypatch.setattr(sys, "argv", [command, "harbor-tasks/a/tests", "answer.txt", "logs"])
    main()
    assert json.loads(Path("logs/reward.json").read_text()) == {"exact": 1, "reward": 1}

    spec_path = Path("harbor-tasks/a/tests/grading.json")
    spec_path.write_text(json.dumps(json.loads(spec_path.read_text()) | {"version": "0.0.1"}))
    with pytest.raises(SystemExit, match=r"requires mlflow-prompteval 0\.0\.1"):
        main()


@pytest.mark.heavy
def test_harbor_lints_and_runs_tasks_with_the_same_rewards(local_grades, write_file):
    for name, answer in ANSWERS.items():
        script = f"#!/bin/bash\ncat docs/policy.md && ! ls /tests && printf '{answer}' > /workspace/answer.txt"
        write_file(f"harbor-tasks/{name}/solution/solve.sh", script)
    environment = os.environ | {
        "HOME": str(Path.cwd()),
        "PYTHONPATH": str(TEST_DIRECTORY),
        "IMAGE_DIRECTORIES": os.pathsep.join([sys.base_prefix, sys.prefix, *mlflow_prompteval.__path__]),
        "IMAGE_PYTHONPATH": str(Path(mlflow_prompteval.__file__).parents[1]),
        "IMAGE_PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin",
    }
    run_arguments = ["run", "--path", "harbor-tasks", "--agent", "oracle", "--env", "bubblewrap_environment:Bubblewrap"]
    for arguments in (["lint", *Path("harbor-tasks").iterdir()], run_arguments):
        process = subprocess.run([HARBOR_EXECUTABLE, *arguments], env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stdout + process.stderr
    trials = [json.loads(file.read_text()) for file in Path("jobs").glob("*/*/result.json")]
    assert [trial["exception_info"] for trial in trials] == [None, None]
    rewards = {trial["task_name"]: trial["verifier_result"]["rewards"] for trial in trials}
    assert rewards == {f"tickets/{name}": grades for name, grades in local_grades.items()}


def test_verifier_calls_the_judge_and_writes_no_reward_on_error(write_config, write_file, api):
    write_config(dataset="cases.csv", graders=[{"type": "rubric", "criteria": "Names the logo."}])
    Path("cat.png").write_bytes(b"\x89PNG picture")
    write_file("cases.csv", "id,ticket\na,cat.png\n")
    package_tasks()
    Path("cat.png").unlink()
    task = Path("harbor-tasks/a")
    assert b"\x89PNG picture" in read_agent_files(task).values()
    variables = tomllib.loads((task / "task.toml").read_text())["verifier"]["env"]
    assert variables["ANTHROPIC_API_KEY"] == "${ANTHROPIC_API_KEY}"

    api.responder = lambda call: FakeApiError(400)
    with pytest.raises(UsageError, match="rubric"):
        compute_rewards(task, "A cat")
    assert not Path("logs/reward.json").exists()
    api.responder = lambda call: {"reason": "Right", "score": 8}
    assert compute_rewards(task, "A cat") == {"rubric": 8, "reward": 1}
    assert "image" in [block["type"] for block in api.calls[-1].messages[0]["content"]]


def test_mlflow_scorer_is_packaged(write_config, write_file):
    write_config(dataset="cases.csv", graders=["python:scorers.py:short"])
    write_file("scorers.py", "from mlflow.genai import scorer\n@scorer\ndef short(outputs): return len(outputs) < 5")
    write_file("cases.csv", "id,ticket\na,Hi\n")
    package_tasks()
    assert [compute_rewards("harbor-tasks/a", answer)["reward"] for answer in ("Yes", "Certainly")] == [1, 0]


def test_missing_answer_and_ungraded_case_get_zero_reward(write_config, write_file):
    write_config(dataset="cases.csv", graders=["not_contains"])
    write_file("cases.csv", "id,ticket,expected\na,Hi,rude\nb,Ho,\n")
    package_tasks()
    assert compute_rewards("harbor-tasks/b", "Hello") == {"ungraded": 1, "reward": 0}
    verify_answer(Path("harbor-tasks/a/tests"), Path("absent.txt"), Path("logs"))
    assert json.loads(Path("logs/reward.json").read_text())["reward"] == 0


@pytest.mark.parametrize(
    "grader", ["pairwise", "tool_call", {"type": "judge", "model": "local:some/model"}, "python:../outside.py:check"]
)
def test_unsupported_grader_is_reported_before_any_request(write_file, api, grader):
    write_file("outside.py", "def check(output):\n    return True")
    write_file("eval/prompt.md", "{{ ticket }}")
    write_file("eval/eval.yaml", {"name": "a", "prompt": "prompt.md", "dataset": "cases", "graders": [grader]})
    result = run_cli("dataset", "build", "eval", "--harbor", "--image", "a:1")
    assert (result.exit_code, api.calls) == (2, [])
    assert "cannot be packaged" in result.stderr


def test_repackaging_replaces_only_owned_tasks(write_config, write_file):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "id,ticket,expected\nold,Hi,x\n")
    package_tasks()
    write_file("harbor-tasks/mine/task.toml", "")
    write_file("cases.csv", 'id,ticket,expected\n"../a ""b""",Hi,x\n')
    package_tasks()
    generated_task, user_task = sorted(Path("harbor-tasks").iterdir())
    assert user_task.name == "mine" and generated_task.name.startswith("a-b-")
    assert tomllib.loads((generated_task / "task.toml").read_text())["metadata"]["case_id"] == '../a "b"'
    write_file("cases.csv", "id,ticket,expected\nmine,Hi,x\n")
    with pytest.raises(UsageError, match="not generated for this eval"):
        package_tasks()


@pytest.mark.parametrize("name", ["reference.md", "oracle.diff", "Dockerfile", "../../prompt.md"])
def test_private_or_build_companion_file_is_an_error(write_config, write_file, name):
    write_config()
    write_file("eval.md", f"---\ncompanion_files: [{name}]\n---\n")
    write_file("cases/a/input.yaml", {"ticket": "Hi"})
    write_file("cases/a/annotations.yaml", {"patch": "oracle.diff"})
    write_file(f"cases/a/{name}", "{{ ticket }}")
    with pytest.raises(UsageError, match=r"must not receive it|Harbor would build it"):
        package_tasks()


def test_placeholders_are_not_packaged(write_config, write_file):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "ticket,expected\nTODO_JIRA_TICKET,x\n")
    assert package_tasks().exit_code == 2
    assert not Path("harbor-tasks").exists()


def test_harness_eval_is_packaged_only_if_all_judges_are_supported(write_file, api):
    judge = {"name": "kind", "llm_rubric": "It is kind.", "feedback_type": "bool", "if": "annotations.get('k')"}
    config = {
        "name": "My Eval",
        "execution": {"skill": "reply", "arguments": "{{ input.mail | upper }}"},
        "dataset": {"path": "cases"},
    }
    write_file("cases/a/input.yaml", {"mail": "hi"})
    write_file("cases/a/annotations.yaml", {"k": True})
    write_file("eval.yaml", config | {"judges": [judge, {"name": "code", "check": "return True"}]})
    with pytest.raises(UsageError, match="code: only a plain llm_rubric"):
        package_tasks()
    write_file("eval.yaml", config | {"judges": [judge]})
    package_tasks()
    agent_files = read_agent_files(Path("harbor-tasks/a"))
    assert (
        agent_files["instruction.md"].startswith(b"/reply HI")
        and agent_files["environment/input.yaml"] == b"mail: hi\n"
    )
    assert b'name = "my-eval/a"' in agent_files["task.toml"]
    api.responder = lambda call: {"reason": "Curt", "passed": False}
    assert compute_rewards("harbor-tasks/a", "No") == {"kind": 0, "reward": 0}


def test_grader_data_files_are_packaged(write_config, write_file):
    write_config(dataset="cases.csv", graders=[{"type": "python:checks/words.py:ok", "arguments": {"more": "b.txt"}}])
    write_file(
        "checks/words.py",
        "from pathlib import Path\n"
        "KEYS = '.env'\n"
        "def ok(output, more):\n"
        "    known = (Path(__file__).parent / 'data' / 'a.txt').read_text() + Path(more).read_text()\n"
        "    return output in known.split()\n",
    )
    for name, text in {"checks/data/a.txt": "red ", "b.txt": "blue", ".env": "KEY=1"}.items():
        write_file(name, text)
    write_file("cases.csv", "id,ticket\na,Hi\n")
    package_tasks()
    shutil.rmtree("checks")
    Path("b.txt").unlink()
    assert [compute_rewards("harbor-tasks/a", answer)["reward"] for answer in ("red", "blue", "tan")] == [1, 1, 0]
    assert not list(Path("harbor-tasks").rglob(".env"))


def test_symlinked_answer_gets_zero_reward(write_config, write_file):
    write_config(dataset="cases.csv", graders=["contains"])
    write_file("cases.csv", "id,ticket,expected\na,Hi,billing\n")
    package_tasks()
    Path("answer.txt").symlink_to("harbor-tasks/a/tests/grading.json")
    verify_answer(Path("harbor-tasks/a/tests"), Path("answer.txt"), Path("logs"))
    assert json.loads(Path("logs/reward.json").read_text())["reward"] == 0


def test_harness_workspace_has_companion_files_and_no_expected_fields(write_file):
    judge = {"name": "kind", "llm_rubric": "It is kind.", "feedback_type": "bool"}
    dataset = {"path": "cases", "workspace": {"files": [".claude", "answers.yaml"]}}
    write_file("eval.yaml", {"execution": {"prompt": "{mail}"}, "dataset": dataset, "judges": [judge]})
    write_file("cases/a/input.yaml", {"mail": "hi", "expected_answer": "secret"})
    write_file("cases/a/answers.yaml", {"tone": "formal"})
    write_file("cases/a/.claude/settings.json", "{}")
    package_tasks()
    agent_files = read_agent_files(Path("harbor-tasks/a"))
    assert {"environment/answers.yaml", "environment/.claude/settings.json"} < agent_files.keys()
    assert agent_files["environment/input.yaml"] == b"mail: hi\n"
