"""Detects phone numbers. Most digit sequences are valid in some region, so the context is checked too."""

import re
from collections.abc import Iterator
from functools import lru_cache

import phonenumbers

from .detection import (
    DIGIT_WORD,
    END_BOUNDARY,
    START_BOUNDARY,
    Detection,
    extract_digits,
    is_preceded_by,
    list_group_prefixes,
)

# "030 / 1234567" is one number, while a slash after a later group separates two.
_AFTER_AREA_CODE = r"(?:(?<=\b0\d\d)|(?<=\b0\d{3})|(?<=\b0\d{4}))(?<!\d[ .-]\d{3})(?<!\d[ .-]\d{4})"
_PHONE_CANDIDATE = re.compile(
    rf"{START_BOUNDARY}(?P<number>(?:\+ ?|\(\+?(?=\d{{1,5}}\)))?"
    rf"\d(?:(?:[ ./-]|\)[ .-]?|[ -]?\((?=\d{{1,5}}\))| - |{_AFTER_AREA_CODE} / )?\d){{6,}}+)"
    rf"(?: ?(?:x|ext\.? ?)\d{{1,6}})?(?P<end>{END_BOUNDARY})?"
)
_DEVICE_KEYWORDS = (
    r"phone|(?<![a-z])(?:tel|ph|fax|mob|mobile|cell|landline|handy|handynummer|rufnummer|portable"
    r"|celular|cellulare|gsm|viber|telegram|wechat|whatsapp|wa\.me|msisdn)(?![a-z])"
)
_LOCATION_KEYWORDS = r"\b(?:office|desk|home|work|contact)\b"
_PHONE_CONTEXT_BEFORE = re.compile(
    rf"(?:{_DEVICE_KEYWORDS}|\b(?:my|his|her|our|their|new|contact) n(?:umber|o\b)"
    r"|\b(?:meine? nummer|mijn nummer|mon numéro|m[ie]u? n[uú]mero|mio numero"
    r"|rufen?|appel\w+|ll[aá]m\w+|chiam\w+|ligue)\b"
    r"|t[eé]l[eé](?:f|ph)|m[oó]vil|电话|電話|手机|телефон)\D*$"
    rf"|(?:\b(?:call|ring|dial|sms)\w*|\btext(?= \d)|{_LOCATION_KEYWORDS}[^\w\n]*:)\W*$"
    r"|\b(?:call|ring|dial|text|sms|messag|contact|reach|answering)\w* (?:\D* )?(?:me|us|on|at|to)\W+$"
    r"|\bme (?:on|at)\W+$",
    re.IGNORECASE,
)
_PHONE_CONTEXT_AFTER = re.compile(
    rf"[ (-]{{1,3}}(?:{_DEVICE_KEYWORDS}|{_LOCATION_KEYWORDS}|is my (?:phone|number))", re.IGNORECASE
)
_NON_PHONE_CONTEXT = re.compile(
    r"(?:(?<![a-z])(?:order|invoice|ref|reference|account|tracking|transaction|(?:ticket|case)(?=[ _])"
    r"|serial|isbn|sku|id|code|version|timestamp|imei)(?:[ _](?:number|no|id))?(?: is)?[\s:#.=\"'-]*"
    r"|[$€£¥*^] ?|(?:\b\d+|\)) ?= ?|(?-i:[A-Z]{2})-)$",
    re.IGNORECASE,
)
_DATE_FORMAT = re.compile(
    r"(?:(?:19|20)\d\d[./-]\d\d?[./-]\d\d?|\d\d?[./-]\d\d?[./-](?:19|20)?\d\d)(?: .*)?"
    r"|(?:19|20)\d\d(?:[ /-]+(?:19|20)\d\d)+"
)
_NON_PHONE_FORMAT = re.compile(
    rf"{_DATE_FORMAT.pattern}|\d{{5}}-\d{{4}}"  # a ZIP code
    r"|[1-9]\d{0,2}(?:\.\d{3}){2}|[1-9][\d .]*[ .]000|\d+\.\d+|\d+00[ -]\d+00"  # amounts and ranges
    r"|(?!\d(?: \d\d){4}$)\d(?:[ .-]+\d\d?)+|[1-9]\d\d?(?: - [1-9]\d\d?)+"  # lists
)
_LABEL_CONTEXT = re.compile(
    rf"(?:{_DEVICE_KEYWORDS}|\bmy number|\bme (?:on|at))(?:[ _]number)?(?: is)?\W+$", re.IGNORECASE
)
_SPELLED_PHONE = re.compile(rf"\b(?:plus )?{DIGIT_WORD}(?:(?:[ -]|, ){DIGIT_WORD}){{6,14}}", re.IGNORECASE)
_UNAMBIGUOUS_PHONE_FORMAT = re.compile(
    r"(?<![\d.-])(?:\(\d{2,4}\) ?\d{3,5}[ -]\d{3,4}|(?:1[.-])?\d{3}([.-])\d{3}\1\d{4})(?![\d.-])"
)
_UNFORMATTED_MOBILE = re.compile(r"1[3-9]\d{9}|[6-9]\d{9}|[1-9]{2}9\d{8}")  # China, India, Brazil
_REGIONS = ("US", "GB", "DE", "FR", "IT", "ES", "NL", "SE", "PL", "IN", "CN", "JP", "BR", "AU", "ZA", "RU")
# In these regions a number must also be grouped as it is locally, or nearly any digits would be valid somewhere.
_OTHER_REGIONS = sorted(phonenumbers.SUPPORTED_REGIONS - set(_REGIONS))


def find_spelled_phones(text: str) -> Iterator[Detection]:
    for match in _SPELLED_PHONE.finditer(text):
        if match[0].lower().startswith(("plus", "oh")) or is_preceded_by(_PHONE_CONTEXT_BEFORE, text, match.start()):
            yield Detection(*match.span(), "PHONE")


def find_phones(text: str) -> Iterator[Detection]:
    for match in _PHONE_CANDIDATE.finditer(text):
        number, start = match["number"], match.start()
        if match["end"] is not None and _is_phone_number(number, text, start, match.end()):
            yield Detection(start, match.end(), "PHONE")
        elif len(extract_digits(number)) >= 10 and not is_preceded_by(_NON_PHONE_CONTEXT, text, start):
            yield from (Detection(start + begin, start + end, "PHONE") for begin, end in _find_embedded_phones(number))


def _find_embedded_phones(sequence: str) -> Iterator[tuple[int, int]]:
    """Find phone numbers that are adjacent to each other, or to a date or a time."""
    has_dialing_prefix = sequence[0] in "+0(" and not sequence.isdigit() and not _NON_PHONE_FORMAT.fullmatch(sequence)
    candidates = list_group_prefixes(sequence[:30], 11) if has_dialing_prefix else []
    if number := next(filter(_is_valid_in_any_region, candidates), None):
        yield 0, len(number)
    yield from (match.span() for match in _UNAMBIGUOUS_PHONE_FORMAT.finditer(sequence))


def _is_phone_number(number: str, text: str, start: int, end: int) -> bool:
    digit_count = len(extract_digits(number))
    if digit_count > 15 or _DATE_FORMAT.fullmatch(number):
        return False
    if _NON_PHONE_FORMAT.fullmatch(number):
        return is_preceded_by(_LABEL_CONTEXT, text, start)
    if "+" in number and phonenumbers.is_possible_number_string(number, "ZZ"):
        return True
    if is_preceded_by(_NON_PHONE_CONTEXT, text, start):
        return False
    has_context = is_preceded_by(_PHONE_CONTEXT_BEFORE, text, start) or _PHONE_CONTEXT_AFTER.match(text, end)
    if has_context or _UNAMBIGUOUS_PHONE_FORMAT.fullmatch(number):
        return True
    if number.isdigit() and not number.startswith("0"):
        # Few numbering plans are strict enough for unformatted digits.
        is_international = digit_count >= 11 and _is_valid_in_region(f"+{number}", "ZZ")
        return is_international or _is_valid_in_region(number, "US") or bool(_UNFORMATTED_MOBILE.fullmatch(number))
    if digit_count >= 9 and _is_valid_in_any_region(number):
        return True
    return digit_count >= 8 and _has_national_format(number)


@lru_cache(maxsize=1024)
def _has_national_format(number: str) -> bool:
    groups = re.findall(r"\d+", number)
    for region in _OTHER_REGIONS:
        if _is_valid_in_region(number, region):
            formatted = phonenumbers.format_number(
                phonenumbers.parse(number, region), phonenumbers.PhoneNumberFormat.NATIONAL
            )
            if re.findall(r"\d+", formatted) == groups:
                return True
    return False


def _is_valid_in_any_region(number: str) -> bool:
    return any(_is_valid_in_region(number, region) for region in _REGIONS)


def _is_valid_in_region(number: str, region: str) -> bool:
    is_possible = phonenumbers.is_possible_number_string(number, region)
    return is_possible and phonenumbers.is_valid_number(phonenumbers.parse(number, region))
