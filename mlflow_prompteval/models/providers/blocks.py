"""Messages API content blocks, from which the other APIs' formats are derived."""

import base64
from typing import Any

from mlflow_prompteval.core import Attachment, ContentPart, Message, ModelCallError

type Block = dict[str, Any]


def build_blocks(message: Message) -> list[Block]:
    return [_build_block(part) for part in ([message.content] if isinstance(message.content, str) else message.content)]


def build_text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def omit_empty_fields(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def omit_none_fields(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _build_block(part: ContentPart) -> Block:
    if isinstance(part, str):
        return build_text_block(part)
    if not isinstance(part, Attachment):
        return dict(part)
    try:
        data = base64.b64encode(part.path.read_bytes()).decode()
    except OSError as error:
        raise ModelCallError(f"Cannot read {part.name}: {error.strerror}") from error
    block_type = "image" if part.media_type.startswith("image/") else "document"
    return {"type": block_type, "source": {"type": "base64", "media_type": part.media_type, "data": data}}
