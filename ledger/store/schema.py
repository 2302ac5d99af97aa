"""Bringing a database up to date, and noticing when its tables or triggers were altered."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache, partial
from typing import TYPE_CHECKING

from .. import migrations
from ..records.errors import Unsupported

if TYPE_CHECKING:
    from sqlite_utils import Database

RECORD_TABLES = ("events", "blobs", "secrets")
_OBJECTS = "SELECT name, type, tbl_name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid"


def applied(connection: sqlite3.Connection) -> int:
    """How many migrations the database has had."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def newer() -> Unsupported:
    return Unsupported(
        "newer_ledger", "A later version of evidence-ledger wrote this ledger. Upgrade to it."
    )


def migrate(connection: sqlite3.Connection) -> None:
    """The caller holds the lock. Each migration commits together with its record."""
    import sqlite_utils

    pending = sqlite_utils.Migrations("evidence_ledger")
    for number, (name, script) in enumerate(migrations.scripts(), start=1):
        pending(name=name)(partial(_apply, number, script))  # type: ignore[type-var]
    pending.apply(sqlite_utils.Database(connection, execute_plugins=False))


def altered_guards(connection: sqlite3.Connection) -> list[str]:
    """The triggers that are absent, or are not ours."""
    ours, found = _triggers(_expected()), _triggers(connection.execute(_OBJECTS))
    return [name for name in ours | found if ours.get(name) != found.get(name)]


def projection_tables() -> list[str]:
    return [n for n, kind, _, _ in _expected() if kind == "table" and n not in RECORD_TABLES]


def reset(connection: sqlite3.Connection) -> None:
    """Make everything but the record anew: empty projections, indexes, views and triggers."""
    for name in _triggers(connection.execute(_OBJECTS)):
        connection.execute('DROP TRIGGER "{}"'.format(name.replace('"', '""')))
    for name, kind, _, sql in _expected():
        if name not in RECORD_TABLES:
            connection.execute(f"DROP {kind} IF EXISTS {name}")
            connection.execute(sql)


def _triggers(objects: Iterable[tuple[str, str, str, str]]) -> dict[str, str]:
    return {name: sql for name, kind, _, sql in objects if kind == "trigger"}


def _apply(number: int, script: str, database: "Database") -> None:
    for statement in _statements(script):
        database.execute(statement)
    database.execute(f"PRAGMA user_version = {number}")


def _statements(script: str) -> Iterator[str]:
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


@cache
def _expected() -> list[tuple[str, str, str, str]]:
    with closing(sqlite3.connect(":memory:")) as connection:
        for _, script in migrations.scripts():
            connection.executescript(script)
        return connection.execute(_OBJECTS).fetchall()
