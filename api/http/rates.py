"""A limit on each token's requests."""

import threading
import time
from collections.abc import Callable

from ..client.wire import RateLimited


class Rates:
    """A token bucket for each token, which holds one second's requests."""

    def __init__(self, per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second = per_second
        self._clock = clock
        self._mutex = threading.Lock()
        self._left: dict[str, tuple[float, float]] = {}

    def spend(self, token_id: str) -> None:
        rate = self._per_second
        with self._mutex:
            now = self._clock()
            left, then = self._left.get(token_id, (rate, now))
            left = min(rate, left + (now - then) * rate)
            if left < 1:
                raise RateLimited("rate_limited", f"A token may make {rate:,} requests a second.")
            self._left[token_id] = left - 1, now
