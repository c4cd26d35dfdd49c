"""Assembles a streamed Messages API response."""

import json
from collections import defaultdict
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any

from .blocks import Block


async def accumulate_events(events: AsyncIterable[Block]) -> Block | None:
    """Return the body that the request would have had without streaming, or None if the stream ended early."""
    message: Block = {"usage": {}}
    blocks: dict[int, Block] = {}
    fragments: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    async for event in events:
        match event.get("type"):
            case "message_start":
                message |= event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    fragments[event["index"], name].append(event["delta"][name])
            case "message_delta":
                usage: dict[str, Any] = event.get("usage") or {}
                message |= event["delta"]
                message["usage"] |= {name: count for name, count in usage.items() if count is not None}
    for (index, name), texts in fragments.items():
        if name == "partial_json":
            with suppress(ValueError):  # arguments that are empty, or were truncated at max_tokens
                blocks[index]["input"] = json.loads("".join(texts))
        else:
            blocks[index][name] = blocks[index].get(name, "") + "".join(texts)
    return message | {"content": list(blocks.values())} if message.get("stop_reason") else None
