"""Inline prompts, Jinja2 templates and `build_request`."""

from pathlib import Path

import anthropic
import openai
import pytest

from mlflow_prompteval import Case, UsageError, build_request, evaluate, load_run, promote, run

LOOP_TEMPLATE = "{% for item in items %}- {{ item | upper }}\n{% endfor %}{{ note | default('none') }}"
pytestmark = pytest.mark.usefixtures("store")


def make_jinja_prompt(template):
    return {"template": "jinja2", "messages": [{"role": "user", "content": template}]}


def test_prompts_may_be_text_messages_or_a_mapping(api, write_config, write_file):
    messages = [{"role": "user", "content": "B {{ ticket }}"}]
    prompts = {"a": "A {{ticket}} notes.md", "b": messages, "c": {"system": "C", "max_tokens": 50}, "d": "prompt.md"}
    write_config("D {{ ticket }}", prompt=None, prompts=prompts, dataset="cases.csv")
    write_file("cases.csv", "ticket,expected\nhi,ok\n")
    assert [result.label for result in run(traces=False).runs] == list("abcd")
    assert sorted(call.system + call.text for call in api.calls) == ["A hi notes.md", "B hi", "Chi", "D hi"]


@pytest.mark.parametrize("source", ["prompts/v2", "v2.mdx", "my prompt.md"])
def test_mistyped_path_is_not_taken_for_a_prompt(write_config, source):
    write_config(prompt=None, prompts={"v2": source})
    with pytest.raises(UsageError, match=source):
        run()


def test_jinja_prompt_round_trips_and_never_renders_a_value(api):
    cases = [Case({"items": ["a", "{{ 7 * 7 }}"]}, "ok")]
    result = evaluate(make_jinja_prompt(LOOP_TEMPLATE), cases, name="lists", traces=False)
    assert api.calls[0].text == "- A\n- {{ 7 * 7 }}\nnone"
    assert load_run(result.run_id).prompt == result.prompt
    assert build_request("prompts:/lists/1", cases[0].inputs) == api.calls[0].body


def test_jinja_prompt_keeps_attachments_in_order():
    Path("scan.png").write_bytes(b"image")
    request = build_request(
        make_jinja_prompt("See {{ scan }} and {{ name }}"), {"scan": Path("scan.png"), "name": "scan.png"}
    )
    assert [block.get("text") for block in request["messages"][0]["content"]] == ["See ", None, " and scan.png"]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ itmes }}", "'itmes' is undefined. Did you mean 'items'"),
        ("{{ items[0].size }}", "has no attribute 'size'"),
        ("{% if items %}", "not valid Jinja2"),
        ("{{ items | shout }}", "No filter named 'shout'"),
        ("{{ items.__class__ }}", "unsafe"),
        ("{{ items.append(1) }}", "unsafe"),
        ("{{ items }} {% include 'prompt.md' %}", "no loader"),
        ("{{ expected | default('') }}", "would be shown the answer"),
    ],
)
def test_invalid_jinja_template_is_an_error_before_any_call(api, template, cause):
    with pytest.raises(UsageError, match=cause):
        evaluate(make_jinja_prompt(template), [Case({"items": ["a"]}, "ok")])
    assert api.calls == []


@pytest.mark.parametrize(
    ("model", "get_method"),
    [
        ("claude-haiku-5-5", lambda: anthropic.Anthropic().messages.create),
        ("openai:gpt-5", lambda: openai.OpenAI().responses.create),
        ("openai-chat:gpt-5", lambda: openai.OpenAI().chat.completions.create),
    ],
)
def test_champion_request_equals_the_evaluated_one(api, model, get_method):
    tools = [{"name": "route", "input_schema": {"type": "object"}}]
    prompt = {"system": "Sort.", "messages": [{"role": "user", "content": "{{ ticket }}"}], "tools": tools}
    promote(evaluate(prompt, [Case({"ticket": "Hi"}, "ok")], model=model, name="tickets", traces=False).run_id)
    get_method()(**build_request("prompts:/tickets@champion", {"ticket": "Hi"}))
    evaluated, served = api.calls
    assert served.body == evaluated.body


def test_build_request_uses_the_configs_model_and_requires_every_variable(write_config):
    write_config(models={"target": "openai:gpt-5"})
    assert build_request("prompt.md", {"ticket": "Hi"})["model"] == "gpt-5"
    with pytest.raises(UsageError, match=r"no value for \{\{ ticket \}\}. Did you mean 'tickets'"):
        build_request("prompt.md", {"tickets": "Hi"})
