"""The Flask app: check the token, parse the arguments, call the ledger, render."""

import functools
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any
from wsgiref.types import WSGIEnvironment

from flask import Flask, Request, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed

from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import InvalidInput, LedgerError, NotFound, Unauthenticated
from evidence_ledger.records.events import RUN_NAME
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.service.ledger import Ledger

from . import arguments, bodies, limits, logs, problems, replies
from .express import NOTES, RAISED, Express
from .rates import Rates
from .route import Media, Route
from .routes import ROUTES

_HEADERS = (
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
    ("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'"),
)


class App(Flask):
    """Serves one ledger. Its threads share the `Ledger`, and so commit as a group."""

    def __init__(self, ledger: Ledger, rate: int = limits.REQUESTS_PER_SECOND) -> None:
        super().__init__(__name__, static_folder=None)
        self._ledger = ledger
        self._rates = Rates(rate)
        self._routes = {route.name: route for route in ROUTES}
        self.express = Express(ledger, self._routes["respond"], self._rates, _HEADERS)
        self.admitters: dict[str, Callable[[WSGIEnvironment], int]] = {}
        """`admit` for the endpoints that the web interface adds."""
        self.url_map.merge_slashes = False
        self.config["PROVIDE_AUTOMATIC_OPTIONS"] = False
        self.extensions["openapi"] = _document
        self.register_error_handler(Exception, explain)
        for route in ROUTES:
            rule = route.path.replace("{", "<").replace("}", ">")
            self.add_url_rule(rule, route.name, self._view(route), methods=[route.method])

    def holder(self, secret: str, action: Action, run: str | None) -> Ledger:
        """The ledger as a token's holder sees it. This counts against the token's rate."""
        seen = self._ledger._as_holder_of(secret, action, run)
        request.environ[NOTES]["token"] = seen._actor
        self._rates.spend(seen._actor)
        return seen

    def admit(self, environ: WSGIEnvironment) -> int:
        """How much of a large body to take in. It raises where the request would be refused."""
        try:
            name, named = self.url_map.bind_to_environ(environ).match()
        except HTTPException as error:
            raise _translated(error) from None
        if name in self.admitters:
            return self.admitters[name](environ)
        route = self._routes.get(name)
        if route is None or route.action is None or route.method == "GET":
            return limits.UNCHECKED_BODY_BYTES
        self._ledger._as_holder_of(_secret(environ), route.action, named.get("run"))
        return bodies.wanted(route, Request(environ, populate_request=False).content_length)

    def full_dispatch_request(self) -> Response:
        began = time.perf_counter()
        notes = request.environ.setdefault(NOTES, {})
        reply = super().full_dispatch_request()
        for name, value in _HEADERS:
            reply.headers.setdefault(name, value)
        level = logging.ERROR if reply.status_code >= 500 else logging.INFO
        if logs.logger.isEnabledFor(level):
            milliseconds = round(1000 * (time.perf_counter() - began), 1)
            status = reply.status_code
            logs.log(level, "request", **_described(), status=status, ms=milliseconds, **notes)
        return reply

    def _view(self, route: Route) -> Callable[..., Response]:
        requires_query = any(f.required for f in route.query.fields.values()) if route.query else 0

        def view(**named: Any) -> Response:
            environ = request.environ
            if route.action and RAISED in environ:
                # A token that is no longer good is told so, and nothing else.
                self._ledger._as_holder_of(_secret(environ), route.action, named["run"])
                raise environ.pop(RAISED)
            ledger = route.action and self.holder(_secret(environ), route.action, named.get("run"))
            if ledger and route is self.express.route:
                self.express.remember(environ, named["run"], ledger._actor)
            if (query := environ.get("QUERY_STRING", "")) or requires_query:
                named |= arguments.from_query(route.query, query)
            if route.method != "GET":
                body = bodies.read(route, request)
                if isinstance(route.body, Media):
                    named["body"] = body
                else:
                    named |= arguments.from_json(route.body, bodies.parse(body or b"{}"))
            result = route.call(ledger, **named)
            if isinstance(result, Response):
                return result
            return replies.as_json(result, route.statuses[0])

        return view


@functools.cache
def _document() -> JsonObject:
    from .openapi import document

    return document(ROUTES)


def _secret(environ: Mapping[str, Any]) -> str:
    scheme, _, secret = str(environ.get("HTTP_AUTHORIZATION", "")).partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise Unauthenticated(
            "no_token",
            "This needs a token, in the header Authorization: Bearer TOKEN or with --token. "
            "An operator makes one: evidence-ledger token create --role ROLE",
        )
    return secret.strip()


def _described() -> JsonObject:
    """The route's pattern stands for the path, which is the sender's text."""
    rule, run = request.url_rule, (request.view_args or {}).get("run")
    return {
        "peer": request.remote_addr,
        "method": request.method[:16],
        "route": rule and rule.rule.replace("<", "{").replace(">", "}"),
        "run": run if run and RUN_NAME.fullmatch(run) else None,
    }


def noted(raised: Exception) -> LedgerError:
    """The error as its sender may see it. The request's log line gets its code."""
    error = _translated(raised)
    notes = request.environ[NOTES]
    notes["code"] = error.code
    if error.code == problems.INTERNAL_ERROR:
        logs.logger.error("exception", exc_info=raised, extra={"lines": [{}]})
    elif error.status >= 500:
        notes["detail"] = error.message
    return error


def explain(raised: Exception) -> Response:
    reply = replies.problem(noted(raised))
    if isinstance(raised, MethodNotAllowed):
        reply.headers["Allow"] = ", ".join(sorted(raised.valid_methods or ()))
    return reply


def _translated(error: Exception) -> LedgerError:
    if isinstance(error, LedgerError):
        return error
    if isinstance(error, MethodNotAllowed):
        methods = " or ".join(sorted(set(error.valid_methods or ()) - {"HEAD"}))
        return problems.WrongMethod("wrong_method", f"This path takes only {methods}.")
    if isinstance(error, HTTPException) and error.code == 404:
        return NotFound("unknown_route", "There is no such route. /openapi.json lists them.")
    if isinstance(error, HTTPException) and (error.code or 500) < 500:
        return InvalidInput("malformed_request", "The request is malformed, or was cut off.")
    return LedgerError(problems.INTERNAL_ERROR, "The server met a fault of its own. See its log.")
