"""Output streams whose errors cannot change the exit code."""

import errno
from io import BufferedWriter, FileIO, TextIOWrapper
from typing import Any, TextIO, cast


class _BrokenPipeSafeFile(FileIO):
    """On a broken pipe, as after `| head`, rich and typer would exit with 1, which means that the gate failed."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a broken pipe as EINVAL.
                raise
            return len(data)


def wrap_output_stream(stream: TextIO) -> TextIOWrapper:
    """The result ignores a broken pipe, and escapes characters that its encoding cannot represent."""
    wrapper = cast(TextIOWrapper, stream)
    if not stream.isatty():
        file = _BrokenPipeSafeFile(stream.fileno(), "w", closefd=False)
        wrapper = TextIOWrapper(BufferedWriter(file), stream.encoding)
    wrapper.reconfigure(errors="backslashreplace", line_buffering=True)
    return wrapper
