"""Reading runs, trials and reports."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import zip_longest
from typing import TypeVar, cast, get_args

import orjson

from ..chain import blobs, events
from ..chain.notes import encode_base64
from ..protocols.presentation import with_floats
from ..records import limits
from ..records.access import Grant
from ..records.errors import InvalidInput, NotFound, quoted
from ..records.events import Event, EventType
from ..records.runs import RegisteredSuite, Run, RunState, Trial
from ..records.strict_json import JsonObject
from ..records.views import (
    EventPage,
    EventView,
    ResponsePage,
    RunPage,
    RunView,
    StoredResponse,
    SuiteListing,
    SuitePage,
    SuiteView,
    TokenView,
    TrialPage,
    TrialState,
    TrialView,
)
from ..runs import collection, context, corrections, lifecycle
from ..runs.projections import suite_of
from ..store.database import Snapshot
from ..store.log import Row, damaged
from .arguments import code, within

T = TypeVar("T")


def page(
    items: Iterable[T], limit: int, weigh: Callable[[T], int] = lambda _: 0
) -> tuple[list[T], bool]:
    """The first items, up to a count and a weight in bytes, and whether more follow."""
    within("limit", limit, 1, limits.PAGE_ITEMS)
    taken: list[T] = []
    weight = 0
    for item in items:
        if len(taken) == limit or weight > limits.PAGE_BYTES:
            return taken, True
        taken.append(item)
        weight += weigh(item)
    return taken, False


def of_suite(suite: RegisteredSuite) -> SuiteView:
    known = suite.definition
    return {
        "id": suite.id,
        "name": known.name if known else "",
        "version": known.version if known else "",
        "protocol": suite.protocol,
        "cases": suite.cases,
    }


def of_run(snapshot: Snapshot, run: Run, trusted: bool) -> RunView:
    plan = snapshot.witness.counts(run).plan
    view: RunView = {
        "run": run.name,
        "state": run.state.value,
        "protocol": plan.protocol,
        "suite": of_suite(suite_of(snapshot.state, plan.suite)),
        "candidate": plan.term("candidate"),
        "retrospective": plan.retrospective,
        "retracted": run.retracted,
        "plan": {
            "seq": plan.seq,
            "hash": plan.hash,
            "time": plan.time,
            "scorer": plan.scorer,
            "repetitions": plan.repetitions,
            "max_attempts": plan.max_attempts,
            "timeout_seconds": plan.timeout_seconds,
            "settings": deepcopy(plan.term("settings") or {}),
            "intake": deepcopy(plan.term("intake")),
            "split": plan.term("split"),
            "gate": deepcopy(plan.term("gate")),
            "derived_from": plan.derived_from,
        },
        "planned_trials": run.planned,
        "status_counts": context.counts(run),
        "rejections": run.rejections + run.later_rejections,
    }
    if trusted and run.headline is not None:
        view["headline"] = context.headline(run)
    return view


def suites(snapshot: Snapshot, after: int, limit: int) -> SuitePage:
    state = snapshot.state
    taken, more = page(state.suites_after(after), limit)
    listed: list[SuiteListing] = []
    for suite in taken:
        affected = state.runs_on(each.id for each in corrections.corrected(state, suite))
        listed.append(
            {
                **of_suite(suite),
                "corrects": deepcopy(corrections.statement(suite)),
                "corrected_by": context.corrected_by(state, suite),
                "runs": [run.name for run in state.runs_on([suite.id])],
                "affected_runs": [run.name for run in affected],
            }
        )
    return {"suites": listed, "next": taken[-1].seq if more else None}


def runs(
    snapshot: Snapshot, wanted: Mapping[str, str | None], after: int, limit: int, trusted: bool
) -> RunPage:
    """A suite may be `wanted` by its id or its name."""
    if (state := wanted["state"]) is not None:
        code(RunState, "state", state)

    def matches(run: Run) -> bool:
        plan = run.plan
        own = {
            "run": run.name,
            "state": run.state,
            "protocol": plan.protocol,
            "candidate": plan.term("candidate"),
        }
        return all(wanted[name] in (None, value) for name, value in own.items()) and (
            wanted["suite"] in (None, plan.suite)
            or wanted["suite"] == of_suite(suite_of(snapshot.state, plan.suite))["name"]
        )

    visible = filter(matches, snapshot.state.runs_after(after))
    taken, more = page(visible, limit)
    listed = [of_run(snapshot, run, trusted) for run in taken]
    return {"runs": listed, "next": taken[-1].plan.seq if more else None}


def blob(snapshot: Snapshot, blob_id: str) -> bytes:
    if not (events.HASH.fullmatch(blob_id) and blob_id in snapshot.log):
        raise NotFound("unknown_blob", f"No blob {quoted(blob_id)}. It may be redacted.")
    return snapshot.log[blob_id]


def event_page(snapshot: Snapshot, run: Run | None, after: int | None, limit: int) -> EventPage:
    log = snapshot.log
    rows = log.rows(after) if run is None else snapshot.events_of(run, after)
    taken, more = page(rows, limit, lambda row: len(row.body or b""))
    listed = list(map(of_event, taken))
    if run is None:
        first = 0 if after is None else max(after + 1, 0)
        expected = range(first, first + len(taken) if more else log.size())
        for seq, row in zip_longest(expected, taken):
            if row is None or row.seq != seq:
                raise damaged(f"event {row.seq if seq is None else seq} is out of its place")
    return {"events": listed, "next": taken[-1].seq if more else None}


def of_event(row: Row) -> EventView:
    return cast(EventView, {"hash": row.event().hash, **events.parse(row.body)})


def of_grant(grant: Grant) -> TokenView:
    return {
        "id": grant.id,
        "role": grant.role.value,
        "run": grant.run,
        "expires": grant.expires,
        "revoked": grant.revoked,
    }


def trial_state(run: Run, trial: Trial, now: str) -> TrialState:
    if trial.response:
        return trial.response.status.value
    if run.is_open and trial.running and now < trial.running.until:
        return "claimed"
    if not run.is_open or trial.too_large or collection.is_exhausted(run, trial):
        return "missing"
    return "open"


def trials(
    snapshot: Snapshot,
    run: Run,
    after: str,
    limit: int,
    wanted: str | None,
    now: str,
    with_cases: bool,
) -> TrialPage:
    if wanted not in (None, *get_args(TrialState)):
        states = ", ".join(get_args(TrialState))
        raise InvalidInput("invalid_field", f"state: {quoted(wanted)} is not one of {states}.")
    state = snapshot.state
    suite = suite_of(state, run.plan.suite)
    answered = None if wanted is None else wanted in ("valid", "invalid")
    found = (
        (trial, state.input(suite, trial.case) or b"null")
        for trial in state.trials_after(run, after, answered)
        if wanted in (None, trial_state(run, trial, now))
    )
    taken, more = page(found, limit, lambda item: len(item[1]))
    views: list[TrialView] = []
    for trial, case_input in taken:
        snapshot.witness.place(run, trial)
        snapshot.witness.response(run, trial)
        view: TrialView = {
            "trial": trial.id,
            "input": json.loads(case_input),
            "state": trial_state(run, trial, now),
            "attempts": len(trial.attempts),
        }
        if with_cases:
            view["case"] = state.case_id(suite, trial.case)
            view["repetition"] = trial.repetition
        views.append(view)
    # Definitions and plans are cached, so a caller must not be able to change them.
    known = suite.definition
    return {
        "prompt": known.prompt if known else "",
        "schema": deepcopy(known.schema) if known else None,
        "labels": deepcopy(known.manifest.get("labels")) if known else None,
        "settings": deepcopy(run.settings or run.plan.term("settings") or {}),
        "trials": views,
        "next": views[-1]["trial"] if more else None,
    }


def responses(snapshot: Snapshot, run: Run, after: str, limit: int) -> ResponsePage:
    lifecycle.require(run, "show responses", RunState.SEALED, *lifecycle.CONCLUDED)

    def stored() -> Iterator[StoredResponse]:
        for trial in snapshot.state.trials_after(run, after, answered=True):
            snapshot.witness.response(run, trial)
            event = snapshot.log.row(trial.response.seq if trial.response else -1).event()
            body = blobs.whole(snapshot.log, event.blobs["response"])
            if body is None:
                require_redacted(snapshot, run, event)
            encoded = None if body is None else encode_base64(body)
            yield {"trial": event.data["trial"], "seq": event.seq, "base64": encoded}

    taken, more = page(stored(), limit, lambda response: len(response["base64"] or ""))
    return {"responses": taken, "next": taken[-1]["trial"] if more else None}


def require_redacted(snapshot: Snapshot, run: Run, event: Event) -> None:
    """A response that is lost must not pass for one that was redacted."""
    redactions = snapshot.state.remarks(run.name, EventType.BLOB_REDACTED)
    if not any((r.data["event"], r.data["role"]) == (event.seq, "response") for r in redactions):
        raise damaged(f"the response of event {event.seq} is absent, and was not redacted")


def report(snapshot: Snapshot, run: Run, with_trials: bool) -> JsonObject:
    log, event = snapshot.log, conclusion(snapshot, run)
    view: JsonObject = orjson.loads(b"".join(blobs.lines(log, event.blobs["report"])))
    view["context"] = context.context(snapshot.state, run, log.size())
    if with_trials:
        view["trials"] = list(map(orjson.loads, blobs.lines(log, event.blobs["findings"])))
    return with_floats(run.plan.protocol, run.plan.scorer, view)


def conclusion(snapshot: Snapshot, run: Run) -> Event:
    """The event that holds the run's report."""
    lifecycle.require(run, "be reported", *lifecycle.CONCLUDED)
    event = snapshot.log.row(run.report_seq or 0).event()
    if event.run != run.name or event.type not in (EventType.RUN_SCORED, EventType.RUN_ABANDONED):
        raise damaged(f'the projection of run "{run.name}" points to the wrong report')
    return event
