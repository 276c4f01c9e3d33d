"""Limits on how often we ask."""

import asyncio
import random
import time


class TokenBucket:
    """`burst` requests at once, then `qps` a second. There is no limit if `qps` is not positive."""

    def __init__(self, qps: float = 0, burst: int = 1) -> None:
        self._qps = qps
        self.interval = 1 / qps if qps > 0 else 0
        self._burst = max(burst, 1)
        self._tokens = float(self._burst)
        self._counted_at = time.monotonic()

    def delay(self) -> float:
        """Seconds until a request could go."""
        if self._qps <= 0:
            return 0
        now = time.monotonic()
        self._tokens = min(self._burst, self._tokens + (now - self._counted_at) * self._qps)
        self._counted_at = now
        return max(0, (1 - self._tokens) / self._qps)

    async def take(self) -> None:
        delay = self.delay()
        self._tokens -= 1
        if delay:
            await asyncio.sleep(delay)


def backoff(failures: int, longest: float) -> float:
    """Seconds to wait after so many failures in a row."""
    return min(longest, 0.025 * 2.0 ** min(failures, 20)) * random.uniform(0.75, 1)
