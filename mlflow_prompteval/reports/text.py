"""Escapes and truncates user text for display."""

import re

# Control characters, bidirectional overrides, and code points that are invalid in UTF-8 or XML.
CONTROL_CHARACTER_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def escape_control_characters(text: str) -> str:
    r"""Replace control characters with escapes such as `\x1b`, so that a terminal cannot interpret them."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def truncate_middle(text: str, max_length: int) -> str:
    """Remove the middle at word boundaries, because the question or the answer is often at the end."""
    if len(text) <= max_length:
        return text
    half_length = (max_length - 3) // 2
    head, tail = re.sub(r" \S{0,12}\Z", "", text[:half_length]), re.sub(r"\A\S{0,12} ", "", text[-half_length:])
    return f"{head} … {tail}"


def format_preview(text: str, max_length: int = 200) -> str:
    """Escaped text on one line, of at most `max_length` characters."""
    lines = escape_control_characters(truncate_middle(text.strip(), 4 * max_length)).replace("\t", " ").split("\n")
    return truncate_middle(" ↵ ".join(filter(str.strip, lines)), max_length)
