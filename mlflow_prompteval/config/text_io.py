"""Reading files as bytes and as text."""

import json
from pathlib import Path

from mlflow_prompteval.core import UsageError

MAX_FILE_BYTES = 1_000_000_000
MAX_NESTING_DEPTH = 100


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path}: is larger than the limit of {MAX_FILE_BYTES // 10**6:,} MB. Split it.")
        return path.read_bytes()
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}.") from None


def decode_text(
    data: bytes, source: str, encoding: str | None = None, *, hint: str = "Save it as UTF-8."
) -> tuple[str, str]:
    """Return the text, with its line endings unchanged, and the codec that encodes it.

    `encoding` replaces the default of UTF-8, and a byte-order mark overrides both. `hint` ends the error message.
    """
    codec: str = json.detect_encoding(data)  # UTF-8, UTF-16 or UTF-32
    codec = encoding if encoding and codec == "utf-8" else codec
    try:
        return data.decode(codec), codec
    except UnicodeDecodeError as error:
        line_number = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{source}: line {line_number}: is not valid {codec} text. {hint}") from None


def read_text(path: Path) -> str:
    """Read a Unicode file, normalizing line endings to `\\n`."""
    return decode_text(read_bytes(path), str(path))[0].replace("\r\n", "\n").replace("\r", "\n")
