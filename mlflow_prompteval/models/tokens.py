"""Estimates a request's token usage before it is sent."""

import sys
from typing import NamedTuple, Self

from mlflow_prompteval.core import Attachment, ContentPart, Request, Usage, to_text

from .schemas import build_example_value

BYTES_PER_TOKEN = 3.3
FILE_TOKENS = 1600  # a large image, or one page of a PDF
PDF_BYTES_PER_TOKEN = 30
DEFAULT_OUTPUT_TOKENS, TOKENS_PER_FIELD = 300, 40  # used until the first response


def list_request_parts(request: Request) -> list[ContentPart]:
    """Return the system prompt, then each content part of each message that `request.history` does not cover."""
    parts: list[ContentPart] = [request.system] if request.system else []
    for message in request.initial_messages:
        parts += [message.content] if isinstance(message.content, str) else message.content
    return parts


class RequestSize(NamedTuple):
    input_tokens: float  # estimated from the length in bytes
    output_tokens: int  # estimated from the output schema
    max_tokens: int

    @classmethod
    def from_request(cls, request: Request, max_tokens: int) -> Self:
        settings = to_text(request.settings.tools) + to_text(request.settings.output_schema)
        input_tokens = 1 + sum(map(_estimate_part_tokens, [settings, *list_request_parts(request)]))
        input_tokens += request.history.byte_count / BYTES_PER_TOKEN if request.history else 0
        return cls(input_tokens, estimate_output_tokens(request), max_tokens)


def estimate_output_tokens(request: Request) -> int:
    schema = request.settings.output_schema
    field_count = to_text(build_example_value(schema, schema, "")).count(",") + 1 if schema else 0
    return min(max(DEFAULT_OUTPUT_TOKENS, field_count * TOKENS_PER_FIELD), request.settings.max_tokens or sys.maxsize)


def _estimate_part_tokens(part: ContentPart) -> float:
    if isinstance(part, Attachment):
        pdf_tokens = part.path.stat().st_size / PDF_BYTES_PER_TOKEN if part.media_type == "application/pdf" else 0
        return max(FILE_TOKENS, pdf_tokens)
    if not isinstance(part, str) and "source" in part:
        return FILE_TOKENS
    return len(to_text(part).encode(errors="replace")) / BYTES_PER_TOKEN


class UsageEstimator:
    """Calibrates `RequestSize` estimates against the usage that one model has reported."""

    def __init__(self) -> None:
        self.response_count = 0
        self._input_scale = 1.0
        self._uncached_fraction = 1.0
        self._mean_output_tokens = 0.0

    def estimate_expected_usage(self, size: RequestSize) -> Usage:
        total_tokens = round(size.input_tokens * self._input_scale)
        uncached_tokens = round(total_tokens * self._uncached_fraction)
        output_tokens = round(self._mean_output_tokens) if self.response_count else size.output_tokens
        cached_tokens = total_tokens - uncached_tokens
        return Usage(uncached_tokens, min(output_tokens, size.max_tokens), cache_read_tokens=cached_tokens)

    def estimate_conservative_usage(self, size: RequestSize) -> Usage:
        """Adds a margin while there are few responses, since the shortest ones arrive first."""
        usage = self.estimate_expected_usage(size)
        output_tokens = round(usage.output_tokens * (1 + 4 / max(self.response_count, 1)))
        return Usage(usage.input_tokens, min(output_tokens, size.max_tokens))

    def estimate_max_usage(self, size: RequestSize) -> Usage:
        input_tokens = round(size.input_tokens * max(1.5, self._input_scale * 1.25))
        return Usage(output_tokens=size.max_tokens, cache_write_tokens=input_tokens)

    def record_usage(self, size: RequestSize, usage: Usage) -> None:
        uncached_tokens = usage.input_tokens + usage.cache_write_tokens
        total_tokens = uncached_tokens + usage.cache_read_tokens
        self.response_count += 1
        weight = max(1 / self.response_count, 0.04)  # a cumulative mean, then an exponential moving average
        self._input_scale += weight * (total_tokens / size.input_tokens - self._input_scale)
        self._uncached_fraction += weight * (uncached_tokens / max(total_tokens, 1) - self._uncached_fraction)
        self._mean_output_tokens += weight * (usage.output_tokens - self._mean_output_tokens)
