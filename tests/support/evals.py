"""A small eval on disk, and a fake model whose wrong answers and errors are encoded in the prompt."""

import csv
import re
import subprocess
from pathlib import Path

import yaml

from .fake_api import FakeApiError


def make_prompt(wrong_cases=(), error_cases=(), prefix=""):
    """Return a prompt that `respond_from_prompt` answers wrongly on `wrong_cases` and rejects on `error_cases`."""
    return f"{prefix} wrong={list(wrong_cases)} broken={list(error_cases)} Question: {{{{ question }}}}"


def respond_from_prompt(call):
    case_index = int(call.text.rpartition("q")[2])
    wrong_cases, error_cases = (re.findall(r"\d+", indices) for indices in re.findall(r"=\[(.*?)\]", call.text))
    if str(case_index) in error_cases:
        return FakeApiError(400, "This request is not allowed")
    return "no idea" if str(case_index) in wrong_cases else f"a{case_index}"


def write_cases(count=30, path="cases.csv", **columns):
    """`columns` maps each additional column to a function of the case index."""
    with Path(path).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "question", "expected", *columns])
        for index in range(count):
            extra_values = [get_value(index) for get_value in columns.values()]
            writer.writerow([f"c{index}", f"q{index}", f"a{index}", *extra_values])


def write_eval(*prompts, case_count=30, **config):
    """Write eval.yaml. A single prompt is written to prompt.md, and several to v1.md, v2.md and so on."""
    if case_count:
        write_cases(case_count)
    filenames = ["prompt.md"] if len(prompts) == 1 else [f"v{index + 1}.md" for index in range(len(prompts))]
    for filename, text in zip(filenames, prompts, strict=True):
        Path(filename).write_text(text + "\n")
    versions = {Path(filename).stem: filename for filename in filenames}
    prompt_config = {"prompt": filenames[0]} if len(prompts) == 1 else {"prompts": versions}
    config = {"name": "quiz", "dataset": "cases.csv", **prompt_config, **config}
    Path("eval.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def run_git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], text=True, stderr=subprocess.STDOUT).strip()


def commit_eval():
    if not Path(".git").exists():
        run_git("init", "-b", "main")
    run_git("add", "*.md", "*.csv", "eval.yaml")
    run_git("commit", "-m", "Edit the prompt")
    return run_git("rev-parse", "HEAD")


def list_runs(store, experiment="quiz"):
    if (stored_experiment := store.get_experiment_by_name(experiment)) is None:
        return []
    return store.search_runs([stored_experiment.experiment_id], order_by=["attributes.start_time"])


def list_traces(store, run_id):
    experiment_id = store.get_run(run_id).info.experiment_id
    return store.search_traces(locations=[experiment_id], run_id=run_id, max_results=500)
