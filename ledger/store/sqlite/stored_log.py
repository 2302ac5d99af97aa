"""The queries of the log that are SQLite's own."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from ...records.events import EventType
from ...records.ordering import STAGE_ITEMS, slices
from ..contract import Entry, Tally, damaged
from ..sql.stored_log import IF_LOOSE, SqlLog
from .tables import SqliteTables

_TALLY = """
    SELECT total(type = 'response.received' AND instr(body, '"status":"valid"')),
        total(type = 'response.received' AND instr(body, '"status":"invalid"')),
        total(type = 'submission.rejected')
    FROM events WHERE run = ? AND seq > ? AND seq <= ?"""


class SqliteLog(SqlLog):
    # Damage can put a value of any type in any column.
    _SUBTREES = "coalesce(CAST(subtrees AS BLOB), x'')"
    _BODY = "coalesce(CAST(body AS BLOB), x'')"
    _BLOB_ROWS = "blob_rows"
    _HELD = "FROM blobs WHERE true"

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(SqliteTables(connection))
        self._connection = connection

    def _insert_events(self, entries: list[Entry]) -> None:
        sql = "INSERT INTO events VALUES (?, ?, ?, ?, CAST(? AS TEXT))"
        self._connection.executemany(sql, entries)

    def _small_blobs(self, digests: list[bytes]) -> Iterable[tuple[bytes, bytes]]:
        """Most follow one another in the table, and reading on is quicker than any index."""
        start = "(SELECT n FROM blobs WHERE id = ?1)"
        following = f"n >= {start} AND n < {start} + ?2"
        near = dict(self._small_blobs_where(following, digests[0], len(digests)))
        if elsewhere := [each for each in digests if each not in near]:
            near.update(super()._small_blobs(elsewhere))
        return ((each, near[each]) for each in digests if each in near)

    def erase(self, blob_ids: Iterable[str]) -> None:
        """The row stays: to fill its place SQLite would move others, and leave copies of them."""
        ids = list(blob_ids)
        self._for_each(f"UPDATE blob_rows SET body = x'' {IF_LOOSE}", ids)
        self._for_each("UPDATE loose SET since = NULL WHERE id = ?", ids)

    def entries_of(self, run: str, first: int, last: int) -> Iterator[Entry]:
        """The index and the table are read side by side, so that neither can leave one out."""
        where = "WHERE run = ? AND seq BETWEEN ? AND ? ORDER BY seq"
        indexed = self._select(where, run, first, last)
        scanned = self._query(f"SELECT seq FROM events NOT INDEXED {where}", run, first, last)
        for some, found in zip_longest(slices(indexed, STAGE_ITEMS), slices(scanned, STAGE_ITEMS)):
            if some is None or found != [entry[:1] for entry in some]:
                raise damaged(f'the index of the events of run "{run}" differs from the log')
            yield from some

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
