"""Rewrites LaTeX, Markdown and Unicode notations as plain text, and removes digits that are not numbers."""

import re
import unicodedata
from collections.abc import Callable

from .normalization import normalize_text

MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|(?:Nov|Dec)(?:ember)?)\b"
)
DAY = r"(?:[12][0-9]|3[01]|0?[1-9])(?:st|nd|rd|th)?\b"
YEAR = r"[12][0-9]{3}\b"

UNICODE_SUBSTITUTIONS: list[
    tuple[str, str | Callable[[re.Match[str]], str]]
] = [  # before normalization, which would make these plain digits and hyphens
    (r"[⁰¹²³⁴-⁹]{1,3}[⁄/]([₀-₉]+)", lambda match: " " + unicodedata.normalize("NFKC", match[0])),
    (r"[⁺⁻]?[⁰¹²³⁴-⁹]+", r"^{\g<0>}"),
    (r"[₀-₉①-⑳]", ""),
    (r"[—―]", "; "),
    (r"(?![0-9])\d", lambda match: str(int(match[0]))),
    (r"٫", "."),
    (r"٬", ","),
]
MARKUP_SUBSTITUTIONS = [
    (r"\\(?:text|textbf|mathrm|mathbf|mbox)\{([^{}]*)\}", r"\1"),
    (r"\^\{?\\circ\}?|\\left|\\right|\\!|\\(?=[$%])", ""),
    (r"(?<=[0-9])\\,(?=[0-9]{3})", "'"),
    (r"\\[,;: ]", " "),
    (r"\{([,.])\}", r"\1"),
    (r"\\times|\\cdot|(?<=[0-9]) ?[·⋅] ?(?=10\^)", "×"),
    (r"\\div", "÷"),
    (r"\\pm|\+/-", "±"),
    (r"\\pi\b", "π"),
    (r"(?:\\sqrt|sqrt|√)[{(]([0-9.]+)[})]", r"√\1"),
    (r"(?<=[0-9])(?=\\[dt]?frac)| and (?=[0-9]/)", " "),  # 2\frac{1}{2} is 2 1/2
    (r"(?<=[0-9]) and a half\b", " 1/2"),
    (r"\\[dt]?frac(?:\{(-?[0-9.,√π]+)\}|([0-9]))(?:\{(-?√?[0-9.,]+)\}|([0-9]))", r"\1\2/\3\4"),
    (r"(?<=\w)\*\*(?=-?[0-9]++(?![0-9.,]*\*))", "^"),
    (r"<sup>(-?[0-9]+)</sup>", r"^{\1}"),
    (r"\*\*|\b(?:USD|EUR|GBP|Rs\.?)(?=[0-9])", ""),
]
NON_NUMBER_PATTERN = re.compile(
    rf"""
      https?://\S+
    | (?<![0-9.]) (?: {YEAR} (?P<a>[-/.]) [01]?[0-9] (?P=a) [0-3]?[0-9]
                    | [0-3]?[0-9] (?P<b>[-/.]) [0-3]?[0-9] (?P=b) (?:[12][0-9])?[0-9]{{2}} ) (?![0-9])
      (?: T[0-9:.]+ (?:Z|[-+][0-9:]+)? )?
    | (?<![\w.,]) {DAY} [ -] (?:of[ ])? {MONTH} (?: \.?,? [ -] {YEAR} )?
    | \b {MONTH} \.? [ ] (?: {DAY} (?![.,][0-9]) (?: ,?[ ] {YEAR} )? | {YEAR} )
    | [0-9]{{4}} 年 [0-9]{{1,2}} 月 (?: [0-9]{{1,2}} 日 )?
    | (?<![0-9:.]) [0-2]?[0-9] (?: :[0-5][0-9] ){{1,2}} (?![0-9])          # a time
    | (?<![0-9.]) (?! [0-9]{{1,3}} (?:\.[0-9]{{3}}){{2,}} (?!\.?[0-9]) ) [0-9]++ (?:\.[0-9]++){{2,}}   # a version
    | (?<=[A-Za-z]) (?<!\be) (?<![0-9][xyn]) \^ [{{(]? [-+]?[0-9]+ [}})]?   # the power of a unit
    | (?<=[A-Za-z]) _ \{{? [0-9]+ \}}?                                      # a subscript
    | (?: (?<=[A-Z]) | (?<=\b[a-z]) | (?<=\b(?:kg|cm)) | (?<=\b(?:min|mol)) ) - [0-9][0-9.]*    # GPT-4 and m s-1
    | (?<=[0-9%]) [ ]? ± [ ]? [0-9][0-9.]*
    | (?<=[\w.,)\]%]) (?<!\bis) [ ]? \[ \^? [0-9]{{1,2}} \]                  # a citation
    | (?m: ^ [#> ]{{0,8}} (?: Step [ ] [0-9]+ | \( [0-9] \) (?=[ ]\w) ) )
    """,
    re.VERBOSE,
)
LIST_MARKER_PATTERN = re.compile(r"^[#> \t]{0,12}([0-9]{1,3})[.)](?=[ \t]+\S)", re.MULTILINE)


def simplify_notation(text: str) -> str:
    """Return `text` in the notation that `number_parser` reads. Each date, marker or unit power becomes `;`.

    >>> simplify_notation("1. On 2024-05-20 it was 2½ m²")
    '; On ; it was 2 1/2 m;'
    """
    if not text.isascii():
        for pattern, replacement in UNICODE_SUBSTITUTIONS:
            text = re.sub(pattern, replacement, text)
        text = normalize_text(text, "case_sensitive")
    for pattern, replacement in MARKUP_SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text)
    return NON_NUMBER_PATTERN.sub(";", _remove_list_markers(text))


def _remove_list_markers(text: str) -> str:
    match list(LIST_MARKER_PATTERN.finditer(text)):
        case [marker] if int(marker[1]) > (9 if marker.start() else 1):  # 42. That is the answer.
            return text
    return LIST_MARKER_PATTERN.sub(";", text)
