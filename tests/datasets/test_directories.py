from pathlib import Path

import pytest

from mlflow_prompteval.config.eval_config import DatasetConfig
from mlflow_prompteval.core import Case, Prompt, UsageError
from mlflow_prompteval.datasets import append_cases, fill_expected, load_dataset

DATASET_PATH = Path("cases")


def create_case_directory(name, files):
    (DATASET_PATH / name).mkdir(parents=True)
    for file, text in files.items():
        (DATASET_PATH / name / file).write_text(text)


@pytest.fixture
def full_case():
    files = {
        "input.yaml": "question: Why?",
        "annotations.yaml": "# Ann's\nteam: web\ncritical: true\noracle: fix.diff\n",
        "answers.yaml": "- say yes",
        "reference.md": "Because.\n",
        "notes.md": "Some notes",
        "fix.diff": "+ right",
    }
    create_case_directory("case-003-edge", files)


def test_each_directory_loads_as_a_case(full_case):
    create_case_directory(".hidden", {})
    create_case_directory("im-read", {"input.json": '{"question": "007"}'})
    (DATASET_PATH / "README.md").write_text("Loose files are not cases.")
    annotations = {"team": "web", "oracle": "fix.diff", "annotation_oracle_content": "+ right", "answers": ["say yes"]}
    assert load_dataset(DATASET_PATH).cases == (
        Case({"question": "Why?"}, "Because.", "case-003-edge", annotations, critical=True),
        Case({"question": "007"}, None, "im-read"),
    )


@pytest.mark.parametrize("name", ["notes", "notes.md"])
def test_a_companion_file_reaches_a_prompt_by_name(full_case, name):
    prompt = Prompt.from_text(f"{{{{ question }}}} {{{{ {name} }}}}")
    [case] = load_dataset(DATASET_PATH, None, prompt.variables).cases
    assert prompt.render_request(case).messages[0].content == "Why? Some notes"


def test_a_case_may_be_only_files():
    create_case_directory("a", {"input.yaml": "", "essay.txt": "Words"})
    assert load_dataset(DATASET_PATH, None, ["essay"]).cases[0].inputs == {"essay": "Words"}


@pytest.mark.parametrize("name", ["reference", "reference.md", "annotations.yaml", "answers", "fix", "link"])
def test_references_and_annotations_never_reach_a_prompt(full_case, name):
    (DATASET_PATH / "case-003-edge/link.md").symlink_to("reference.md")
    with pytest.raises(UsageError, match="never sees"):
        load_dataset(DATASET_PATH, None, [name])


def test_inputs_and_config_cannot_refer_to_private_files_or_annotations(full_case):
    assert "team" not in load_dataset(DATASET_PATH, None, ["team"]).cases[0].inputs
    with pytest.raises(UsageError, match="never sees"):
        load_dataset(DATASET_PATH, DatasetConfig(inputs=["question", "team"]))
    create_case_directory("other", {"input.yaml": "question: file://../case-003-edge/reference.md"})
    with pytest.raises(UsageError, match=r"case other: .*never sees"):
        load_dataset(DATASET_PATH)


def test_each_invalid_directory_is_reported_to_on_error():
    create_case_directory("a", {"notes.md": ""})
    create_case_directory("b", {"input.yaml": "q: Hi", "annotations.yaml": "x: [1"})
    create_case_directory("c", {"input.yaml": "Just text"})
    create_case_directory("d", {"input.yaml": "q: Hi"})
    errors = {}
    assert [case.id for case in load_dataset(DATASET_PATH, on_error=errors.__setitem__).cases] == ["d"]
    assert list(errors) == ["a", "b", "c"]
    with pytest.raises(UsageError, match=r"cases: case a: has no input.yaml"):
        load_dataset(DATASET_PATH)


def test_the_expected_annotation_stays_the_same_as_cases_are_added():
    create_case_directory("case-007-old", {"input.yaml": "q: Hi", "annotations.yaml": "expected_label: bug"})
    new = Case({"q": "Ho"}, "task", annotations={"expected_files": ["a.md"]})
    assert append_cases(DATASET_PATH, [new])[0].id == "case-008"
    assert [case.annotations["expected_label"] for case in load_dataset(DATASET_PATH).cases] == ["bug", "task"]
    assert [case.expected for case in load_dataset(DATASET_PATH).cases] == ["bug", "task"]


def test_several_expectations_are_only_annotations():
    create_case_directory("a", {"input.yaml": "q: Hi", "annotations.yaml": "expected_api: x\nexpected_files: [y]"})
    assert load_dataset(DATASET_PATH).cases[0].expected is None
    assert load_dataset(DATASET_PATH, DatasetConfig(expected="expected_api")).cases[0].expected == "x"


def test_companion_files_are_written():
    append_cases(DATASET_PATH, [Case({"q": "Hi"}, id="a")], files={"a": {"notes.md": "Text"}})
    assert sorted(path.name for path in (DATASET_PATH / "a").iterdir()) == ["input.yaml", "notes.md"]


@pytest.mark.parametrize(
    ("case_id", "file"), [("../out", "a.md"), (".a", "a.md"), ("b", "../a.md"), ("b", "reference.md")]
)
def test_ids_and_file_names_cannot_escape_the_directory_or_be_reserved(case_id, file):
    with pytest.raises(UsageError, match="cannot name"):
        append_cases(DATASET_PATH, [Case({"q": "1"}), Case({"q": "2"}, id=case_id)], files={case_id: {file: ""}})
    assert not list(Path().iterdir())


def test_a_missing_reference_is_filled_as_model_labelled(full_case):
    create_case_directory("new", {"input.yaml": "question: How?", "annotations.yaml": "# Bo's\nteam: app"})
    assert fill_expected(DATASET_PATH, {"case-003-edge": "Other", "new": "Like so"}) == 1
    old, new = load_dataset(DATASET_PATH).cases
    assert (old.expected, old.is_model_labelled, new.expected, new.is_model_labelled) == (
        "Because.",
        False,
        "Like so",
        True,
    )
    assert (DATASET_PATH / "new/annotations.yaml").read_text().startswith("# Bo's")


def test_filling_an_existing_annotation_keeps_comments():
    annotations = "# Bo's\nlabel:  # to do\nteam: 007\n# end\n"
    create_case_directory("a", {"input.yaml": "q: Hi", "annotations.yaml": annotations})
    fill_expected(DATASET_PATH, {"a": "bug"})
    text = (DATASET_PATH / "a/annotations.yaml").read_text()
    assert text == "# Bo's\nlabel: bug  # to do\nteam: 007\nlabelled_by: model\n# end\n"


def test_filling_an_anchored_annotation_leaves_its_aliases_unchanged():
    create_case_directory("a", {"input.yaml": "q: Hi", "annotations.yaml": "label: &blank ''\nteam: *blank\n"})
    fill_expected(DATASET_PATH, {"a": "bug"})
    assert (DATASET_PATH / "a/annotations.yaml").read_text() == 'label: bug\nteam: ""\nlabelled_by: model\n'


def test_file_names_match_in_any_letter_case(write_file):
    write_file("cases/a/Input.YAML", {"q": "Hi"})
    write_file("cases/a/Annotations.JSON", '{"critical": true}')
    write_file("cases/a/REFERENCE.md", "Hello\n")
    [case] = load_dataset("cases").cases
    assert (case.inputs, case.expected, case.critical) == ({"q": "Hi"}, "Hello", True)
