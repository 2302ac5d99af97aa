"""Waiting for events, by long polling or as server-sent events.

A follower holds a thread, so there are few places, and each is given up before long.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from itertools import count

from flask import Response, request

from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import InvalidInput, LedgerError
from evidence_ledger.records.limits import PAGE_DEFAULT
from evidence_ledger.records.views import EventPage
from evidence_ledger.service.ledger import Holder

from ..client.wire import RateLimited
from ..render import EVENT_FORMATS, MEDIA_TYPES
from . import replies, server_limits

stopping = threading.Event()
"""The server sets this, and every follower is then answered at once."""

_places = threading.Semaphore(server_limits.FOLLOWERS)
_SEQ = re.compile(r"[0-9]{1,15}")
_PAUSE_SECONDS = 0.25
_PAUSES_PER_COMMENT = 8

Fetch = Callable[[int | None], EventPage]


def events(
    ledger: Holder,
    run: str | None = None,
    after: int | None = None,
    limit: int = PAGE_DEFAULT,
    wait: int | None = None,
    format: str | None = None,
) -> Response:
    kind = replies.chosen(format, EVENT_FORMATS)
    secret = request.headers["Authorization"].partition(" ")[2].strip()

    def fetch(after: int | None) -> EventPage:
        """The next page, if the token still holds: it may be revoked while its holder waits."""
        seen = Holder.of(ledger, secret, Action.AUDIT, None)
        return seen.events(run=run, after=after, limit=limit)

    if last := request.headers.get("Last-Event-ID"):
        if not _SEQ.fullmatch(last):
            raise InvalidInput("invalid_field", "Last-Event-ID: must be the `seq` of an event.")
        after = int(last)
    page = ledger.events(run=run, after=after, limit=limit)
    if kind == "sse":
        seconds = server_limits.FOLLOW_SECONDS if wait is None else wait
        reply = Response(_stream(fetch, page, after, seconds), content_type=MEDIA_TYPES[kind])
        reply.headers["X-Accel-Buffering"] = "no"
        return reply
    if wait and not page["events"]:
        page = _awaited(fetch, page, after, wait)
    return replies.listed(page, "events", kind)


def _awaited(fetch: Fetch, page: EventPage, after: int | None, seconds: int) -> EventPage:
    if not _places.acquire(blocking=False):
        raise RateLimited("too_many_followers", "Too many clients are waiting for events.")
    try:
        deadline = time.monotonic() + seconds
        while not page["events"] and _paused(deadline):
            page = fetch(after)
        return page
    finally:
        _places.release()


def _stream(fetch: Fetch, page: EventPage, after: int | None, seconds: int) -> Iterator[bytes]:
    """Server-sent events. With every place taken, it ends at once and the client reconnects."""
    placed = _places.acquire(blocking=False)
    try:
        deadline = time.monotonic() + (seconds if placed else 0)
        yield b"retry: 1000\n\n"
        for turn in count(1):
            if found := page["events"]:
                after = found[-1]["seq"]
                yield b"".join(
                    b"id: %d\ndata: %b\n\n" % (e["seq"], replies.encode(e)) for e in found
                )
            elif turn % _PAUSES_PER_COMMENT == 0:
                # Only between two parts does the server notice that a client has left.
                yield b":\n\n"
            if stopping.is_set() or (page["next"] is None and not _paused(deadline)):
                return
            page = fetch(after)
    except LedgerError:
        # The status is sent already. The client meets this error when it reconnects.
        return
    finally:
        if placed:
            _places.release()


def _paused(deadline: float) -> bool:
    """Wait before asking the store again, as other processes write too. False once time is up."""
    return time.monotonic() < deadline and not stopping.wait(_PAUSE_SECONDS)
