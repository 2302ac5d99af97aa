"""A SQLite connection, as the shared queries use it."""

import sqlite3
from collections.abc import Iterable
from itertools import chain

from ...records.ordering import slices
from ..sql.codec import Values
from ..sql.tables import RECORD

_ADDS_STEPS = 7
_ROWS_AT_ONCE = 50


def has_steps(connection: sqlite3.Connection) -> bool:
    """Whether `loose` and `owed` are there. A ledger is verified or copied without a migration."""
    return bool(connection.execute("PRAGMA user_version").fetchone()[0] >= _ADDS_STEPS)


class SqliteTables:
    """A `Tables`."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.connection = connection

    def execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self.connection.execute(sql, values)

    scan = execute

    def insert(self, into: str, rows: Iterable[Values], conflict: str = "") -> None:
        if into.startswith(RECORD):
            self._many(f"INSERT INTO {into}", rows, conflict, 1)
        else:
            # A failure undoes the whole transaction, so SQLite need not journal the statement.
            self._many(f"INSERT OR FAIL INTO {into}", rows, conflict, _ROWS_AT_ONCE)

    def put(self, table: str, rows: Iterable[Values]) -> None:
        self._many(f"INSERT OR REPLACE INTO {table}", rows, "", 1)

    def _many(self, before: str, rows: Iterable[Values], after: str, at_once: int) -> None:
        """Rows that share a statement are quicker, unless triggers guard their table."""
        listed = list(rows)
        shared = len(listed) - len(listed) % at_once if at_once > 1 else 0
        marks = f"({', '.join('?' * len(listed[0]))})" if listed else ""
        if shared:
            values = (list(chain(*some)) for some in slices(listed[:shared], at_once))
            sql = f"{before} VALUES {', '.join([marks] * at_once)} {after}"
            self.connection.executemany(sql, values)
        if rest := listed[shared:]:
            self.connection.executemany(f"{before} VALUES {marks} {after}", rest)
