"""Variable extraction from traces that real instrumentation wrote."""

import json
import sqlite3
import subprocess
import threading
from contextlib import closing

import anthropic
import mlflow
import openai
import pytest
from mlflow.entities import Span, TraceInfo, TraceLocation, TraceState
from mlflow.tracing.client import TracingClient
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider

CHAT = {"system": "You route tickets.", "messages": [{"role": "user", "content": "Classify: {{ ticket }}"}]}
HISTORY = [
    {"role": "user", "content": "Show my orders"},
    {"role": "assistant", "content": "A lamp and a desk."},
    {"role": "user", "content": "Cancel the second"},
]


def make_user_message(content):
    return {"role": "user", "content": content}


def call_claude(*messages, **options):
    with anthropic.Anthropic() as client:
        client.messages.create(model="claude-haiku-5-5", max_tokens=500, messages=list(messages), **options)
    return mlflow.get_last_active_trace_id()


@pytest.fixture
def autolog(app, api):
    with app.enable_autolog(mlflow.anthropic):
        yield


def test_anthropic_inputs_are_read_from_spans_not_previews(app, autolog):
    long_text = 'A "long"\nstory {{ ticket }} ' * 200 + "the end"
    string_trace_id = call_claude(make_user_message(f"Classify: {long_text}"), system="You route tickets.")
    blocks_trace_id = call_claude(
        make_user_message([{"type": "text", "text": "Classify: Hi"}]), system=[{"type": "text", "text": "Edited"}]
    )
    assert app.import_inputs(prompt=CHAT) == {string_trace_id: {"ticket": long_text}, blocks_trace_id: {"ticket": "Hi"}}


def test_openai_chat_and_responses_calls_are_parsed(app, api):
    with app.enable_autolog(mlflow.openai), openai.OpenAI() as client:
        client.chat.completions.create(
            model="gpt-5", messages=[{"role": "developer", "content": "In Thai."}, make_user_message("Q: a")]
        )
        client.responses.create(model="gpt-5", instructions="In Urdu.", input="Q: b")
        client.responses.create(
            model="gpt-5", instructions="In Zulu.", input=[make_user_message([{"type": "input_text", "text": "Q: c"}])]
        )
    # `input` is also the name of the SDK's argument, which holds the rendered text.
    inputs_by_trace = app.import_inputs(
        prompt={"system": "In {{ language }}.", "messages": [make_user_message("Q: {{ input }}")]}
    )
    assert sorted((inputs["language"], inputs["input"]) for inputs in inputs_by_trace.values()) == [
        ("Thai", "a"),
        ("Urdu", "b"),
        ("Zulu", "c"),
    ]


def test_traced_function_arguments_become_inputs(app):
    @mlflow.trace
    def handle_request(request, tier=None, debug=False):
        return "ok"

    handle_request({"ticket": "007", "from": "web"}, tier=None)
    assert app.import_inputs(prompt="{{ tier }}: {{ ticket }}") == {app.last_trace_id: {"tier": "", "ticket": "007"}}


def test_nan_argument_becomes_an_empty_input(app):
    trace_id = app.log_trace(q="Card lost", tier=float("nan"))
    assert app.import_inputs(prompt="{{ tier }}: {{ q }}") == {trace_id: {"tier": "", "q": "Card lost"}}


def test_transformed_argument_uses_the_value_sent_to_the_model(app, autolog):
    ticket = {"text": "Card lost", "seats": 3}
    mlflow.trace(lambda ticket: call_claude(make_user_message(f"Classify: {ticket['text']}")))(ticket)
    transformed_trace_id = app.last_trace_id
    mlflow.trace(lambda ticket: call_claude(make_user_message(f"Classify: {json.dumps(ticket)}")))(ticket)
    assert app.import_inputs() == {transformed_trace_id: {"ticket": "Card lost"}, app.last_trace_id: {"ticket": ticket}}


def test_committed_prompt_matches_while_the_file_is_modified(app, autolog):
    trace_id = call_claude(make_user_message("Classify: Card lost"))
    app.create_project()
    for command in ("init -q", "add prompt.md", "-c user.name=A -c user.email=a@example.com commit -qm Live"):
        subprocess.run(["git", *command.split()], check=True)
    assert app.import_inputs(prompt="Choose a queue for {{ ticket }}.") == {trace_id: {"ticket": "Card lost"}}


def test_matching_call_is_found_among_agent_steps(app, autolog):
    @mlflow.trace(span_type="AGENT")
    def run_agent(job):
        call_claude(make_user_message("Plan the job"))
        mlflow.trace(lambda: call_claude(make_user_message("Classify: Card lost")), name="router", span_type="AGENT")()
        call_claude(make_user_message("Summarise the job"))

    run_agent(7)
    assert app.import_inputs() == {app.last_trace_id: {"ticket": "Card lost"}}


def test_nested_function_arguments_become_inputs(app):
    inner_function = mlflow.trace(lambda ticket: "ok")
    mlflow.trace(lambda job: inner_function("Card lost"))(7)
    assert app.import_inputs() == {app.last_trace_id: {"ticket": "Card lost"}}


def test_opentelemetry_genai_spans_are_parsed(app):
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("app")
    messages = [{"role": "user", "parts": [{"type": "text", "content": "Q: new"}]}]
    with tracer.start_as_current_span("POST /ask") as root, tracer.start_as_current_span("chat") as chat:
        chat.set_attribute("gen_ai.operation.name", "chat")
        chat.set_attribute("gen_ai.system_instructions", json.dumps([{"type": "text", "content": "In Thai."}]))
        chat.set_attribute("gen_ai.input.messages", json.dumps(messages))
    with tracer.start_as_current_span("chat", attributes={"gen_ai.operation.name": "chat"}) as legacy_span:
        legacy_span.add_event("gen_ai.system.message", {"content": "In Urdu."})
        legacy_span.add_event("gen_ai.user.message", {"content": "Q: old"})
    # The same conversion as in MLflow's OTLP endpoint.
    otel_spans = encode_spans([root, chat, legacy_span]).resource_spans[0].scope_spans[0].spans
    TracingClient().log_spans(app.experiment_id, [Span.from_otel_proto(span) for span in otel_spans])

    inputs_by_trace = app.import_inputs(
        prompt={"system": "In {{ language }}.", "messages": [make_user_message("Q: {{ q }}")]}
    )
    assert sorted((inputs["language"], inputs["q"]) for inputs in inputs_by_trace.values()) == [
        ("Thai", "new"),
        ("Urdu", "old"),
    ]


@pytest.mark.parametrize("dataset", ["cases.jsonl", "cases.csv"])
def test_conversation_is_imported_with_all_turns(app, autolog, dataset):
    mlflow.trace(lambda message: call_claude(*HISTORY, system="You run a shop."))("Cancel the second")
    chat = app.last_trace_id
    other = call_claude(make_user_message("Write a title"), system="You write titles.")
    report = app.import_traces(prompt="You run a shop.", dataset=dataset)
    assert {trace_id: case.inputs for trace_id, case in app.load_cases().items()} == {chat: {"input": HISTORY}}
    assert report.import_statuses[other][0] == "unmatched"


def test_earlier_turns_are_never_silently_dropped(app, autolog):
    trace_id = call_claude(*HISTORY[:2], make_user_message("Classify: Cancel the second"))
    assert "{{ history }}" in app.import_traces().import_statuses[trace_id][1]
    with_history = {"messages": [make_user_message("{{ history }}"), make_user_message("Classify: {{ ticket }}")]}
    assert app.import_inputs(prompt=with_history) == {trace_id: {"history": HISTORY[:2], "ticket": "Cancel the second"}}


def test_tool_calls_are_normalized_to_the_messages_format(app, api):
    call = {"id": "c1", "type": "function", "function": {"name": "orders", "arguments": '{"n": 2}'}}
    turns = [
        HISTORY[0],
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "lamp"},
    ]
    with app.enable_autolog(mlflow.openai), openai.OpenAI() as client:
        client.chat.completions.create(model="gpt-5", messages=turns)
    assert app.import_inputs(prompt="{{ chat }}")[app.last_trace_id]["chat"] == [
        HISTORY[0],
        {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "orders", "input": {"n": 2}}]},
        make_user_message([{"type": "tool_result", "tool_use_id": "c1", "content": "lamp"}]),
    ]


def test_trace_with_an_image_is_skipped(app, autolog):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
    trace_id = call_claude(make_user_message([image, {"type": "text", "text": "Classify: this"}]))
    assert "an image or a file" in app.import_traces().import_statuses[trace_id][1]


def test_earlier_registry_versions_are_matched_most_specific_first(app, autolog):
    mlflow.genai.register_prompt("tickets", "Sort this: {{ text }}")
    mlflow.genai.register_prompt("tickets", "Classify: {{ ticket }}\nOne word only.")
    first, second = (
        call_claude(make_user_message("Sort this: a")),
        call_claude(make_user_message("Classify: b\nOne word only.")),
    )
    assert app.import_inputs() == {first: {"ticket": "a"}, second: {"ticket": "b"}}


def test_linked_prompt_is_matched_and_filters_traces(app, autolog):
    for text in ("Old: {{ ticket }}", "New: {{ ticket }}"):
        mlflow.genai.register_prompt("live-router", text)

    @mlflow.trace
    def handle_request(version):
        call_claude(
            make_user_message(mlflow.genai.load_prompt(f"prompts:/live-router/{version}").format(ticket=f"v{version}"))
        )

    handle_request(1)
    handle_request(2)
    for thread in threading.enumerate():  # MLflow links prompts in the background, whatever its settings.
        if thread.name.startswith("link_prompts_from_exporter"):
            thread.join()
    assert app.import_inputs(prompt_version="live-router/2") == {app.last_trace_id: {"ticket": "v2"}}
    assert app.import_traces(dry_run=True, prompt_version="prompts:/live-router/2").selected == 1


def test_ambiguous_template_match_is_unmatched(app, autolog):
    unambiguous_id, ambiguous_id = (
        call_claude(make_user_message("tea or milk?\n")),
        call_claude(make_user_message("tea or milk or juice?")),
    )
    assert app.import_traces(prompt="{{ a }} or {{ b }}?").import_statuses[ambiguous_id][0] == "unmatched"
    assert app.load_cases()[unambiguous_id].inputs == {"a": "tea", "b": "milk"}


def test_input_paths_map_variables(app):
    trace_id = app.log_trace(event={"items": [{"body": "Card lost"}]})
    report = app.import_traces()
    assert report.exit_code == 2
    assert "inputs are: event. Map them in traces.inputs" in str(report)
    assert "path 'event.items.1.body' not found" in str(app.import_traces(inputs={"ticket": "event.items.1.body"}))
    assert app.import_inputs(inputs={"ticket": "event.items.0.body"}) == {trace_id: {"ticket": "Card lost"}}


def test_every_trace_has_an_import_status(app):
    app.log_trace("Card lost")
    app.log_trace("card lost!")
    app.log_trace(other="jo@example.com")
    app.log_trace("From an eval", tags={"prompteval.format": "1"})
    location = TraceLocation.from_experiment_id(app.experiment_id)
    TracingClient().start_trace(TraceInfo("tr-spanless", location, 1, TraceState.OK))

    report = app.import_traces().to_dict()
    counts = {"read": 4, "taken": 1, "duplicate": 1, "unmatched": 1, "unreadable": 1, "eval_traces": 1}
    assert {key: report[key] for key in counts} == counts
    assert len(report["traces"]) == 4
    assert "jo@example.com" not in json.dumps(report)


def test_file_uri_input_is_unmatched(app):
    trace_id = app.log_trace("file://prompt.md")
    assert app.import_traces().import_statuses[trace_id][0] == "unmatched"


def test_corrupt_trace_does_not_stop_the_import(app):
    corrupt_id, valid_id = app.log_trace("a"), app.log_trace("b")
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute("UPDATE spans SET content = '{cut' WHERE trace_id = ?", [corrupt_id])
    assert app.import_traces().import_statuses[corrupt_id][0] == "unreadable"
    assert app.load_cases().keys() == {valid_id}
