"""The projections in SQL tables, for the length of one transaction."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import orjson

from ...records.access import Grant
from ...records.events import EventType
from ...records.runs import RegisteredSuite, Remark, Run, Trial
from ...records.suites import Case
from ...records.usage import Spent, Totals
from ...runs.likeness import Repeat
from ...runs.state import MetricRow, Overlap, Score
from ..contract import Debt, Step
from . import codec, steps
from .tables import Tables, first

_HELD_BACK = 20_000
_UPDATE_RUN = """
    UPDATE runs SET planned = ?, last_seq = ?, state = ?, valid = ?, invalid = ?, rejections = ?,
        later_rejections = ?, stray_rejections = ?, settings = ?, report_seq = ?, headline = ?,
        retracted = ?
    WHERE seq = ?"""
_HAS_WHOLE_OVERLAPS = """
    SELECT (
        EXISTS (SELECT 1 FROM "overlaps" WHERE suite = ?1 AND other = ?1)
        AND EXISTS (SELECT 1 FROM near_overlaps WHERE suite = ?1 AND other = ?1)
            = EXISTS (SELECT 1 FROM inputs WHERE suite = ?1 AND position = 0 AND input <> '')
    ) AND NOT EXISTS (
        SELECT other, other_split, suite, split FROM "overlaps" WHERE ?1 IN (suite, other)
        EXCEPT SELECT * FROM "overlaps" WHERE ?1 IN (suite, other)
    ) AND NOT EXISTS (
        SELECT other, other_split, suite, split FROM near_overlaps WHERE ?1 IN (suite, other)
        EXCEPT SELECT * FROM near_overlaps WHERE ?1 IN (suite, other)
    )"""


Held = dict[tuple[int, str], Trial]
"""Trials, by their run's first event and their id."""


class SqlState(ABC):
    """A `StoredState`. Runs, trials and calls wait for `flush`, so that a batch is cheap."""

    _AMONG: str
    """What follows a column, to find it among the texts of a JSON list."""
    _TRIAL_OF_CASE: str
    """By the suite's id, the case's id, the run's first event and the repetition."""
    _UNLISTED_RUN: str
    _UNLISTED_SUITE: str

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._execute = tables.execute
        self._runs: dict[str, Run] = {}
        self._spans: dict[str, list[int]] | None = None
        """For each suite, the events of its first and last plans."""
        self._named: dict[tuple[str, str], str] | None = None
        """For each name and version, the suite's id."""
        self._trials: Held = {}
        self._grants: dict[str, Grant] = {}
        self._changed_runs: set[str] = set()
        self._changed_trials: set[tuple[int, str]] = set()
        self._new_calls: list[codec.Values] = []
        self._debts: list[Debt] | None = None
        self._is_owing = False

    def flush(self) -> None:
        if self._new_calls:
            self._tables.insert("calls", self._new_calls)
            self._new_calls.clear()
        while self._changed_runs:
            run = self._runs[self._changed_runs.pop()]
            self._execute(_UPDATE_RUN, *codec.of_run(run), run.plan.seq)
        if self._changed_trials:
            self._update_trials({key: self._trials[key] for key in sorted(self._changed_trials)})
            self._changed_trials.clear()
        self._trials.clear()

    @abstractmethod
    def _update_trials(self, changed: Held) -> None: ...

    @abstractmethod
    def input(self, suite: RegisteredSuite, case: int) -> bytes | None: ...

    def _scan(self, sql: str, *values: object) -> Iterator[Any]:
        self.flush()
        return self._tables.scan(sql, *values)

    def debts(self) -> list[Debt]:
        if self._debts is None:
            self._debts = self._read_debts()
        return self._debts

    def _read_debts(self) -> list[Debt]:
        return list(map(codec.debt, self._execute("SELECT * FROM owed ORDER BY seq")))

    @contextmanager
    def owing(self, debt: Debt) -> Iterator[None]:
        self._tables.insert("owed", [debt])
        self._execute("DELETE FROM usage WHERE run = ?", debt.owner)
        self._debts, self._is_owing = None, True
        try:
            yield
        finally:
            self._is_owing = False

    def pay(self, debt: Debt, step: Step | None) -> None:
        self._debts = None
        if step:
            step(self._tables)
            self._execute("UPDATE owed SET done = done + 1 WHERE seq = ?", debt.seq)
        else:
            self._execute("DELETE FROM owed WHERE seq = ?", debt.seq)

    def _take(self, all_steps: Iterable[Step]) -> None:
        for step in () if self._is_owing else all_steps:
            step(self._tables)

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        row = self._execute("SELECT * FROM suites WHERE id = ?", suite_id).fetchone()
        return codec.suite(row) if row else None

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None:
        # A view asks this for the grader of each sibling, so the whole table is read only once.
        if self._named is None:
            rows = self._execute("SELECT name, version, id FROM suites ORDER BY seq DESC")
            self._named = {(row[0], row[1]): row[2] for row in rows}
        found = self._named.get((name, version))
        return None if found is None else self.suite(found)

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        sql = "SELECT * FROM suites WHERE name = ? ORDER BY seq"
        return list(map(codec.suite, self._execute(sql, name)))

    def suites_after(self, seq: int) -> Iterator[RegisteredSuite]:
        sql = "SELECT * FROM suites WHERE seq > ? ORDER BY seq"
        return map(codec.suite, self._tables.scan(sql, seq))

    def put_suite(self, suite: RegisteredSuite) -> None:
        self._tables.put("suites", [codec.of_suite(suite)])
        self._named = None

    def add_cases(
        self, suite: RegisteredSuite, cases: Iterable[bytes], inputs: Iterable[bytes] | None
    ) -> None:
        self._take(steps.cases(suite.seq, suite.protocol, cases, inputs, steps.ROWS))

    def add_likenesses(self, suite: int, cases: Sequence[Case], likenesses: Sequence[int]) -> None:
        self._take(steps.likenesses(suite, cases, likenesses, steps.ROWS))

    def repeats(self, suite: RegisteredSuite) -> Sequence[Repeat]:
        row = self._execute("SELECT * FROM repeats WHERE suite = ?", suite.seq).fetchone()
        return codec.repeat(row)

    def erase_inputs(self, suite: RegisteredSuite) -> None:
        # A rebuild could no longer tell which of these inputs only read the same.
        self._execute("DELETE FROM near_overlaps WHERE ? IN (suite, other)", suite.seq)
        self._take(steps.erasure(suite.seq, suite.cases, 1, steps.ROWS))

    def case_id(self, suite: RegisteredSuite, case: int) -> str | None:
        sql = "SELECT id FROM cases WHERE suite = ? AND position = ?"
        return first(self._execute(sql, suite.seq, case))

    def splits(self, suite: RegisteredSuite) -> Iterator[str | None]:
        sql = "SELECT split FROM cases WHERE suite = ? ORDER BY position"
        return (split for (split,) in self._tables.scan(sql, suite.seq))

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        sql = """SELECT nullif(split, ''), suites.id, nullif(other_split, '')
            FROM (SELECT * FROM "overlaps" UNION ALL SELECT * FROM near_overlaps) AS shared
            JOIN suites ON suites.seq = other WHERE suite = ?"""
        return set(map(Overlap._make, self._execute(sql, suite.seq)))

    def run(self, name: str) -> Run | None:
        run = self._runs.get(name)
        if run is None:
            # Every receipt asks for the debts next, and mostly there are none.
            sql = "SELECT *, (SELECT min(seq) FROM owed) FROM runs WHERE name = ?"
            if row := self._execute(sql, name).fetchone():
                run = self._runs[name] = codec.run(row)
                if row[-1] is None:
                    self._debts = []
        return run

    def runs_after(self, seq: int) -> Iterator[Run]:
        return map(codec.run, self._scan("SELECT * FROM runs WHERE seq > ? ORDER BY seq", seq))

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        # As in `suite_named`.
        if self._spans is None:
            sql = "SELECT suite, min(seq), max(seq) FROM runs GROUP BY suite"
            self._spans = {suite: ends for suite, *ends in self._execute(sql)}
        wanted = list(suites)
        ends = [seq for suite in wanted for seq in self._spans.get(suite, ())]
        sql = f"SELECT * FROM runs WHERE seq BETWEEN ? AND ? AND suite {self._AMONG} ORDER BY seq"
        rows = self._scan(sql, min(ends), max(ends), codec.text(wanted)) if ends else ()
        return list(map(codec.run, rows))

    def count_runs(self) -> int:
        return int(self._execute("SELECT count(*) FROM runs").fetchone()[0])

    def put_run(self, run: Run) -> None:
        name = run.plan.run
        if name not in self._runs and self.run(name) is None:
            self._tables.insert("runs", [(*codec.of_plan(run.plan), *codec.of_run(run))])
            self._spans = None
        self._runs[name] = run
        self._changed_runs.add(name)

    def add_trials(self, run: Run, trials: Iterable[Trial]) -> None:
        self._take(steps.trials(run.plan.seq, trials, steps.ROWS))

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        key = (run.plan.seq, trial_id)
        trial = self._trials.get(key)
        if trial is None:
            sql = "SELECT * FROM trials WHERE run = ? AND id = ?"
            if row := self._execute(sql, *key).fetchone():
                trial = self._trials[key] = codec.trial(row)
        return trial

    def preload(self, run: Run, trial_ids: list[str]) -> None:
        """One query for a batch costs a third of what one for each of its trials does."""
        sql = f"SELECT * FROM trials WHERE run = ? AND id {self._AMONG}"
        seq, held = run.plan.seq, self._trials
        if absent := [each for each in trial_ids if (seq, each) not in held]:
            for row in self._execute(sql, seq, orjson.dumps(absent).decode()):
                held[row[:2]] = codec.trial(row)

    def trial_of_case(self, run: Run, case_id: str, repetition: int) -> Trial | None:
        values = run.plan.suite, case_id, run.plan.seq, repetition
        row = self._execute(self._TRIAL_OF_CASE, *values).fetchone()
        return self._trials.setdefault(row[:2], codec.trial(row)) if row else None

    def trials_after(self, run: Run, after: str, answered: bool | None = None) -> Iterator[Trial]:
        """The trials that count, in the plan's order."""
        which = {None: "", True: "AND response_seq IS NOT NULL", False: "AND response_seq IS NULL"}
        sql = f"""SELECT * FROM trials WHERE run = ? AND id > ? AND NOT dormant {which[answered]}
            ORDER BY id"""
        return map(codec.trial, self._scan(sql, run.plan.seq, after))

    def count_trials(self, run: Run) -> tuple[int, int]:
        sql = "SELECT count(*), count(response_seq) FROM trials WHERE run = ? AND NOT dormant"
        counted, answered = next(self._scan(sql, run.plan.seq))
        return counted, answered

    def put_trial(self, run: Run, trial: Trial) -> None:
        key = (run.plan.seq, trial.id)
        self._trials[key] = trial
        self._changed_trials.add(key)
        if len(self._trials) > _HELD_BACK:
            self.flush()

    def add_remark(self, remark: Remark) -> None:
        row = *remark[:6], codec.text(remark.data), codec.text(remark.content)
        self._tables.insert("remarks", [row])

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]:
        sql = "SELECT * FROM remarks WHERE run = ? AND type = ? ORDER BY seq"
        return list(map(codec.remark, self._execute(sql, run, kind.value)))

    def first_rejections(self, run: Run, trial_id: str | None, count: int) -> list[Remark]:
        which, named = ("IS NULL", ()) if trial_id is None else ("= ?", (trial_id,))
        sql = f"""SELECT * FROM remarks WHERE run = ? AND type = 'submission.rejected'
            AND trial {which} ORDER BY seq LIMIT ?"""
        return list(map(codec.remark, self._execute(sql, run.name, *named, count)))

    def rejections_after(self, run: Run, seq: int) -> Iterator[Remark]:
        sql = """SELECT * FROM remarks WHERE run = ? AND type = 'submission.rejected' AND seq > ?
            ORDER BY seq"""
        return map(codec.remark, self._tables.scan(sql, run.name, seq))

    def count_rejections(self, run: Run) -> int:
        sql = "SELECT count(*) FROM remarks WHERE run = ? AND type = 'submission.rejected'"
        return int(self._execute(sql, run.name).fetchone()[0])

    def add_call(self, run: str, seq: int, spent: Spent) -> None:
        self._new_calls.append((run, seq, *spent))
        if len(self._new_calls) > _HELD_BACK:
            self.flush()

    def calls(self, run: str) -> Iterable[Spent]:
        sql = f"SELECT {', '.join(Spent._fields)} FROM calls WHERE run = ? ORDER BY seq"
        return () if self._is_owing else map(Spent._make, self._scan(sql, run))

    def erase_call(self, run: str, seq: int) -> bool:
        self.flush()
        return self._execute("DELETE FROM calls WHERE run = ? AND seq = ?", run, seq).rowcount > 0

    def put_usage(self, run: str, totals: Totals) -> None:
        if not self._is_owing:
            self._tables.put("usage", [codec.of_usage(run, totals)])

    def usage(self, run: str) -> Totals | None:
        row = self._execute("SELECT * FROM usage WHERE run = ?", run).fetchone()
        return codec.usage(row) if row else None

    def add_metrics(self, metrics: Iterable[MetricRow]) -> None:
        self._tables.put("metrics", map(codec.of_metric, metrics))

    def add_scores(self, scores: Iterable[Score]) -> None:
        self._take(steps.scores(scores, steps.ROWS))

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
        row = grant.id, grant.role.value, grant.run, grant.expires, grant.revoked
        self._tables.put("grants", [row])

    def unlisted_run(self) -> str | None:
        return first(self._execute(self._UNLISTED_RUN))

    def unlisted_suite(self) -> int | None:
        return first(self._execute(self._UNLISTED_SUITE))

    def has_whole_overlaps(self, suite: RegisteredSuite) -> bool:
        return bool(first(self._execute(_HAS_WHOLE_OVERLAPS, suite.seq)))
