"""The projections, with each row held against the log as it is read.

A row that the transaction wrote itself, or has already read, is not checked again.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from ..records.access import Grant
from ..records.errors import quoted
from ..records.events import EventType
from ..records.runs import RegisteredSuite, Remark, Run, Trial
from ..runs.projections import suite_of
from ..runs.state import Overlap
from .state import SqlState
from .witness import Witness, differs

T = TypeVar("T")

_CASES_READ_UNDER_THE_LOCK = 100_000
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
_TOKENS = "SELECT count(*) FROM events WHERE run IS NULL AND type = 'access.granted'"
_ONE_SIDED_OVERLAP = """
    SELECT ?1, '', ?1, '' WHERE NOT EXISTS (SELECT 1 FROM overlaps WHERE suite = ?1 AND other = ?1)
    UNION ALL SELECT * FROM (
        SELECT other, other_split, suite, split FROM overlaps WHERE ?1 IN (suite, other)
        EXCEPT SELECT * FROM overlaps WHERE ?1 IN (suite, other)
    )"""


class CheckedState(SqlState):
    """For a transaction that writes. It holds the lock, so it checks what events will rest on."""

    def __init__(self, connection: sqlite3.Connection, witness: Witness) -> None:
        super().__init__(connection)
        self._witness = witness
        self._began_at: dict[str, int] = {}
        """For each run met so far, its `last_seq` before this transaction."""
        self._suites_by_id: dict[str, RegisteredSuite] = {}
        self._own_suites: set[str] = set()

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        found = super().suite(suite_id)
        return found and self._true_suite(found)

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None:
        found = super().suite_named(name, version)
        return found and self._true_suite(found)

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        return list(map(self._true_suite, super().versions_of(name)))

    def suites_after(self, seq: int) -> Iterator[RegisteredSuite]:
        return map(self._true_suite, super().suites_after(seq))

    def put_suite(self, suite: RegisteredSuite) -> None:
        self._own_suites.add(suite.id)
        super().put_suite(suite)

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None:
        found = super().input(suite, case)
        if suite.id not in self._own_suites:
            self._witness.input(suite, case, found)
        return found

    def case_id(self, suite: RegisteredSuite, case: int) -> str:
        try:
            found = super().case_id(suite, case)
        except TypeError:
            raise differs(f"case {quoted(case)} of suite {suite.id}") from None
        if suite.id not in self._own_suites:
            self._witness.case_id(suite, case, found)
        return found

    def run(self, name: str) -> Run | None:
        found = super().run(name)
        if name not in self._began_at:
            self._witness.run(name, found)
            self._began_at[name] = found.last_seq if found else -1
        return found

    def runs_after(self, seq: int) -> Iterator[Run]:
        return map(self._true_run, super().runs_after(seq))

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        return list(map(self._true_run, super().runs_on(suites)))

    def put_run(self, run: Run) -> None:
        self._began_at.setdefault(run.name, -1)
        super().put_run(run)

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        found = super().trial(run, trial_id)
        if found and found.response:
            self._check_response(run, found)
        return found

    def trial_of_case(self, run: Run, case_id: str, repetition: int) -> Trial | None:
        found = super().trial_of_case(run, case_id, repetition)
        if found:
            suites, suite_id = self._suites_by_id, run.plan.suite
            if suite_id not in self._own_suites:
                suite = suites[suite_id] = suites.get(suite_id) or suite_of(self, suite_id)
                if suite.cases <= _CASES_READ_UNDER_THE_LOCK:
                    self._witness.case_id(suite, found.case, case_id)
            self._check_response(run, found)
        return found

    def grant(self, token_id: str) -> Grant | None:
        is_known = token_id in self._grants
        try:
            found = super().grant(token_id)
        except UnicodeEncodeError:
            raise  # The caller's id is at fault, and not the row.
        except ValueError:
            raise differs(f"token {quoted(token_id)}") from None
        if found and not is_known:
            self._witness.grant(found)
        return found

    def _check_response(self, run: Run, trial: Trial) -> None:
        if response := trial.response:
            latest = self._runs.get(run.name, run).last_seq
            if not self._began_at.get(run.name, latest) < response.seq <= latest:
                self._witness.response(run, trial)

    def _true_suite(self, suite: RegisteredSuite) -> RegisteredSuite:
        if suite.id not in self._own_suites:
            self._witness.suite(suite)
        return suite

    def _true_run(self, run: Run) -> Run:
        if run.name not in self._began_at:
            self._witness.run(run.name, run)
        return run


class ShownState(CheckedState):
    """For a transaction that reads. It also checks what takes longer the first time."""

    _has_every_run = False

    def runs_after(self, seq: int) -> Iterator[Run]:
        self._require_every_run()
        return super().runs_after(seq)

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        self._require_every_run()
        return list(map(self._witness.counts, super().runs_on(suites)))

    def suites_after(self, seq: int) -> Iterator[RegisteredSuite]:
        self._require_every_suite()
        return super().suites_after(seq)

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        self._require_every_suite()
        if self._execute(_ONE_SIDED_OVERLAP, suite.seq).fetchall():
            raise differs(f"the inputs that suite {suite.id} shares")
        return super().overlaps(suite)

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        found = super().trial(run, trial_id)
        if found:
            self._witness.place(run, found)
        else:
            self._witness.absence(run, trial_id)
        return found

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]:
        found = list(_parsed("a remark", partial(super().remarks, run, kind)))
        self._witness.remarks(run, kind, found)
        return found

    def first_rejections(self, run: Run, trial_id: str | None, count: int) -> list[Remark]:
        found = _parsed("a rejection", partial(super().first_rejections, run, trial_id, count))
        return list(map(self._witness.remark, found))

    def rejections_after(self, run: Run, seq: int) -> Iterator[Remark]:
        found = _parsed("a rejection", partial(super().rejections_after, run, seq))
        yield from map(self._witness.remark, found)
        sql = "SELECT count(*) FROM remarks WHERE run = ? AND type = 'submission.rejected'"
        self._witness.counts(run)
        if self._execute(sql, run.name).fetchone()[0] != run.rejections + run.later_rejections:
            raise differs(f'the rejections of run "{run.name}"')

    def trials_after(self, run: Run, after: str, answered: bool | None = None) -> Iterator[Trial]:
        """A list that is read to its end is known to be whole."""
        yield from super().trials_after(run, after, answered)
        sql = "SELECT count(*), count(response_seq) FROM trials WHERE run = ? AND NOT dormant"
        if self._execute(sql, run.plan.seq).fetchone() != (run.planned, run.valid + run.invalid):
            raise differs(f'the trials of run "{run.name}"')

    def grants_after(self, token_id: str) -> Iterator[Grant]:
        grants = list(_parsed("a token", partial(super().grants_after, "")))
        ids = [each.id for each in grants if isinstance(each.id, str)]
        if ids != sorted(set(ids)) or len(ids) != self._execute(_TOKENS).fetchone()[0]:
            raise differs("the tokens")
        # A damaged id may sort anywhere, so those before the page are checked too.
        return (each for each in map(self._witness.grant, grants) if each.id > token_id)

    def _require_every_suite(self) -> None:
        if unlisted := self._execute(_UNLISTED_SUITE).fetchall():
            raise differs(f"the suite of event {unlisted[0][0]}")

    def _require_every_run(self) -> None:
        if not self._has_every_run:
            if unlisted := self._execute(_UNLISTED_RUN).fetchall():
                raise differs(f"run {quoted(unlisted[0][0])}")
            self._has_every_run = True


def _parsed(what: str, read: Callable[[], Iterable[T]]) -> Iterator[T]:
    try:
        yield from read()
    except UnicodeEncodeError:
        raise  # The caller's text is at fault, and not a row.
    except (TypeError, ValueError):
        raise differs(what) from None
