"""Renders a report as JUnit XML: a suite for each candidate, with a test for its gate and for each case."""

from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mlflow_prompteval.comparison import CasePair

from .document import ReportDocument, Section
from .text import escape_control_characters, format_preview

TAG_BY_TOTAL_ATTRIBUTE = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def render_junit(document: ReportDocument) -> str:
    root = Element("testsuites", name=document.name)
    root.extend([_build_test_suite(section, document.name) for section in document.sections])
    _add_totals(root)
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{escape_control_characters(tostring(root, encoding="unicode"))}\n'


def _build_test_suite(section: Section, eval_name: str) -> Element:
    analysis, name = section.analysis, f"{eval_name}.{section.title}"
    suite = Element("testsuite", name=name)
    if gate := analysis.gate:
        test = SubElement(suite, "testcase", classname=name, name="gate")
        if not gate.passed:
            tag = "failure" if gate.status == "failed" else "error"
            SubElement(test, tag, message=section.gate_heading).text = "\n".join(gate.reasons)
    for pair in analysis.pairs:
        test = SubElement(suite, "testcase", classname=f"{name}.cases", name=pair.case.id)
        tag, message = get_junit_status(pair)
        if tag:
            detail = SubElement(test, tag, message=message)
        if tag in ("failure", "error"):
            detail.text = "\n".join(map(str, analysis.build_excerpt(pair)))
    SubElement(suite, "system-out").text = "\n".join([section.headline, *section.findings, *section.warnings])
    _add_totals(suite)
    return suite


def get_junit_status(pair: CasePair) -> tuple[str, str]:
    """The JUnit tag and message. A failure that the baseline shares is skipped, unless the case is critical."""
    result = pair.get_representative_result("candidate")
    if pair.kind == "error":
        return "error", format_preview(result.error or f"baseline: {pair.get_representative_result('baseline').error}")
    if pair.kind == "ungraded":
        return "skipped", "ungraded"
    if result.passed:
        return "", ""
    if pair.kind == "flaky":
        return "skipped", "flaky"
    if pair.kind == "failed" and pair.baseline and not pair.case.critical:
        return "skipped", "fails in the baseline too"
    return "failure", f"{pair.kind} ({pair.evidence})" if pair.evidence else pair.kind


def _add_totals(element: Element) -> None:
    tag_counts = Counter(child.tag for child in element.iter())
    element.attrib.update({name: str(tag_counts[tag]) for name, tag in TAG_BY_TOTAL_ATTRIBUTE.items()})
