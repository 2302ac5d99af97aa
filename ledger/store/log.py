"""Events, tree nodes, blobs and secrets: the tables that are not projections."""

import sqlite3
from collections.abc import Iterator
from hashlib import sha256
from itertools import starmap, zip_longest
from typing import NamedTuple

from ..chain import events
from ..records.errors import IntegrityError
from ..records.events import Event

_HASH = 32
_ROWS = "SELECT seq, type, run, CAST(subtrees AS BLOB), CAST(body AS BLOB) FROM events"


def damaged(what: str) -> IntegrityError:
    return IntegrityError(
        "ledger_damaged", f"The ledger is damaged: {what}. Check it with: evidence-ledger verify"
    )


class Row(NamedTuple):
    seq: int
    type: str
    run: str | None
    subtrees: bytes
    body: bytes

    def event(self) -> Event:
        """The event, if its bytes are still the ones that were hashed."""
        try:
            event = events.decode(self.body)
        except (IntegrityError, KeyError, TypeError, AttributeError):
            event = None
        stored = self.seq, self.type, self.run, (self.subtrees or b"")[:_HASH].hex()
        if not event or (event.seq, event.type, event.run, event.hash) != stored:
            raise damaged(f"event {self.seq} does not match its hash")
        return event


class Log:
    """Appends are held back until `flush`, so that a batch costs one statement."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._events: list[Row] = []
        self._blobs: dict[str, bytes] = {}

    def append(self, row: Row, blobs: dict[str, bytes]) -> None:
        self._events.append(row)
        self._blobs.update(blobs)

    def flush(self) -> None:
        if self._events:
            self._connection.executemany(
                "INSERT INTO events VALUES (?, ?, ?, ?, CAST(? AS TEXT))", self._events
            )
            self._events = []
        if self._blobs:
            self._connection.executemany(
                "INSERT INTO blobs (id, body) VALUES (?, ?)",
                [(bytes.fromhex(blob_id), body) for blob_id, body in self._blobs.items()],
            )
            self._blobs = {}

    def _query(self, sql: str, *values: object) -> sqlite3.Cursor:
        if self._events:
            self.flush()
        return self._connection.execute(sql, values)

    def last(self) -> Row | None:
        row = self._query(f"{_ROWS} ORDER BY seq DESC LIMIT 1").fetchone()
        return Row(*row) if row else None

    def size(self) -> int:
        return int(self._query("SELECT coalesce(max(seq), -1) + 1 FROM events").fetchone()[0])

    def rows(self, after: int | None = None) -> Iterator[Row]:
        where, values = ("true", []) if after is None else ("seq > ?", [after])
        return starmap(Row, self._query(f"{_ROWS} WHERE {where} ORDER BY seq", *values))

    def rows_of(self, run: str, first: int, last: int) -> Iterator[Row]:
        """The index and the table are read side by side, so that neither can leave one out."""
        where = "WHERE run = ? AND seq BETWEEN ? AND ? ORDER BY seq"
        indexed = starmap(Row, self._query(f"{_ROWS} {where}", run, first, last))
        scanned = self._query(f"SELECT seq FROM events NOT INDEXED {where}", run, first, last)
        for row, found in zip_longest(indexed, scanned):
            if row is None or found != (row.seq,):
                raise damaged(f'the index of the events of run "{run}" differs from the log')
            yield row

    def mentioning(self, text: str, run: str | None = None) -> Iterator[Row]:
        """The events, of one run or of all, whose bytes contain `text`."""
        if run is None:
            return map(Row._make, self._query(f"{_ROWS} WHERE instr(body, ?)", text))
        cursor = self._query(f"{_ROWS} WHERE run = ? AND instr(body, ?) ORDER BY seq", run, text)
        return map(Row._make, cursor)

    def row(self, seq: int) -> Row:
        row = self._query(f"{_ROWS} WHERE seq = ?", seq).fetchone()
        if row is None:
            raise damaged(f"event {seq} is absent")
        return Row(*row)

    def node(self, level: int, index: int) -> bytes:
        """A complete subtree is stored with its last leaf."""
        seq = ((index + 1) << level) - 1
        row = self._query("SELECT CAST(subtrees AS BLOB) FROM events WHERE seq = ?", seq).fetchone()
        node: bytes = (row[0] or b"")[level * _HASH : (level + 1) * _HASH] if row else b""
        if len(node) != _HASH:
            raise damaged(f"the tree has a gap at event {seq}")
        return node

    def __contains__(self, blob_id: str) -> bool:
        found = self._query("SELECT 1 FROM blobs WHERE id = ?", bytes.fromhex(blob_id)).fetchone()
        return found is not None

    def __getitem__(self, blob_id: str) -> bytes:
        blob = self.get(blob_id)
        if blob is None:
            raise damaged(f"blob {blob_id} is absent")
        return blob

    def get(self, blob_id: str) -> bytes | None:
        """A blob is checked against its id on every read, so damage is never served."""
        digest = bytes.fromhex(blob_id)
        row = self._query("SELECT CAST(body AS BLOB) FROM blobs WHERE id = ?", digest).fetchone()
        if row is None:
            return None
        body: bytes = row[0] or b""
        if sha256(body).digest() != digest:
            raise damaged(f"blob {blob_id} does not match its id")
        return body

    def count_blobs(self) -> int:
        return int(self._query("SELECT count(*) FROM blobs").fetchone()[0])

    def erase(self, blob_ids: list[str]) -> None:
        """A trigger allows this only right after the redaction that names them."""
        for blob_id in blob_ids:
            self._query("DELETE FROM blobs WHERE id = ?", bytes.fromhex(blob_id))

    def add_secret(self, digest: bytes, token_id: str) -> None:
        self._query("INSERT INTO secrets VALUES (?, ?)", digest, token_id)

    def token_of(self, digest: bytes) -> str | None:
        row = self._query("SELECT token FROM secrets WHERE digest = ?", digest).fetchone()
        return row[0] if row else None
