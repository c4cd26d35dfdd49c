import csv
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stdnum import iban, luhn

from mlflow_prompteval.core import Case
from mlflow_prompteval.redaction import redact_patterns

seeded_settings = settings(derandomize=True, max_examples=60, deadline=None, database=None)
VALUES = {
    "EMAIL": ["jo.o'neil+bills@mail.example.co.uk", "jürgen@müller.example", "jo%40example.com"],
    "CARD": ["4111111111111111", "4111-1111-1111-1111", "3782 822463 10005", "4111\xa01111\xa01111\xa01111"],
    "IBAN": ["DE89 3704 0044 0532 0130 00", "gb82west12345698765432", "NO9386011117947"],
    "NATIONAL_ID": ["536-90-4399", "AB 12 34 56 C", "54362315K", "390.533.447-05", "RCCMNL83S18D969H"],
    "IP_ADDRESS": ["203.0.113.7", "2001:db8::8a2e:370:7334", "::ffff:192.0.2.1", "2001:db8::"],
    "PHONE": ["+44 20 7946 0958", "+49 (0)30 901820", "(212) 555-0147", "555.867.5309 x12", "06 12 34 56 78"],
    "SECRET": [
        "sk-ant-api03-" + "aB3_" * 10,
        "ghp_" + "aB3" * 12,
        "AKIA" + "A2" * 8,
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
        "-----BEGIN RSA PRIVATE KEY-----\nbm90IGEga2V5\n-----END RSA PRIVATE KEY-----",
    ],
}


def redact_text(text, name="text"):
    return redact_patterns(Case({name: text})).inputs[name]


@pytest.mark.parametrize(("kind", "value"), [(kind, value) for kind in VALUES for value in VALUES[kind]])
def test_value_is_replaced_and_surrounding_text_is_kept(kind, value):
    for template in ["{}", "It is {}.", "({}), then", "'{}'", "是{}，谢谢", r'"a\n{}\nb"']:
        assert redact_text(template.format(value)) == template.format(f"<{kind}_1>")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("4111 1111 1111 1111 12/29 123", "<CARD_1> 12/29 <CARD_CODE_1>"),
        ("4111 1111 1111 1111 5555 5555 5555 4444", "<CARD_1> <CARD_2>"),
        ("BE71 0961 2345 6769 is mine", "<IBAN_1> is mine"),
        ("my SSN is 536904399", "my SSN is <NATIONAL_ID_1>"),
        ("passport no. X1234567", "passport no. <NATIONAL_ID_1>"),
        ("ring me on 555 0147", "ring me on <PHONE_1>"),
        ("my account phone: 5550147", "my account phone: <PHONE_1>"),
        ("212-555-0147 212-555-0148", "<PHONE_1> <PHONE_2>"),
        ("+44 20 7946 0958 2026-03-01", "<PHONE_1> 2026-03-01"),
        ("2026-03-01 212-555-0147", "2026-03-01 <PHONE_1>"),
        ("card4111111111111111", "card<CARD_1>"),
        ("4111\t1111\t1111\t1111 or 5555/5555/5555/4444", "<CARD_1> or <CARD_2>"),
        ("IBANDE89370400440532013000, NL91.ABNA.0417.1643.00", "IBAN<IBAN_1>, <IBAN_2>"),
        ("phone2 = 020 7946 0958 / 07911 123456", "phone2 = <PHONE_1> / <PHONE_2>"),
        ("536904399 is my SSN", "<NATIONAL_ID_1> is my SSN"),
        ("my social is 536904399", "my social is <NATIONAL_ID_1>"),
        ("/a?tel=5550147&to=2125550148", "/a?tel=<PHONE_1>&to=<PHONE_2>"),
        ("Ph: 9876 5432, wa.me/447911123456", "Ph: <PHONE_1>, wa.me/<PHONE_2>"),
        ("jo@example.com, ?to=jo%40example.com", "<EMAIL_1>, ?to=<EMAIL_1>"),
        (r'{"to": "jo\u0040example.com"}', '{"to": "<EMAIL_1>"}'),
        ("User: jo\nPassword: letmein\nThanks", "User: jo\nPassword: <SECRET_1>\nThanks"),
        ("pw: P@ss&word;12, then", "pw: <SECRET_1>, then"),
        ('{"password": "correct horse", "a": 1}', '{"password": "<SECRET_1>", "a": 1}'),
        ("?password=letmein&page=2", "?password=<SECRET_1>&page=2"),
        ("/v1?key=9f8e7d6c5b4a and AccountKey=Eby8vdM02x==;", "/v1?key=<SECRET_1> and AccountKey=<SECRET_2>;"),
        ("my api key is the following: 9f8e7d6c5b4a", "my api key is the following: <SECRET_1>"),
        ("from fdff:ffff:ffff:ffff:ffff:ffff:ffff:fffa", "from <IP_ADDRESS_1>"),
        ("http://203.0.113.7:8080/a", "http://<IP_ADDRESS_1>:8080/a"),
        ("postgresql://app:s3cret@db/x", "postgresql://app:<SECRET_1>@db/x"),
        ("api_key=9f8e7d6c5b4a&page=2", "api_key=<SECRET_1>&page=2"),
        ("My password is hunter22. Why is hunter22 wrong?", "My password is <SECRET_1>. Why is <SECRET_1> wrong?"),
    ],
)
def test_context_determines_detection_and_boundaries(text, expected):
    assert redact_text(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "Order 2125550147 of 2026-03-01 12:30:45, or 01.03.2026, cost $1,234,567.89 or 12 500 000 kr",
        "Card 4111 1111 1111 1112 fails its check, as does DE00 3704 0044 0532 0130 00",
        "Version 10.2.0.4, react@18.2.0, logo@2x.png, 999.1.1.1 and 1.2.3.4.5",
        "items[1::2] and std::vector and dead::beef at 10:20:30",
        "My token expired, the password is forgotten, token = get_token(user1)",
        "Password: nothing works, see sk-learn-pipeline-tutorial\nPassword: required",
        "So 5*425110029 = 2125550145",
        "At 1700000000004 ms, 3.14159265358979 of 1999-2004 in ZIP 94105-1234",
        "550e8400-e29b-41d4-a716-446655440000 task-management-framework-overview",
        "The answer is 12345678, so work out 7654321 / 3 and sort 3 14 15 92 65 35",
        "ISBN 978-0-306-40615-7, INV-2026-000123, sizes 100 - 200 - 300, on 01.03.2026 14 of them",
    ],
)
def test_ordinary_text_is_unchanged(text):
    assert redact_text(text) == text


def test_input_name_is_used_as_context():
    assert redact_text("5550147", "phone_number") == "<PHONE_1>"
    assert redact_text([5550147.0, 0.5], "phone") == ["<PHONE_1>", 0.5]
    assert redact_text("5550147", "message") == "5550147"
    assert redact_text("212-555-0147", "ticket") == "<PHONE_1>"


def test_equal_values_share_a_placeholder_within_a_case():
    case = Case(
        {"q": "Jo@example.com or al@example.com, +44 20 7946 0958", "user": {"ssn": 536904399, "age": 41}},
        expected={"al@example.com": ["020 7946 0958"]},
        annotations={"from": "jo@example.com", "trace_id": "203.0.113.7"},
        note="Gave 536904399",
    )
    assert redact_patterns(case) == Case(
        {"q": "<EMAIL_1> or <EMAIL_2>, <PHONE_1>", "user": {"ssn": "<NATIONAL_ID_1>", "age": 41}},
        expected={"<EMAIL_2>": ["<PHONE_1>"]},
        annotations={"from": "<EMAIL_1>", "trace_id": "203.0.113.7"},
        note="Gave <NATIONAL_ID_1>",
    )


@seeded_settings
@given(st.from_regex(r"[45][0-9]{14}", fullmatch=True), st.sampled_from(["", " ", "-"]))
def test_any_valid_card_is_replaced(prefix, separator):
    number = prefix + luhn.calc_check_digit(prefix)
    formatted = separator.join(number[index : index + 4] for index in range(0, 16, 4))
    assert redact_text(f"Paid with {formatted} twice") == "Paid with <CARD_1> twice"


@seeded_settings
@given(st.from_regex(r"[0-9]{18}", fullmatch=True))
def test_any_valid_iban_is_replaced(account):
    formatted = iban.format(f"DE{iban.calc_check_digits('DE00' + account)}{account}")
    assert redact_text(f"Send it to {formatted} now") == "Send it to <IBAN_1> now"


@seeded_settings
@given(st.ip_addresses())
def test_any_ip_address_is_replaced(address):
    assert redact_text(f"Seen from {address.exploded}.") == "Seen from <IP_ADDRESS_1>."


@pytest.mark.parametrize(
    "unit",
    [
        "1",
        "1 ",
        "a.",
        "a@",
        "a'",
        "eyJ-",
        "sk-",
        "token=",
        "pw='",
        "://a:",
        ":",
        "ssn ",
        "(1)",
        "pin ",
        "dob ",
        "a at ",
        "a dot ",
        "pw is ",
    ],
)
def test_long_pathological_text_is_processed(unit):
    # A pattern with quadratic complexity would take minutes on this input.
    assert redact_text(unit * (100_000 // len(unit)) + "\n1 jo@example.com").endswith("<EMAIL_1>")


def test_recall_on_the_presidio_texts(shared_data):
    total_counts, redacted_counts = Counter(), Counter()
    for line in (shared_data / "pii" / "texts.jsonl").read_text().splitlines():
        row = json.loads(line)
        text = redact_text(row["text"])
        for span in row["spans"]:
            total_counts[span["type"]] += 1
            redacted_counts[span["type"]] += span["value"] not in text
    counts = {"EMAIL_ADDRESS": 17, "CREDIT_CARD": 44, "IBAN_CODE": 9, "US_SSN": 7, "IP_ADDRESS": 3, "PHONE_NUMBER": 29}
    for kind, count in counts.items():
        assert redacted_counts[kind] == total_counts[kind] == count


def test_banking_messages_are_unchanged(shared_data):
    with (shared_data / "banking77" / "test.csv").open(newline="") as file:
        messages = [row["text"] for row in csv.DictReader(file)]
    assert [text for text in messages if redact_text(text) != text] == []
