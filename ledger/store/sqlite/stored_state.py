"""The projections in SQLite, for the length of one transaction."""

import sqlite3
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, starmap
from typing import TypeVar

from ...chain.canonical import canonical
from ...records.access import Grant
from ...records.events import EventType
from ...records.runs import RegisteredSuite, Remark, Run, Trial
from ...records.suites import Case
from ...records.usage import Spent, Totals
from ...runs import likeness
from ...runs.likeness import Repeat
from ...runs.state import MetricRow, Overlap, Score
from . import codec

T = TypeVar("T")

_CASES_AT_ONCE = 50_000
_HELD_BACK = 20_000
_UPDATE_RUN = """
    UPDATE runs SET planned = ?, last_seq = ?, state = ?, valid = ?, invalid = ?, rejections = ?,
        later_rejections = ?, stray_rejections = ?, settings = ?, report_seq = ?, headline = ?,
        retracted = ?
    WHERE seq = ?"""
_UPDATE_TRIAL = """
    UPDATE trials SET dormant = ?, attempts = ?, rejections = ?, response_seq = ?, attempt = ?,
        actor = ?, via = ?, status = ?, finding = ?, call = ?
    WHERE run = ? AND id = ?"""
# It steps through the index from one name to the next, so it costs nothing for each event.
_UNLISTED_RUN = """
    WITH RECURSIVE named (run) AS (
        SELECT min(run) FROM events
        UNION SELECT (SELECT min(run) FROM events WHERE run > named.run) FROM named
    )
    SELECT run FROM named LEFT JOIN runs ON name = run
    WHERE run NOT NULL
        AND NOT coalesce(instr(plan, '"seq":' || seq || ',"suite":"' || suite || '"'), 0)"""
_UNLISTED_SUITE = """
    SELECT events.seq FROM events LEFT JOIN suites USING (seq)
    WHERE run IS NULL AND type = 'suite.registered'
        AND id IS NOT lower(hex(substr(subtrees, 1, 32)))"""
_HAS_WHOLE_OVERLAPS = """
    SELECT (
        EXISTS (SELECT 1 FROM overlaps WHERE suite = ?1 AND other = ?1)
        AND EXISTS (SELECT 1 FROM near_overlaps WHERE suite = ?1 AND other = ?1)
            = EXISTS (SELECT 1 FROM inputs WHERE suite = ?1)
    ) AND NOT EXISTS (
        SELECT other, other_split, suite, split FROM overlaps WHERE ?1 IN (suite, other)
        EXCEPT SELECT * FROM overlaps WHERE ?1 IN (suite, other)
    ) AND NOT EXISTS (
        SELECT other, other_split, suite, split FROM near_overlaps WHERE ?1 IN (suite, other)
        EXCEPT SELECT * FROM near_overlaps WHERE ?1 IN (suite, other)
    )"""


class SqliteState:
    """A `StoredState`. Runs, trials and calls wait for `flush`, so that a batch is cheap."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._runs: dict[str, Run] = {}
        self._trials: dict[tuple[int, str], Trial] = {}
        self._grants: dict[str, Grant] = {}
        self._changed_runs: set[str] = set()
        self._changed_trials: set[tuple[int, str]] = set()
        self._new_calls: list[codec.Values] = []

    def flush(self) -> None:
        if self._new_calls:
            sql = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?)"
            self._connection.executemany(sql, self._new_calls)
            self._new_calls.clear()
        if self._changed_runs:
            runs = map(self._runs.__getitem__, self._changed_runs)
            self._connection.executemany(
                _UPDATE_RUN, [(*codec.of_run(r), r.plan.seq) for r in runs]
            )
            self._changed_runs.clear()
        if self._changed_trials:
            keys = sorted(self._changed_trials)
            encoded: dict[int, str | None] = {}
            values = [codec.of_trial(self._trials[key], encoded) + key for key in keys]
            self._connection.executemany(_UPDATE_TRIAL, values)
            self._changed_trials.clear()
        self._trials.clear()

    def _execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        return self._connection.execute(sql, values)

    def _scan(self, sql: str, *values: object) -> sqlite3.Cursor:
        self.flush()
        return self._connection.execute(sql, values)

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        row = self._execute("SELECT * FROM suites WHERE id = ?", suite_id).fetchone()
        return codec.suite(row) if row else None

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None:
        sql = "SELECT * FROM suites WHERE name = ? AND version = ?"
        row = self._execute(sql, name, version).fetchone()
        return codec.suite(row) if row else None

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        sql = "SELECT * FROM suites WHERE name = ? ORDER BY seq"
        return list(map(codec.suite, self._execute(sql, name)))

    def suites_after(self, seq: int) -> Iterator[RegisteredSuite]:
        sql = "SELECT * FROM suites WHERE seq > ? ORDER BY seq"
        return map(codec.suite, self._execute(sql, seq))

    def put_suite(self, suite: RegisteredSuite) -> None:
        sql = "INSERT OR REPLACE INTO suites VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        self._execute(sql, *codec.of_suite(suite))

    def add_cases(
        self, suite: RegisteredSuite, cases: Iterable[Case], inputs: Iterable[bytes] | None
    ) -> None:
        many, seq = self._connection.executemany, suite.seq

        def values(position: int, case: Case) -> codec.Values:
            reference = canonical(case.reference).decode()
            tags = codec.text(case.tags) if case.tags else "[]"
            return seq, position, case.id, reference, case.group, case.split, tags

        listed, likenesses = list(cases), array("q")

        def rows() -> Iterator[codec.Values]:
            for position, each in enumerate(inputs or ()):
                likenesses.append(likeness.of(each))
                yield seq, position, each

        many("INSERT INTO cases VALUES (?, ?, ?, ?, ?, ?, ?)", starmap(values, enumerate(listed)))
        many("INSERT INTO inputs VALUES (?, ?, CAST(? AS TEXT))", rows())
        self._add_overlaps("digests", "overlaps", seq, listed, (case.digest for case in listed))
        self.add_likenesses(seq, listed, likenesses)

    def add_likenesses(self, suite: int, cases: Sequence[Case], likenesses: Sequence[int]) -> None:
        """Note which inputs of a suite read like others. There are no `likenesses` without them."""
        self._add_overlaps("likenesses", "near_overlaps", suite, cases, likenesses)
        self._put_repeats(suite, likeness.repeats(cases, likenesses))

    def _add_overlaps(
        self, index: str, overlaps: str, seq: int, cases: Iterable[Case], hashes: Iterable[object]
    ) -> None:
        """Put a suite's hashes in one table, and in another the splits that share any."""
        many = self._connection.executemany
        rows = ((each, seq, case.split or "") for case, each in zip(cases, hashes, strict=False))
        while some := sorted(islice(rows, _CASES_AT_ONCE)):
            many(f"INSERT OR IGNORE INTO {index} VALUES (?, ?, ?)", some)
        shared = self._execute(
            f"""SELECT DISTINCT mine.split, other.suite, other.split
            FROM {index} AS mine JOIN {index} AS other USING (digest) WHERE mine.suite = ?""",
            seq,
        ).fetchall()
        for split, other, other_split in shared:
            both_ways = [(seq, split, other, other_split), (other, other_split, seq, split)]
            many(f"INSERT OR IGNORE INTO {overlaps} VALUES (?, ?, ?, ?)", both_ways)

    def repeats(self, suite: RegisteredSuite) -> Sequence[Repeat]:
        row = self._execute("SELECT * FROM repeats WHERE suite = ?", suite.seq).fetchone()
        return codec.repeat(row)

    def _put_repeats(self, suite: int, found: Sequence[Repeat]) -> None:
        self._execute(
            "INSERT OR REPLACE INTO repeats VALUES (?, ?, ?)", *codec.of_repeats(suite, found)
        )

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None:
        sql = "SELECT CAST(input AS BLOB) FROM inputs WHERE suite = ? AND position = ?"
        return _first(self._execute(sql, suite.seq, case))

    def erase_inputs(self, suite: RegisteredSuite) -> None:
        self._execute("DELETE FROM inputs WHERE suite = ?", suite.seq)
        # A rebuild could no longer tell which of these inputs only read the same.
        self._execute("DELETE FROM likenesses WHERE suite = ?", suite.seq)
        self._execute("DELETE FROM near_overlaps WHERE ? IN (suite, other)", suite.seq)
        self._put_repeats(suite.seq, likeness.exact(self.repeats(suite)))

    def case_id(self, suite: RegisteredSuite, case: int) -> str | None:
        sql = "SELECT id FROM cases WHERE suite = ? AND position = ?"
        return _first(self._execute(sql, suite.seq, case))

    def splits(self, suite: RegisteredSuite) -> Iterator[str | None]:
        sql = "SELECT split FROM cases WHERE suite = ? ORDER BY position"
        return (split for (split,) in self._execute(sql, suite.seq))

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        sql = """SELECT nullif(split, ''), suites.id, nullif(other_split, '')
            FROM (SELECT * FROM overlaps UNION ALL SELECT * FROM near_overlaps)
            JOIN suites ON suites.seq = other WHERE suite = ?"""
        return set(map(Overlap._make, self._execute(sql, suite.seq)))

    def run(self, name: str) -> Run | None:
        run = self._runs.get(name)
        if run is None:
            row = self._execute("SELECT * FROM runs WHERE name = ?", name).fetchone()
            if row:
                run = self._runs[name] = codec.run(row)
        return run

    def runs_after(self, seq: int) -> Iterator[Run]:
        return map(codec.run, self._scan("SELECT * FROM runs WHERE seq > ? ORDER BY seq", seq))

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        sql = "SELECT * FROM runs WHERE suite IN (SELECT value FROM json_each(?)) ORDER BY seq"
        return [codec.run(row) for row in self._scan(sql, codec.text(list(suites)))]

    def count_runs(self) -> int:
        return int(self._execute("SELECT count(*) FROM runs").fetchone()[0])

    def put_run(self, run: Run) -> None:
        name = run.plan.run
        if name not in self._runs and self.run(name) is None:
            sql = f"INSERT INTO runs VALUES ({', '.join('?' * 16)})"
            self._execute(sql, *codec.of_plan(run.plan), *codec.of_run(run))
        self._runs[name] = run
        self._changed_runs.add(name)

    def add_trials(self, run: Run, trials: Iterable[Trial]) -> None:
        self._connection.executemany(
            """INSERT INTO trials (run, id, position, repetition, reserve_for, reserve, dormant)
            VALUES (?, ?, ?, ?, ?, ?, ?)""",
            ((run.plan.seq, *trial[:6]) for trial in trials),
        )

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        key = (run.plan.seq, trial_id)
        trial = self._trials.get(key)
        if trial is None:
            sql = "SELECT * FROM trials WHERE run = ? AND id = ?"
            if row := self._connection.execute(sql, key).fetchone():
                trial = self._trials[key] = codec.trial(row)
        return trial

    def preload(self, run: Run, trial_ids: list[str]) -> None:
        """One query for a batch costs a third of what one for each of its trials does."""
        sql = "SELECT * FROM trials WHERE run = ? AND id IN (SELECT value FROM json_each(?))"
        for row in self._execute(sql, run.plan.seq, codec.text(trial_ids)):
            self._trials.setdefault(row[:2], codec.trial(row))

    def trial_of_case(self, run: Run, case_id: str, repetition: int) -> Trial | None:
        sql = """SELECT trials.* FROM suites
            CROSS JOIN cases ON cases.suite = suites.seq
            CROSS JOIN trials INDEXED BY trials_by_case USING (position)
            WHERE suites.id = ? AND cases.id = ? AND run = ? AND repetition = ?
                AND reserve_for IS NULL"""
        row = self._execute(sql, run.plan.suite, case_id, run.plan.seq, repetition).fetchone()
        return self._trials.setdefault(row[:2], codec.trial(row)) if row else None

    def trials_after(self, run: Run, after: str, answered: bool | None = None) -> Iterator[Trial]:
        """The trials that count, in the plan's order."""
        which = {None: "", True: "AND response_seq NOT NULL", False: "AND response_seq IS NULL"}
        sql = f"""SELECT * FROM trials WHERE run = ? AND id > ? AND NOT dormant {which[answered]}
            ORDER BY id"""
        return map(codec.trial, self._scan(sql, run.plan.seq, after))

    def count_trials(self, run: Run) -> tuple[int, int]:
        sql = "SELECT count(*), count(response_seq) FROM trials WHERE run = ? AND NOT dormant"
        counted, answered = self._scan(sql, run.plan.seq).fetchone()
        return counted, answered

    def put_trial(self, run: Run, trial: Trial) -> None:
        key = (run.plan.seq, trial.id)
        self._trials[key] = trial
        self._changed_trials.add(key)
        if len(self._trials) > _HELD_BACK:
            self.flush()

    def add_remark(self, remark: Remark) -> None:
        self._execute(
            "INSERT INTO remarks VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            *remark[:6],
            codec.text(remark.data),
            codec.text(remark.content),
        )

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]:
        sql = "SELECT * FROM remarks WHERE run = ? AND type = ? ORDER BY seq"
        return list(map(codec.remark, self._execute(sql, run, kind.value)))

    def first_rejections(self, run: Run, trial_id: str | None, count: int) -> list[Remark]:
        sql = """SELECT * FROM remarks WHERE run = ? AND type = 'submission.rejected' AND trial IS ?
            ORDER BY seq"""
        return list(map(codec.remark, islice(self._execute(sql, run.name, trial_id), count)))

    def rejections_after(self, run: Run, seq: int) -> Iterator[Remark]:
        sql = """SELECT * FROM remarks WHERE run = ? AND type = 'submission.rejected' AND seq > ?
            ORDER BY seq"""
        return map(codec.remark, self._execute(sql, run.name, seq))

    def count_rejections(self, run: Run) -> int:
        sql = "SELECT count(*) FROM remarks WHERE run = ? AND type = 'submission.rejected'"
        return int(self._execute(sql, run.name).fetchone()[0])

    def add_call(self, run: str, seq: int, spent: Spent) -> None:
        self._new_calls.append((run, seq, *spent))
        if len(self._new_calls) > _HELD_BACK:
            self.flush()

    def calls(self, run: str) -> Iterable[Spent]:
        sql = f"SELECT {', '.join(Spent._fields)} FROM calls WHERE run = ? ORDER BY seq"
        return map(Spent._make, self._scan(sql, run))

    def erase_call(self, run: str, seq: int) -> bool:
        return self._scan("DELETE FROM calls WHERE run = ? AND seq = ?", run, seq).rowcount > 0

    def put_usage(self, run: str, totals: Totals) -> None:
        self._execute("INSERT OR REPLACE INTO usage VALUES (?, ?, ?)", *codec.of_usage(run, totals))

    def usage(self, run: str) -> Totals | None:
        row = self._execute("SELECT * FROM usage WHERE run = ?", run).fetchone()
        return codec.usage(row) if row else None

    def add_metrics(self, metrics: Iterable[MetricRow]) -> None:
        sql = "INSERT OR REPLACE INTO metrics VALUES (?, ?, ?, ?)"
        self._connection.executemany(sql, map(codec.of_metric, metrics))

    def add_scores(self, scores: Iterable[Score]) -> None:
        self._connection.executemany("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", scores)

    def grant(self, token_id: str) -> Grant | None:
        grant = self._grants.get(token_id)
        if grant is None:
            row = self._execute("SELECT * FROM grants WHERE id = ?", token_id).fetchone()
            if row:
                grant = self._grants[token_id] = codec.grant(row)
        return grant

    def grants(self) -> list[Grant]:
        return list(map(codec.grant, self._execute("SELECT * FROM grants ORDER BY id")))

    def put_grant(self, grant: Grant) -> None:
        self._grants[grant.id] = grant
        self._execute(
            "INSERT OR REPLACE INTO grants VALUES (?, ?, ?, ?, ?)",
            *(grant.id, grant.role.value, grant.run, grant.expires, grant.revoked),
        )

    def unlisted_run(self) -> str | None:
        return _first(self._execute(_UNLISTED_RUN))

    def unlisted_suite(self) -> int | None:
        return _first(self._execute(_UNLISTED_SUITE))

    def has_whole_overlaps(self, suite: RegisteredSuite) -> bool:
        return bool(_first(self._execute(_HAS_WHOLE_OVERLAPS, suite.seq)))


def _first(rows: Iterator[tuple[T]]) -> T | None:
    return next((value for (value,) in rows), None)
