import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from mlflow_prompteval.config import decode_json, dump_yaml, parse_yaml, read_text
from mlflow_prompteval.core import UsageError


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        *((encoding, "Déjà vu 管 👩") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *(("utf-8", text) for text in ("±", "∑\xa0и", "Ã©Â§¶", "charset=cp1252 é")),
    ],
)
def test_supported_encodings_decode_to_the_same_text(encoding, text):
    Path("a.txt").write_bytes(("Where is my card?\r\n" * 200 + text).encode(encoding))
    assert read_text(Path("a.txt")) == "Where is my card?\n" * 200 + text


@pytest.mark.parametrize(
    ("encoding", "text"), [("cp1251", "Где моя карта?"), ("cp932", "カード"), ("cp1252", "Não recebi")]
)
def test_a_code_page_is_rejected(encoding, text):
    Path("a.txt").write_bytes(f"question\n{text}".encode(encoding))
    with pytest.raises(UsageError, match=r"a.txt: line 2: .* Save it as UTF-8"):
        read_text(Path("a.txt"))


def test_a_file_over_the_size_limit_is_rejected():
    with Path("big.csv").open("wb") as file:
        file.truncate(1_000_000_001)
    with pytest.raises(UsageError, match="limit of 1,000 MB"):
        read_text(Path("big.csv"))


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"]\\\\": ', "}")])
def test_json_nesting_is_limited_to_100_levels(opening, closing):
    text = f"[[], {opening * 99}1{closing * 99}]"
    assert decode_json(text) == json.loads(text)
    with pytest.raises(ValueError, match="limit of 100 levels"):
        decode_json(f"[{text}]")


def test_brackets_in_json_strings_do_not_count_as_nesting():
    value = ['"' + "[{" * 200]
    assert decode_json(json.dumps(value)) == value


STRING_SCALARS = "No yes off 007 1.10 12:30 2024-01-31 1e3 0x1F 1_000 +1 .5 .nan None ="


@pytest.mark.parametrize("scalar", STRING_SCALARS.split())
def test_yaml_values_stay_as_typed(scalar):
    assert parse_yaml(f"{scalar}: {scalar}", "a.yaml") == {scalar: scalar}


def test_yaml_resolves_lossless_types_and_merge_keys():
    text = "base: &b {n: 3, x: -0.5}\nmore:\n  <<: *b\n  n: '4'\n  on: true\n  none:\n"
    assert parse_yaml(text, "a.yaml")["more"] == {"n": "4", "x": -0.5, "on": True, "none": None}


def test_many_single_use_aliases_are_within_the_expansion_limit():
    text = "".join(f"- {{q: &q{index} text {index}, again: *q{index}}}\n" for index in range(200))
    assert parse_yaml(text, "a.yaml")[-1] == {"q": "text 199", "again": "text 199"}


NESTED_ALIASES = "a0: &a0 x\n" + "".join(f"a{index + 1}: &a{index + 1} [*a{index}]\n" for index in range(2000))
EXPONENTIAL_ALIASES = "a0: &a0 [x, x]\n" + "".join(
    f"a{index + 1}: &a{index + 1} [*a{index}, *a{index}, *a{index}]\n" for index in range(60)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        ("a: 1\nb: {{ x }}", "line 2: .*in quotes"),
        ("a: 1\nb: {{ x }} and more", "line 2: .*in quotes"),
        ("a: 1\nb: Note: this", "line 2: .*put quotes"),
        ("a:\n\tb: 1", "line 2: .*not tabs"),
        ('a: "open\nb: 1\nc: 2', "line 1: .*Close the quote"),
        ("é: 1 #2\nb: Order #123 is late", "line 2: # starts a comment.*in quotes"),
        ("a: *bold*", "line 1: .*quotes"),
        ("a: &a [*a]", "line 1: .*alias"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: .*tag"),
        ("a: 1\n---\nb: 2", "line 3: a second document"),
        ("é: 1\nb: \x07", "line 2: has a control character"),
        pytest.param(EXPONENTIAL_ALIASES, "aliases expand past the limit", id="aliases"),
        pytest.param(NESTED_ALIASES, "line 101: is nested deeper than the limit", id="nesting by aliases"),
        pytest.param("[" * 200_000, "deeper than the limit", id="nesting"),
    ],
)
def test_yaml_errors_give_the_line_and_a_hint(text, message):
    with pytest.raises(UsageError, match=f"a.yaml: .*{message}"):
        parse_yaml(text, "a.yaml")


TEXT = st.text() | st.text("No 01.e+-:#\n~'\t")
SCALARS = st.none() | st.booleans() | st.integers(-(10**18), 10**18) | st.floats(-1e30, 1e30) | TEXT


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.dictionaries(TEXT, SCALARS | st.lists(SCALARS, max_size=3), max_size=3))
def test_dumped_yaml_round_trips_through_parse_yaml_and_safe_load(value):
    for text in (dump_yaml(value), flow_text := dump_yaml(value, flow_style=True)):
        assert parse_yaml(text, "a.yaml") == yaml.safe_load(text) == value
    assert flow_text.count("\n") == 1
