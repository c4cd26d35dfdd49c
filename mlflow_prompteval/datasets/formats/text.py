import re
from collections.abc import Iterable

from mlflow_prompteval.config import decode_text
from mlflow_prompteval.core import UsageError

type Replacement = tuple[int, int, str]  # the start offset, the end offset and the new text

_ENCODING_HINT = (
    'Save it as UTF-8 ("CSV UTF-8" in Excel), or set dataset.encoding in eval.yaml to its encoding, '
    "such as cp1252 or cp1250."
)


def apply_replacements(text: str, replacements: Iterable[Replacement], newline: str = "\n") -> str:
    """Apply `replacements`, which are in source order, writing their line breaks as `newline`."""
    pieces, offset = [], 0
    for start, end, new_text in replacements:
        pieces += [text[offset:start], new_text.replace("\n", newline)]
        offset = end
    return "".join([*pieces, text[offset:]])


class TextFile:
    """A file that is written back in its original encoding and with its original line endings."""

    def __init__(self, data: bytes, source: str, encoding: str | None) -> None:
        self.source = source
        self.text, self.codec = decode_text(data, source, encoding, hint=_ENCODING_HINT)
        if self.text.lstrip().startswith("```"):
            raise UsageError(f"{source}: is wrapped in a Markdown code fence. Remove the ``` lines.")
        self.newline = match[0] if (match := re.search(r"\r\n?|\n", self.text)) else "\n"

    def encode_text(self, text: str) -> bytes:
        """Encode `text` with the file's codec, or as UTF-8 with a byte-order mark if that codec cannot represent it."""
        data = text.encode(self.codec, "replace")
        is_lossless = self.codec.startswith("utf") or data.decode(self.codec) == text
        return data if is_lossless else text.encode("utf-8-sig", "replace")
