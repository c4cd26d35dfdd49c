import pytest

from mlflow_prompteval.workflows.dataset_validation import validate_dataset
from tests.support.cli import run_cli


def get_check_case_pairs(findings):
    return {(finding.check, finding.case_id) for finding in findings}


def test_every_case_is_checked_despite_errors_in_others(write_config, write_file):
    write_config()
    write_file("eval.md", "---\ninputs:\n  companion_files: [notes.md]\n---\nNotes")
    inputs = {
        "good": {"ticket": "I was charged twice"},
        "near_copy": {"ticket": "i was charged twice!"},
        "misnamed": {"tiket": "Hello"},
        "blank": {"ticket": " "},
        "filler": {"ticket": "<insert ticket here>"},
        "leak": {"ticket": "My card failed. Category: billing"},
        "no_notes": {"ticket": "Where is my parcel?"},
        "broken": "ticket: [",
    }
    for name, content in inputs.items():
        write_file(f"cases/{name}/input.yaml", content)
        write_file(f"cases/{name}/annotations.yaml", {"expected": "billing"})
        if name != "no_notes":
            write_file(f"cases/{name}/notes.md", {"near_copy": "good", "filler": ""}.get(name, name))
    write_file("cases/no_input/notes.md", "Notes")
    write_file("cases/good/annotations.yaml", {"expected": "billing", "expected_files": ["prompt.md", "gone.md"]})
    validation = validate_dataset()
    assert get_check_case_pairs(validation.errors) == {
        ("unreadable", "broken"),
        ("unreadable", "no_input"),
        ("placeholder", "misnamed"),
        ("companion", "no_notes"),
    }
    assert get_check_case_pairs(validation.warnings) == {
        ("duplicate", "near_copy"),
        ("empty", "filler"),
        ("empty", "blank"),
        ("filler", "filler"),
        ("leak", "leak"),
        ("expected_files", "good"),
    }
    result = run_cli("dataset", "validate")
    assert result.exit_code == 2 and "case no_notes: has no notes.md" in result.stdout


def test_constant_conditions_are_warnings(write_config, write_file):
    conditions = [f"annotations.get('{name}')" for name in ("always", "never", "sometimes")]
    write_config(dataset="cases.csv", graders=[{"type": "exact", "if": condition} for condition in conditions])
    write_file("cases.csv", "ticket,always,never,sometimes,expected\nA,true,false,true,x\nB,true,,false,y\n")
    result = run_cli("dataset", "validate", "--json")
    assert (result.exit_code, result.json["valid"]) == (0, True)
    assert [warning["message"].split(". ")[0] for warning in result.json["warnings"]] == [
        f"`{conditions[0]}` is never false",
        f"`{conditions[1]}` is never true",
    ]


@pytest.mark.parametrize(
    ("rows", "leak_count"),
    [
        (["Capital of France? (Paris),Paris", "Capital of Peru?,Lima"], 1),
        (["A billing question,billing", "Charged twice,billing"], 0),
        ([f"{name} wrote in,{name}" for name in ("Anna", "Boris", "Chen")], 0),
        (["Is 12 the answer: 120 or not?,12", "Parisian food?,Paris"], 0),
    ],
)
def test_answer_in_inputs_is_a_leak_unless_classification_or_extraction(write_config, write_file, rows, leak_count):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "\n".join(["ticket,expected", *rows]))
    assert [warning.check for warning in validate_dataset().warnings] == ["leak"] * leak_count


def test_ungradable_cases_are_reported(write_config, write_file):
    schema = {"properties": {"ticket": {"minLength": 2}}}
    write_config(
        dataset={"path": "cases.csv", "schema": schema}, graders=[{"type": "syntax", "language": "{{ kind }}"}]
    )
    write_file("cases.csv", "id,ticket,kind\na,One,json\nb,Two,cobol\nc,Three,\nd,4,json\n")
    validation = validate_dataset()
    assert get_check_case_pairs(validation.errors) == {("grader", "b"), ("unreadable", "d")}
    assert get_check_case_pairs(validation.warnings) == {("ungraded", None)}


def test_missing_dataset_error_suggests_the_build_command(write_config):
    write_config()
    result = run_cli("dataset", "validate")
    assert result.exit_code == 2 and "prompteval dataset build" in result.stdout


def test_control_characters_in_case_id_are_escaped(write_config, write_file):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "id,ticket\n\x1b[2Jx,TBD\n")
    assert "case \\x1b[2Jx: 'ticket' is filler" in run_cli("dataset", "validate").stdout


@pytest.mark.parametrize(
    ("template", "graders", "message"),
    [
        ("Route {ticket}", [], "single braces"),
        ("{{ ticket }}", [{"type": "contains", "value": "{{ keywrd }}"}], "no case has a column 'keywrd'"),
    ],
)
def test_run_precondition_failure_is_an_error(write_config, write_file, template, graders, message):
    write_config(template, dataset="cases.csv", graders=graders)
    write_file("cases.csv", "ticket,expected\nHello,x\n")
    [error] = validate_dataset().errors
    assert message in error.message
