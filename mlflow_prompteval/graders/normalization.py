"""The one definition of equal text, for all graders."""

import re
import unicodedata
from typing import Literal

type Strictness = Literal["ignore_case", "case_sensitive", "verbatim"]

TYPOGRAPHIC_FORMS = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′´", "'")
    | dict.fromkeys("“”„‟″«»", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("⁄∕", "/")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0e\ufe0f\ufeff", "")  # invisible
)
# NFKC alone would turn 10² into 102, and 2½ into 21/2.
EXPONENT_START_PATTERN = re.compile(r"(?<=\d)(?=[⁺⁻]?[⁰¹²³⁴-⁹])")
FRACTION_START_PATTERN = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
# Thai, Lao, Myanmar, Khmer, Japanese, Chinese and Korean, in which spaces do not delimit each word.
UNSPACED_SCRIPT_PATTERN = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff\uac00-\ud7af]")
COMPOUND_TOKEN_PATTERN = re.compile(
    r"""
      (?: (?<![\w)%]) - [$€£¥₹]? )?
      (?: \d{1,3} (?:,\d{3})+ (?!\d) | (?<!\d,) \d++ ,\d{1,2} (?!,?\d) | \d+ | (?<![\w.]) \.\d+ )
      (?: (?!\.0+\b) [./:^] \d+ )*   # 5.00 still contains 5
    | n't\b                          # can't does not contain can
    """,
    re.VERBOSE,
)


def normalize_text(text: str, strictness: Strictness) -> str:
    """Remove the differences between typographic and Unicode compatibility forms, and optionally of letter case.

    >>> normalize_text("Can't ﬁnd 2½", "ignore_case")
    "can't find 2 1/2"
    """
    if strictness == "verbatim":
        return text
    if not text.isascii():
        text = FRACTION_START_PATTERN.sub(" ", EXPONENT_START_PATTERN.sub("^", text))
        text = unicodedata.normalize("NFKC", text.translate(TYPOGRAPHIC_FORMS)).translate(TYPOGRAPHIC_FORMS)
    return unicodedata.normalize("NFKC", text.casefold()) if strictness == "ignore_case" else text


def normalize_answer(text: str, strictness: Strictness) -> str:
    """Normalize `text`, and strip the whitespace around it."""
    return text if strictness == "verbatim" else normalize_text(text, strictness).strip()


def contains_whole_words(text: str, phrase: str) -> bool:
    """Return whether `phrase` occurs in `text` without starting or ending inside a word or a number."""
    if phrase not in text:
        return False
    tokens = COMPOUND_TOKEN_PATTERN.finditer(text)
    interior_offsets = {offset for token in tokens for offset in range(token.start() + 1, token.end())}

    def is_boundary(offset: int) -> bool:
        is_inside_word = 0 < offset < len(text) and all(map(_is_word_character, text[offset - 1 : offset + 1]))
        return not is_inside_word and offset not in interior_offsets

    offsets = (match.start() for match in re.finditer(f"(?={re.escape(phrase)})", text))
    return any(is_boundary(offset) and is_boundary(offset + len(phrase)) for offset in offsets)


def _is_word_character(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" and not UNSPACED_SCRIPT_PATTERN.match(character)
