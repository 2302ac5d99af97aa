"""The routes that are more than a call of one `Ledger` method."""

from dataclasses import replace
from typing import Any, Literal, TypedDict

from flask import Response, current_app

from evidence_ledger.protocols import suites
from evidence_ledger.records import views
from evidence_ledger.records.errors import LedgerError
from evidence_ledger.service.ledger import Ledger

from ..client import batches
from . import bodies, queries, replies


class Health(TypedDict):
    status: Literal["ok"]


def register(ledger: Ledger, body: bytes) -> views.SuiteView:
    return ledger.register(suites.from_json(bodies.parse(body)))


def respond(ledger: Ledger, run: str, trial: str, body: bytes, **options: Any) -> Response:
    receipt = ledger.respond(run, trial, body, **options)
    return replies.as_json(receipt, 200 if receipt["duplicate"] else 201)


def respond_many(ledger: Ledger, run: str, body: bytes, **options: Any) -> views.Batch:
    """The ledger counts submissions, but a sender counts lines, blank ones too."""
    numbers, batch = batches.read(body)
    try:
        result = ledger.respond_many(run, batch, **options)
    except LedgerError as error:
        lines = {f"line {count}": f"line {number}" for count, number in enumerate(numbers, 1)}
        error.faults = tuple(replace(f, where=lines.get(f.where, f.where)) for f in error.faults)
        raise
    for number, outcome in zip(numbers, result["outcomes"], strict=True):
        outcome["line"] = number
    return result


def score(ledger: Ledger, run: str, trials: bool = True) -> Response:
    return queries.report_as_json(ledger, ledger.score(run, trials=False), trials)


def metrics(ledger: Ledger) -> Response:
    from .metrics import exposition

    return exposition(ledger)


def checkpoint(ledger: Ledger) -> Response:
    return Response(ledger.checkpoint(), content_type="text/plain; charset=utf-8")


def blob(ledger: Ledger, id: str) -> Response:
    return Response(ledger.blob(id), content_type="application/octet-stream")


def export(ledger: Ledger, **options: Any) -> Response:
    reply = replies.spooled(lambda file: ledger.export(file, **options), "application/zip")
    reply.headers["Content-Disposition"] = 'attachment; filename="bundle.zip"'
    return reply


def revoke_token(ledger: Ledger, id: str) -> views.Recorded:
    return ledger.revoke_token(id)


def openapi(_: None) -> Any:
    return current_app.extensions["openapi"]()


def health(_: None) -> Health:
    return {"status": "ok"}
