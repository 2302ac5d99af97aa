"""Scoring a run, and deriving one that is scored anew. The long work comes before the lock."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import zip_longest

from ..chain import blobs
from ..protocols import registry
from ..records import strict_json
from ..records.errors import Refused
from ..records.events import RUN_NAME, Draft, Event
from ..records.runs import CONVERSATION, Proposal, RegisteredSuite, Run, Submission, Trial, Via
from ..records.strict_json import Json, JsonObject
from ..records.suites import Case, Suite
from ..runs import collection, contents, corrections, gradings, lifecycle, scorecard
from ..runs.projections import Projector
from ..runs.state import MemoryState
from ..store.checking import differs
from ..store.contract import damaged
from . import freezing, submissions
from .transaction import Snapshot, Transaction

# These raise a flag in a report, which rescoring must not wash out.
_KEPT_ARRIVALS = (Via.MANUAL, Via.SYNTHETIC)


def conclusion(
    snapshot: Snapshot, name: str, rule: Callable[[Run], Draft], said: contents.Contents
) -> Callable[[Transaction], Event]:
    """The command that stores a report. It computes that again only if the run has moved on."""
    before = snapshot.run(name)
    rule(before)
    computed = results(snapshot, before)

    def command(transaction: Transaction) -> Event:
        run = transaction.run(name)
        draft = rule(run)
        current = computed if run.last_seq == before.last_seq else results(transaction, run)
        return transaction.record(draft, {**said, **current})

    return command


def results(snapshot: Snapshot, run: Run) -> dict[str, Iterable[bytes]]:
    """The `report` and `findings` blobs. They come of a full replay, never of the projections."""
    with replayed(snapshot, run) as (state, projector):
        folded = state.run(run.name)
        if projector.unjudged or projector.unread_calls or not (folded and folded.plan.terms):
            raise damaged(f'a blob of run "{run.name}" is absent')
        if folded != run:
            raise damaged(f'the projection of run "{run.name}" differs from its events')
        answered = sum(trial.response is not None for trial in state.trials[run.name].values())
        if answered != folded.valid + folded.invalid:
            raise damaged(f'a trial of run "{run.name}" took a second response')
        if any(
            a != b for a, b in zip_longest(state.calls(run.name), snapshot.state.calls(run.name))
        ):
            raise differs(f'the usage of run "{run.name}"')
        card = scorecard.of(state, folded)
        return {
            "report": blobs.split([card.report()]),
            "findings": freezing.Spool(blobs.pieces(card.findings())),
        }


@contextmanager
def replayed(snapshot: Snapshot, run: Run) -> Iterator[tuple[MemoryState, Projector]]:
    """The state that a run's own events and its suite come to."""
    registry.require(run.plan.protocol, run.plan.scorer)
    with MemoryState() as state:
        projector = Projector(state)
        projector.apply(snapshot.event(snapshot.suite_of(run).seq), snapshot.log)
        for entry in snapshot.state.entries_of(run):
            projector.apply(entry.event(), snapshot.log)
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


def derivation(
    snapshot: Snapshot,
    name: str,
    new_name: str,
    suite_id: str | None,
    intake: JsonObject | None,
    judge: JsonObject | None,
    random: Callable[[int], bytes],
) -> Callable[[Transaction], None]:
    """The command that plans, fills and seals a derived run at once, so nothing else gets in."""
    source = snapshot.run(name)
    plan, own = source.plan, snapshot.suite_of(source)
    suite = own if suite_id is None else snapshot.suite(suite_id)
    corrections.require_derivable(snapshot.state, source, suite)
    # A case whose input changed was never answered, so its trials stay missing.
    kept = {(case.id, case.digest) for case in snapshot.cases(suite)}
    unchanged = [case.id for case in snapshot.cases(own) if (case.id, case.digest) in kept]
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
    proposal = Proposal(
        new_name, plan.repetitions, plan.max_attempts, plan.timeout_seconds, True, terms, name
    )
    freeze = freezing.plan(snapshot, suite.id, proposal, {}, random)

    def command(transaction: Transaction) -> None:
        run, state = freeze(transaction), transaction.state
        for case_id in unchanged:
            for repetition in range(1, plan.repetitions + 1):
                earlier = state.trial_of_case(source, case_id, repetition)
                trial = state.trial_of_case(run, case_id, repetition)
                if earlier and trial:
                    _carry(transaction, source, earlier, new_name, trial.id)
        transaction.record(lifecycle.seal(transaction.run(new_name)))

    return command


def _has_a_judge(suite: RegisteredSuite) -> bool:
    metrics = suite.definition.manifest.get("metrics", ()) if suite.definition else ()
    return any(each["kind"] == "judge" for each in metrics)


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
        raise Refused(
            "not_derivable",
            f'The response to trial {earlier.id} of run "{source.name}" is redacted, '
            "so it cannot be judged again.",
        )
    roles = filter(event.blobs.__contains__, ("call", CONVERSATION))
    kept = {role: blobs.whole(log, event.blobs[role]) for role in roles}
    attachments = {role: content for role, content in kept.items() if content is not None}
    sent = Submission(body, trial_id, attempt=response.attempt, attachments=attachments)
    via = response.via if response.via in _KEPT_ARRIVALS else Via.DERIVED
    if not isinstance(submissions.submit_one(transaction, name, sent, via), submissions.Received):
        raise damaged(f'the projection of trial {earlier.id} of run "{source.name}" is impossible')
