"""Detects birth dates: dates next to a keyword. Other dates are kept."""

import re
from collections.abc import Iterator

from .detection import KEYWORD_END, KEYWORD_START, SENTENCE_CHARACTER, Detection

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)(?![a-z])"
)
_DAY = (
    r"(?:\d\d?(?:st|nd|rd|th|er|º)?|(?:(?:twenty|thirty)[ -])?"
    r"(?:first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|twentie|thirtie|[a-z]{3,5}teen)th))"
)
_YEAR = r"(?:(?:19|20)\d\d|'?\d\d(?!\d)|nineteen [a-z]+ty(?:[ -](?:one|two|three|four|five|six|seven|eight|nine))?)"
_SEPARATOR = r"(?:\.?,? (?:of )?|[,./-])?"
_DATE_FORMATS = (
    r"\d{4} ?[./ 年년-] ?\d\d? ?[./ 月월-] ?\d\d?[日일]?",
    r"\d\d?(?: ?[./-] ?| )\d\d?(?: ?[./-] ?| )(?:\d{4}|\d\d)",
    rf"{_DAY}{_SEPARATOR}{_MONTH}(?:{_SEPARATOR}{_YEAR})?",
    rf"{_MONTH}{_SEPARATOR}\d{{4}}",
    rf"{_MONTH}{_SEPARATOR}(?:the )?{_DAY}(?:{_SEPARATOR}{_YEAR})?",
    rf"\d{{4}}{_SEPARATOR}{_MONTH}{_SEPARATOR}{_DAY}",
    rf"{_DAY}\.? (?:de )?[^\W\d]{{3,12}}\.? (?:de )?(?:19|20)\d\d",  # a month's name in any language
    r"\d\d?/(?:\d{4}|\d\d?)|\d{8}|\d{6}",
)
DATE = re.compile(rf"(?<![a-z\d])(?:{'|'.join(_DATE_FORMATS)})(?!\d)", re.IGNORECASE)
_KEYWORD = re.compile(
    rf"{KEYWORD_START}(?:d\.?o\.?b\.?|d/o/b|birth(?:[ _-]?date)?|born|(?P<birthday>birth[ _-]?day|b'?-?day)"
    r"|geb\.|geboren|geburts(?:datum|tag)|geboortedatum|naissance|née? le|nacimiento|nascimento|nascita|nac[ií]"
    rf"|nacid[oa]|nat[oa] il|urodzenia|рождения|родил(?:ся|ась)|出生|生日|生年月日|생년월일)(?![ _-]?day){KEYWORD_END}",
    re.IGNORECASE,
)
_DATE_AFTER_KEYWORD = re.compile(rf"{SENTENCE_CHARACTER}{{0,40}}?\s{{0,4}}(?P<date>{DATE.pattern})", re.IGNORECASE)
# A birthday is also an occasion, as in "a birthday gift ordered on 3 May".
_DATE_AFTER_BIRTHDAY = re.compile(
    rf"(?:\W|\b(?:is|was|s|it|on|the|falls|to|be|should|actually)\b){{0,16}}?(?P<date>{DATE.pattern})", re.IGNORECASE
)
_DATE_BEFORE_KEYWORD = re.compile(
    rf"(?P<date>{DATE.pattern})(?: (?:is|was|as)(?: [\w']+){{0,3}} | ?\((?:date of )?| )$", re.IGNORECASE
)


def find_birth_dates(text: str) -> Iterator[Detection]:
    for keyword in _KEYWORD.finditer(text):
        after = (_DATE_AFTER_BIRTHDAY if keyword["birthday"] else _DATE_AFTER_KEYWORD).match(text, keyword.end())
        if match := after or _DATE_BEFORE_KEYWORD.search(text, max(0, keyword.start() - 64), keyword.start()):
            yield Detection(*match.span("date"), "BIRTH_DATE")
