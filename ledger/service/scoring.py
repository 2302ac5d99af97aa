"""Scoring a run, and putting its responses to a grader. The long work comes before the lock."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import zip_longest

from ..chain import blobs
from ..protocols import registry
from ..records import strict_json
from ..records.errors import Refused
from ..records.events import RUN_NAME, Draft
from ..records.ordering import STAGE_ITEMS, slices
from ..records.runs import Proposal, Run, Trial
from ..records.strict_json import Json
from ..records.suites import Case, Suite
from ..runs import contents, gradings, lifecycle, scorecard
from ..runs.projections import Projector
from ..runs.state import MemoryState
from ..store.checking import differs
from ..store.contract import Entry, damaged
from . import stepping
from .fetching import Fetched
from .stepping import Prepared
from .transaction import Snapshot, Spool, Transaction


def conclusion(
    snapshot: Snapshot, name: str, rule: Callable[[Run], Draft], said: contents.Contents
) -> Prepared[bool]:
    """The command that stores a report, and says whether it did.

    If the run has moved on, it computes that again. For a large run that would take too long, and
    so would any later try while responses keep coming. So it seals the run instead.
    """
    before = snapshot.run(name)
    rule(before)
    computed = results(snapshot, before)
    definition = snapshot.suite_of(before).definition
    metrics = definition.manifest.get("metrics", ()) if definition else ()
    ahead = stepping.ahead(before.planned * max(1, len(metrics)), computed["findings"])

    def command(transaction: Transaction) -> bool:
        run = transaction.run(name)
        draft, current = rule(run), computed
        if run.last_seq != before.last_seq:
            if ahead:
                if run.is_open:
                    transaction.record(lifecycle.seal(run))
                return False
            current = results(transaction, run)
        transaction.record(draft, {**said, **current})
        return True

    return Prepared(command, ahead)


def results(snapshot: Snapshot, run: Run) -> dict[str, Spool]:
    """The `report` and `findings` blobs. They come of a full replay, never of the projections."""
    with replayed(snapshot, run) as (state, projector):
        folded = state.run(run.name)
        if projector.unjudged or projector.unread_calls or not (folded and folded.plan.terms):
            raise damaged(f'a blob of run "{run.name}" is absent')
        if folded != run:
            raise damaged(f'the projection of run "{run.name}" differs from its events')
        answered = sum(trial.response is not None for trial in state.trials[run.name].examples)
        if answered != folded.valid + folded.invalid:
            raise damaged(f'a trial of run "{run.name}" took a second response')
        if any(
            a != b for a, b in zip_longest(state.calls(run.name), snapshot.state.calls(run.name))
        ):
            raise differs(f'the usage of run "{run.name}"')
        card = scorecard.of(state, folded)
        return {
            "report": Spool(blobs.pieces([card.report()])),
            "findings": Spool(blobs.pieces(card.findings())),
        }


@contextmanager
def replayed(
    snapshot: Snapshot, run: Run, entries: Iterator[Entry] | None = None
) -> Iterator[tuple[MemoryState, Projector]]:
    """The state that a run's suite and own events come to: all of them, or these `entries`."""
    registry.require(run.plan.protocol, run.plan.scorer)
    with MemoryState() as state:
        projector = Projector(state)
        projector.apply(snapshot.event(snapshot.suite_of(run).seq), snapshot.log)
        for some in slices(entries or snapshot.state.entries_of(run), STAGE_ITEMS):
            events = list(map(Entry.event, some))
            projector.apply_all(events, Fetched(snapshot.log, events))
        yield state, projector


def grading_suite(snapshot: Snapshot, run: Run, metric: str) -> Suite:
    """The suite that puts each of a run's valid responses to the grader of one metric."""
    with replayed(snapshot, run) as (state, projector):
        prepared = projector.intake.prepared(state, run.plan)
        if projector.unjudged or prepared is None:
            why = f'Run "{run.name}" cannot be graded, since a response or its inputs are redacted.'
            raise Refused("not_gradable", why)
        (judge, suite), card = prepared, scorecard.of(state, run)
        suites = card.protocol.grading_suites(card.definition, run.plan, card.outcomes)
        definition, cases = next(s for s in suites if s[0].manifest["grades"]["metric"] == metric)

        def question(trial: Trial, case: Case) -> Json:
            if not (case.split and trial.response):
                return trial.id
            body = blobs.whole(snapshot.log, snapshot.event(trial.response.seq).blobs["response"])
            case_input = strict_json.loads(state.input(suite, trial.case) or b"null")
            return judge.question(metric, body or b"", case_input, card.cases[trial.case])

        inputs = list(map(strict_json.dumps, map(question, card.trials, cases)))
    return Suite(definition, cases, inputs)


def grading_plan(snapshot: Snapshot, run: Run, metric: str, suite: Suite) -> Proposal:
    """The plan of a grading run. It is named RUN.METRIC, unless that is too long or taken."""
    name = f"{run.name}.{re.sub('[^A-Za-z0-9_-]', '-', metric)}"
    if not RUN_NAME.fullmatch(name) or snapshot.state.run(name):
        name = f"{name[:55]}.{gradings.awaited(run)[metric][:8]}"
    plan, terms = run.plan, gradings.terms(suite.definition)
    allowed = suite.definition.manifest["metric"].get("timeout", 0)
    seconds = max(plan.timeout_seconds, 60 + int(allowed))
    return Proposal(name, 1, plan.max_attempts, seconds, False, terms)
