"""The route that every response takes, served in groups and without Flask's contexts.

It takes only a request whose token has already been accepted for that run, and answers only with
a receipt. All else is left to the app. The token is checked again within the write itself, so a
revocation holds at once.
"""

import logging
import re
import time
from collections.abc import Sequence
from functools import lru_cache, partial
from hashlib import sha256
from typing import NamedTuple
from wsgiref.types import WSGIEnvironment

from flask import Request

from evidence_ledger.records.events import RUN_NAME, TRIAL_ID
from evidence_ledger.records.runs import Submission, Via
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import Receipt
from evidence_ledger.service.arguments import code
from evidence_ledger.service.ledger import Ledger
from evidence_ledger.service.posts import Post

from . import arguments, bodies, logs, replies
from .rates import Rates
from .route import Route

NOTES = "evidence_ledger.notes"
"""The key in the environ of what the request's log line will say."""
RAISED = "evidence_ledger.raised"
"""The key of an error that the app has only to explain."""
_HOLDERS = 4096


class Ticket(NamedTuple):
    environ: WSGIEnvironment
    actor: str
    run: str
    trial: str
    began: float


class Answer(NamedTuple):
    status: int
    head: list[tuple[bytes, bytes]]
    body: bytes


class Express:
    def __init__(
        self, ledger: Ledger, route: Route, rates: Rates, headers: Sequence[tuple[str, str]]
    ) -> None:
        self.route = route
        self._ledger = ledger
        self._rates = rates
        named = [("Content-Type", "application/json"), *headers]
        self._head = [(name.encode(), value.encode()) for name, value in named]
        path = route.path.format(run=f"({RUN_NAME.pattern})", trial=f"({TRIAL_ID.pattern})")
        self._path = re.compile(path)
        self._options = lru_cache(64)(partial(arguments.from_query, route.query))
        self._actors: dict[tuple[bytes, str], str] = {}

    def remember(self, environ: WSGIEnvironment, run: str, actor: str) -> None:
        """The app has accepted this request's token for the route."""
        if len(self._actors) >= _HOLDERS:
            self._actors.clear()
        if RUN_NAME.fullmatch(run):
            self._actors[_key(environ, run)] = actor

    def ticket(self, environ: WSGIEnvironment) -> Ticket | None:
        """None leaves the request to the app. It never waits, so the event loop can ask."""
        if environ["REQUEST_METHOD"] != self.route.method:
            return None
        named = self._path.fullmatch(environ["PATH_INFO"])
        if not (named and (actor := self._actors.get(_key(environ, named[1])))):
            return None
        return Ticket(environ, actor, named[1], named[2], time.perf_counter())

    def serve(self, tickets: Sequence[Ticket]) -> list[Answer | None]:
        """All in one commit. None is a refusal, for the app to explain."""
        read = list(map(self._post, tickets))
        recorded = iter(self._ledger._respond_together([p for p in read if isinstance(p, Post)]))
        outcomes = [next(recorded) if isinstance(each, Post) else each for each in read]
        answers = list(map(self._answer, tickets, outcomes))
        served = zip(tickets, answers, strict=True)
        logs.log_each(logging.INFO, "request", [self._line(t, a.status) for t, a in served if a])
        return answers

    def _post(self, ticket: Ticket) -> Post | Exception:
        try:
            self._rates.spend(ticket.actor)
            options = self._options(ticket.environ.get("QUERY_STRING", ""))
            body = bodies.read(self.route, Request(ticket.environ, populate_request=False))
            sent = Submission(body, ticket.trial, attempt=options.get("attempt"))
            via = code(Via, "via", options.get("via", Via.DIRECT))
            return Post(ticket.actor, ticket.run, sent, via)
        except Exception as error:
            return error

    def _answer(self, ticket: Ticket, outcome: Receipt | Exception) -> Answer | None:
        if isinstance(outcome, Exception):
            self._actors.pop(_key(ticket.environ, ticket.run), None)
            ticket.environ.update({RAISED: outcome, NOTES: {"token": ticket.actor}})
            return None
        body = replies.encode(outcome) + b"\n"
        head = [*self._head, (b"Content-Length", b"%d" % len(body))]
        return Answer(200 if outcome["duplicate"] else 201, head, body)

    def _line(self, ticket: Ticket, status: int) -> JsonObject:
        return {
            "peer": ticket.environ.get("REMOTE_ADDR"),
            "method": self.route.method,
            "route": self.route.path,
            "run": ticket.run,
            "status": status,
            "ms": round(1000 * (time.perf_counter() - ticket.began), 1),
            "token": ticket.actor,
        }


def _key(environ: WSGIEnvironment, run: str) -> tuple[bytes, str]:
    return sha256(environ.get("HTTP_AUTHORIZATION", "").encode(errors="replace")).digest(), run
