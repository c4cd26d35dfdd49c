import pytest

from tests.graders.helpers import grade_output


@pytest.mark.parametrize(
    ("spec", "output", "expected", "passed"),
    [
        ("exact", "  Billing\n", "billing", True),
        ("exact", "billing.", "billing", False),
        ("exact", "STRASSE", "straße", True),
        ("exact", "cafe\u0301", "café", True),
        ("exact", "7", "007", False),
        ("exact", "N/A", "N/A", True),
        ("exact", "NYC", ["New York", "nyc"], True),
        ("exact", "LA", ["New York", "nyc"], False),
        ("exact", '["a","b"]', ["a", "b"], True),
        ("exact", "5", 5.0, True),
        ("exact", "0", 0, True),
        ("exact", "False", False, True),
        ("exact", "1", True, False),
        ("exact", '{"b":2,"a":1}', {"a": 1, "b": 2}, True),
        ("exact", '{"a":1,"b":2}', {"a": 1}, False),
        ({"type": "exact", "case_sensitive": True}, "Yes", "yes", False),
        ({"type": "exact", "value": 42}, "42", "other", True),
        ("contains", "It is PARIS.", "Paris", True),
        ("contains", "It is Lyon.", ["Paris", "Lyon"], True),
        ({"type": "contains", "values": ["a", "z"]}, "abc", None, False),
        ({"type": "contains", "values": ["a", "z"], "match": "any"}, "abc", None, True),
        ({"type": "contains", "values": ["y", "z"], "match": "any"}, "abc", None, False),
        ({"type": "contains", "value": ["a", "b"]}, "abc", None, True),
        ({"type": "contains", "value": "[1]"}, "see 1", None, False),
        ({"type": "not_contains", "values": ["sorry", "as an AI"]}, "As an AI, no", None, False),
        ({"type": "not_contains", "value": "\n"}, "one line", None, True),
        ({"type": "not_contains", "value": "\n"}, "two\nlines", None, False),
        ("regex", "order 123", r"\d{3}", True),
        ({"type": "regex", "pattern": "^yes$"}, "YES", None, False),
        ({"type": "one_of", "values": ["low", "high"]}, "High ", "low", True),
        ({"type": "one_of", "values": ["low", "high"]}, "low or high", None, False),
        ("one_of", "b", '["a", "b"]', True),
        ("not_contains", "a cab", '["z", "b"]', False),
        ("exact", "b", '["a", "b"]', False),
        ("similar", "the colour red", "The color red", True),
        ({"type": "not_contains", "value": "I can't"}, "Sorry, I can’t help", None, False),
        ({"type": "not_contains", "value": "as an ai"}, "As\u00a0an Ａ\u200bＩ", None, False),
        ("exact", "“ﬁne” – ok…", '"fine" - ok...', True),
        ("exact", "10²", "102", False),
        ("json", '{"a": "it’s"}', {"a": "it's"}, True),
        ({"type": "exact", "strict": True}, "it's", "it's", True),
        *(({"type": "exact", "strict": True}, output, "it's", False) for output in ("it's\n", "It's", "it’s")),
        ("contains", "That is incorrect", "correct", False),
        ("contains", "Not incorrect: _correct_.", "correct", True),
        ({"type": "contains", "value": "correct"}, "That is incorrect", None, True),
        ("contains", "I can’t", "can", False),
        ("contains", "Use C++.", "c++", True),
        ("contains", "首都是北京。", "北京", True),
        ("contains", "किताबें", "किताब", False),
        *(("contains", output, 5, False) for output in ("15", "5.5", "0.5", "-5", "5,000", "1/5", "5:30")),
        *(("contains", output, 5, True) for output in ("It is 5.", "$5.00", "4,5,6", "3-5", "答案是5个")),
        ("similar", "blue", "The color red", False),
        ({"type": "similar", "threshold": 0.1}, "abbbbbbbbb", "a" * 10, True),
    ],
)
def test_text_grader_verdict(spec, output, expected, passed):
    assert grade_output(spec, output, expected).passed is passed


@pytest.mark.parametrize("spec", ["exact", "contains", "not_contains", "regex", "similar", "number", "tool_call"])
@pytest.mark.parametrize("expected", [None, " ", [""]])
def test_case_without_an_expected_value_is_ungraded(spec, expected):
    assert grade_output(spec, "anything", expected) is None


def test_failure_reason_quotes_truncated_values():
    assert grade_output("exact", "bug", "billing").reason == 'Expected "billing", got "bug"'
    assert len(grade_output("exact", "x" * 10**5, "billing").reason) < 150


def test_similarity_is_the_score():
    assert grade_output("similar", "abcd", "abcx").score == 0.75


@pytest.mark.parametrize(
    ("expected", "output", "passed"),
    [
        (5, "25", False),
        (-5, "5", False),
        (5, "-5", False),
        (3.14, "33.14", False),
        (42, "(42).", True),
        ("1234", "That makes 1,234 in all.", True),
        ("$5", "**$5.00**", True),
        (-5, "a loss of -$5", True),
        (-5, "−5 °C", True),
        (5, "pages 3-5", True),
        (3, "1,2,3", True),
        (0.5, "about .5", True),
        (42, "hmm...42", True),
        (1500, "1.5e3", True),
        (1e-7, "0.0000001", True),
        ("1/2", "3/2", False),
        (0.75, "3/4", True),
        (12, "12 m2 of CO2", True),
        (42, "答案是42。", True),
        (7, "6 + 1 = 7, not 8", False),
        (9007199254740993, "9007199254740992", False),
        (["3", "4"], "4", True),
        (0, "none", False),
        (5, "1,5", False),
        (1234.5, "1.234,50 €", True),
        (123456, "₹1,23,456", True),
        (1234, "CHF 1'234", True),
        (1.5, "1 1/2 cups", True),
        (0.75, "1.5/2.5", False),
        ("1,200,000", "$1.2 million", True),
        (0.003, "3 × 10^-3", True),
        (-0.5, r"$-\frac{1}{2}$", True),
        (2.5, r"\boxed{2\frac{1}{2}}", True),
        (-1234567, r"-\$1{,}234\,567", True),
        ('["3", "4"]', "4", True),
    ],
)
def test_common_number_formats_are_parsed(expected, output, passed):
    assert grade_output("number", output, expected).passed is passed


def test_tolerances_are_inclusive():
    assert grade_output({"type": "number", "tolerance": 0.1}, "1.1", "1").passed
    assert not grade_output({"type": "number", "tolerance": 0.1}, "1.11", "1").passed
    assert grade_output({"type": "number", "relative_tolerance": 0.01}, "-202", -200).passed
    assert not grade_output({"type": "number", "relative_tolerance": 0.01}, "-203", -200).passed


@pytest.mark.parametrize(
    ("text", "sentence_count"),
    [
        ("", 0),
        ("No full stop", 1),
        ("Pi is 3.14, e.g. in school. Is it? Yes!", 3),
        ("Dr. Lee met Mr. J. R. Smith at 5 p.m. on Jan. 3.", 1),
        ("The U.S. Army left the U.S. It never came back.", 2),
        ("Bring pens, paper, etc. and a bag. Bring tea, etc. Nothing else.", 3),
        ('"Why?" she asked. "Because." He left.', 3),
        ("Well... maybe. See example.com/a.b now.", 2),
        ("I said no. Then I left.", 2),
        ("it broke. we fixed it.", 2),
        ("Steps:\n1. Open it\n2. Close it.\n\n---\n\nDone", 4),
        ("One sentence,\nwrapped.", 1),
        ("你好。再见！", 2),
        ("Sen. Diaz of St. Louis paid approx. $5 to J. A. Lee.", 1),
        ("It is on Main St. However, it shuts at 5 p.m. Please hurry to the U.K. It's late.", 4),
    ],
)
def test_sentences_are_counted(text, sentence_count):
    assert grade_output(
        {"type": "length", "min_sentences": sentence_count, "max_sentences": sentence_count}, text
    ).passed


def test_length_reason_lists_each_violated_limit():
    spec = {"type": "length", "max_words": 3, "min_characters": 100, "max_sentences": 1}
    reason = grade_output(spec, " It's a well-known fact - truly ").reason
    assert reason == "5 words, over the limit of 3; 30 characters, under the minimum of 100"


def test_extract_grades_the_last_match():
    spec = {"type": "exact", "extract": r"answer is (\w+)"}
    grade = grade_output(spec, "The answer is A. No, the answer is B.", "b")
    assert (grade.passed, grade.answer) == (True, "B")
    assert grade_output({"type": "exact", "extract": r"\d+"}, "1 then 22", "22").passed


@pytest.mark.parametrize(
    ("pattern", "output", "answer"),
    [("(.*)", "one\ntwo", "two"), (r"is (\w+)|^(\w+)$", "B", "B"), (r"Answer:(.*)", "Answer:", "")],
)
def test_extract_selects_the_matched_group_of_the_last_nonempty_match(pattern, output, answer):
    assert grade_output({"type": "exact", "extract": pattern}, output, "x").answer == answer


def test_extract_without_a_match_fails_the_case():
    grade = grade_output({"type": "not_contains", "value": "x", "extract": "<a>(.*)</a>"}, "no tags")
    assert (grade.passed, grade.answer) == (False, "")
