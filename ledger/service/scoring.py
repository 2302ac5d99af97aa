"""Computing a report. It is folded from events and blobs, so a damaged table cannot sway it."""

from collections.abc import Callable, Iterable

from ..chain import blobs
from ..records.events import Draft, Event
from ..records.runs import Run
from ..runs.contents import Contents
from ..runs.memory import MemoryState
from ..runs.planning import scorer_of
from ..runs.projections import Projector, suite_of
from ..runs.reports import Scorecard
from ..store.database import Snapshot
from ..store.log import damaged
from . import lookups
from .spool import Spool
from .transaction import Transaction


def conclusion(
    snapshot: Snapshot, name: str, rule: Callable[[Run], Draft], contents: Contents
) -> Callable[[Transaction], Event]:
    """The command that stores a report, computed before the lock. Only an open run can move on."""
    before = lookups.run(snapshot.state, name)
    rule(before)
    computed = results(snapshot, before)

    def command(transaction: Transaction) -> Event:
        run = lookups.run(transaction.state, name)
        draft = rule(run)
        moved = run.last_seq != before.last_seq
        current = results(transaction.snapshot, run) if moved else computed
        return transaction.record(draft, {**contents, **current})

    return command


def results(snapshot: Snapshot, run: Run) -> dict[str, Iterable[bytes]]:
    """The `report` and `findings` blobs."""
    log = snapshot.log
    scorer_of(run.plan)
    with MemoryState() as state:
        projector = Projector(state)
        projector.apply(log.row(suite_of(snapshot.state, run.plan.suite).seq).event(), log)
        for row in snapshot.events_of(run):
            projector.apply(row.event(), log)
        folded = state.run(run.name)
        if projector.unjudged or projector.unread_calls or not (folded and folded.plan.terms):
            raise damaged(f'a blob of run "{run.name}" is absent')
        if folded != run:
            raise damaged(f'the projection of run "{run.name}" differs from its events')
        answered = sum(trial.response is not None for trial in state.trials[run.name].values())
        if answered != folded.valid + folded.invalid:
            raise damaged(f'a trial of run "{run.name}" took a second response')
        scorecard = Scorecard(state, folded)
        return {
            "report": blobs.split([scorecard.report()]),
            "findings": Spool(blobs.pieces(scorecard.findings())),
        }
