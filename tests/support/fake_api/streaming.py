"""Streams a Messages API response, as server-sent events or in Bedrock's binary framing."""

import base64
import json
import struct
import zlib

DELTA_TYPES = {"text": "text_delta", "thinking": "thinking_delta", "signature": "signature_delta"}


def build_events(message):
    usage = message["usage"]
    start = message | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    for index, block in enumerate(message["content"]):
        empty_fields = {name: type(value)() for name, value in block.items() if name in (*DELTA_TYPES, "input")}
        yield {"type": "content_block_start", "index": index, "content_block": block | empty_fields}
        for delta in _build_deltas(block):
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    final_usage = {"input_tokens": None, "output_tokens": usage["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": final_usage}
    yield {"type": "message_stop"}


def encode_sse(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def encode_aws_events(events):
    fields = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in fields.items()
    )
    frames = []
    for event in events:
        payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
        prelude = _append_checksum(struct.pack(">II", 16 + len(headers) + len(payload), len(headers)))
        frames.append(_append_checksum(prelude + headers + payload))
    return b"".join(frames)


def _build_deltas(block):
    texts = [(delta_type, name, block[name]) for name, delta_type in DELTA_TYPES.items() if name in block]
    if "input" in block:
        texts.append(("input_json_delta", "partial_json", json.dumps(block["input"]) if block["input"] else ""))
    for delta_type, name, text in texts:
        for fragment in [text] if name == "signature" else [text[:3], text[3:]]:
            yield {"type": delta_type, name: fragment}


def _append_checksum(data):
    return data + struct.pack(">I", zlib.crc32(data))
