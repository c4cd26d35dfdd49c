"""Detects PINs, one-time codes and card security codes, which only a nearby keyword distinguishes from numbers."""

import re
from collections.abc import Iterator

from .detection import DIGIT_WORD, KEYWORD_END, KEYWORD_START, SENTENCE_CHARACTER, Detection, is_preceded_by

_PIN_KEYWORDS = (
    r"[mt]?pin(?:s|code|number)?|p\.i\.n\.?|pass[ _-]?code|otp|personal identification number|geheimzahl|code secret"
    r"|(?:one[ -]time|verification|confirmation|access|unlock|auth(?:entication)?|login|secret|sms|2fa|mfa|atm)"
    r"[ _-]?code|пин|验证码|暗証番号"
)
_CARD_CODE_KEYWORDS = (
    r"(?:cvv|cvc|cv)2|cvv|cvc|ccv|cvn|csc|(?-i:CID)|c\.v\.[vc]\.?|sec(?:urity)?[ _-]?(?:code|number|digits)"
    r"|card[ _-]?(?:verification(?:[ _-]?(?:value|code|number))?|code)|(?:three|3)[ -]digit (?:code|number)"
    r"|(?:on|from) the back|back of (?:my|the) card|prüfnummer|prüfziffer|cryptogramme|c[oó]digo de segur\w{3,5}|安全码"
)
# What makes a number an amount, a date or another identifier.
_NON_CODE_PREFIX = re.compile(
    r"(?:[$€£¥]|\b(?:since|in|until|ending|ends|ending with|error|order|ref|ticket|case|withdraw|pay|paid|charged))"
    r"[ #:]*$",
    re.IGNORECASE,
)
_NON_CODE_SUFFIX = (
    r"(?![a-z\d]|[.,:/-]\d| ?(?:[%$€£]|times|days|minutes|seconds|dollars|euros|pounds|usd|eur|gbp)(?![a-z]))"
)


class _CodeDetector:
    def __init__(self, kind: str, keywords: str, min_length: int, max_length: int) -> None:
        self.kind, repeats = kind, f"{{{min_length - 1},{max_length - 1}}}"
        self.keyword = re.compile(rf"{KEYWORD_START}(?:{keywords}){KEYWORD_END}", re.IGNORECASE)
        code = (
            rf"(?P<code>(?<!\d)(?:\d{{3}}[ -]\d{{3}}|\d\d[ -]\d\d|\d(?:(?:[ .-]|, ?)\d){repeats}|\d\d{repeats})"
            rf"{_NON_CODE_SUFFIX}|\b{DIGIT_WORD}(?:(?:[ -]|, ){DIGIT_WORD}){{2,7}})"
        )
        gap = rf"(?:{SENTENCE_CHARACTER}|\d[ -](?=digit|times)|[.!]?\s+(?:it|mine)\b){{0,48}}?\s{{0,4}}"
        self.after_keyword = re.compile(gap + code, re.IGNORECASE)
        self.alternative = re.compile(rf"(?:,| to| or| and| not|, not| instead of| ?->) ?{code}", re.IGNORECASE)
        self.before_keyword = re.compile(
            rf"(?<![\d.,:/$€£-]){code}[\"']?(?: (?:is|was|as|for)(?: \w+){{0,3}} | ?\(| )$", re.IGNORECASE
        )

    def find_codes(self, text: str) -> Iterator[Detection]:
        for keyword in self.keyword.finditer(text):
            matches = [self.before_keyword.search(text, max(0, keyword.start() - 64), keyword.start())]
            match = self.after_keyword.match(text, keyword.end())
            while match:  # "from 1234 to 5678"
                matches.append(match)
                match = self.alternative.match(text, match.end())
            for match in filter(None, matches):
                if not is_preceded_by(_NON_CODE_PREFIX, text, match.start("code")):
                    yield Detection(*match.span("code"), self.kind)


find_card_codes = _CodeDetector("CARD_CODE", _CARD_CODE_KEYWORDS, 3, 4).find_codes
find_pins = _CodeDetector("PIN", rf"{_PIN_KEYWORDS}|security[ _-]?code", 4, 8).find_codes
