import json
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mlflow_prompteval.core import UsageError
from mlflow_prompteval.reports.files import check_report_path
from mlflow_prompteval.reports.junit import render_junit
from mlflow_prompteval.reports.markdown import render_markdown
from tests.support.reports import COMPARISON_URL, make_report, make_report_with_text, make_run, normalize_whitespace

GITHUB_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
MARKUP_FRAGMENTS = [
    *["@team", "#12", "https://a.test", "www.a.test", "[a](b)", "![a](b)", "<img src=a>", "&amp;", "**", "_"],
    *["`", "```", "~~", "|", "\\", "\n", "\n\n", "\r", " ", "    ", "- ", "1. ", "# ", "> ", "---", "===", "a"],
]


def parse_markdown(report):
    """The block types, the inline markup types, and the text outside code spans."""
    blocks = GITHUB_MARKDOWN.parse(render_markdown(report.document))
    inline = [child for block in blocks for child in block.children or []]
    markup = [child.type for child in inline if child.type not in ("text", "code_inline")]
    prose = " ".join(child.content for child in inline if child.type == "text")
    return [block.type for block in blocks], markup, prose


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.sampled_from(MARKUP_FRAGMENTS), min_size=1, max_size=5).map("".join))
def test_user_text_adds_no_markup_or_mentions(text):
    blocks, markup, prose = parse_markdown(make_report_with_text(f"{text}x{text}"))
    plain_blocks, plain_markup, _ = parse_markdown(make_report_with_text("x"))

    assert (blocks, markup) == (plain_blocks, plain_markup)
    assert not any(trigger in prose for trigger in ("@", "#", "://", "www."))


@pytest.mark.parametrize("max_length", [60_000, 8_000, 1_500, 700])
def test_markdown_fits_its_limit_and_keeps_the_verdict_and_link(max_length):
    local_report = make_report(make_run("v1", "+-" * 200), make_run("v2", "-" * 300 + "+" * 100))
    text = render_markdown(replace(local_report, ui_command=None).document, max_length)

    assert len(text) <= max_length
    assert text.startswith("## Worse: v2 is worse than v1.")
    assert f"]({COMPARISON_URL})" in text and "in the HTML report" in text
    assert COMPARISON_URL not in render_markdown(local_report.document, max_length)


def test_junit_fails_regressions_and_includes_every_case():
    root = ElementTree.fromstring(
        render_junit(make_report(make_run("v1", "++--+?"), make_run("v2", "+-+-!?")).document)
    )

    assert {test.get("name"): [child.tag for child in test] for test in root.iter("testcase")} == {
        "gate": ["error"],
        "case-0": [],
        "case-1": ["failure"],
        "case-2": [],
        "case-3": ["skipped"],
        "case-4": ["error"],
        "case-5": ["skipped"],
    }
    assert [root.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["7", "1", "2", "2"]
    assert "v2 failed: no" in root.find(".//failure").text


def test_junit_without_a_baseline_fails_each_failing_case():
    assert ElementTree.fromstring(render_junit(make_report(make_run("v1", "+--")).document)).get("failures") == "2"


def test_every_format_can_encode_any_text():
    report = make_report_with_text("\x00\x1b\ud800\uffff]]></script><b>")
    for suffix in (".json", ".md", ".xml", ".html", ".txt"):
        report.save(f"new/directory/report{suffix}")

    directory = Path("new/directory")
    assert json.loads((directory / "report.json").read_bytes())["name"] == report.name
    assert ElementTree.parse(directory / "report.xml").getroot().get("name") == r"\x00\x1b\ud800\uffff]]></script><b>"
    assert "<b>" not in (directory / "report.html").read_text(encoding="utf-8")


def test_every_format_contains_the_same_findings():
    report = make_report(make_run("v1", "+" * 12), make_run("v2", "-" * 9 + "+" * 3))
    texts = [report._repr_html_(), report.comparisons[0]._repr_html_()]
    for path in map(Path, ("r.md", "r.xml", "r.html", "r.txt")):
        report.save(path)
        texts.append(path.read_text(encoding="utf-8"))

    for text in texts:
        assert "Accuracy went from 100.0% to 25.0% on 12 cases. Change: -75.0 points" in normalize_whitespace(
            re.sub("<.*?>", " ", text)
        )


def test_notebook_html_escapes_text_and_has_no_script():
    report = make_report_with_text("<script>alert(1)</script>")

    for value in (report, report.runs[1], report.comparisons[0]):
        assert "&lt;script&gt;" in value._repr_html_()
        assert "<script" not in value._repr_html_()


@pytest.mark.parametrize(("candidates", "exit_code"), [(["+"], 0), (["+", "-"], 1), (["!", "-"], 3)])
def test_the_worst_gate_decides_and_incomplete_outranks_failed(candidates, exit_code):
    report = make_report(
        make_run("baseline", "+" * 12), *(make_run(f"v{index}", code * 12) for index, code in enumerate(candidates))
    )

    assert (report.exit_code, report.passed, report.to_dict()["passed"]) == (exit_code, not exit_code, not exit_code)


def test_json_has_the_runs_the_comparisons_and_the_gate_of_a_run_without_baseline():
    baseline, candidate = make_run("v1", "++"), make_run("v2", "+-")
    document = make_report(baseline, candidate).to_dict()

    assert [(run["run_id"], run["metrics"]["accuracy"]) for run in document["runs"]] == [
        (baseline.run_id, 1),
        (candidate.run_id, 0.5),
    ]
    assert document["comparisons"][0]["regressions"] == ["case-1"]
    assert make_report(make_run("v1", "+!")).to_dict()["runs"][0]["gate"] == "incomplete"


@pytest.mark.parametrize(
    ("path", "message"),
    [("r.pdf", r"\.html, \.md"), ("directory.md", "is a directory"), ("file/r.md", "because file is")],
)
def test_an_unwritable_report_path_is_rejected(path, message):
    Path("directory.md").mkdir()
    Path("file").touch()

    with pytest.raises(UsageError, match=message):
        check_report_path(path)
