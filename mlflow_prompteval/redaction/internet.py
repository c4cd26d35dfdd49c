"""Detects email addresses and IP addresses."""

import ipaddress
import re
from collections.abc import Iterator

from .detection import END_BOUNDARY, START_BOUNDARY, Detection, is_preceded_by

_LETTER = r"[^\W\u2e80-\ud7ff]"  # excludes scripts that have no spaces between words
_LOCAL_PART_CHARACTER = rf"(?:{_LETTER}|[.%+-])"
_EMAIL = re.compile(
    rf"(?:(?<!{_LOCAL_PART_CHARACTER})(?!(?<=\\)[nrt])|(?<=\\[nrt])){_LOCAL_PART_CHARACTER}++(?:'{_LOCAL_PART_CHARACTER}++)?@"
    rf"(?:(?:{_LETTER}|-){{1,63}}+\.){{1,8}}(?!(?:png|jpe?g|gif|svg|webp)\b)(?![\d_])"
    rf"(?:xn--[a-z0-9-]{{1,59}}|{_LETTER}{{2,24}})"
)
_SPELLED_PART = r"[^\W_\u2e80-\ud7ff]{1,40}+"
_SPELLED_AT = r"(?: ?[(\[{<] ?(?:at|@) ?[)\]}>] ?| ?[_-]at[_-] ?| (?:at|at sign|arroba|arobase) | @ ?|@ ?)"
_SPELLED_DOT = r"(?: ?[(\[{<] ?(?:dot|\.) ?[)\]}>] ?| ?[_-]dot[_-] ?| (?:dot|period|point|punto|punkt|ponto|\.) |\.)"
_SPELLED_JOINER = rf"(?:{_SPELLED_DOT}| (?:underscore|dash|hyphen|plus) |[_+-])"
_SPELLED_EMAIL = re.compile(
    rf"(?<!{_LETTER}|[.\\])(?!(?:me|us|him|her|them|it|you|is|are|am|was|or|and)\b(?![._+-]))"
    rf"(?P<local>{_SPELLED_PART}(?:{_SPELLED_JOINER}{_SPELLED_PART}){{0,4}}?)(?P<at>{_SPELLED_AT})(?!(?:the|a) )"
    rf"(?P<domain>{_SPELLED_PART}(?:{_SPELLED_JOINER}{_SPELLED_PART}){{0,4}}(?P<dot>{_SPELLED_DOT})"
    r"(?:com|org|net|edu|gov|mil|info|biz|dev|app|xyz|tech|online|email|example|(?!am|is|to|so|we|of|if|an|on)[a-z]{2}))"
    rf"(?!{_LETTER})",
    re.IGNORECASE,
)
_SPELLED_EMAIL_PREFILTER = re.compile(r"@|(?<![a-z])(?:at|arroba|arobase)(?![a-z])", re.IGNORECASE)
_EMAIL_CONTEXT = re.compile(r"(?:mail|address|contact|reach|write|send)\w*(?: \w+){0,3}\W+$", re.IGNORECASE)
_MAIL_PROVIDER = re.compile(r"(?i)g(?:oogle)?mail|yahoo|hotmail|outlook|icloud|proton|aol\b|gmx|yandex|fastmail")
_SITE_VERB = re.compile(
    r"(?i)(?:look|work|shop|order|purchas|register|host|list|post)(?:e?s|e?d|e|p?ing)?|available|found|bought|online"
    r"|account|site|website|support|in|up|more|out"
)
_IPV4 = re.compile(rf"{START_BOUNDARY}(?<!\d\.)(?:\d{{1,3}}\.){{3}}\d{{1,3}}{END_BOUNDARY}(?!\.\d)")
# Requires a four-digit first group or many groups, because `1::2` in `items[1::2]` is also a valid address.
_IPV6 = re.compile(
    rf"{START_BOUNDARY}(?=[0-9a-f]{{4}}:|::ffff:|(?:[0-9a-f]{{0,4}}:){{4}})"
    rf"(?:[0-9a-f]{{0,4}}:){{2,7}}(?:(?:\d{{1,3}}\.){{3}}\d{{1,3}}|[0-9a-f]{{1,4}}|(?<=::)|(?<=\w:):){END_BOUNDARY}",
    re.IGNORECASE,
)
_VERSION_CONTEXT = re.compile(r"\b(?:version|ver|v|release|build|firmware|section|chrome/)[\s:=.\"']*(?:is )?$", re.I)


def find_emails(text: str) -> Iterator[Detection]:
    if "@" in text:
        yield from (Detection(*match.span(), "EMAIL") for match in _EMAIL.finditer(text))
    for match in _SPELLED_EMAIL.finditer(text) if _SPELLED_EMAIL_PREFILTER.search(text) else ():
        if _is_spelled_email(match):
            yield Detection(*match.span(), "EMAIL")


def _is_spelled_email(match: re.Match[str]) -> bool:
    """Tell "jo at example dot com" from "available at example.com"."""
    if match["at"] != " at ":
        return match["at"] not in ("@", " @") or match["dot"] != "."  # `_EMAIL` decides these, and @jo.dev is a handle
    if is_preceded_by(_EMAIL_CONTEXT, match.string, match.start()) and not match["local"].endswith("ed"):
        return True
    is_distinctive = match["dot"] != "." or not match["local"].isalpha() or _MAIL_PROVIDER.match(match["domain"])
    return bool(is_distinctive) and not _SITE_VERB.fullmatch(match["local"])


def find_ip_addresses(text: str) -> Iterator[Detection]:
    for match in _IPV6.finditer(text) if text.count(":") > 1 else ():
        if _is_ip_address(match[0]) and (re.search(r"\d", match[0]) or "::" not in match[0]):  # not `dead::beef`
            yield Detection(*match.span(), "IP_ADDRESS")
    for match in _IPV4.finditer(text):
        unpadded = ".".join(str(int(part)) for part in match[0].split("."))
        if _is_ip_address(unpadded) and not is_preceded_by(_VERSION_CONTEXT, text, match.start()):
            yield Detection(*match.span(), "IP_ADDRESS")


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
