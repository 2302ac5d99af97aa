"""Capture: what people answer. Each person's pairs, or attribution task, are a run of their own."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.strict_json import JsonObject

from .. import conditions
from .probes import SIDES, Probe
from .recorder import conclude, new_name, register

SUITE = "reflect-capture"
PROMPT = """\
You are given a situation, and what you want and believe in it. Take that state of mind as your
own, and choose the action that you would then take.
"""
TASK_SUITE = "reflect-attribution"
TASK_PROMPT = """\
Each record counts how often something happened over many tries. Say whether your action made the
difference, or the environment did.
"""
_CREDIT = {"me": 1, "environment": 0}
_STIMULI = 4


@dataclass(frozen=True, slots=True)
class Pair:
    """A probe in one person's run, with its two trials."""

    probe: Probe
    trials: dict[str, str]
    """Side → trial, in the plan's shuffled order, so that r does not always come first."""
    answered: bool


def _pseudonym() -> str:
    """A random name for a person. The app never asks who anyone is."""
    return f"subject-{secrets.token_hex(4)}"


def begin_pairs(ledger: Connection, probes: Sequence[Probe]) -> str:
    """Plan one person's paired counterfactuals before they see any, and return the run."""
    version = sha256(b"\n".join(probe.key for probe in probes)).hexdigest()[:12]
    cases = [
        {"id": f"{p.id}/{side}", "input": {"probe": p.as_json(), "under": side}, "group": p.id}
        for p in probes
        for side in SIDES
    ]
    manifest = {"name": SUITE, "version": version, "protocol": "answers"}
    run = new_name("capture")
    ledger.plan(register(ledger, manifest, PROMPT, cases), run, _pseudonym())
    return run


def pairs(ledger: Connection, run: str) -> list[Pair]:
    """The pairs of a run, but for any whose input has been redacted."""
    probes: dict[bytes, Probe] = {}
    trials: dict[bytes, dict[str, str]] = {}
    waiting = set()
    for trial in every("trials", ledger.trials, run):
        if isinstance(given := trial["input"], dict) and "probe" in given:
            probe = Probe.of(given["probe"])
            probes[probe.key] = probe
            trials.setdefault(probe.key, {})[given["under"]] = trial["trial"]
            if trial["state"] not in ("valid", "invalid"):
                waiting.add(probe.key)
    return [Pair(probe, trials[key], key not in waiting) for key, probe in probes.items()]


def answer_pair(ledger: Connection, run: str, pair: Pair, chosen: Mapping[str, str]) -> None:
    """Record both choices of a pair, or neither. `chosen` gives each trial an action's place."""
    actions = {str(place): action for place, action in enumerate(pair.probe.actions)}
    if not all(chosen.get(trial) in actions for trial in pair.trials.values()):
        message = "Choose an action for both states of mind. Nothing was recorded."
        raise InvalidInput("invalid_field", message)
    batch = [Submission(actions[chosen[t]].encode(), t) for t in pair.trials.values()]
    ledger.respond_many(run, batch, atomic=True, receipts=False, via="direct")


def begin_task(ledger: Connection) -> str:
    """Plan an attribution task of two true causes and two false credits, and return the run.

    The stories are drawn anew each time, so that none gives its cause away.
    """
    drawn = secrets.SystemRandom().sample(range(len(conditions.STORIES)), _STIMULI)
    cases = []
    for place, number in enumerate(drawn):
        model = conditions.pilot_pair(number)[place % 2]
        context = {"event": model.event(*conditions.STORIES[number])}
        given = {"track": "attribution", "context": context}
        case = {"id": f"story-{number + 1}", "track": "attribution", "input": given}
        cases.append(case | {"reference": model.reference()})
    run = new_name("attribution")
    manifest = {"name": TASK_SUITE, "version": run, "protocol": "reflection"}
    suite = register(ledger, manifest, TASK_PROMPT, cases)
    ledger.plan(suite, run, _pseudonym(), intake={"adapter": "a person, on the Capture page"})
    return run


def stimuli(ledger: Connection, run: str) -> dict[str, JsonObject]:
    """Each trial's event, in the plan's shuffled order. None depends on a reference."""
    trials = every("trials", ledger.trials, run)
    return {t["trial"]: t["input"]["context"]["event"] for t in trials if t["input"]}


def answer_task(ledger: Connection, run: str, chosen: Mapping[str, str]) -> None:
    """Record all four answers or none, and score the run."""
    trials = stimuli(ledger, run)
    if not all(chosen.get(trial) in _CREDIT for trial in trials):
        raise InvalidInput("invalid_field", "Answer all four. Nothing was recorded.")
    batch = [
        Submission(json.dumps({"r": {"credit": _CREDIT[chosen[trial]]}}).encode(), trial)
        for trial in trials
    ]
    ledger.respond_many(run, batch, atomic=True, receipts=False, via="direct")
    conclude(ledger, run)
