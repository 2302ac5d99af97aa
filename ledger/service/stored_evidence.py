"""The evidence for warnings and tables, read from a ledger's log."""

from collections.abc import Iterable

from ..records.events import EventType
from ..records.runs import RegisteredSuite, Run
from ..records.strict_json import JsonObject
from ..records.studies import Study
from ..records.suites import Case
from ..records.witnessing import Cosigned
from ..runs import evidence, studies, witnessing
from ..runs.families import Families
from ..runs.projections import Projector
from ..runs.state import MemoryState
from ..store.contract import damaged
from . import scoring
from .transaction import Snapshot

_RECEIVED = EventType.RESPONSE_RECEIVED


class StoredEvidence(evidence.Evidence):
    """A process remembers what it has worked out, for as long as it has the ledger open."""

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot.memory.records)
        self._snapshot = snapshot

    def studies(self) -> Iterable[Study]:
        """Without their designs, which are long, and which no view of a run needs."""
        frozen = self._snapshot.log.find(None, EventType.STUDY_FROZEN)
        return (studies.of(entry.event(), {}) for entry in frozen)

    def report(self, run: Run) -> JsonObject:
        return evidence.stored_report(self._snapshot.event(run.report_seq or 0), self._snapshot.log)

    def cases(self, suite: RegisteredSuite) -> Iterable[Case]:
        return self._snapshot.cases(suite)

    def answered(self, run: Run) -> tuple[int, int]:
        log = self._snapshot.log
        first = next(log.find(run.name, _RECEIVED), None)
        last = next((each for each in log.backwards(run.name) if each.type == _RECEIVED), None)
        if not (first and last):
            raise damaged(f'the responses of run "{run.name}" are absent')
        return first.event().seq, last.event().seq

    def has_synthetic_response(self, run: Run) -> bool:
        # A report has counted them, which spares a search of the run's events.
        if run.report_seq is not None and (report := self.report(run)):
            return "synthetic_control" in report["provenance"]["flags"]
        found = self._snapshot.log.find(run.name, _RECEIVED, containing='"via":"synthetic"')
        return next(found, None) is not None

    def begun(self, run: Run) -> int | None:
        first = next(self._snapshot.log.find(run.name, *evidence.BEGINNINGS), None)
        return first.event().seq if first else None

    def cosigned(self, after: int) -> Iterable[Cosigned]:
        found = self._snapshot.log.find(None, EventType.CHECKPOINT_COSIGNED, after=after)
        return (witnessing.of(entry.event()) for entry in found)

    def provisional(self, run: Run) -> JsonObject | None:
        if not evidence.is_scorable(self._snapshot.state, run):
            return None
        # A view may ask this of many siblings, so the log is not searched beyond the seal.
        entries = self._snapshot.log.entries_of(run.name, run.plan.seq, run.last_seq)
        with scoring.replayed(self._snapshot, run, entries) as (state, _):
            return evidence.provisional(state, run)

    def reread(self, run: Run) -> evidence.Reread | None:
        snapshot = self._snapshot
        if not evidence.is_scorable(snapshot.state, run):
            return None
        with MemoryState() as state:
            projector, rereading = Projector(state), evidence.Rereading(state, run)
            for seq in (snapshot.suite_of(run).seq, run.plan.seq):
                projector.apply(snapshot.event(seq), snapshot.log)
            for entry in snapshot.log.entries_of(run.name, run.plan.seq + 1, run.last_seq):
                # Given no blobs, the projector spends no time on the plan's own rule.
                projector.apply(event := entry.event(), {})
                if event.type == _RECEIVED:
                    rereading.received(event, snapshot.log)
            return rereading.result(run)

    def values(self, run: Run, metric: str | None = None) -> evidence.Values | None:
        event = self._snapshot.event(run.report_seq or 0)
        return evidence.values(run, event, self._snapshot.log, metric)


def families_of(snapshot: Snapshot) -> Families:
    return Families(snapshot.state, StoredEvidence(snapshot))
