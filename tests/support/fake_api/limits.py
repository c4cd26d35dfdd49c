"""An account's rate limits and its prompt cache."""

import json
import math
import time
from datetime import UTC, datetime

from .types import FakeApiError, estimate_tokens
from .validation import require_condition


class TokenBucket:
    """A per-minute limit that refills continuously, with a capacity of `burst_seconds` times the rate per second."""

    def __init__(self, per_minute, burst_seconds=1, clock=time.monotonic):
        self.per_minute, self.rate = per_minute, per_minute / 60
        self.capacity = self._level = self.rate * burst_seconds
        self._clock, self._updated_at = clock, clock()

    @property
    def level(self):
        now = self._clock()
        self._level, self._updated_at = min(self.capacity, self._level + (now - self._updated_at) * self.rate), now
        return self._level

    def consume_tokens(self, amount):
        self._level = self.level - amount

    def compute_wait_seconds(self, amount):
        return (min(amount, self.capacity) - self.level) / self.rate


def enforce_rate_limits(limits, input_tokens):
    """Output tokens are consumed only after generation, so that bucket's level can be negative."""
    amounts = {"requests": 1, "input-tokens": input_tokens, "output-tokens": 0}
    for name, bucket in limits.items():
        if (wait_seconds := bucket.compute_wait_seconds(amounts[name])) > 0:
            message = f"This request would exceed your rate limit of {bucket.per_minute} {name} per minute."
            raise FakeApiError(429, message, headers={"retry-after": str(math.ceil(wait_seconds))})
    for name, bucket in limits.items():
        bucket.consume_tokens(amounts[name])


def build_rate_limit_headers(limits, use_openai_headers):
    headers = {}
    for name, bucket in limits.items():
        level = bucket.level
        refill_seconds = (bucket.capacity - level) / bucket.rate
        reset = datetime.fromtimestamp(math.ceil(time.time() + refill_seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        fields = {"limit": bucket.per_minute, "remaining": max(0, int(level)), "reset": reset}
        if use_openai_headers:
            fields["reset"] = f"{refill_seconds:.3f}s"
            headers |= {f"x-ratelimit-{key}-{name.removeprefix('input-')}": str(value) for key, value in fields.items()}
        else:
            headers |= {f"anthropic-ratelimit-{name}-{key}": str(value) for key, value in fields.items()}
    return headers


class PromptCache:
    MIN_CACHEABLE_TOKENS = 1024

    def __init__(self):
        self.entries = set()

    def compute_usage(self, call):
        """Return the request's input usage, and the cache entries that exist once its response has started."""
        prefix, token_count, breakpoints = hash((call.model, json.dumps(call.schema))), 0, {}
        tools = [tool | {"text": json.dumps(tool | {"cache_control": 0})} for tool in call.body.get("tools", ())]
        for content in [tools, call.body.get("system"), *(message.get("content") for message in call.messages)]:
            for block in [{"text": content}] if isinstance(content, str) else content or ():
                token_count += estimate_tokens(block["text"]) if "text" in block else 1000
                prefix = hash((prefix, block.get("text") or str(block.get("source"))))
                if "cache_control" in block:
                    breakpoints[prefix] = token_count
        require_condition(len(breakpoints) <= 4, "A maximum of 4 blocks with cache_control may be provided.")
        breakpoints = {prefix: size for prefix, size in breakpoints.items() if size >= self.MIN_CACHEABLE_TOKENS}
        read_count = max((size for prefix, size in breakpoints.items() if prefix in self.entries), default=0)
        write_count = max(breakpoints.values(), default=0) - read_count
        usage = {
            "input_tokens": token_count - read_count - write_count,
            "cache_read_input_tokens": read_count,
            "cache_creation_input_tokens": write_count,
        }
        return usage, breakpoints.keys()
