"""The four-stimulus task. It is a run of the attribution track, with a person as the candidate."""

import json
import secrets
from collections.abc import Mapping

from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.strict_json import JsonObject

from ...client.connection import Connection, every
from .. import conditions
from .capture import pseudonym
from .recorder import conclude, new_name, register

SUITE = "reflect-attribution"
PROMPT = """\
Each record counts how often something happened over many tries. Say whether your action made the
difference, or the environment did.
"""
_CREDIT = {"me": 1, "environment": 0}
_STIMULI = 4


def begin(ledger: Connection) -> str:
    """Two true causes and two false credits, drawn anew, so that no story gives its cause away."""
    drawn = secrets.SystemRandom().sample(range(len(conditions.STORIES)), _STIMULI)
    cases = []
    for place, number in enumerate(drawn):
        model = conditions.pilot_pair(number)[place % 2]
        context = {"event": model.event(*conditions.STORIES[number])}
        given = {"track": "attribution", "context": context}
        case = {"id": f"story-{number + 1}", "track": "attribution", "input": given}
        cases.append(case | {"reference": model.reference()})
    run = new_name("attribution")
    manifest = {"name": SUITE, "version": run, "protocol": "reflection"}
    suite = register(ledger, manifest, PROMPT, cases)
    ledger.plan(suite, run, pseudonym(), intake={"adapter": "a person, on the Capture page"})
    return run


def stimuli(ledger: Connection, run: str) -> dict[str, JsonObject]:
    """Trial → event, in the plan's shuffled order. Nothing here depends on a reference."""
    trials = every("trials", ledger.trials, run)
    return {t["trial"]: t["input"]["context"]["event"] for t in trials if t["input"]}


def answer(ledger: Connection, run: str, chosen: Mapping[str, str]) -> None:
    trials = stimuli(ledger, run)
    if not all(chosen.get(trial) in _CREDIT for trial in trials):
        raise InvalidInput("invalid_field", "Answer all four. Nothing was recorded.")
    batch = [
        Submission(json.dumps({"r": {"credit": _CREDIT[chosen[trial]]}}).encode(), trial)
        for trial in trials
    ]
    ledger.respond_many(run, batch, atomic=True, receipts=False, via="direct")
    conclude(ledger, run)
