import json
import shutil
from pathlib import Path

import pytest

from mlflow_prompteval.workflows.dataset_build import build_dataset
from tests.support.case_generator import FakeCaseGenerator, parse_goals
from tests.support.cli import run_cli
from tests.support.fake_api import FakeResponse

EMAIL_CONDITION = "annotations.get('channel') == 'email'"
TONE_GRADER = {"type": "rubric", "name": "tone", "criteria": "Polite and brief.", "if": EMAIL_CONDITION}


def set_channel_from_goal(case, goal):
    case["annotations"]["channel"] = "email" if "is true" in goal else "chat"


@pytest.mark.parametrize("dataset", ["cases", "cases.csv", "cases.jsonl"])
def test_fresh_dataset_gets_base_cases_then_one_case_per_grader(write_config, case_generator, load_cases, dataset):
    write_config(dataset=dataset, graders=["exact", TONE_GRADER])
    case_generator.edit_case = set_channel_from_goal
    result = run_cli("dataset", "build", "--json")
    assert result.exit_code == 0, result.stderr
    assert [case.id.split("-")[1:3] for case in load_cases()] == [
        ["001", "simple"],
        ["002", "complex"],
        ["003", "edge"],
        ["004", "exact"],
        ["005", "tone"],
    ]
    assert all(list(case.inputs) == ["ticket"] and case.is_model_labelled for case in load_cases())
    assert (result.json["mode"], result.json["missing"]) == ("fresh", [])
    assert result.json["created"] == [case.id for case in load_cases()]
    assert list(result.json["validation"]["coverage"]["branches"].values()) == [1, 4]


def test_system_prompt_includes_prompt_schema_graders_and_documents(write_config, write_file, case_generator, api):
    write_config(dataset={"path": "cases", "schema": "Tickets of a bank."}, graders=[TONE_GRADER])
    write_file("eval.md", "Refunds matter most.")
    write_file("SKILL.md", "Never promise a date.")
    build_dataset()
    for text in ("Route this ticket", "of a bank", "Polite and brief", "Refunds matter", "Never promise"):
        assert text in api.calls[0].system
    assert api.calls[0].model == "claude-haiku-5-5"


def test_case_on_the_wrong_branch_is_retried(write_config, case_generator, load_cases, api):
    write_config(graders=[TONE_GRADER])
    case_generator.edit_case = lambda case, goal: set_channel_from_goal(case, goal if len(api.calls) > 1 else "")
    assert build_dataset(count=4).missing == ["an expected value or reference for 4 cases"]
    assert len(parse_goals(api.calls[1])) == 1
    assert load_cases()[3].annotations["channel"] == "email"


def test_uncovered_branch_is_reported(write_config, case_generator):
    write_config(graders=[TONE_GRADER])
    result = run_cli("dataset", "build")
    assert result.exit_code == 0
    assert f"Still missing:\n  a case where `{EMAIL_CONDITION}` is true" in result.stdout


def test_augment_mode_covers_gaps_and_continues_numbering(write_config, write_file, case_generator, load_cases, api):
    write_config(graders=[TONE_GRADER])
    for name in ("task-0008", "case-002-old", "im-read"):
        write_file(f"cases/{name}/input.yaml", {"ticket": f"The old ticket {name}"})
    write_file("cases/task-0008/reference.md", "Kept.")
    case_generator.edit_case = set_channel_from_goal
    report = build_dataset(count=2)
    assert report.build_result.mode == "augment"
    assert [case_id[:13] for case_id in report.created] == ["case-009-tone", "case-010-matt"]
    assert "The old ticket im-read" in api.calls[0].system
    assert len(load_cases()) == 5
    assert Path("cases/task-0008/reference.md").read_text() == "Kept."


def test_new_build_does_not_reuse_cached_responses(write_config, case_generator, load_cases):
    write_config()
    build_dataset()
    first_inputs = [case.inputs for case in load_cases()]
    shutil.rmtree("cases")
    build_dataset()
    assert len(load_cases()) == 5
    assert not [case for case in load_cases() if case.inputs in first_inputs]


@pytest.mark.parametrize(
    ("ticket", "reason"),
    [
        ("i was CHARGED twice for my order!", "repeats another case"),
        (" ", "empty"),
        ("Lorem ipsum dolor sit amet", "filler"),
        ("Where is my money? The answer is billing.", "gives the answer away"),
        ("file://prompt.md", "names a file"),
        (None, "does not match the response schema"),
    ],
)
def test_invalid_case_is_replaced(write_config, write_file, case_generator, load_cases, api, ticket, reason):
    write_config(dataset="cases.csv")
    write_file("cases.csv", "ticket,expected\nI was charged twice for my order,refund\n")

    def corrupt_case(case, goal):
        if len(api.calls) == 1 and "simple" in goal:
            case.update(inputs={"ticket": ticket}, expected="billing")

    case_generator.edit_case = corrupt_case
    report = build_dataset(count=3)
    [rejection_reason] = report.build_result.rejected
    assert reason in rejection_reason
    assert (report.exit_code, len(load_cases()), len(api.calls)) == (0, 4, 2)


def test_truncated_response_is_retried_in_smaller_batches(write_config, api, load_cases):
    write_config()
    generator = FakeCaseGenerator()
    api.responder = lambda call: (
        FakeResponse('{"cases": [{"ti', "max_tokens") if len(parse_goals(call)) > 2 else generator(call)
    )
    assert build_dataset().exit_code == 0
    assert len(load_cases()) == 5


def test_shortfall_exits_3_and_keeps_valid_cases(write_config, case_generator, load_cases):
    write_config()
    case_generator.edit_case = lambda case, goal: case["inputs"].update(ticket="The very same ticket")
    result = run_cli("dataset", "build", "--count", 3)
    assert (result.exit_code, len(load_cases())) == (3, 1)
    assert "Shortfall: 2 of 3" in result.stdout
    case_generator.edit_case = lambda case, goal: None
    assert run_cli("dataset", "build", "--count", 2).exit_code == 0


def test_plan_is_completed_when_each_response_has_one_case(write_config, api, load_cases):
    write_config()
    generator = FakeCaseGenerator()
    api.responder = lambda call: {"cases": generator(call)["cases"][:1]}
    assert (build_dataset().exit_code, len(load_cases())) == (0, 5)


def test_model_without_structured_output_is_prefilled(write_config, api, load_cases):
    write_config(models={"judge": "claude-sonnet-4"})
    case = {"title": "Twice", "inputs": {"ticket": "I paid twice"}, "expected": "billing"}
    api.responder = lambda call: f"\n{json.dumps({'cases': [case]})}\n```\nHope that helps."
    build_dataset(count=1)
    assert api.calls[-1].prefill and api.calls[-1].body["stop_sequences"]
    assert load_cases()[0].expected == "billing"


@pytest.mark.parametrize("graders", [[TONE_GRADER], ["similar"], [{"type": "contains", "value": "Sorry"}]])
def test_reference_is_never_generated(write_config, case_generator, load_cases, graders):
    write_config(graders=graders)
    case_generator.edit_case = lambda case, goal: case.update(expected="An invented reply")
    build_dataset(count=1)
    assert load_cases()[0].expected is None
    assert not list(Path("cases").rglob("reference*"))


def test_json_schema_defines_and_validates_fields(write_config, case_generator, load_cases, api):
    properties = {
        "ticket": {"type": "string", "maxLength": 40},
        "label": {"enum": ["billing", "bug"]},
        "priority": {"type": "integer"},
        "extras": {"type": "object"},
    }
    write_config(dataset={"path": "cases.jsonl", "schema": {"properties": properties, "required": ["label"]}})

    def edit_case(case, goal):
        case["annotations"]["extras"] = '{"vip": true}'
        case["inputs"]["ticket"] *= 9 if len(api.calls) == 1 else 1

    case_generator.edit_case = edit_case
    report = build_dataset(count=1)
    [case] = load_cases()
    assert "does not fit dataset.schema" in next(iter(report.build_result.rejected))
    assert case.expected in ("billing", "bug") and case.is_model_labelled
    assert (type(case.annotations["priority"]), case.annotations["extras"]) == (int, {"vip": True})


def test_prompt_without_variables_gets_conversations_like_existing_cases(
    write_config, write_file, case_generator, load_cases
):
    write_config("You are a bank's assistant.", dataset="cases.jsonl")
    write_file("cases.jsonl", json.dumps({"chat": [{"role": "user", "content": "Hello"}]}))
    turns = [{"role": "user", "content": "My card is lost"}]
    case_generator.edit_case = lambda case, goal: case["inputs"]["chat"].extend(turns)
    build_dataset(count=1)
    assert {"chat": turns} in [case.inputs for case in load_cases()]


def test_conversation_in_a_json_string_is_decoded(write_config, case_generator, load_cases):
    write_config("{{ history }}", dataset="cases.csv")
    case_generator.edit_case = lambda case, goal: case["inputs"].update(history='[{"role":"user","content":"Hi"}]')
    build_dataset(count=1)
    assert load_cases()[0].inputs == {"history": [{"role": "user", "content": "Hi"}]}


def test_model_chosen_names_stay_inside_the_case_directory(write_config, write_file, case_generator, load_cases):
    write_config(dataset={"path": "cases", "schema": "A ticket, and its 'urgency' as an annotation."})
    write_file("eval.md", "---\ncompanion_files: [notes.md, src/]\n---\n")
    extra_fields = [
        ("files", "src/app.py"),
        ("files", "src/../../escape.py"),
        ("files", "reference.md"),
        ("annotations", "urgency"),
        ("annotations", "critical"),
        ("inputs", "unasked"),
    ]
    entries = [{"place": location, "name": name, "value": "high"} for location, name in extra_fields]
    case_generator.edit_case = lambda case, goal: case.update(title="../../Évil\x1b[2J", further=entries)
    build_dataset(count=1)
    [case] = load_cases()
    files = {str(file.relative_to("cases")) for file in Path("cases").rglob("*.*") if file.name[0] != "."}
    assert files == {
        f"case-001-simple-evil-2j/{name}" for name in ("input.yaml", "annotations.yaml", "notes.md", "src/app.py")
    }
    assert (list(case.inputs), case.annotations["urgency"], case.critical) == (["ticket"], "high", False)


def test_external_fields_become_placeholders_that_run_rejects(write_config, case_generator, load_cases):
    schema = "'ticket' (free text), 'board' ([EXTERNAL: Jira] - an existing board)"
    write_config("File {{ ticket }} on {{ board }}", dataset={"path": "cases", "schema": schema})
    result = run_cli("dataset", "build", "--count", 2)
    assert result.exit_code == 0
    for case in load_cases():
        assert f"{case.id}: replace TODO_JIRA_BOARD with a real board from Jira" in result.stdout
    run_result = run_cli("run")
    assert run_result.exit_code == 2 and "TODO_JIRA_BOARD" in run_result.stderr


def test_dry_run_sends_no_request_and_writes_no_file(write_config, api):
    write_config()
    result = run_cli("dataset", "build", "--count", 25, "--dry-run", "--json")
    assert (result.exit_code, result.json["planned"], result.json["plan"]["calls"]) == (0, 25, 4)
    assert result.json["plan"]["cost_usd"] > 0
    assert not api.calls
    assert sorted(path.name for path in Path().iterdir()) == ["eval.yaml", "prompt.md"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["--harbor"], {}, "--image"),
        (["--count", -1], {}, "0 or more"),
        ([], {"prompt": None}, "no prompt"),
        ([], {"generation": {"strategy": "magic"}}, "generation.strategy"),
        ([], {"dataset": "cases.docx"}, "cases.docx"),
        ([], {"dataset": {"path": "cases", "schema": {"required": 3}}}, "not a valid JSON Schema"),
        ([], {"template": "Route {ticket}"}, "Write {{ ticket }}"),
    ],
)
def test_usage_errors_are_reported_before_any_request(write_config, case_generator, api, arguments, options, message):
    write_config(**options)
    result = run_cli("dataset", "build", *arguments)
    assert (result.exit_code, api.calls) == (2, [])
    assert message in result.stderr


def test_case_that_copies_a_field_description_is_rejected(write_config, case_generator):
    schema = {"properties": {"ticket": {"description": "What the customer wrote."}}}
    write_config(dataset={"path": "cases", "schema": schema})
    case_generator.edit_case = lambda case, goal: case["inputs"].update(ticket="What the customer wrote.")
    assert build_dataset(count=1).build_result.rejected == {"a field copies its description": 3}


@pytest.mark.parametrize("dataset", ["cases", "cases.csv", "cases.jsonl"])
def test_label_is_stored_once_under_the_schema_column_name(write_config, case_generator, load_cases, dataset):
    schema = {"required": ["label"], "properties": {"label": {"enum": ["billing"]}}}
    seeds = [{"category": "a", "count": 2, "builtin": "navigation"}]
    write_config(dataset={"path": dataset, "schema": schema}, generation={"strategy": "synthetic", "seeds": seeds})
    assert build_dataset().exit_code == 0
    for file in filter(Path.is_file, [Path(dataset), *Path(dataset).glob("*/*")]):
        file.write_bytes(file.read_bytes().replace(b"billing", b"refund", 1 if dataset == "cases" else 2))
    write_config(dataset={"path": dataset, "schema": {"properties": {"label": {"enum": ["refund"]}}}})
    assert [(case.expected, case.is_model_labelled) for case in load_cases()] == [("refund", True)] * 2


def test_pydantic_schema_is_applied_to_a_table(write_config, case_generator, load_cases):
    properties = {
        "team": {"$ref": "#/$defs/Team"},
        "days": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "level": {"enum": [1, 2]},
    }
    schema = {"properties": properties, "required": ["level"], "$defs": {"Team": {"enum": ["red"]}}}
    write_config(dataset={"path": "cases.csv", "schema": schema})
    case_generator.edit_case = lambda case, goal: case["annotations"].update(team='"red"', days="3")
    assert build_dataset(count=1).exit_code == 0
    annotations = load_cases()[0].annotations
    assert (annotations["team"], annotations["days"], annotations["level"] in "12") == ("red", "3", True)


def test_reference_named_in_a_prose_schema_is_not_generated(write_config, case_generator, load_cases):
    schema = "expected_reply (the whole reply), expected_team, and reference.md"
    write_config(dataset={"path": "cases", "schema": schema}, graders=["rubric"])
    values = {"expected_reply": "Dear customer. " * 30, "expected_team": "billing", "reference": "Hello"}
    entries = [{"place": "annotations", "name": name, "value": value} for name, value in values.items()]
    case_generator.edit_case = lambda case, goal: case.update(further=entries)
    build_dataset(count=1)
    assert load_cases()[0].annotations == {"expected_team": "billing", "labelled_by": "model"}


def test_prompt_without_variables_gets_exactly_one_input(write_config, case_generator, load_cases):
    schema = "A question, its urgency, and 'owner' [EXTERNAL: Jira]"
    write_config("You are a bank's assistant.", dataset={"path": "cases", "schema": schema}, graders=["rubric"])
    case_generator.edit_case = lambda case, goal: case.update(
        further=[{"place": "inputs", "name": "urgency", "value": "low"}]
    )
    assert build_dataset(count=1).exit_code == 0
    [case] = load_cases()
    assert (list(case.inputs), case.annotations) == (["input"], {"urgency": "low", "owner": "TODO_JIRA_OWNER"})


def test_refusal_of_one_goal_does_not_block_other_goals(write_config, api, load_cases):
    write_config()
    generator = FakeCaseGenerator()
    api.responder = lambda call: FakeResponse("No.", "refusal") if "A simple" in call.text else generator(call)
    assert (build_dataset().exit_code, len(load_cases())) == (3, 4)


def test_value_referenced_by_a_grader_is_model_labelled(write_config, case_generator, load_cases):
    write_config(graders=[{"type": "contains", "value": "{{ keyword }}"}])
    build_dataset(count=1)
    assert load_cases()[0].annotations["labelled_by"] == "model"


def test_recurring_references_are_not_treated_as_class_labels(write_config, write_file, case_generator, load_cases):
    write_config(dataset="cases.csv", graders=["rubric"])
    reference = "We are sorry but we cannot help with that."
    write_file("cases.csv", f"id,ticket,expected\na,One,{reference}\nb,Two,{reference}\n")
    build_dataset(count=1)
    assert load_cases()[-1].expected is None


def test_external_label_is_a_placeholder(write_config, case_generator, load_cases):
    write_config(dataset={"path": "cases.csv", "schema": {"properties": {"label": {"description": "[EXTERNAL: CRM]"}}}})
    build_dataset(count=1)
    assert load_cases()[0].expected == "TODO_CRM_LABEL"
