"""The log in SQLite: the tables that are not projections."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from hashlib import sha256
from itertools import starmap, zip_longest

from ...records.events import EventType
from ...records.limits import MIB
from ..contract import HASH_BYTES, Entry, Tally, damaged

_HELD_BACK = 16 * MIB
_SUBTREES = "coalesce(CAST(subtrees AS BLOB), x'')"
_ENTRIES = f"SELECT seq, type, run, {_SUBTREES}, coalesce(CAST(body AS BLOB), x'') FROM events"
_TALLY = """
    SELECT total(type = 'response.received' AND instr(body, '"status":"valid"')),
        total(type = 'response.received' AND instr(body, '"status":"invalid"')),
        total(type = 'submission.rejected')
    FROM events WHERE run = ? AND seq > ? AND seq <= ?"""


class SqliteLog:
    """A `Log`. Appends are held back until `flush`, so that a batch costs one statement."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._events: list[Entry] = []
        self._blobs: list[tuple[bytes, bytes]] = []
        self._weight = 0

    def append(self, entry: Entry, blobs: Mapping[str, bytes]) -> None:
        self._events.append(entry)
        self._weight += len(entry.body)
        for blob_id, body in blobs.items():
            self._blobs.append((bytes.fromhex(blob_id), body))
            self._weight += len(body)
        if self._weight > _HELD_BACK:
            self.flush()

    def flush(self) -> None:
        if self._events:
            many = self._connection.executemany
            many("INSERT INTO events VALUES (?, ?, ?, ?, CAST(? AS TEXT))", self._events)
            many("INSERT INTO blobs (id, body) VALUES (?, ?)", self._blobs)
            self._events, self._blobs, self._weight = [], [], 0

    def _query(self, sql: str, *values: object) -> sqlite3.Cursor:
        self.flush()
        return self._connection.execute(sql, values)

    def _select(self, clauses: str, *values: object) -> Iterator[Entry]:
        return starmap(Entry, self._query(f"{_ENTRIES} {clauses}", *values))

    def size(self) -> int:
        return int(self._query("SELECT coalesce(max(seq), -1) + 1 FROM events").fetchone()[0])

    def last(self) -> Entry | None:
        return next(self._select("ORDER BY seq DESC LIMIT 1"), None)

    def entry(self, seq: int) -> Entry:
        if found := next(self._select("WHERE seq = ?", seq), None):
            return found
        raise damaged(f"event {seq} is absent")

    def entries(self, after: int | None = None) -> Iterator[Entry]:
        if after is None:
            return self._select("ORDER BY seq")
        return self._select("WHERE seq > ? ORDER BY seq", after)

    def entries_of(self, run: str, first: int, last: int) -> Iterator[Entry]:
        """The index and the table are read side by side, so that neither can leave one out."""
        where = "WHERE run = ? AND seq BETWEEN ? AND ? ORDER BY seq"
        indexed = self._select(where, run, first, last)
        scanned = self._query(f"SELECT seq FROM events NOT INDEXED {where}", run, first, last)
        for entry, found in zip_longest(indexed, scanned):
            if entry is None or found != (entry.seq,):
                raise damaged(f'the index of the events of run "{run}" differs from the log')
            yield entry

    def backwards(self, run: str | None) -> Iterator[Entry]:
        return self._select("WHERE run IS ? ORDER BY seq DESC", run)

    def find(
        self, run: str | None, *types: EventType, after: int = -1, containing: str = ""
    ) -> Iterator[Entry]:
        marks = ", ".join("?" * len(types))
        where = f"WHERE run IS ? AND seq > ? AND type IN ({marks}) AND instr(body, ?) ORDER BY seq"
        return self._select(where, run, after, *types, containing)

    def mentioning(self, text: str) -> Iterator[Entry]:
        return self._select("WHERE instr(body, ?) ORDER BY seq", text)

    def tally(self, run: str, after: int, last: int) -> Tally:
        return Tally(*map(int, self._query(_TALLY, run, after, last).fetchone()))

    def node(self, level: int, index: int) -> bytes:
        """A complete subtree is stored with its last leaf."""
        seq = ((index + 1) << level) - 1
        row = self._query(f"SELECT {_SUBTREES} FROM events WHERE seq = ?", seq).fetchone()
        node: bytes = row[0][level * HASH_BYTES : (level + 1) * HASH_BYTES] if row else b""
        if len(node) != HASH_BYTES:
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

    def erase(self, blob_ids: Iterable[str]) -> None:
        for blob_id in blob_ids:
            self._query("DELETE FROM blobs WHERE id = ?", bytes.fromhex(blob_id))

    def add_secret(self, digest: bytes, token_id: str) -> None:
        self._query("INSERT INTO secrets VALUES (?, ?)", digest, token_id)

    def token_of(self, digest: bytes) -> str | None:
        row = self._query("SELECT token FROM secrets WHERE digest = ?", digest).fetchone()
        return row[0] if row else None
