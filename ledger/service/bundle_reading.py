"""A verified bundle as a ledger that can only be read."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ..audit import statements
from ..audit.bundle import Bundle, require_like_one
from ..audit.verdict import Failure, Replayed, Verdict, counted
from ..audit.verify import verify
from ..chain import blobs
from ..chain.checkpoints import Checkpoint
from ..chain.notes import VerifierKey
from ..records.access import Grant, Role
from ..records.errors import Fault, IntegrityError, NotFound
from ..records.publications import STATEMENT_SUFFIX
from ..records.runs import RegisteredSuite, Run
from ..runs.state import Overlap
from ..store.checking import CheckedState, Memory
from ..store.contract import Session, newer
from ..store.key_file import KeyFile
from ..store.sqlite.scratch import ScratchStore
from . import commands, extending, history, opening
from .transaction import Snapshot, Storage

_READER = Grant("reader", Role.AUDITOR, None, None)
_ASK = (
    "Ask the ledger's operator for a bundle that holds it. For the claimed figures of a published "
    f"one, put its {STATEMENT_SUFFIX} file beside it, and give `report` no --format."
)


@dataclass(frozen=True, slots=True)
class BundleStorage(Storage):
    """What a bundle holds, with the verdict on it."""

    verdict: Verdict = field(kw_only=True)

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        try:
            with self.store.read() as session:
                yield _BundleSnapshot(session, self.memory)
        except IntegrityError as error:
            # All that is here was verified, so what looks like damage is a blob that is not here.
            if error.code != "ledger_damaged" or not self.verdict.absent:
                raise
            raise NotFound("withheld", f"The bundle withholds a part of this. {_ASK}") from None

    def verified(self) -> Verdict:
        return self.verdict

    def unchecked(self, run: str | None) -> list[str]:
        own = next((each for each in self.verdict.runs if each.run == run), None)
        if own is None:
            return [*self.verdict.unchecked]
        report = {
            Replayed.NOT_CHECKED: ["Its report was NOT recomputed: the figures are only claimed."],
            Replayed.IN_PART: ["Its report was recomputed with some of it taken on trust."],
        }
        of_run = " ".join([*report.get(own.report, ()), *own.unchecked])
        return [f"In this run: {of_run}"] * bool(of_run) + self.verdict.unchecked


def open_bundle(path: Path, key: str, token: str | None) -> BundleStorage:
    """Verify a bundle and load it. It raises unless nothing wrong is found."""
    trusted = VerifierKey.parse(key)
    require_like_one(path)
    with Bundle(path) as bundle, ExitStack() as on_failure:
        verdict = verify(bundle, trusted, (), None)
        statements.check(path, verdict)
        if verdict.failures:
            why = f"{path} fails verification, so none of it is shown."
            raise IntegrityError(verdict.failures[0].code, why, map(_fault, verdict.failures))
        if not (verdict.all_known and verdict.events):
            raise newer()
        store = ScratchStore(str(path), bundle.note)
        on_failure.callback(store.close)
        with store.filling() as session:
            bundle.rewind()
            _fill(session, bundle, verdict)
            if token is not None:
                session.state.put_grant(_READER)
                session.log.add_secret(commands.digest(token), _READER.id)
            first = opening.first_key(session.log)
        on_failure.pop_all()
    # A bundle is a file, so no key can be at this path.
    return BundleStorage(store, first, KeyFile(path / opening.KEY), verdict=verdict)


def _fault(failure: Failure) -> Fault:
    return Fault("FAILED" + f" at event {failure.seq}" * (failure.seq is not None), failure.message)


def _fill(session: Session, bundle: Bundle, verdict: Verdict) -> None:
    history.append(session, bundle)
    log, state, signed = session.log, session.state, Checkpoint.unverified(bundle.note)
    if log.size() != signed.size or not extending.extends(log, signed):
        raise IntegrityError("wrong_root", "The bundle changed while it was being read.")
    for each in verdict.runs:
        # Replay can tell that reserves opened, even where the list of trials is withheld.
        if run := state.run(each.run):
            state.put_run(run._replace(planned=each.planned_trials))


class _VerifiedState(CheckedState):
    """Projections just made from verified events, without the checks that need every blob."""

    def _check_run(self, name: str, run: Run | None) -> None:
        pass

    def _true_suite(self, suite: RegisteredSuite) -> RegisteredSuite:
        return suite

    def check_counts(self, run: Run) -> None:
        pass

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        return self._stored.overlaps(suite)

    def grant(self, token_id: str) -> Grant | None:
        return self._stored.grant(token_id) if token_id == _READER.id else super().grant(token_id)


class _BundleSnapshot(Snapshot):
    """A withheld run is listed, also as a sibling, but cannot be opened."""

    def __init__(self, session: Session, memory: Memory) -> None:
        super().__init__(session, memory)
        self.state = _VerifiedState(session, memory, is_writing=False)

    def run(self, name: str) -> Run:
        run = super().run(name)
        report = () if run.report_seq is None else self.event(run.report_seq).blobs["report"]
        if run.plan.terms and self.suite_of(run).definition and blobs.holds(self.log, report):
            return run
        raise NotFound(
            "withheld",
            f'The bundle withholds run "{name}". It shows only that the run is {run.state.value}, '
            f"with {counted(run.planned, 'planned trial')}: {run.valid:,} valid, "
            f"{run.invalid:,} invalid, {run.missing:,} missing. {_ASK}",
        )
