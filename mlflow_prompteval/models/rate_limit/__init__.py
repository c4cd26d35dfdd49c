"""Adapts the concurrency and the request rate to the provider's responses."""

from .limiter import RateLimiter
from .token_bucket import get_loop_time
