import asyncio
from pathlib import Path

import pytest

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, ModelResponse, Prompt, Trajectory, UsageError
from mlflow_prompteval.datasets import export_cases, load_dataset
from mlflow_prompteval.graders import GraderContext, build_graders


def grade_output(dataset, output, index=0):
    context = GraderContext(
        dataset.cases[index],
        Trajectory.from_response(ModelResponse(output)),
        Prompt.from_text("Hi {{ id }}").render_request(Case({"id": 1})),
    )
    grades = (asyncio.run(grader.grade(context)) for grader in build_graders(dataset.graders))
    return [grade.passed for grade in grades if grade]


@pytest.mark.parametrize(
    ("cell", "passing_output", "failing_output"),
    [
        ("Paris", "Paris", "Rome"),
        ("python", "python", "java"),
        ("Note: this", "Note: this", "this"),
        ("equals: Paris", "Paris", "paris"),
        ("not-equals: a.", "a. b", "a."),
        ("yes", "yes", "yes\n"),
        ("yes ", "yes", "Yes"),
        ("equals: yes", "yes", "yes\n"),
        ("not-equals: yes", "yes\n", "yes"),
        ('contains-any: "1,000","2,000"', "It is 2,000", "1 or 000"),
        (r'contains-all: "say \"a\"", b\c, "x ""y"""', r'say "a" b\c x "y"', 'say a x "y"'),
        ("contains: 0", "10", "11"),
        ("contains: {{ city }}", "In Rome", "in rome"),
        ("icontains:ROME", "rome", "Paris"),
        ("not-contains: a", "A", "a"),
        ("contains-any: a, b", "b", "c"),
        ("contains-all: a,b", "b a", "b"),
        ("not-icontains-any: a,b", "c", "B"),
        ("starts-with: a.", "a.b", "ab a."),
        ("regex: ^\\d+$", "12", "a1"),
        ("not-regex: \\d", "ab", "a\n1"),
        ("is-json", "{}", "{"),
    ],
)
def test_an_assertion_applies_only_to_its_case(cell, passing_output, failing_output):
    dataset = load_dataset([{"city": "Rome", "__expected": cell}, {"city": "Oslo", "__expected": "regex: z"}])
    assert (grade_output(dataset, passing_output), grade_output(dataset, failing_output)) == ([True], [False])


def test_any_column_with_the_expected_prefix_is_an_assertion():
    dataset = load_dataset([{"q": "Hi", "__expected_tone": "icontains: sorry"}])
    assert (grade_output(dataset, "Sorry"), grade_output(dataset, "No")) == ([True], [False])


def test_yaml_tests_round_trip_through_an_export():
    Path("tests.yaml").write_text(
        "tests:\n- description: Greets\n  vars: {name: Ann}\n  metadata: {team: web}\n  assert:\n"
        "  - {type: contains, value: Hi}\n  - {type: contains, value: '{{name}}'}\n"
        "  - {type: contains-any, value: ['!', '?']}\n"
    )
    dataset = load_dataset("tests.yaml")
    assert (dataset.cases[0].inputs, dataset.cases[0].note) == ({"name": "Ann"}, "Greets")
    export_cases(Path("out.csv"), dataset, DatasetConfig())
    assert grade_output(dataset, "Hi Bo!") == grade_output(load_dataset("out.csv"), "Hi Bo!") == [True, True, False]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"__expected": "python: open('ran', 'w')"}, "python"),
        ({"__expected2": "javascript: output.length < 9"}, "javascript"),
        ({"__expected": "file://check.py"}, "file"),
        ({"__expected": "similar(0.8): Hello"}, "similar"),
        ({"__expected": "not-is-json"}, "not-is-json"),
        ({"__expected": "tool-call-f1: search"}, "tool-call-f1"),
        ({"__expected": "contains:"}, "needs its value"),
        ({"__expected": "contains: {{ other }}"}, "other"),
        ({"__prefix": "Be brief"}, "__prefix"),
    ],
)
def test_unsupported_features_are_named_in_the_error(row, message):
    with pytest.raises(UsageError, match=f"case one: .*{message}"):
        load_dataset([{"id": "one", "q": "Hi", **row}])
    assert not Path("ran").exists()


def test_only_promptfoos_columns_hold_assertions():
    dataset = load_dataset([{"q": "Hi", "expected": "python: yes"}])
    assert (dataset.cases[0].expected, dataset.graders) == ("python: yes", ())


def test_promptfoo_example_files_load(shared_data):
    dataset = load_dataset(shared_data / "user-files/promptfoo/csv-metadata.csv")
    case = dataset.cases[0]
    assert (case.inputs, case.annotations["category"]) == ({"topic": "machine learning"}, "technology")
    contains, judge = (grader.resolve_check(case) for grader in build_graders(dataset.graders))
    assert (contains.value, judge.criteria) == ("algorithm", "Does this describe machine learning accurately?")
    dataset = load_dataset(shared_data / "user-files/promptfoo/self-grading.csv")
    [judge] = build_graders(dataset.graders)
    assert all(judge.is_applicable(case) and case.expected is None for case in dataset.cases)
