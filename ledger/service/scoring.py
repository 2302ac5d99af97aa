"""Scoring a run, and deriving one that is scored anew. The long work comes before the lock."""

from collections.abc import Callable, Iterable

from ..chain import blobs
from ..protocols import registry
from ..records.errors import Refused
from ..records.events import Draft, Event
from ..records.runs import Run, Submission, Trial, Via
from ..records.strict_json import JsonObject
from ..runs import collection, contents, corrections, lifecycle, scorecard
from ..runs.planning import Proposal
from ..runs.projections import Projector
from ..runs.state import MemoryState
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
    registry.require(run.plan.protocol, run.plan.scorer)
    with MemoryState() as state:
        projector = Projector(state)
        projector.apply(snapshot.event(snapshot.suite_of(run).seq), snapshot.log)
        for entry in snapshot.state.entries_of(run):
            projector.apply(entry.event(), snapshot.log)
        folded = state.run(run.name)
        if projector.unjudged or projector.unread_calls or not (folded and folded.plan.terms):
            raise damaged(f'a blob of run "{run.name}" is absent')
        if folded != run:
            raise damaged(f'the projection of run "{run.name}" differs from its events')
        answered = sum(trial.response is not None for trial in state.trials[run.name].values())
        if answered != folded.valid + folded.invalid:
            raise damaged(f'a trial of run "{run.name}" took a second response')
        card = scorecard.of(state, folded)
        return {
            "report": blobs.split([card.report()]),
            "findings": freezing.Spool(blobs.pieces(card.findings())),
        }


def derivation(
    snapshot: Snapshot,
    name: str,
    new_name: str,
    suite_id: str | None,
    intake: JsonObject | None,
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
    call = blobs.whole(log, event.blobs["call"]) if "call" in event.blobs else None
    attachments = {} if call is None else {"call": call}
    sent = Submission(body, trial_id, attempt=response.attempt, attachments=attachments)
    via = response.via if response.via in _KEPT_ARRIVALS else Via.DERIVED
    if not isinstance(submissions.submit_one(transaction, name, sent, via), submissions.Received):
        raise damaged(f'the projection of trial {earlier.id} of run "{source.name}" is impossible')
