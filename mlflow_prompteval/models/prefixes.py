"""Finds the prefix that requests share, for the provider's prompt cache."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from mlflow_prompteval.core import Attachment, ContentPart, Request, to_text

from .tokens import list_request_parts

MIN_PREFIX_LENGTH = 2000  # characters; no model caches fewer than 512 tokens
MAX_PREFIX_GROUPS = 4096


@dataclass
class Prefix:
    """A request's tools, its first `part_count` content parts, and `character_count` characters of the next part."""

    part_count: int
    character_count: int
    _cache_written: asyncio.Event | None = field(default=None, compare=False)

    @asynccontextmanager
    async def wait_for_cache_write(self) -> AsyncIterator[None]:
        """Let the first request run alone, since the provider caches the prefix only once it has responded."""
        if self._cache_written:
            await self._cache_written.wait()
        else:
            self._cache_written = asyncio.Event()
        try:
            yield
        finally:
            self._cache_written.set()


@dataclass
class PrefixGroup:
    """Requests whose first `length` characters are equal. Their shared prefix shortens as more are added."""

    length: int
    prefix: Prefix | None = None
    _first_parts: list[ContentPart] = field(default_factory=list)
    _member_count: int = 1

    @property
    def expected_savings(self) -> float:
        """Per member, given that a cache write costs 1.25 times the input price and a cache read 0.1 times."""
        return self.length * (0.9 - 1.15 / self._member_count)

    def add_request(self, parts: list[ContentPart]) -> None:
        self._first_parts = self._first_parts or parts
        if parts == self._first_parts:
            return
        self._member_count += 1
        shared_end = (min(len(parts), len(self._first_parts)), 0)
        for index, (first_part, part) in enumerate(zip(self._first_parts, parts, strict=False)):
            if first_part != part:
                shared_end = (index, _find_split_offset(first_part, part))
                break
        if not self.prefix or shared_end < (self.prefix.part_count, self.prefix.character_count):
            self.prefix = Prefix(*shared_end)


class PrefixTracker:
    """Groups requests at several lengths, so that two versions of a long prompt each get their own full prefix."""

    def __init__(self) -> None:
        self._get_group = lru_cache(MAX_PREFIX_GROUPS)(lambda _prefix_hash, length: PrefixGroup(length))

    def observe_request(self, request: Request) -> Prefix | None:
        """Return the prefix of `request` with the highest expected savings, given the requests observed so far."""
        parts = list_request_parts(request)
        tools, schema = to_text(request.settings.tools), to_text(request.settings.output_schema)
        text, length = tools + "".join(map(_get_part_text, parts)), MIN_PREFIX_LENGTH
        if history := request.history:  # The next step of a loop or a conversation repeats this whole request.
            return Prefix(len(parts) + history.part_count, 0) if len(text) + history.byte_count >= length else None
        groups = []
        while length <= len(text):
            groups.append(group := self._get_group(hash((tools, schema, text[:length])), length))
            group.add_request(parts)
            length += length // 3
        return max(groups, key=lambda group: group.expected_savings).prefix if groups else None


def _get_part_text(part: ContentPart) -> str:
    return part.sha256.ljust(MIN_PREFIX_LENGTH) if isinstance(part, Attachment) else to_text(part)


def _find_split_offset(left: ContentPart, right: ContentPart) -> int:
    """Return the last line or word boundary in the common prefix that has non-whitespace on both sides, or 0."""
    if not (isinstance(left, str) and isinstance(right, str)):
        return 0
    lengths = range(1, min(len(left.rstrip()), len(right.rstrip())))
    common = left[: bisect_left(lengths, True, key=lambda length: left[:length] != right[:length])]
    line_start = common.rfind("\n") + 1
    offset = line_start if len(common) - line_start < MIN_PREFIX_LENGTH / 4 else common.rfind(" ") + 1
    return offset if common[:offset].strip() else 0
