"""Rejects the tool loops that the real APIs reject: unanswered calls, unknown ids and dropped reasoning."""

import json
from dataclasses import dataclass, field

from .types import extract_text, list_blocks
from .validation import require_condition


@dataclass
class Turn:
    """An assistant message, and the tool results that directly follow it."""

    reasoning: list = field(default_factory=list)
    call_ids: list = field(default_factory=list)
    result_ids: list = field(default_factory=list)
    is_closed: bool = False  # user content has followed, so no more results may


class ToolTurnValidator:
    def __init__(self):
        self._issued_reasoning = {}  # the accepted lists of reasoning blocks, by conversation and call ids

    def record_response(self, call, payload):
        if call.api == "responses":
            items = payload.get("output", ())
        elif call.api == "chat":
            items = [{"role": "assistant"} | choice.get("message", {}) for choice in payload.get("choices", ())]
        else:
            items = [payload | {"role": "assistant"}]
        turn = _parse_turns(call.api, items)[-1]
        if turn.call_ids:
            self._issued_reasoning.setdefault(_build_turn_key(call, turn), []).append(turn.reasoning)

    def validate_request(self, call):
        for turn in _parse_turns(call.api, call.messages):
            for call_id in turn.result_ids:
                require_condition(call_id in turn.call_ids, f"No tool call found for the result with id {call_id!r}")
            for call_id in turn.call_ids:
                require_condition(call_id, "A tool call's id must not be empty")
                require_condition(turn.result_ids.count(call_id) == 1, f"Expected one tool result for {call_id}")
            if issued := self._issued_reasoning.get(_build_turn_key(call, turn)):
                require_condition(turn.reasoning in issued, "The reasoning before a tool call must be passed back")


def _build_turn_key(call, turn):
    first_text = next((extract_text(item["content"]) for item in call.messages if item.get("role") == "user"), "")
    return json.dumps([call.api, call.model, first_text, turn.call_ids])


def _parse_turns(api, items):
    turns = [Turn()]
    for kind, value in (*_list_events(api, item) for item in items):
        if kind in ("reasoning", "call", "assistant") and (turns[-1].result_ids or turns[-1].is_closed):
            turns.append(Turn())
        turn = turns[-1]
        if kind == "reasoning":
            require_condition(not turn.call_ids, "Reasoning must precede the tool calls")
            turn.reasoning.append(value)
        elif kind == "call":
            turn.call_ids.append(value)
        elif kind == "result":
            require_condition(not turn.is_closed, f"The tool result for {value!r} must directly follow its call")
            turn.result_ids.append(value)
        elif kind == "user":
            turn.is_closed = True
    return turns


def _list_events(api, item):
    """Normalize one message or input item to (kind, value) pairs."""
    if api == "responses":
        kinds = {"reasoning": "reasoning", "function_call": "call", "function_call_output": "result"}
        return [(kinds.get(item.get("type")) or item["role"], item.get("call_id", item))]
    if api == "chat":
        if item["role"] == "tool":
            return [("result", item["tool_call_id"])]
        reasoning = [("reasoning", item["reasoning_content"])] if "reasoning_content" in item else []
        return [(item["role"], None), *reasoning, *(("call", call.get("id")) for call in item.get("tool_calls", ()))]
    kinds = {"thinking": "reasoning", "redacted_thinking": "reasoning", "tool_use": "call", "tool_result": "result"}
    events = [
        (kinds.get(block["type"], item["role"]), block.get("tool_use_id", block.get("id", block)))
        for block in list_blocks(item)
    ]
    return [*events, (item["role"], None)]
