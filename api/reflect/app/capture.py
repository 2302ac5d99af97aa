"""Capture: one person's paired counterfactuals are one run, planned before they see any."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256

from evidence_ledger.records.errors import InvalidInput, NotFound
from evidence_ledger.records.runs import Submission
from evidence_ledger.records.views import RunView

from ...client.connection import Connection, every
from .probes import SIDES, Probe
from .recorder import new_name, register

SUITE = "reflect-capture"
PROMPT = """\
You are given a situation, and what you want and believe in it. Take that state of mind as your
own, and choose the action that you would then take.
"""


@dataclass(frozen=True, slots=True)
class Pair:
    probe: Probe
    trials: dict[str, str]
    """Side → trial, in the plan's shuffled order, so that r does not always come first."""
    answered: bool


def pseudonym() -> str:
    """It is drawn at random. The app never asks who anyone is."""
    return f"subject-{secrets.token_hex(4)}"


def begin(ledger: Connection, probes: Sequence[Probe]) -> str:
    version = sha256(b"\n".join(probe.key for probe in probes)).hexdigest()[:12]
    cases = [
        {"id": f"{p.id}/{side}", "input": {"probe": p.as_json(), "under": side}, "group": p.id}
        for p in probes
        for side in SIDES
    ]
    manifest = {"name": SUITE, "version": version, "protocol": "answers"}
    run = new_name("capture")
    ledger.plan(register(ledger, manifest, PROMPT, cases), run, pseudonym())
    return run


def sessions(ledger: Connection) -> list[RunView]:
    return list(every("runs", ledger.runs, protocol="answers", suite=SUITE))


def require_of(ledger: Connection, run: str, suite: str) -> RunView:
    """A page writes only to the runs of its own suite."""
    view = ledger.run(run)
    if view["suite"]["name"] != suite:
        raise NotFound("unknown_run", f'Run "{run}" does not belong to this page.')
    return view


def pairs(ledger: Connection, run: str) -> list[Pair]:
    """A pair whose input has been redacted is left out."""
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


def answer(ledger: Connection, run: str, pair: Pair, chosen: Mapping[str, str]) -> None:
    """`chosen` maps each trial to the place of an action. Both are recorded, or neither."""
    actions = {str(place): action for place, action in enumerate(pair.probe.actions)}
    if not all(chosen.get(trial) in actions for trial in pair.trials.values()):
        message = "Choose an action for both states of mind. Nothing was recorded."
        raise InvalidInput("invalid_field", message)
    batch = [Submission(actions[chosen[t]].encode(), t) for t in pair.trials.values()]
    ledger.respond_many(run, batch, atomic=True, receipts=False, via="direct")
