"""The pages that only read."""

import base64
import json
from typing import Any

from flask import Response

from evidence_ledger.chain.checkpoints import Checkpoint
from evidence_ledger.protocols import registry
from evidence_ledger.records.access import Action, Role
from evidence_ledger.records.errors import InvalidInput, NotFound
from evidence_ledger.records.runs import RunState
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import every
from ..render.markup import address
from .offline import html_report
from .summary import CAUSES, REPORTED, meanings, summary
from .visit import Visit

ROWS = 100
MOST_COMPARED = 8

_FILTERS = ("status", "reference", "decision", "group", "tag", "problem", "cause", "case")
_OUTCOMES: dict[str, JsonObject] = {
    "agree": {"status": "valid", "agrees": True},
    "disagree": {"status": "valid", "agrees": False},
    **{status: {"status": status} for status in ("valid", "invalid", "missing")},
}
_REJECTED = {
    "overwrite": "The trial already had another response.",
    "run_sealed": "The run was sealed.",
    "run_abandoned": "The run was abandoned.",
    "trial_ended": "The trial had ended.",
    "reserve_not_open": "The reserve trial was not open.",
    "attempts_exhausted": "The trial had no attempts left.",
    "unknown_attempt": "It named an attempt that the trial does not have.",
    "unknown_trial": "It named a trial that is not in the plan.",
    "unknown_case": "It named a case that is not in the plan.",
    "not_retrospective": "It named a case, which only a retrospective plan allows.",
    "too_large": "It was too large.",
    "malformed": "It could not be read.",
    "import_stopped": "An import was stopped.",
}


def runs(visit: Visit) -> Response:
    """The latest first."""
    filters = {name: given for name in ("state", "protocol") if (given := visit.text(name))}
    wanted = filters | ({"protocol": "review"} if visit.role is Role.REVIEWER else {})
    before = visit.number("before")
    found = every("runs", visit.ledger.runs, **wanted)
    earlier = [each for each in found if not before or each["plan"]["seq"] < before]
    shown = earlier[::-1][:ROWS]
    return visit.page(
        "runs.html",
        runs=shown,
        comparable=[e["run"] for e in shown if {"agreements", "tier"} & set(e.get("headline", ()))],
        origin=visit.ledger.identity()["origin"],
        filters=filters,
        states=list(RunState),
        protocols=registry.NAMES,
        first=before and address(**filters),
        following=earlier[ROWS:] and address(**filters, before=shown[-1]["plan"]["seq"]),
    )


def run(visit: Visit, run: str) -> Response:
    view = visit.ledger.run(run)
    reported = visit.may(Action.READ) and view["state"] in REPORTED
    return visit.page("run.html", **summary(visit.ledger, view, reported=reported))


def saved_report(visit: Visit, run: str) -> Response:
    return _download(html_report(visit.ledger, run).encode(), f"{run}.html")


def trials(visit: Visit, run: str) -> Response:
    view, after = visit.ledger.run(run), visit.number("after")
    filters: dict[str, Any] = {name: given for name in _FILTERS if (given := visit.text(name))}
    if agrees := visit.choice("agrees", ("true", "false")):
        filters["agrees"] = agrees == "true"
    if outcome := visit.choice("outcome", _OUTCOMES):
        filters |= _OUTCOMES[outcome]
    page = visit.ledger.findings(run, **filters, after=after, limit=ROWS)
    here = "runs", run, "trials"
    return visit.page(
        "trials.html",
        run=view,
        records=page["findings"],
        filters=filters,
        outcome=next((o for o, means in _OUTCOMES.items() if means.items() <= filters.items()), ""),
        labels=visit.ledger.trials(run, limit=1)["labels"] or [],
        first=after and address(*here, **filters),
        following=page["next"] and address(*here, **filters, after=page["next"]),
    )


def trial(visit: Visit, run: str, trial: str) -> Response:
    view, found = visit.ledger.run(run), visit.ledger.trial(run, trial)
    encoded = found["response"] and found["response"]["base64"]
    receipt = found["response"] and found["response"]["receipt"]
    return visit.page(
        "trial.html",
        run=view,
        trial=found,
        body=base64.b64decode(encoded) if isinstance(encoded, str) else None,
        saved=base64.b64encode(json.dumps(receipt, indent=2).encode()).decode(),
        meanings=meanings(view),
        causes=CAUSES,
        rejected=_REJECTED,
    )


def saved_response(visit: Visit, run: str, trial: str) -> Response:
    response = visit.ledger.trial(run, trial)["response"]
    if response is None or response["base64"] is None:
        raise NotFound("no_response", "This trial has no response, or it was redacted.")
    return _download(base64.b64decode(response["base64"]), f"{trial}.response")


def rejections(visit: Visit, run: str) -> Response:
    after, here = visit.number("after"), ("runs", run, "rejections")
    page = visit.ledger.rejections(run, after=after, limit=ROWS)
    return visit.page(
        "rejections.html",
        run=visit.ledger.run(run),
        rejections=page["rejections"],
        rejected=_REJECTED,
        first=after and address(*here),
        following=page["next"] and address(*here, after=page["next"]),
    )


def compare(visit: Visit) -> Response:
    """Each run minus the last one named."""
    names = list(dict.fromkeys(visit.query.getlist("run")))
    if not 2 <= len(names) <= MOST_COMPARED:
        raise InvalidInput("invalid_field", f"Tick from 2 to {MOST_COMPARED} runs to compare.")
    shared = visit.choice("shared", ("true",)) is not None
    results = [visit.ledger.compare(name, names[-1], shared_cases=shared) for name in names[:-1]]
    return visit.page("compare.html", results=results, names=names, shared=shared, most=ROWS)


def log(visit: Visit) -> Response:
    run, start = visit.text("run"), visit.number("from") or 0
    page = visit.ledger.events(run=run, after=start - 1 if start else None, limit=ROWS)
    note = visit.ledger.checkpoint()
    size = Checkpoint.unverified(note).size
    return visit.page(
        "log.html",
        events=page["events"],
        run=run,
        start=start,
        size=size,
        checkpoint=note,
        first=start and address("log", run=run),
        following=page["next"] and address("log", run=run, **{"from": page["next"] + 1}),
        latest=size > ROWS and not run and address("log", **{"from": size - ROWS}),
    )


def _download(content: bytes, name: str) -> Response:
    """Never rendered under this origin. `name` is made of ids that the ledger has accepted."""
    disposition = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, mimetype="application/octet-stream", headers=disposition)
