"""Redacts values that have a recognizable format."""

import re
from collections.abc import Iterable, Iterator

from mlflow_prompteval.core import Case

from .banking import find_cards, find_ibans
from .birth_dates import DATE, find_birth_dates
from .codes import find_card_codes, find_pins
from .detection import Detection, extract_digits
from .internet import find_emails, find_ip_addresses
from .national_ids import find_national_ids
from .passwords import find_stated_passwords
from .phones import find_phones, find_spelled_phones
from .secrets import find_secrets
from .values import PlaceholderRegistry, collect_texts, rewrite_case

# If two detectors match the same text, the earlier one determines its kind.
_TEXT_DETECTORS = (
    find_card_codes,
    find_pins,
    find_secrets,
    find_stated_passwords,
    find_emails,
    find_birth_dates,
    find_spelled_phones,
)
_NUMBER_DETECTORS = (find_ibans, find_cards, find_ip_addresses, find_national_ids, find_phones)
_DIGITS = re.compile(r"\d(?:[ ().-]{0,2}\d){5,}")
_CODE = re.compile(r"(?<![\w$€£])(?<!\d[.,:/-])\d{3,8}(?!\w|[.,:/-]\d)")
_REPEAT_PATTERNS = {
    "SECRET": re.compile(r"""[^\s"'`\\,;&<>().?:=]++(?:[.?:=]++[^\s"'`\\,;&<>().?:=]++)*+=*"""),
    "NATIONAL_ID": re.compile(rf"(?:[A-Z]{{1,3}})?{_DIGITS.pattern}[A-Z]?"),
    "CARD": _DIGITS,
    "PHONE": _DIGITS,
    "PIN": _CODE,
    "CARD_CODE": _CODE,
    "BIRTH_DATE": DATE,
}

# Maps homoglyphs and invisible characters to ASCII. The mapping is one to one, so offsets are preserved.
_HOMOGLYPH_TABLE = {
    **{code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)},  # full-width forms
    **dict.fromkeys([0xA0, *range(0x2000, 0x200C), 0x202F, 0x3000], ord(" ")),
    **dict.fromkeys([*range(0x2010, 0x2014), 0x2212], ord("-")),
    0x2019: ord("'"),
}


def redact_patterns(case: Case) -> Case:
    """Replace emails, phone numbers, cards, IBANs, national ids, birth dates, IP addresses, codes and secrets.

    >>> redact_patterns(Case({"q": "I am jo@example.com"}, "Wrote to JO@example.com")).expected
    'Wrote to <EMAIL_1>'
    """
    detections = {(text, key): _detect_sensitive_values(text, key) for text, key in collect_texts(case)}
    kinds_by_value = {
        _normalize_value(text[start:end], kind): kind
        for (text, _), spans in detections.items()
        for start, end, kind in spans
    }
    if not kinds_by_value:
        return case
    registry = PlaceholderRegistry()

    def redact_text(text: str, key: str) -> str:
        parts, offset = [], 0
        for start, end, kind in _merge_overlaps([*detections[text, key], *_find_repeated_values(text, kinds_by_value)]):
            value = _normalize_value(text[start:end], kind)
            parts += [text[offset:start], registry.get_placeholder(kinds_by_value.get(value, kind), value)]
            offset = end
        return "".join(parts) + text[offset:]

    return rewrite_case(case, redact_text)


def _detect_sensitive_values(text: str, key: str) -> list[Detection]:
    prefix = f'{key}: "' if key else ""  # the key provides context, as in {"ssn": "078051120"}
    normalized = (prefix + text).translate(_HOMOGLYPH_TABLE)
    normalized = normalized.replace("%40", "@40").replace("\\u0040", "@u0040")  # URL-encoded and JSON-escaped emails
    detectors = (*_TEXT_DETECTORS, *(_NUMBER_DETECTORS if re.search(r"\d|:[A-Fa-f]{4}:", text) else ()))
    spans = (span for detect in detectors for span in detect(normalized) if span.start >= len(prefix))
    return _merge_overlaps(Detection(start - len(prefix), end - len(prefix), kind) for start, end, kind in spans)


def _find_repeated_values(text: str, kinds_by_value: dict[str, str]) -> Iterator[Detection]:
    """Find other occurrences of values that were detected only through their context."""
    for kind, pattern in _REPEAT_PATTERNS.items():
        for match in pattern.finditer(text) if kind in kinds_by_value.values() else ():
            if kinds_by_value.get(_normalize_value(match[0], kind)) == kind:
                yield Detection(*match.span(), kind)


def _merge_overlaps(detections: Iterable[Detection]) -> list[Detection]:
    """Sort `detections` and merge overlapping ones, so that no part of either remains unredacted."""
    merged: list[Detection] = []
    for detection in sorted(detections, key=lambda detection: (detection.start, -detection.end)):
        if merged and detection.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(detection.end, merged[-1].end))
        else:
            merged.append(detection)
    return merged


def _normalize_value(text: str, kind: str) -> str:
    """Map all formats of one value to the same string."""
    match kind:
        case "SECRET":
            return text
        case "EMAIL" | "IP_ADDRESS":
            return text.casefold().replace("%40", "@")
        case "PHONE" if len(extract_digits(text)) <= 15:
            return extract_digits(text)[-9:]  # with or without its country code
    return re.sub(r"\W", "", text).upper()
