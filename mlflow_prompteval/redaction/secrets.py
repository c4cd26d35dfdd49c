"""Detects API keys, tokens and passwords."""

import re
from collections.abc import Iterator

from mlflow_prompteval.core.credentials import KNOWN_SECRET_PATTERNS

from .detection import START_BOUNDARY, Detection

_KNOWN_SECRET = re.compile(f"{START_BOUNDARY}(?:{'|'.join(KNOWN_SECRET_PATTERNS)})", re.ASCII)
_URL_PASSWORD = re.compile(r"://[^\s:/@]*+:([^\s/]{1,256})@")
_KEY_VALUE_SEPARATOR = r"""(?:\\?["']?[ \t]{0,4}[:=][ \t]{0,4}| (?:is|was)(?: [a-z ]{1,16}:|:)? | )"""
_TOKEN = re.compile(
    rf"(?:(?:(?:api|access|account|secret|private|auth|licen[cs]e|[?&])[ _-]?key|token|secret|session_?id)"
    rf"""{_KEY_VALUE_SEPARATOR}|\bbearer |authorization: basic )\\?["'`]?([^\s"'`\\,;&<>]{{8,}}+)""",
    re.IGNORECASE,
)
# Unlike a token, a password may contain any symbol, and spaces if it is quoted.
_PASSWORD = re.compile(
    rf"(?:pass(?:word|phrase|code|wd|wort)|(?<![a-z])pwd?)(?P<separator>{_KEY_VALUE_SEPARATOR})"
    r"""(?:\\?(?P<quote>["'`])(?P<quoted>(?:(?!\\?(?P=quote)).){4,128})(?=\\?(?P=quote)|$)"""
    r"""|(?P<unquoted>(?:(?!&\w+=|\\[nr])[^\s"'`<]){4,128}+))""",
    re.IGNORECASE,
)
_SECRET_KEYWORDS = ("key", "token", "secret", "session", "pass", "pw", "bearer", "basic")
_CODE_EXPRESSION = re.compile(r"^[a-z_.]+[(\[]|^\$?\{|^\$[A-Z_]+$|://")
_STATUS_WORD = re.compile(r"(?i)required|forgotten|incorrect|invalid|wrong|expired|reset|none|null|true|false")


def find_secrets(text: str) -> Iterator[Detection]:
    yield from (Detection(*match.span(), "SECRET") for match in _KNOWN_SECRET.finditer(text))
    yield from (Detection(*match.span(1), "SECRET") for match in _URL_PASSWORD.finditer(text))
    lowercase_text = text.lower()
    if any(keyword in lowercase_text for keyword in _SECRET_KEYWORDS):  # much faster than the patterns
        yield from _find_tokens(text)
        yield from _find_passwords(text)


def _find_tokens(text: str) -> Iterator[Detection]:
    for match in _TOKEN.finditer(text):
        value, start = match[1].rstrip(".?):"), match.start(1)
        if _is_token_like(value) and not _CODE_EXPRESSION.search(value):
            yield Detection(start, start + len(value), "SECRET")


def _find_passwords(text: str) -> Iterator[Detection]:
    for match in _PASSWORD.finditer(text):
        value = match["quoted"] or match["unquoted"].rstrip(".,;?):")
        start, separator = match.start("quoted" if match["quoted"] else "unquoted"), match["separator"]
        # A field such as "Password: letmein" ends its line, unlike "Password: it does not work".
        is_field = ":" in separator and text[match.end() : match.end() + 1] in ("", "\r", "\n")
        is_assigned = "=" in separator or is_field or (match["quoted"] and separator != " ")
        is_candidate = is_assigned or (len(value) >= 6 and re.search(r"\d|\w[@#$%*!&]+\w", value))
        if value and is_candidate and not (_CODE_EXPRESSION.search(value) or _STATUS_WORD.fullmatch(value)):
            yield Detection(start, start + len(value), "SECRET")


def _is_token_like(value: str) -> bool:
    """Exclude ordinary words, as in "my token expired"."""
    has_digit_and_letter = re.search(r"\d", value) and re.search(r"[A-Za-z]", value)
    return len(value) >= 8 and bool(has_digit_and_letter or len(re.findall(r"[a-z][A-Z]", value)) > 3)
