"""A derived run: another run's responses, under corrected references or another intake rule."""

from collections.abc import Callable

from ..chain import blobs
from ..records.errors import Refused
from ..records.runs import RegisteredSuite, Run, Submission, Trial, Via
from ..records.strict_json import JsonObject
from ..runs import collection, contents, corrections, lifecycle
from ..runs.planning import Proposal
from ..runs.projections import suite_of
from ..store.database import Snapshot
from ..store.log import Log, damaged
from . import freezing, lookups, submissions
from .transaction import Transaction

# These raise a flag in a report, which rescoring must not wash out.
_KEPT_ARRIVALS = (Via.MANUAL, Via.SYNTHETIC)


def derivation(
    snapshot: Snapshot,
    name: str,
    new_name: str,
    suite_id: str | None,
    intake: JsonObject | None,
    random: Callable[[int], bytes],
) -> Callable[[Transaction], None]:
    """The command that plans, fills and seals the run at once, so that nothing else gets in."""
    source = lookups.run(snapshot.state, name)
    own = suite_of(snapshot.state, source.plan.suite)
    suite = own if suite_id is None else lookups.suite(snapshot.state, suite_id)
    corrections.require_derivable(snapshot.state, source, suite)
    unchanged = _unchanged_cases(snapshot.log, own, suite)
    plan = source.plan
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
    proposal = Proposal(
        new_name,
        plan.repetitions,
        plan.max_attempts,
        plan.timeout_seconds,
        True,
        {key: value for key, value in terms.items() if value is not None},
        derived_from=name,
    )
    freeze = freezing.plan(snapshot, suite.id, proposal, {}, random)

    def command(transaction: Transaction) -> None:
        run = freeze(transaction)
        state = transaction.state
        for case_id in unchanged:
            for repetition in range(1, plan.repetitions + 1):
                earlier = state.trial_of_case(source, case_id, repetition)
                trial = state.trial_of_case(run, case_id, repetition)
                if earlier and trial:
                    _carry(transaction, source, earlier, new_name, trial.id)
        transaction.record(lifecycle.seal(lookups.run(state, new_name)))

    return command


def _unchanged_cases(log: Log, own: RegisteredSuite, suite: RegisteredSuite) -> list[str]:
    """A case whose input changed was never answered, so its trials stay missing."""
    kept = {(case.id, case.digest) for case in contents.cases_of(log.row(suite.seq).event(), log)}
    earlier = contents.cases_of(log.row(own.seq).event(), log)
    unchanged = [case.id for case in earlier if (case.id, case.digest) in kept]
    if not unchanged:
        raise Refused("different_cases", "The corrected suite keeps no case with its input.")
    return unchanged


def _carry(transaction: Transaction, source: Run, earlier: Trial, name: str, trial_id: str) -> None:
    """Attempts come along, so that retries and causes stay in sight."""
    state, actor, now = transaction.state, transaction.actor, transaction.now
    for attempt in earlier.attempts:
        run = lookups.run(state, name)
        trial = lookups.trial(state, run, trial_id)
        if attempt.cause is None:
            transaction.record(collection.start(run, trial, actor, None, now)[-1])
        elif draft := collection.fail(run, trial, actor, now, attempt.cause, None):
            transaction.record(draft)
    if (response := earlier.response) is None:
        return
    event = transaction.log.row(response.seq).event()
    body = blobs.whole(transaction.log, event.blobs["response"])
    if body is None:
        raise Refused(
            "not_derivable",
            f'The response to trial {earlier.id} of run "{source.name}" is redacted, '
            "so it cannot be judged again.",
        )
    call = blobs.whole(transaction.log, event.blobs["call"]) if "call" in event.blobs else None
    attachments = {} if call is None else {"call": call}
    sent = Submission(body, trial_id, attempt=response.attempt, attachments=attachments)
    via = response.via if response.via in _KEPT_ARRIVALS else Via.DERIVED
    (verdict,) = submissions.submit(transaction, name, [sent], via)
    if not isinstance(verdict, submissions.Received):
        raise damaged(f'the projection of trial {earlier.id} of run "{source.name}" is impossible')
