"""One request for a page, by someone whose role allows it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from flask import Response
from werkzeug.datastructures import MultiDict

from evidence_ledger.records.access import ACTIONS, Action, Role
from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.service.ledger import Ledger

from .rendering import render

POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)


def html(template: str, status: int = 200, **values: Any) -> Response:
    reply = Response(render(template, **values), status, mimetype="text/html")
    reply.headers["Content-Security-Policy"] = POLICY
    reply.headers["Referrer-Policy"] = "no-referrer"
    reply.headers["Cross-Origin-Opener-Policy"] = "same-origin"
    return reply


@dataclass(frozen=True, slots=True)
class Visit:
    ledger: Ledger
    role: Role
    csrf: str
    query: MultiDict[str, str]
    form: MultiDict[str, str]

    def may(self, action: str) -> bool:
        return Action(action) in ACTIONS[self.role]

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        return html(template, status, visit=self, **values)

    def text(self, name: str) -> str | None:
        """A form sends its empty fields too."""
        return self.query.get(name) or None

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        if (given := self.text(name)) and given not in choices:
            raise InvalidInput("invalid_field", f"{name}: this must be {' or '.join(choices)}.")
        return given

    def number(self, name: str) -> int | None:
        given = self.text(name)
        if given and not (given.isascii() and given.isdigit() and len(given) <= 15):
            raise InvalidInput("invalid_field", f"{name}: this must be a whole number.")
        return int(given) if given else None
