import pytest

from mlflow_prompteval.core import Case, UsageError
from mlflow_prompteval.datasets.external_fields import find_external_fields, insert_placeholders
from mlflow_prompteval.generation.validation import check_no_todos


@pytest.mark.parametrize(
    "schema",
    [
        "- input.yaml: 'request' (free text), 'board' ([EXTERNAL: Jira] - an existing key), maybe 'notes'.",
        "- input.yaml: a 'board' field\n  ([EXTERNAL:\n  Jira] - must exist)",
        "- request: what to do\n- board: where to file the request [EXTERNAL: Jira]",
        "request: what to do\nboard: string [EXTERNAL: Jira]",
        "- **board** (string, required): one of ours [EXTERNAL: Jira]",
        "request (text), board ([EXTERNAL: Jira])",
        "input.yaml: board [EXTERNAL: Jira]",
        "Each case has a `board`, which must exist already [EXTERNAL: Jira].",
        {"properties": {"board": {"description": "[EXTERNAL: Jira] an existing key"}, "request": True}},
    ],
)
def test_external_marker_identifies_its_field(schema):
    assert [field.placeholder for field in find_external_fields(schema)] == ["TODO_JIRA_BOARD"]


def test_multiple_fields_and_multiword_system_names():
    schema = "'repo-url' ([EXTERNAL: Git Hub]) and 'issue_key' ([EXTERNAL: Jira])"
    case = insert_placeholders(Case({"repo-url": "invented", "ask": "Fix it"}), find_external_fields(schema))
    assert case.inputs == {"repo-url": "TODO_GIT_HUB_REPO_URL", "ask": "Fix it", "issue_key": "TODO_JIRA_ISSUE_KEY"}


def test_nested_field_gets_a_placeholder():
    schema = {"properties": {"ticket": {"properties": {"key": {"description": "[EXTERNAL: Jira]"}}}}}
    case = insert_placeholders(Case({"ticket": {"key": "X-1", "title": "Hi"}}), find_external_fields(schema))
    assert case.inputs == {"ticket": {"key": "TODO_JIRA_KEY", "title": "Hi"}}


def test_marker_without_a_field_is_an_error():
    with pytest.raises(UsageError, match="follows no field"):
        find_external_fields("- [EXTERNAL: Jira]")


@pytest.mark.parametrize(
    "inputs",
    [
        {"board": "TODO_JIRA_BOARD"},
        {"ticket": {"keys": ["TODO_JIRA_KEY"]}},
        {"board": "OPS", "request": "File it on TODO_JIRA_BOARD today"},
    ],
)
def test_placeholder_in_inputs_is_rejected(inputs):
    with pytest.raises(UsageError, match=r"case c1, \w+: TODO_JIRA_"):
        check_no_todos([Case(inputs, id="c1")])


def test_todo_identifier_in_code_is_not_a_placeholder():
    load_cases = [Case({"code": "TODO_LIST_SIZE = 10  # TODO: tune"}, id="code"), Case({"q": "TODO_A_B"}, id="q")]
    with pytest.raises(UsageError, match="1 placeholder:\n  case q,"):
        check_no_todos(load_cases)
