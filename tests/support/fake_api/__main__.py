"""Runs the server as a separate process, for benchmarks.

It prints its environment as one line of JSON, serves until stdin closes, then prints its counts.
"""

import argparse
import json
import sys

from . import FakeApi, FakeResponse, TokenBucket

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--reply", default="ok")
parser.add_argument("--tool-steps", type=int, default=0, help="calls of the first tool before the reply")
parser.add_argument("--latency", type=float, default=0)
parser.add_argument("--burst", type=float, default=1, help="token bucket capacity, in seconds of each limit")
parser.add_argument("--hide-limits", action="store_true", help="send no rate-limit headers")
parser.add_argument("--one-at-a-time", action="store_true")
LIMIT_NAMES = ("requests", "input-tokens", "output-tokens")
for name in LIMIT_NAMES:
    parser.add_argument(f"--{name}", dest=name, type=int, help="per minute")
options = parser.parse_args()


def respond(call):
    if (step_count := len(call.messages) // 2) < options.tool_steps:
        return FakeResponse(tool_calls=[(call.body["tools"][0]["name"], {"number": step_count})])
    return options.reply


with FakeApi() as api:
    api.responder = respond
    api.latency, api.serialize_requests = options.latency, options.one_at_a_time
    api.advertise_limits = not options.hide_limits
    api.limits = {name: TokenBucket(limit, options.burst) for name in LIMIT_NAMES if (limit := vars(options)[name])}
    print(json.dumps(api.environment), flush=True)
    sys.stdin.read()
print(json.dumps({"answered": len(api.calls), "refused": api.rate_limited_count, "most_in_flight": api.peak_in_flight}))
