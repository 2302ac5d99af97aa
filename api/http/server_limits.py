"""The server's own limits. Those on what the ledger stores are in `records.limits`."""

import threading
import time
from collections.abc import Callable

from ..client.wire import RateLimited

REQUESTS_PER_SECOND = 50_000
"""For each token."""
IDLE_SECONDS = 30
"""How long a connection may be silent, or take over its headers."""
SLOWEST_BYTES_PER_SECOND = 8 * 1024
"""A body has `IDLE_SECONDS`, and one more second for each such number of bytes that arrives."""
HEADER_BYTES = 64 * 1024
UNCHECKED_BODY_BYTES = 64 * 1024
"""How much of a body is taken in before its token is checked."""
CONNECTIONS = 4096
THREADS = 64
STOP_SECONDS = 60
"""How long a stopping server waits for requests in flight."""
FOLLOWERS = 16
"""How many requests may wait for events at once. Each holds one of the `THREADS`."""
FOLLOW_SECONDS = 30
"""The longest that one of them waits."""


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
