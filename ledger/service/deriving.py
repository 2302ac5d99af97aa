"""Deriving a run from another's responses, so that they are scored anew.

A derived run is open only while it is being filled. Nothing else is let in meanwhile: any other
write to it raises `Unfinished`, and whoever meets that fills in the rest.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from itertools import product
from math import inf
from time import monotonic
from typing import Any

from ..chain import blobs
from ..records.errors import Refused
from ..records.events import RUN_NAME, EventType
from ..records.ordering import slices
from ..records.runs import (
    CONVERSATION,
    Proposal,
    RegisteredSuite,
    Run,
    RunState,
    Submission,
    Trial,
    Via,
)
from ..records.strict_json import JsonObject
from ..runs import collection, corrections, lifecycle, planning
from ..store.contract import Unfinished, damaged
from . import freezing, stepping, submissions
from .stepping import Prepared
from .transaction import Snapshot, Transaction

# These raise a flag in a report, which rescoring must not wash out.
_KEPT_ARRIVALS = (Via.MANUAL, Via.SYNTHETIC)
_LONGEST_TURN = 0.025
"""In seconds. A count alone would not do, since a trial may have many attempts and megabytes."""

Slots = list[tuple[str, int]]
"""Each is a case's id and a repetition."""


def derivation(
    snapshot: Snapshot,
    name: str,
    new_name: str,
    suite_id: str | None,
    intake: JsonObject | None,
    judge: JsonObject | None,
    random: Callable[[int], bytes],
) -> Prepared[None]:
    """The command that plans a derived run. A small one it also fills and seals."""
    source = snapshot.run(name)
    plan, own = source.plan, snapshot.suite_of(source)
    suite = own if suite_id is None else snapshot.suite(suite_id)
    corrections.require_derivable(snapshot.state, source, suite)
    unchanged = _unchanged(snapshot, own, suite)
    if not unchanged:
        raise Refused("different_cases", "The corrected suite keeps no case with its input.")
    usual = own.definition.manifest.get("intake") if own.definition else None
    if intake is None and plan.term("intake") != usual:
        intake = plan.term("intake")
    # The gate stays behind: it would pass for one that was set before the results were known.
    terms = {
        "candidate": plan.term("candidate"),
        "split": plan.term("split"),
        "settings": source.settings or plan.term("settings"),
        "intake": intake,
        "judge": judge or (plan.term("judge") if _has_a_judge(suite) else None),
    }
    terms = {key: value for key, value in terms.items() if value is not None}
    if (begun := snapshot.state.run(new_name)) and begun.state in (RunState.OPEN, RunState.SEALED):
        same = name, suite.id, planning.with_usual_intake(suite.definition, terms)
        if (begun.plan.derived_from, begun.plan.suite, begun.plan.terms) == same:
            return Prepared(lambda _: None)
    proposal = Proposal(
        new_name, plan.repetitions, plan.max_attempts, plan.timeout_seconds, True, terms, name
    )
    freeze = freezing.plan(snapshot, suite.id, proposal, {}, random)
    if redacted := _redacted(snapshot, source):
        _require_responses(snapshot, source, suite, redacted)
    slots = len(unchanged) * plan.repetitions
    is_small = not freeze.ahead and slots <= stepping.responses_at_once()

    def command(transaction: Transaction) -> None:
        if _redacted(transaction, source) != redacted:
            raise Unfinished(name)
        run = freeze.command(transaction)
        if is_small:
            every = product(unchanged, range(1, plan.repetitions + 1))
            _carry_some(run, list(every), inf, transaction)
            _seal(run, transaction)

    return Prepared(command, freeze.ahead)


def fill(
    read: Callable[[], AbstractContextManager[Snapshot]],
    write: Callable[[Callable[[Transaction], Any]], Any],
    name: str,
) -> bool:
    """Whether this was an open derived run. If so, it now has all its responses, and is sealed."""
    with read() as snapshot:
        run = snapshot.state.run(name) if RUN_NAME.fullmatch(name) else None
        if not (run and run.is_open and run.plan.derived_from):
            return False
        snapshot.state.require_finished(name)
        own, suite = snapshot.suite_of(snapshot.run(run.plan.derived_from)), snapshot.suite_of(run)
        unchanged = _unchanged(snapshot, own, suite)
        # The first look at a suite's cases or inputs reads them all.
        snapshot.state.case_id(own, 0)
        snapshot.state.case_id(suite, 0)
        snapshot.state.input(suite, 0)
    slots = product(unchanged, range(1, run.plan.repetitions + 1))
    for some in slices(slots, stepping.responses_at_once()):
        while some:
            some = write(partial(_carry_some, run, some, _LONGEST_TURN))
    write(partial(_seal, run))
    return True


def _unchanged(snapshot: Snapshot, own: RegisteredSuite, suite: RegisteredSuite) -> list[str]:
    """A case whose input changed was never answered, so its trials stay missing."""
    kept = {(case.id, case.digest) for case in snapshot.cases(suite)}
    return [case.id for case in snapshot.cases(own) if (case.id, case.digest) in kept]


def _has_a_judge(suite: RegisteredSuite) -> bool:
    metrics = suite.definition.manifest.get("metrics", ()) if suite.definition else ()
    return any(each["kind"] == "judge" for each in metrics)


def _redacted(snapshot: Snapshot, source: Run) -> dict[int, str]:
    """The trials whose response is erased, by the position of their case."""
    found = {}
    for remark in snapshot.state.remarks(source.name, EventType.BLOB_REDACTED):
        if remark.trial and remark.data["role"] == "response":
            trial = snapshot.trial(source, remark.trial)
            if trial.response and trial.response.seq == remark.data["event"]:
                found[trial.case] = trial.id
    return found


def _require_responses(
    snapshot: Snapshot, source: Run, suite: RegisteredSuite, redacted: dict[int, str]
) -> None:
    """Refuse before the plan is frozen, since after that the run can only be finished."""
    own = enumerate(snapshot.cases(snapshot.suite_of(source)))
    lost = {(case.id, case.digest): redacted[at] for at, case in own if at in redacted}
    for case in snapshot.cases(suite):
        trial = lost.get((case.id, case.digest))
        if trial and source.plan.term("split") in (None, case.split):
            raise Refused(
                "not_derivable",
                f'The response to trial {trial} of run "{source.name}" is redacted, '
                "so it cannot be judged again.",
            )


def _carry_some(run: Run, slots: Slots, seconds: float, transaction: Transaction) -> Slots:
    """Returns those that it had no time for. A trial that has anything was carried, and whole."""
    state, deadline = transaction.state, monotonic() + seconds
    with transaction.filling():
        source = transaction.run(run.plan.derived_from or "")
        for count, slot in enumerate(slots if transaction.run(run.name).is_open else (), 1):
            trial, earlier = state.trial_of_case(run, *slot), state.trial_of_case(source, *slot)
            if earlier and trial and not (trial.attempts or trial.response):
                _carry(transaction, source, earlier, run.name, trial.id)
            if monotonic() > deadline:
                return slots[count:]
    return []


def _seal(run: Run, transaction: Transaction) -> None:
    with transaction.filling():
        if (current := transaction.run(run.name)).is_open:
            transaction.record(lifecycle.seal(current))


def _carry(transaction: Transaction, source: Run, earlier: Trial, name: str, trial_id: str) -> None:
    """Copy a trial's response to a derived run, with its attempts, so retries stay in sight."""
    log, actor, now = transaction.log, transaction.actor, transaction.now
    for attempt in earlier.attempts:
        run = transaction.run(name)
        trial = transaction.trial(run, trial_id)
        if attempt.cause is None:
            transaction.record(collection.start(run, trial, actor, None, now)[-1])
        elif draft := collection.fail(run, trial, actor, now, attempt.cause, None):
            transaction.record(draft)
    if (response := earlier.response) is None:
        return
    event = transaction.event(response.seq)
    body = blobs.whole(log, event.blobs["response"])
    if body is None:
        raise damaged(f"a blob of event {event.seq} is absent")
    roles = filter(event.blobs.__contains__, ("call", CONVERSATION))
    kept = {role: blobs.whole(log, event.blobs[role]) for role in roles}
    attachments = {role: content for role, content in kept.items() if content is not None}
    sent = Submission(body, trial_id, attempt=response.attempt, attachments=attachments)
    via = response.via if response.via in _KEPT_ARRIVALS else Via.DERIVED
    if not isinstance(submissions.submit_one(transaction, name, sent, via), submissions.Received):
        raise damaged(f'the projection of trial {earlier.id} of run "{source.name}" is impossible')
