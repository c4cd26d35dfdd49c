import asyncio
from dataclasses import dataclass, field


def get_loop_time() -> float:
    return asyncio.get_running_loop().time()


@dataclass
class TokenBucket:
    """Refills at `rate` tokens per second, up to `capacity`."""

    rate: float
    capacity: float
    level: float
    _refilled_at: float = field(default_factory=get_loop_time)

    def refill_tokens(self) -> None:
        now = get_loop_time()
        self.level, self._refilled_at = min(self.capacity, self.level + (now - self._refilled_at) * self.rate), now

    def compute_delay(self, amount: float) -> float:
        self.refill_tokens()
        return (min(amount, self.capacity) - self.level) / self.rate
