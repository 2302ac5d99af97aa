"""Verifying a ledger folder: replay, and then the database around the log. Nothing is written."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain
from os import PathLike
from pathlib import Path

from .. import migrations
from ..audit import bundle
from ..audit.anchors import Anchor
from ..audit.verdict import Failure, Verdict, counted
from ..audit.verify import Receipts, verify
from ..chain import events, merkle
from ..chain.blobs import SALT_BYTES, Blobs
from ..chain.checkpoints import Checkpoint
from ..chain.notes import VerifierKey
from ..records import limits
from ..records.errors import IntegrityError, LedgerError, NotFound, Unavailable, quoted
from ..records.events import Event
from ..store import schema
from ..store.database import DATABASE, Snapshot, Store
from ..store.log import Log, damaged
from . import folder, rebuilding

_KEPT_IN_MEMORY = 16


def verify_ledger(
    path: str | PathLike[str],
    *,
    key: str | None = None,
    checkpoints: Iterable[Anchor] = (),
    receipts: Receipts | None = None,
) -> Verdict:
    where = Path(path)
    trusted = None if key is None else VerifierKey.parse(key)
    verdict = Verdict()
    try:
        with closing(_unmigrated(where)) as store, ExitStack() as reading:
            # Under the lock, the checkpoint file and the view are of the same moment.
            with ExitStack() as moment:
                if (where / "lock").exists():
                    with suppress(Unavailable):
                        moment.enter_context(store.locked())
                note = folder.read_checkpoint(where)
                snapshot = reading.enter_context(store.read())
                ahead = snapshot.migrations_applied() - len(migrations.scripts())
            if ahead > 0:
                _require_readable(store, snapshot.log)
            source = FolderSource(snapshot.log, note)
            verdict = verify(source, trusted, checkpoints, receipts)
            _check_database(snapshot, verdict, is_current=not ahead)
            if not verdict.failures:
                _check_coverage(where, source.note, verdict)
    except IntegrityError as error:
        verdict.failures.append(Failure(None, error.code, error.message))
    except UnicodeDecodeError:
        # The driver fails so when SQLite's complaint quotes a damaged schema.
        verdict.failures.append(Failure(None, "damaged_page", "The database's schema is damaged."))
    return verdict


def _unmigrated(where: Path) -> Store:
    """Opening a ledger in the usual way may migrate it, or refuse before its log is read."""
    if not (where / DATABASE).is_file():
        raise NotFound("no_ledger", f"There is no ledger in {where}.")
    return Store(where, folder.WAIT_SECONDS)


def _require_readable(store: Store, log: Log) -> None:
    try:
        with store.translating():
            log.last()
            log.count_blobs()
    except IntegrityError:
        raise schema.newer() from None


class FolderSource:
    is_live = True

    def __init__(self, log: Log, note: str) -> None:
        self._log = log
        self._held = 0
        self.note: str | None = note
        try:
            Checkpoint.unverified(note)
        except IntegrityError:
            self.note = None

    def events(self) -> Iterator[bytes]:
        """The columns beside an event's bytes are checked once those bytes have passed."""
        tree = merkle.Frontier()
        for row in self._log.rows():
            if not (row.subtrees and row.body) or row.subtrees[:32] != merkle.leaf_hash(row.body):
                raise IntegrityError("wrong_hash", "Its bytes do not match its stored hash.")
            seq, fields = tree.size, events.parse(row.body)
            subtrees = b"".join(tree.append(row.subtrees[:32]))
            stored = (row.seq, row.type, row.run, row.subtrees)
            expected = (seq, fields.get("type"), fields.get("run"), subtrees)
            if fields.get("seq") == seq and stored != expected:
                raise IntegrityError("wrong_row", "Its row, or its part of the tree, was changed.")
            yield row.body

    def reaching_back(self) -> Iterator[bytes]:
        return (row.body for row in chain(*map(self._log.mentioning, bundle.REACHING_BACK)))

    def blobs_of(self, event: Event) -> Blobs:
        log = self._log
        ids = [each for each in bundle.blob_order(event) if each in log]
        self._held += len(ids)
        if len(ids) <= _KEPT_IN_MEMORY:
            return {each: self._blob(each) for each in ids}
        for each in ids:
            self._blob(each)
        return log

    def _blob(self, blob_id: str) -> bytes:
        try:
            blob = self._log[blob_id]
        except TypeError:
            blob = b""
        if not SALT_BYTES <= len(blob) <= SALT_BYTES + limits.BLOB_BYTES:
            raise damaged(f"blob {blob_id} has an impossible length")
        return blob

    def finish(self, first_gap: int | None) -> tuple[int | None, str] | None:
        stored = self._log.count_blobs()
        if stored == self._held:
            return None
        return None, f"The database has {counted(stored, 'blob')}, but events name {self._held:,}."


def _check_database(snapshot: Snapshot, verdict: Verdict, is_current: bool) -> None:
    replayed = not verdict.failures
    found = [("damaged_page", f"The database is damaged: {p}") for p in snapshot.damaged_pages()]
    if is_current and (altered := ", ".join(map(quoted, snapshot.altered_guards()))):
        found.append(("guards_altered", f"Triggers were dropped, added or changed: {altered}."))
    verdict.failures += [Failure(None, *each) for each in found]
    if not replayed:
        return
    if not (is_current and verdict.all_known):
        verdict.unchecked.append(
            "Another version wrote this database, so its projections were not compared with a "
            "rebuild."
        )
        return
    differences = _differences(snapshot)
    for difference in differences:
        why = (
            f"A projection is not what the events give: {difference}. Run: evidence-ledger rebuild"
        )
        verdict.failures.append(Failure(None, "wrong_projection", why))
    if not differences:
        verdict.confirmed.append("projections: equal to a rebuild")


def _differences(snapshot: Snapshot) -> list[str]:
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(folder.create_store(Path(scratch))) as store,
        store.locked(),
        store.write() as rebuilt,
    ):
        rebuilding.project(snapshot.log, rebuilt.state)
        return list(snapshot.differences(rebuilt))


def _check_coverage(where: Path, note: str | None, verdict: Verdict) -> None:
    """A crash between a commit and its signature leaves events that the next write signs."""
    if note is None:
        verdict.unchecked.append(
            "The checkpoint file is absent or torn, so no signature was checked. "
            "To write it again: evidence-ledger checkpoint"
        )
    elif unsigned := verdict.events - Checkpoint.unverified(note).size:
        remarks = verdict.notes if _holds_key(where, verdict.vkey) else verdict.unchecked
        remarks.append(f"No checkpoint covers the last {counted(unsigned, 'event')} yet.")


def _holds_key(where: Path, vkey: str | None) -> bool:
    """Anyone could add events, and beside them some file that is merely named like the key."""
    try:
        folder.read_signer(where, VerifierKey.parse(vkey or ""))
    except (LedgerError, OSError):
        return False
    return True
