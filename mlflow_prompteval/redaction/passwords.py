"""Detects passwords that a sentence states, as in "my password is sunshine"."""

import re
from collections.abc import Iterator
from itertools import takewhile

from .detection import KEYWORD_END, KEYWORD_START, Detection

_KEYWORD = re.compile(
    rf"{KEYWORD_START}(?:pass[ _-]?(?:words?|phrase|code|wd|wort)|pwd?|(?<=my )pass|kennwort|wachtwoord|mot de passe"
    rf"|contraseña|senha|hasło|пароль|密码|パスワード){KEYWORD_END}",
    re.IGNORECASE,
)
_ADVERBS = r"(?: (?:now|still|just|simply|currently|actually|literally|definitely|always|set to|changed to)){0,2}"
# The rest of the subject, as in "for my account", and a verb that introduces the value.
_COPULA = re.compile(
    r"(?:'s|(?: (?:for|on|to|of|I|that|which|you|we)\b(?: [^\s,;!?]{1,40}){0,6}?)?,? (?:which )?"
    rf"(?:is|was|should be|will be|used to be|ist|lautet|est|es|é))(?:{_ADVERBS}):?\s{{1,4}}|[是は] ?| [-—] ",
    re.IGNORECASE,
)
_CHANGE_VERB = re.compile(r"\b(?:chang|set|reset|updat|switch)\w* (?:\w+ ){0,3}$", re.IGNORECASE)
_CHANGE = re.compile(r"(?: from (?P<old>\S{4,128}))? to ", re.IGNORECASE)
_VALUE_BEFORE_KEYWORD = re.compile(
    r"""(?<!\S)["'`“]?(?P<value>[^\s"'`“”]{4,64})["'`”]? (?:is|was|as|for) (?:my|the|our|a)(?: \w+)? $""", re.IGNORECASE
)
_QUOTED_VALUE = re.compile(r"""\\?["'`“‘„«](?P<value>[^"'`”“»\n]{3,128}?)\\?["'`”“»](?!\w)""")
_WORD = re.compile(r"""(?:(?!\\[nr])[^\s"`<。\u2e80-\ud7ff])++""")
_SENTENCE_END = re.compile(r"[.!?](?<![^a-z]!)\s+(?!it\b|mine\b)(?-i:[A-Z])|\n\n", re.IGNORECASE)
# A word with a digit or a symbol inside it, unless it is a URL, an email address, an ordinal or a product.
_UNUSUAL_WORD = re.compile(
    r"(?!.*://|.*@.*\.[a-z]{2,}$|\d+(?:st|nd|rd|th|-[a-z]+)$|(?i:iphone|ios|windows|win|android)\d)"
    r"(?=.*[^\W\d_]{2})(?=.{6}).*(?:\d|\w[@#$%*!&^+]+\w)"
)
_FUNCTION_WORDS = re.compile(
    r"a|an|the|my|your|our|their|his|her|its?|it's|i|i'm|you|we|they|me|this|that|what|which|why|how|when|where|not|no"
    r"|never|too|very|so|also|and|or|but|if|because|as|at|by|for|from|in|of|on|to|with|without|about|now|again|anymore"
    r"|is|was|be|been|being|can|can't|could|will|would|does|doesn't|do|don't|please|thanks|btw|all|only|already|more"
    r"|less|over|under|out|up|down|off|there|here|something|nothing|somehow|one|quite|pretty|way"
    r"|today|yesterday|recently|last|nicht|pas|und|et|y",
    re.IGNORECASE,
)
# What people say about a password.
_PREDICATES = re.compile(
    r"(?:in|un)?(?:correct|valid|secure|safe|known|available|acceptable|necessary)|[a-z]{2,}ed(?<!eed)|[a-z]{3,}ly"
    r"|wrong|right|fine|ok(?:ay)?|good|bad|weak|strong|long(?:er)?|short(?:er)?|simple|easy|hard|difficult|complex|old"
    r"|new|same|different|empty|blank|null|none|gone|lost|stolen|forgotten|broken|hidden|shown|sent|set|reset|stuck|due"
    r"|visible|private|optional|mandatory|important|temporary|(?:case-)?sensitive|case|log|login|sign|get|make|access"
    r"|(?:work|miss|fail|expir|pend|chang|show|go|gett|giv|caus|driv|mak|tak|keep|ask|say|noth)ing|falsch|incorrecta",
    re.IGNORECASE,
)
_MAX_PASSPHRASE_WORD_COUNT = 6
_SEARCH_LENGTH = 80


def find_stated_passwords(text: str) -> Iterator[Detection]:
    for keyword in _KEYWORD.finditer(text):
        start, end = max(0, keyword.start() - _SEARCH_LENGTH), keyword.end()
        spans = list(_find_unusual_words(text, end))
        if (before := _VALUE_BEFORE_KEYWORD.search(text, start, keyword.start())) and _is_password(before["value"]):
            spans.append(before.span("value"))
        if copula := _COPULA.match(text, end):
            spans += _read_value(text, copula.end())
        if _CHANGE_VERB.search(text, start, keyword.start()) and (change := _CHANGE.match(text, end)):
            spans += [
                *_read_value(text, change.end()),
                *(_read_value(text, change.start("old")) if change["old"] else ()),
            ]
        yield from (Detection(*span, "SECRET") for span in spans)


def _find_unusual_words(text: str, start: int) -> Iterator[tuple[int, int]]:
    """Find words such as `hunter22` in the rest of the sentence."""
    if not re.match(r"[\s,.?]", text[start : start + 1]):  # a field or an identifier, not a sentence
        return
    sentence_end = _SENTENCE_END.search(text, start, start + _SEARCH_LENGTH)
    for word in _WORD.finditer(text, start, sentence_end.start() + 1 if sentence_end else start + 2 * _SEARCH_LENGTH):
        value = word[0].lstrip("('“").rstrip(".,;:?)'”")
        if (
            word.start() < start + _SEARCH_LENGTH
            and _UNUSUAL_WORD.match(value)
            and not re.search(r"[=(\[{]|^#|[A-Z]-\d", value)
        ):
            yield (offset := word.start() + word[0].index(value)), offset + len(value)


def _read_value(text: str, start: int) -> list[tuple[int, int]]:
    """Return the span of the quoted text, the word or the passphrase at `start`, if there is one."""
    if quoted := _QUOTED_VALUE.match(text, start):
        return [quoted.span("value")]
    clause = re.split(r"[.,;:?)](?:\s|$)|\n|\\n|[。<]| [-—(]", text[start : start + 2 * _SEARCH_LENGTH], maxsplit=1)[0]
    words = list(takewhile(lambda word: not _FUNCTION_WORDS.fullmatch(word[0].rstrip("!")), _WORD.finditer(clause)))
    if not words or words[0].start():
        return []
    is_passphrase = 4 <= len(words) <= _MAX_PASSPHRASE_WORD_COUNT and all(word[0].isalpha() for word in words)
    if is_passphrase or _is_password(words[0][0]):
        last_word = words[:_MAX_PASSPHRASE_WORD_COUNT][-1] if words[0][0].isalpha() else words[0]
        return [(start, start + last_word.end())]
    return []


def _is_password(word: str) -> bool:
    word = word.rstrip("!")
    return len(word) >= 4 and not (_FUNCTION_WORDS.fullmatch(word) or _PREDICATES.fullmatch(word))
