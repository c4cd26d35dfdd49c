from collections import Counter
from pathlib import Path

import pytest

from mlflow_prompteval.generation.seeds import load_builtin_prompts
from mlflow_prompteval.workflows.dataset_build import build_dataset
from tests.support.cli import run_cli


def make_generation_config(*seeds, **options):
    return {"strategy": "synthetic", "seeds": list(seeds), **options}


def make_seed(category, count=1, **source):
    return {"category": category, "count": count, **(source or {"prompt": f"Write {category} tickets."})}


@pytest.mark.parametrize("dataset", ["cases", "cases.csv"])
def test_seeds_set_counts_and_rerun_adds_only_missing_cases(
    write_config, write_file, case_generator, api, load_cases, dataset
):
    write_file("angry.md", "Write furious tickets.")
    angry_seed = make_seed("angry", 1, prompt_file="angry.md")
    write_config(
        dataset=dataset,
        generation=make_generation_config(make_seed("billing", 2), angry_seed, context={"bank": "Acme"}),
    )
    result = run_cli("dataset", "build", "--count", 50)
    assert result.exit_code == 0 and "--count is ignored" in result.stdout
    assert all("bank: Acme" in call.system and "Route this ticket" in call.system for call in api.calls)
    assert sum("Write furious tickets." in call.text for call in api.calls) == 1
    initial_cases = load_cases()

    assert build_dataset().created == [] and len(api.calls) == 2
    write_config(
        dataset=dataset,
        generation=make_generation_config(make_seed("billing", 2), angry_seed, make_seed("billing", 1, builtin="edge")),
    )
    assert [case_id[:16] for case_id in build_dataset().created] == ["case-004-billing"]
    assert load_cases()[:3] == initial_cases
    assert Counter(case.annotations["category"] for case in load_cases()) == {"billing": 3, "angry": 1}


def test_expected_fields_move_from_inputs_to_annotations(write_config, case_generator, load_cases):
    write_config("Write about {{ topic }}", generation=make_generation_config(make_seed("essay")), graders=["rubric"])

    def add_expected_inputs(case, goal):
        case["inputs"]["expected_answer"] = "Yes"
        case["further"] = [{"place": "inputs", "name": "expected_words", "value": '["tide"]'}]

    case_generator.edit_case = add_expected_inputs
    build_dataset()
    [case] = load_cases()
    assert list(case.inputs) == ["topic"]
    assert case.annotations == {
        "expected_answer": "Yes",
        "expected_words": ["tide"],
        "category": "essay",
        "labelled_by": "model",
    }


def test_category_used_as_expected_value_is_model_labelled(write_config, case_generator, load_cases):
    write_config(
        dataset={"path": "cases.csv", "expected": "category"}, generation=make_generation_config(make_seed("billing"))
    )
    build_dataset()
    assert [(case.expected, case.is_model_labelled) for case in load_cases()] == [("billing", True)]


def test_case_without_prompt_variables_is_rejected(write_config, case_generator):
    write_config("{{ question }}", generation=make_generation_config(make_seed("any")))
    case_generator.edit_case = lambda case, goal: case.update(inputs={"prompt": "Why is the sky blue?"})
    assert build_dataset().exit_code == 3
    assert not Path("cases").exists()


def test_external_integer_field_is_a_placeholder(write_config, case_generator, load_cases):
    schema = {"properties": {"issue": {"type": "integer", "description": "[EXTERNAL: GitHub]"}}}
    write_config(
        "Triage {{ issue }}",
        dataset={"path": "cases", "schema": schema},
        generation=make_generation_config(make_seed("a", 2)),
    )
    assert build_dataset().exit_code == 0
    assert [case.inputs for case in load_cases()] == [{"issue": "TODO_GITHUB_ISSUE"}] * 2


def test_every_builtin_is_listed_and_adds_its_annotations(write_config, case_generator, load_cases):
    builtin_names = [prompt["name"] for prompt in run_cli("dataset", "prompts", "--json").json]
    assert sum(name.startswith("docs/") for name in builtin_names) == 5
    assert {"general/edge", "general/ambiguous", "general/multi-topic"} <= set(builtin_names)
    assert all(name in run_cli("dataset", "prompts").stdout for name in builtin_names)
    write_config(
        dataset="cases.jsonl",
        generation=make_generation_config(*(make_seed(name, builtin=name) for name in builtin_names)),
    )
    assert build_dataset().exit_code == 0
    for prompt, case in zip(load_builtin_prompts(), load_cases(), strict=True):
        assert case.annotations["category"] == prompt.name
        assert prompt.annotations.keys() <= case.annotations.keys()


def test_dry_run_lists_seeds_and_cost(write_config, api):
    write_config(generation=make_generation_config(make_seed("find", 4, builtin="navigation"), make_seed("own", 2)))
    result = run_cli("dataset", "build", "--dry-run")
    for text in ("Would add 6 cases to cases", "4  find (prompt: docs/navigation)", "2  own", "2 calls, for about $"):
        assert text in result.stdout
    assert not api.calls


@pytest.mark.parametrize(
    ("invalid_seed", "arguments", "message"),
    [
        (make_seed("a", builtin="docs/navigaton"), [], "Did you mean 'docs/navigation'?"),
        (make_seed("a", prompt_file="gone.md"), [], "gone.md"),
        (make_seed("a", prompt="x", builtin="edge"), [], "exactly one of"),
        (make_seed("a"), ["--run-id", "latest"], "--run-id is for"),
    ],
)
def test_invalid_seed_is_reported_before_any_request(write_config, api, invalid_seed, arguments, message):
    write_config(generation=make_generation_config(make_seed("good"), invalid_seed))
    result = run_cli("dataset", "build", *arguments)
    assert (result.exit_code, api.calls) == (2, [])
    assert message in result.stderr
