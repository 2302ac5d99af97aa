"""Browsers' sessions and sign-in links. They live in memory, so signing in writes nothing."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from hashlib import sha256

LINK_SECONDS = 15 * 60
SESSION_SECONDS = 12 * 3600
SESSIONS_PER_TOKEN = 32


@dataclass(frozen=True, slots=True)
class Session:
    token: str | None = field(repr=False)
    """Checked against the ledger at every request. None for whoever followed the link."""
    csrf: str = field(repr=False)
    ends: float


class Sessions:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._mutex = threading.Lock()
        self._links: dict[bytes, float] = {}
        self._sessions: dict[bytes, Session] = {}

    def new_link(self) -> str:
        code = secrets.token_hex(20)
        self._links[_digest(code)] = self._clock() + LINK_SECONDS
        return code

    def spend_link(self, code: str) -> bool:
        with self._mutex:
            return self._clock() < self._links.pop(_digest(code), 0)

    def begin(self, token: str | None) -> str:
        """Start a session and return its cookie. A token with too many loses its oldest."""
        cookie, now = secrets.token_hex(32), self._clock()
        with self._mutex:
            live = {key: each for key, each in self._sessions.items() if now < each.ends}
            own = [key for key, each in live.items() if each.token == token]
            if len(own) >= SESSIONS_PER_TOKEN:
                del live[own[0]]
            live[_digest(cookie)] = Session(token, secrets.token_hex(16), now + SESSION_SECONDS)
            self._sessions = live
        return cookie

    def find(self, cookie: str) -> Session | None:
        found = self._sessions.get(_digest(cookie))
        return found if found and self._clock() < found.ends else None

    def end(self, cookie: str) -> None:
        with self._mutex:
            self._sessions.pop(_digest(cookie), None)


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()
