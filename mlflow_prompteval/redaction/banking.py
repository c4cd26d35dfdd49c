"""Detects card numbers and IBANs. Both are written in groups, so adjacent text can look like another group."""

import re
from collections.abc import Iterator

from stdnum import iban, luhn

from .detection import END_BOUNDARY, START_BOUNDARY, Detection, extract_digits, is_preceded_by, list_group_prefixes

_CARD = re.compile(
    rf"(?:{START_BOUNDARY}(?<!\+)|(?<=[A-Za-z])(?=\d{{15}}))"
    rf"(?=(\d{{12,19}}|\d{{4}}(?:(?:[ ./_\t-]|\r?\n| - |  )\d{{1,6}}){{2,4}}){END_BOUNDARY})"
)
_CARD_CONTEXT = re.compile(r"card|credit|debit|visa|maestro|amex|\b(?:cc|pan)\b", re.IGNORECASE)
_IBAN = re.compile(
    rf"(?:{START_BOUNDARY}|(?<=IBAN))(?=([A-Za-z]{{2}} ?\d\d(?:[ .-]?[A-Za-z0-9]){{11,30}}){END_BOUNDARY})"
)
_ISSUER_PREFIX = re.compile(r"[56]|4\d{12}|3\d{13}|(?:1800|2131)\d{11}$|(?:2[2-7]|8[12]|9792)\d{14}")
_EXPIRY_AND_CODE = re.compile(r"(?i)[\s,;|]+(?:exp\w*\W+)?[01]?\d ?[/|-] ?(?:20)?\d\d[\s,;|]+(\d{3,4})(?!\w|[.,]\d)")
_DECIMAL_PREFIX = re.compile(r"\d\.$")


def find_cards(text: str) -> Iterator[Detection]:
    for match in _CARD.finditer(text):
        for candidate in list_group_prefixes(match[1], 12):
            if _is_card_number(extract_digits(candidate), text, match.start()):
                yield Detection(match.start(), end := match.start() + len(candidate), "CARD")
                if code := _EXPIRY_AND_CODE.match(text, end):
                    yield Detection(*code.span(1), "CARD_CODE")
                break


def find_ibans(text: str) -> Iterator[Detection]:
    for match in _IBAN.finditer(text):
        for candidate in list_group_prefixes(match[1], 12):
            if iban.is_valid(candidate, check_country=False):  # the IBAN checksum suffices without the national one
                yield Detection(match.start(), match.start() + len(candidate), "IBAN")
                break


def _is_card_number(number: str, text: str, start: int) -> bool:
    if not (12 <= len(number) <= 19 and luhn.is_valid(number)):
        return False
    # One number in ten passes the Luhn check, so the issuer prefix is needed to exclude timestamps and barcodes.
    if _ISSUER_PREFIX.match(number) and not is_preceded_by(_DECIMAL_PREFIX, text, start):
        return True
    return is_preceded_by(_CARD_CONTEXT, text, start)
