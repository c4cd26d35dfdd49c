import itertools

import pytest

from mlflow_prompteval.core import Case
from mlflow_prompteval.datasets import duplicates
from mlflow_prompteval.datasets.duplicates import DuplicateIndex


def is_new_case(first, second):
    return DuplicateIndex([Case({"q": first})]).add_case(Case({"q": second}))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Where is my card?", "where  is my CARD"),
        ("Where is my card?", "Hi, where is my card, please?? Thanks!"),
        ("I can’t log in", "I cant log-in."),
        ("I never received my new card", "I never recieved my new card"),
        ("My payment was declined today", "My paymnt was declined today"),
        ("Refund the $50 fee.", "refund $50 fee"),
        (7, "7"),
    ],
)
def test_an_insignificant_difference_is_a_duplicate(first, second):
    assert not is_new_case(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Please refund my order of $50", "Please refund my order of $500"),
        ("Please refund my order of $50", "Please refund my order of €50"),
        ("Set the limit to 1.5 today", "Set the limit to 15 today"),
        ("Set the limit to -5 today", "Set the limit to 5 today"),
        ("I can log in to my account", "I can't log in to my account"),
        ("How do I activate my card", "How do I deactivate my card"),
        ("My plan was charged last week", "My plan was changed last week"),
        ("Move money from savings to checking", "Move money from checking to savings"),
        ("What is (2+3)*4", "What is 2+3*4"),
        ("is x != y here", "is x = y here"),
        ("That was just great 👍", "That was just great 👎"),
        ("我的卡可以用了谢谢", "我的卡不可以用了谢谢"),
        ("Translate hello into plain French", "Translate thanks into plain French"),
        ("Sort these: a b c", "Sort these: b c"),
        ("desert", "dessert"),
        ("hello", "thanks"),
        ("?", "!"),
        ("Terms apply. " * 300 + "Ship to France", "Terms apply. " * 300 + "Ship to Spain"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_significant_difference_is_a_new_case(first, second):
    assert is_new_case(first, second)


def test_equal_inputs_are_new_only_with_a_new_label():
    index = DuplicateIndex([Case({"q": "Hi"}, "billing")])
    labels = [None, "Billing", "bug", "bug"]
    assert [index.add_case(Case({"q": "Hi"}, label)) for label in labels] == [False, False, True, False]


def test_inputs_are_compared_by_name():
    index = DuplicateIndex([Case({"source": "en", "target": "fr", "hint": ""})])
    assert not index.add_case(Case({"target": "fr", "source": "en"}))
    assert index.add_case(Case({"source": "fr", "target": "en"}))


def test_comparison_count_is_linear_in_the_number_of_similar_cases(monkeypatch):
    comparisons = itertools.count()
    monkeypatch.setattr(duplicates, "_differs_only_by_typos", lambda *_: next(comparisons) < 0)
    words = ["".join(letters) for letters in itertools.product("abcdefghij", repeat=3)]
    DuplicateIndex(Case({"q": f"tell me about x{word}x now"}) for word in words)
    assert len(words) < next(comparisons) < 25 * len(words)
