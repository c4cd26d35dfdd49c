"""Masks credentials in error text.

The types that carry errors call `mask_credentials` when they are constructed, so nothing that stores or prints one
has to: the exceptions in `errors`, `CaseResult`, `ToolResult` and `Trajectory`.
"""

import json
import os
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote

MASK = "***"
MIN_SECRET_LENGTH = 8  # Shorter values are placeholders or flags, and occur in ordinary text.
TRUNCATED_SECRET_LENGTH = 20  # A message that was truncated inside a longer value still matches this prefix.

KNOWN_SECRET_PATTERNS = (
    r"sk-(?![a-z-]{1,60}+(?![\w-]))[\w-]{16,}",  # Anthropic, OpenAI and compatible providers
    r"[srp]k_(?:live|test)_\w{10,}",  # Stripe
    r"(?:gh[pousr]|hf|gsk|npm|whsec|r8|shp(?:at|ss)|dop_v1)_[A-Za-z0-9]{20,}",
    r"(?:github_pat_|glpat-|pypi-|xai-|pplx-|GOCSPX-|AIza|ya29\.)[\w-]{20,}",
    r"(?:xox[abeprs]|xapp)-[\w-]{10,}",  # Slack
    r"(?<=hooks\.slack\.com/services/)[\w/]{20,}",
    r"\d{8,10}:AA[\w-]{30,}",  # Telegram
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"(?:dapi|SK)[0-9a-f]{32}\b",  # Databricks, Twilio
    r"SG\.[\w-]{16,64}\.[\w-]{16,}",  # SendGrid
    r"(?<![_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*",  # JSON Web Token
    r"-----BEGIN[A-Z ]{1,24}PRIVATE KEY[A-Z ]{0,8}-----(?:[^-]|-(?!----))*+(?:-----END[A-Z ]{1,44}-----)?",
)
_ASSIGNMENT = r"""\\?["']?(?: ?[:=] ?|, (?=b?["']))b?\\?["']?"""  # as in headers, JSON, reprs and query strings
_TOKEN = r"[\w.~+/=%-]"
# The text that group 1 matches is kept, and the rest of a match is masked.
_SECRET_PATTERNS = (
    rf"((?<![A-Za-z0-9])|\\[nrt])(?:{'|'.join(KNOWN_SECRET_PATTERNS)})",
    r"(://[^\s:/]{0,256}+:)(?!\d+[/?])[^\s\"']{1,256}(?=@)",  # a URL's password
    r"(https?://)[^\s:/@]{16,256}+(?=@)",  # a token as a URL's username
    rf"(?i)(authorization{_ASSIGNMENT}(?:bearer|basic|token) +){_TOKEN}+",
    rf"(?i)(\bbearer +)(?={_TOKEN}{{0,64}}\d|{_TOKEN}{{20}}){_TOKEN}{{8,}}",
    rf"(?i)((?:api[_-]?key|[?&](?:key|sig)|signature|secret|(?:secret|access)[_-]key|token){_ASSIGNMENT})"
    rf"(?={_TOKEN}{{0,64}}\d){_TOKEN}{{8,}}",
    r"""(?i)((?:password|passwd|\bpwd)(?:=\\?["']?|\\?["']: \\?["']))[^\s&;"'\\]+""",
)
_SECRET_VARIABLE_PATTERN = (
    r"(?i).*(?:KEY|TOKEN|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIALS?|_(?:PASS|PWD|PAT|AUTH))(?:_?\d+|_.+)?"
)
_LOCATION_VARIABLE_PATTERN = r"(?i).*_(?:FILE|PATH|DIR|SOCK|URL|URI|ENDPOINT|NAME|TYPE)|GIT_CONFIG_KEY_\d+"


def mask_credentials(text: str) -> str:
    """Mask the values of key-like environment variables, known key formats, URL passwords and header values.

    >>> mask_credentials("401 for Authorization: Bearer abc123")
    '401 for Authorization: Bearer ***'
    """
    if len(text) < MIN_SECRET_LENGTH:
        return text
    secrets = tuple(os.environ.get(name, "").strip() for name in filter(_is_secret_variable, os.environ))
    return _mask_text(text, secrets)


def mask_span_credentials(span: Mapping[str, Any]) -> Mapping[str, Any]:
    """Mask the span's status and events, which hold its exceptions and their tracebacks."""
    return {**span, **{key: _mask_nested_strings(span[key]) for key in ("status", "events") if span.get(key)}}


def mask_uri_credentials(text: str) -> str:
    """Mask more than `mask_credentials` does, for text that is meant to be a URI but may be malformed."""
    text = re.sub(r"(://[^/\s:]*:|\w:(?![/\\]))\S*@", rf"\1{MASK}@", text)
    text = re.sub(r"(https?://)[^/\s:]+@(?![^/\s]*@)", rf"\1{MASK}@", text)  # a token as the username
    return re.sub(r"(?i)\b(password|pwd|token)=[^&\s]+", rf"\1={MASK}", text)


def _mask_nested_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mask_nested_strings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_mask_nested_strings, value))
    return mask_credentials(value) if isinstance(value, str) else value


@lru_cache(256)  # Many cases share a message.
def _mask_text(text: str, secrets: tuple[str, ...]) -> str:
    for pattern in _compile_patterns(secrets):
        text = pattern.sub(rf"\1{MASK}", text)
    return text


@lru_cache(4)
def _compile_patterns(secrets: tuple[str, ...]) -> list[re.Pattern[str]]:
    spellings = {
        spelling
        for secret in secrets
        if len(secret) >= MIN_SECRET_LENGTH
        for spelling in (secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1], repr(secret)[1:-1])
    }
    alternatives = [re.escape(spelling) for spelling in sorted(spellings, key=len, reverse=True)]
    prefixes = {spelling[:TRUNCATED_SECRET_LENGTH] for spelling in spellings if len(spelling) > TRUNCATED_SECRET_LENGTH}
    alternatives += [f"{re.escape(prefix)}{_TOKEN}*" for prefix in prefixes if re.fullmatch(r"[\w-]+", prefix)]
    variable_patterns = [f"()(?:{'|'.join(alternatives)})"] if alternatives else []
    return [re.compile(pattern, re.ASCII) for pattern in (*variable_patterns, *_SECRET_PATTERNS)]


@cache
def _is_secret_variable(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_VARIABLE_PATTERN, name)) and not re.fullmatch(_LOCATION_VARIABLE_PATTERN, name)
