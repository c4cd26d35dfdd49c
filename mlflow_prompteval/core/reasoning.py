"""Finds the reasoning that some models write at the start of their text."""

import re

TAG_NAMES = r"think|thinking|thought|seed:think"
LEADING_BLOCK_PATTERNS = (
    re.compile(rf"\s*<({TAG_NAMES})>(?P<reasoning>.*?)(?:</\1>\s*|\Z)", re.DOTALL | re.IGNORECASE),
    re.compile(r"\s*\[THINK\](?P<reasoning>.*?)(?:\[/THINK\]\s*|\Z)", re.DOTALL),
)
# Some chat templates write the opening tag themselves, so the text has only the closing one.
CLOSING_LINE_PATTERN = re.compile(r"^</think>\s*$\s*", re.MULTILINE)


def split_reasoning(text: str) -> tuple[list[str], str]:
    """Return the leading reasoning blocks and the remaining text. An unclosed block extends to the end."""
    blocks = []
    while True:
        if match := next(filter(None, (pattern.match(text) for pattern in LEADING_BLOCK_PATTERNS)), None):
            blocks.append(match["reasoning"].strip())
        elif "</think>" in text and (match := CLOSING_LINE_PATTERN.search(text.partition("<think>")[0])):
            blocks.append(text[: match.start()].strip())
        else:
            return blocks, text
        text = text[match.end() :]
