"""Connections and transactions. The driver's errors stop here."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

from .. import migrations
from ..records.errors import IntegrityError, InvalidInput, LedgerError, Unavailable, quoted
from ..records.runs import Run
from . import lock, schema
from .checked import CheckedState, ShownState
from .log import Log, Row, damaged
from .state import SqlState
from .witness import Memory, Witness

DATABASE = "ledger.db"
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)
_CANNOT_WRITE = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_NOMEM,
)


class Snapshot:
    """The log and the projections, within one transaction."""

    def __init__(
        self, connection: sqlite3.Connection, memory: Memory, kind: type[CheckedState]
    ) -> None:
        self._connection = connection
        self.log = Log(connection)
        self.witness = Witness(connection, memory)
        self.state: SqlState = kind(connection, self.witness)

    def flush(self) -> None:
        self.log.flush()
        self.state.flush()

    def events_of(self, run: Run, after: int | None = None) -> Iterator[Row]:
        self.log.flush()
        return self.witness.events(run, after)

    def reset_projections(self) -> None:
        schema.reset(self._connection)
        self.state = SqlState(self._connection)

    def migrations_applied(self) -> int:
        """Even where that is more than this version knows."""
        return schema.applied(self._connection)

    def altered_guards(self) -> list[str]:
        return schema.altered_guards(self._connection)

    def damaged_pages(self) -> list[str]:
        found = [row[0] for row in self._connection.execute("PRAGMA integrity_check(5)")]
        return [] if found == ["ok"] else found

    def differences(self, rebuilt: "Snapshot") -> Iterator[str]:
        """For each projection table that differs from `rebuilt`'s, where it first does."""
        rebuilt.flush()
        for table in schema.projection_tables():
            columns = rebuilt._connection.execute(f"PRAGMA table_info({table})").fetchall()
            key = ", ".join(c[1] for c in sorted(columns, key=lambda c: c[5]) if c[5])
            sql = f"SELECT * FROM {table} ORDER BY {key}"
            try:
                pairs = zip_longest(self._connection.execute(sql), rebuilt._connection.execute(sql))
                for live, expected in pairs:
                    if live != expected:
                        row = (expected or live)[:2]
                        yield f"the table {table} differs at the row {quoted(row)}"
                        break
            except sqlite3.DatabaseError as error:
                yield f"the table {table} cannot be read ({error})"


class Store:
    """One ledger's database. It is safe to share between threads."""

    def __init__(self, folder: Path, wait: float) -> None:
        self.folder = folder
        self._path = folder / DATABASE
        self._wait = wait
        self._idle: list[sqlite3.Connection] = []
        self._writer: sqlite3.Connection | None = None
        self._memory = Memory()

    @property
    def is_writable(self) -> bool:
        return os.access(self.folder, os.W_OK)

    def migrate(self, new: bool = False) -> None:
        """Unless it is `new`, a database that was never a ledger is left as it is."""
        with self.read() as snapshot:
            version = snapshot.migrations_applied()
        if version > len(migrations.scripts()):
            raise schema.newer()
        if version == len(migrations.scripts()):
            return
        if version < 1 and not new:
            raise IntegrityError(
                "ledger_damaged", f"{self._path} is empty, or is not the database of a ledger."
            )
        with self.locked(), closing(self._connect()) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
            schema.migrate(connection)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if self._writer:
            self._writer.close()
            self._writer = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self.translating(), lock.locked(self.folder / "lock", self._wait):
            yield

    @contextmanager
    def read(self) -> Iterator[Snapshot]:
        """A consistent view, which blocks no writer."""
        with self.translating():
            try:
                connection, is_kept = self._idle.pop(), True
            except IndexError:
                # One opened on a read-only folder would go stale, or keep writers out, later on.
                is_kept = self.is_writable
                connection = self._connect()
                connection.execute("PRAGMA query_only = ON")
            connection.execute("BEGIN")
            try:
                yield Snapshot(connection, self._memory, ShownState)
            except BaseException:
                # The traceback may hold an unfinished cursor, which would pin an old view.
                connection.close()
                raise
            connection.rollback()
            if is_kept:
                self._idle.append(connection)
            else:
                connection.close()

    @contextmanager
    def write(self) -> Iterator[Snapshot]:
        """One durable transaction. The caller holds the lock."""
        is_first = self._writer is None
        connection = self._writer = self._writer or self._connect()
        try:
            if is_first:
                # The index of blob ids outgrows the default of 2 MB, and batches then thrash it.
                connection.execute("PRAGMA cache_size = -65536")
                self._settle(connection)
            connection.execute("BEGIN IMMEDIATE")
            snapshot = Snapshot(connection, self._memory, CheckedState)
            yield snapshot
            snapshot.flush()
            connection.commit()
        except BaseException:
            self._writer = None
            # Closing alone keeps SQLite's lock for as long as a traceback holds a cursor.
            with suppress(sqlite3.Error):
                connection.rollback()
            connection.close()
            raise

    def scrub(self) -> None:
        """Rewrite the file and empty the WAL, so that no copy of a deleted row is left."""
        with self.locked(), closing(self._connect()) as connection:
            connection.execute("VACUUM")
            if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise Unavailable(
                    "erasure_pending",
                    "The redaction is recorded, but a long read keeps the old bytes on disk. "
                    "Run the same command again when that is over.",
                )

    def copy_to(self, folder: Path) -> None:
        """A consistent copy of the database, made while others write."""
        with self.translating(), closing(self._connect()) as source:
            source.execute("VACUUM INTO ?", (str(folder / DATABASE),))
            with closing(sqlite3.connect(folder / DATABASE)) as copy:
                copy.execute("PRAGMA journal_mode = WAL")

    def translating(self) -> AbstractContextManager[None]:
        return _Translating(self)

    def _settle(self, connection: sqlite3.Connection) -> None:
        """Make what is already in the WAL durable, before anything is signed.

        Recovery accepts a commit that was written but never flushed. The same bytes sent again
        would then get a receipt with no write, and so no flush, of their own.
        """
        with suppress(FileNotFoundError), open(f"{self._path}-wal", "rb") as wal:
            if wal.read(1):
                os.fsync(wal.fileno())
                # After one failed flush Linux calls the pages clean, so copy them as well.
                with suppress(sqlite3.OperationalError):
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _connect(self) -> sqlite3.Connection:
        # WAL readers write an index beside the file, unless told that nothing can change.
        frozen = not self.is_writable and not Path(f"{self._path}-wal").exists()
        connection = sqlite3.connect(
            self._path.resolve().as_uri() + ("?immutable=1" if frozen else "?mode=rw"),
            uri=True,
            timeout=self._wait,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA trusted_schema = OFF")
        except BaseException as error:
            connection.close()
            # SQLite quotes a damaged schema in its message, which the driver then cannot decode.
            if isinstance(error, UnicodeDecodeError):
                raise damaged(f"the schema in {DATABASE} cannot be read") from None
            raise
        return connection

    def _translated(self, error: BaseException) -> LedgerError | None:
        if isinstance(error, UnicodeEncodeError | OverflowError):
            return InvalidInput("invalid_field", f"A name or number cannot be stored: {error}.")
        if not isinstance(error, OSError | sqlite3.DatabaseError):
            return None
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _BUSY:
            return lock.busy(self._wait)
        if isinstance(error, OSError) or code in _CANNOT_WRITE:
            return Unavailable(
                "storage_failed",
                f"The storage failed ({_cause(error)}). Check the disk's space and the folder's "
                "permissions, then try again: a repeated submission is harmless.",
            )
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return damaged(f"{DATABASE}: {error}")
        return IntegrityError(
            "ledger_damaged",
            f"The database is not as it should be ({error}). Try: evidence-ledger rebuild",
        )


def _cause(error: OSError | sqlite3.DatabaseError) -> str:
    """A file is named without its folder, which is no business of a server's clients."""
    if not isinstance(error, OSError):
        return f"{DATABASE}: {error}, {error.sqlite_errorname}"
    where = f"{os.path.basename(error.filename)}: " if error.filename else ""
    return f"{where}{error.strerror or error}"


class _Translating(AbstractContextManager[None]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error and (translated := self._store._translated(error)):
            raise translated from error
