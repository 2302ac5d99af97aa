"""One request for a page, by someone whose role allows it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from flask import Response
from werkzeug.datastructures import MultiDict

from evidence_ledger.records.access import ACTIONS, Action, Role
from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.service.ledger import Ledger

from ..blind import wording
from ..render.markup import PAGE_HEADERS, environment
from ..render.markup import POLICY as POLICY  # SHIM


def render(template: str, **values: Any) -> str:
    return environment(__package__).get_template(template).render(values, review_wording=wording)


def html(template: str, status: int = 200, **values: Any) -> Response:
    return Response(render(template, **values), status, PAGE_HEADERS, mimetype="text/html")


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
