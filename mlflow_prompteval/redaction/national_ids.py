"""Detects social security, tax and identity numbers."""

import re
from collections.abc import Iterator
from importlib import import_module

from .detection import END_BOUNDARY, START_BOUNDARY, Detection, extract_digits

# Ids with a distinctive format, keyed by the python-stdnum module that validates them.
_PATTERNS_BY_SCHEME = {
    "us.ssn": r"\d{3}[- .]\d\d[- .]\d{4}",
    "us.itin": r"9\d\d[- ]\d\d[- ]\d{4}",
    "be.nn": r"\d\d\.\d\d\.\d\d-\d{3}\.\d\d",
    "br.cpf": r"\d{3}\.\d{3}\.\d{3}-\d\d",
    "ca.sin": r"\d{3}[- ]\d{3}[- ]\d{3}",
    "ch.ssn": r"756\.?\d{4}\.?\d{4}\.?\d\d",
    "cl.rut": r"\d\d?\.\d{3}\.\d{3}-[\dkK]",
    "cn.ric": r"\d{17}[\dX]",
    "cz.rc": r"\d{6}/\d{4}",
    "dk.cpr": r"\d{6}-\d{4}",
    "es.dni": r"\d{8}-?[A-Z]",
    "es.nie": r"[XYZ]-?\d{7}-?[A-Z]",
    "fi.hetu": r"\d{6}[-+A]\d{3}[\dA-Y]",
    "fr.nir": r"[12] ?\d\d ?\d\d ?\d[\dAB] ?\d{3} ?\d{3} ?\d\d",
    "ie.pps": r"\d{7}[A-W][ABHW]?",
    "in_.aadhaar": r"\d{4}[- ]\d{4}[- ]\d{4}",
    "in_.pan": r"[A-Z]{5}\d{4}[A-Z]",
    "it.codicefiscale": r"[A-Z]{6}\d\d[A-Z]\d\d[A-Z]\d{3}[A-Z]",
    "kr.rrn": r"\d{6}-\d{7}",
    "mx.curp": r"[A-Z]{4}\d{6}[A-Z]{6}[\dA-Z]\d",
    "se.personnummer": r"(?:19|20)?\d{6}[-+]\d{4}",
}
_BOUNDARY_TEMPLATE = rf"{START_BOUNDARY}(?<!\d[-.])(?:{{}}){END_BOUNDARY}(?![-.]\d)"
_FORMATTED_ID = re.compile(_BOUNDARY_TEMPLATE.format("|".join(_PATTERNS_BY_SCHEME.values())))
# These formats have no checksum: US and UK numbers are redacted even in ranges that were never issued.
_ID_WITHOUT_CHECKSUM = re.compile(
    _BOUNDARY_TEMPLATE.format(r"\d{3}-\d\d-\d{4}|[A-CEGHJ-PR-TW-Z]{2} ?\d\d ?\d\d ?\d\d ?[A-D]")
)
# Unformatted digits are ambiguous, so they require a keyword.
_ID_AFTER_KEYWORD = re.compile(
    r"(?<![a-z])(?:ssn|ss#|social(?:[ _]security|(?= is| number| #))|(?:national|social)[ _]insurance"
    r"|(?:national|tax|personal)[ _]id|identity[ _](?:card|number)|passport|driv(?:er'?s?|ing)[ _]licen[cs]e"
    r"|aadhaa?r|steuer-?id|personnummer|itin|nino|nhs|bsn|pesel|cpf|dni|nric|tfn|(?-i:SIN|TIN|NIN))(?![a-z])"
    rf"[^\d\n]{{0,24}}?{START_BOUNDARY}((?-i:[A-Z]{{0,3}})\d(?:[ .-]?\d|(?-i:[A-Z])){{5,19}}){END_BOUNDARY}",
    re.IGNORECASE,
)
_ID_BEFORE_KEYWORD = re.compile(rf"{START_BOUNDARY}\d{{9}}(?= (?:is my |was my |\()(?:ssn|social))", re.IGNORECASE)
_ID_PREFILTER = re.compile(r"\d[\dA-Z .-]{4}")  # a fast check that excludes most texts
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?[.-]\d\d?[.-]\d{4}")


def find_national_ids(text: str) -> Iterator[Detection]:
    if not _ID_PREFILTER.search(text):
        return
    for match in _FORMATTED_ID.finditer(text):
        if any(_is_valid_id(scheme, match[0]) for scheme in _PATTERNS_BY_SCHEME):
            yield Detection(*match.span(), "NATIONAL_ID")
    for match in (*_ID_WITHOUT_CHECKSUM.finditer(text), *_ID_BEFORE_KEYWORD.finditer(text)):
        yield Detection(*match.span(), "NATIONAL_ID")
    for match in _ID_AFTER_KEYWORD.finditer(text):
        if not _DATE.fullmatch(match[1]):
            yield Detection(*match.span(1), "NATIONAL_ID")


def _is_valid_id(scheme: str, number: str) -> bool:
    if not re.fullmatch(_PATTERNS_BY_SCHEME[scheme], number):
        return False
    number = extract_digits(number) if scheme.startswith("us.") else number  # the US validators reject spaces and dots
    return bool(import_module(f"stdnum.{scheme}").is_valid(number))
