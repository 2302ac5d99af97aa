"""What the log says of a projection's row. Each check passes, or raises and names the row."""

import sqlite3
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import orjson

from ..chain import blobs
from ..protocols import presentation, registry
from ..records.access import Grant, Role
from ..records.errors import IntegrityError, quoted
from ..records.events import Event, EventType
from ..records.runs import Plan, RegisteredSuite, Remark, Run, RunState, Trial
from ..runs import contents
from .log import Log, Row

_REMEMBERED = 4096
_REMEMBERED_TABLES = 24
_LATEST = "SELECT seq, type, subtrees FROM events WHERE run IS ? ORDER BY seq DESC"
_COUNTS = """
    SELECT total(type = 'response.received' AND instr(body, '"status":"valid"')),
        total(type = 'response.received' AND instr(body, '"status":"invalid"')),
        total(type = 'submission.rejected')
    FROM events WHERE run = ? AND seq > ? AND seq <= ?"""
_WHILE_OPEN = frozenset(
    (
        EventType.PLAN_FROZEN,
        EventType.TRIAL_STARTED,
        EventType.TRIAL_FAILED,
        EventType.RESPONSE_RECEIVED,
    )
)
_LEADS_TO = {
    EventType.RUN_SEALED: RunState.SEALED,
    EventType.RUN_SCORED: RunState.SCORED,
    EventType.RUN_CLOSED: RunState.CLOSED,
    EventType.RUN_ABANDONED: RunState.ABANDONED,
}


def differs(what: str) -> IntegrityError:
    return IntegrityError(
        "ledger_damaged",
        f"The ledger is damaged: the projection of {what} differs from its events. "
        "Check it with: evidence-ledger verify, and mend it with: evidence-ledger rebuild",
    )


class Memory:
    """What one process has learnt from the log. Threads may share it: a lost entry costs time."""

    def __init__(self) -> None:
        self.rows: dict[Hashable, Any] = {}
        self.tables: dict[Hashable, array[int]] = {}

    def keep(self, key: Hashable, value: object) -> None:
        if len(self.rows) >= _REMEMBERED:
            self.rows.clear()
        self.rows[key] = value

    def table(self, key: Hashable, make: Callable[[], Sequence[int]]) -> "array[int]":
        found = self.tables.get(key)
        if found is None:
            if len(self.tables) >= _REMEMBERED_TABLES:
                self.tables.clear()
            found = self.tables[key] = array("q", make())
        return found


class Witness:
    def __init__(self, connection: sqlite3.Connection, memory: Memory) -> None:
        self._connection = connection
        self._log = Log(connection)
        self._memory = memory

    def suite(self, suite: RegisteredSuite) -> None:
        def holds() -> bool:
            event = self._event(suite.seq, EventType.SUITE_REGISTERED)
            return event is not None and (
                (event.hash, event.data["protocol"], event.data["cases"])
                == (suite.id, suite.protocol, suite.cases)
                and contents.definition_of(event, self._log) == suite.definition
                and (suite.redacted_through is None or not self._has_inputs(suite))
            )

        self._require(("suite", suite.id), suite, holds, f"suite {quoted(suite.id)}")

    def input(self, suite: RegisteredSuite, case: int, content: bytes | None) -> None:
        def make() -> list[int]:
            ids = self._log.row(suite.seq).event().blobs["inputs"]
            return list(map(hash, blobs.lines(self._log, ids)))

        if content is None:
            agrees = not self._has_inputs(suite)
        else:
            hashes = self._memory.table(("inputs", suite.id), make)
            agrees = 0 <= case < len(hashes) and hashes[case] == hash(content)
        if not agrees:
            raise differs(f"input {case} of suite {suite.id}")

    def case_id(self, suite: RegisteredSuite, case: int, case_id: str | None) -> None:
        def make() -> list[int]:
            lines = blobs.lines(self._log, self._log.row(suite.seq).event().blobs["cases"])
            return [hash(orjson.loads(line)["id"]) for line in lines]

        hashes = self._memory.table(("cases", suite.id), make)
        if not (0 <= case < len(hashes) and hashes[case] == hash(case_id)):
            raise differs(f"case {case} of suite {suite.id}")

    def run(self, name: str, run: Run | None) -> None:
        """Its plan and state, and once it has a report, its counts and headline."""
        latest = self._latest(name)
        if run is None and latest is None:
            return
        what = f"run {quoted(name)}"
        if run is None or latest is None or run.name != name:
            raise differs(what)
        self._require(("plan", name), (run.plan, run.settings), lambda: self._planned(run), what)
        if latest[1] not in _WHILE_OPEN:
            row = _exactly(run)
            self._require(
                ("run", name), (latest, row), lambda: _exactly(self._concluded(run)) == row, what
            )
        elif run != _as_open(run, latest[0]):
            raise differs(what)

    def counts(self, run: Run) -> Run:
        """Of a run without a report. Only the events since the last time are counted."""
        if run.report_seq is not None:
            return run
        latest = (self._latest(run.name) or (-1,))[0]
        known, before = self._memory.rows.get(("counts", run.plan.hash), (-1, (0, 0, 0)))
        # Another thread may have had a later view than this one.
        sign = 1 if known <= latest else -1
        between = self._connection.execute(_COUNTS, (run.name, *sorted((known, latest)))).fetchone()
        counted = tuple(had + sign * int(more) for had, more in zip(before, between, strict=True))
        planned = run.plan.trials
        if run.planned != planned:
            sql = "SELECT count(*) FROM trials WHERE run = ? AND NOT dormant"
            (planned,) = self._connection.execute(sql, (run.plan.seq,)).fetchone()
        stated = run.valid, run.invalid, run.rejections + run.later_rejections
        if (stated, run.planned) != (counted, planned):
            raise differs(f'the counts of run "{run.name}"')
        self._memory.keep(("counts", run.plan.hash), (latest, counted))
        return run

    def place(self, run: Run, trial: Trial) -> None:
        """That the plan has this trial, for this case and repetition."""

        def make() -> list[int]:
            ids = self._log.row(run.plan.seq).event().blobs["trials"]
            return sorted(map(hash, blobs.lines(self._log, ids)))

        hashes = self._memory.table(("trials", run.plan.hash), make)
        wanted = hash(contents.trial_line(trial))
        at = bisect_left(hashes, wanted)
        if at == len(hashes) or hashes[at] != wanted:
            raise differs(f'trial {quoted(trial.id)} of run "{run.name}"')

    def absence(self, run: Run, trial_id: str) -> None:
        """That the plan has no such trial."""
        mark = f'"trial":"{trial_id}"'.encode()
        lines = blobs.lines(self._log, self._log.row(run.plan.seq).event().blobs["trials"])
        if any(mark in line for line in lines):
            raise differs(f'trial {quoted(trial_id)} of run "{run.name}"')

    def response(self, run: Run, trial: Trial) -> None:
        if (said := trial.response) is None:
            return
        event = self._event(said.seq, EventType.RESPONSE_RECEIVED)
        data = {"trial": trial.id, "attempt": said.attempt, "via": said.via, "status": said.status}
        if not (
            event
            and (event.run, event.actor, event.data) == (run.name, said.actor, data)
            and (said.finding is None or said.finding.status is said.status)
        ):
            raise differs(f'trial {quoted(trial.id)} of run "{run.name}"')

    def remarks(self, run: str, kind: EventType, remarks: Sequence[Remark]) -> None:
        """Each is what its event says, and none is left out."""

        def holds() -> bool:
            # Of the kinds that are listed, only an annotation can come before a response.
            whole = kind == EventType.RUN_ANNOTATED
            sql = "SELECT seq FROM events WHERE run = ? AND type = ? AND seq >= ? ORDER BY seq"
            start = 0 if whole or not latest else self._tail(run)[0][0]
            seqs = self._connection.execute(sql, (run, kind.value, start)).fetchall()
            return seqs == [(each.seq,) for each in remarks] and all(map(self._says, remarks))

        latest = self._latest(run)
        since = None if not latest or latest[1] in _WHILE_OPEN else latest
        # The caller may change what it is given, so only a hash of that is kept.
        seen = since, hash(repr(remarks))
        self._require(("remarks", run, kind), seen, holds, f"a {kind} of run {quoted(run)}")

    def events(self, run: Run, after: int | None = None) -> Iterator[Row]:
        """A run's events, with none left out. A feed asks often, so the log's end is remembered."""
        last, end = (self._latest(run.name) or (run.plan.seq,))[0], self._log.size() - 1
        first = run.plan.seq if after is None else max(run.plan.seq, min(after, last) + 1)
        yield from self._log.rows_of(run.name, first, last)
        searched = self._memory.rows.get(("end", run.name, last), last)
        yield from self._log.rows_of(run.name, searched + 1, end)
        self._memory.keep(("end", run.name, last), end)

    def remark(self, remark: Remark) -> Remark:
        if not self._says(remark):
            raise differs(f"event {quoted(remark.seq)}")
        return remark

    def grant(self, grant: Grant) -> Grant:
        def holds() -> bool:
            sql = "SELECT seq FROM events WHERE run IS NULL AND instr(body, ?) ORDER BY seq"
            seqs = self._connection.execute(sql, (f'"token":"{grant.id}"',)).fetchall()
            found = [self._log.row(seq).event() for (seq,) in seqs]
            if not found or found[0].type != EventType.ACCESS_GRANTED:
                return False
            made, *revocations = (event.data for event in found)
            terms = Role(made["role"]), made["run"], made["expires"]
            return grant == Grant(grant.id, *terms, bool(revocations))

        latest = self._latest(None)
        self._require(("grant", grant.id), (latest, grant), holds, f"token {quoted(grant.id)}")
        return grant

    def _require(self, key: Hashable, value: object, holds: Callable[[], bool], what: str) -> None:
        if self._memory.rows.get(key) != value:
            if not holds():
                raise differs(what)
            self._memory.keep(key, value)

    def _latest(self, run: str | None) -> tuple[int, str, bytes] | None:
        """With its hash, since a number alone may be that of an event that was rolled back."""
        return next(iter(self._connection.execute(f"{_LATEST} LIMIT 1", (run,)).fetchall()), None)

    def _event(self, seq: int, kind: str) -> Event | None:
        sql = "SELECT 1 FROM events WHERE seq = ? AND type = ?"
        found = self._connection.execute(sql, (seq, kind)).fetchone()
        return self._log.row(seq).event() if found else None

    def _has_inputs(self, suite: RegisteredSuite) -> bool:
        return blobs.holds(self._log, self._log.row(suite.seq).event().blobs["inputs"])

    def _planned(self, run: Run) -> bool:
        log = self._log
        event = self._event(run.plan.seq, EventType.PLAN_FROZEN)
        if event is None:
            return False
        terms = contents.json_of(event, "plan", log)
        plan = Plan(event.run or "", event.seq, event.hash, event.time, **event.data, terms=terms)
        if plan != run.plan or run.settings is None:
            return plan == run.plan
        for row in log.mentioning('"settings":[', run.name):
            if row.type == EventType.TRIAL_STARTED:
                return bool(contents.json_of(row.event(), "settings", log) == run.settings)
        return False

    def _tail(self, run: str) -> list[tuple[int, str]]:
        """The run's events in order, from the last that only an open run takes."""
        tail = []
        for seq, kind, _ in self._connection.execute(_LATEST, (run,)):
            tail.append((seq, kind))
            if kind in _WHILE_OPEN:
                break
        return tail[::-1]

    def _concluded(self, run: Run) -> Run:
        """The row, with all that the run's last events settle put in."""
        tail, shown = self._tail(run.name), run.headline
        run = _as_open(run, tail[0][0])
        for seq, kind in tail[1:]:
            if run.is_open and kind != EventType.RUN_ABANDONED:
                run = run._replace(last_seq=seq)
            if kind == EventType.RUN_RETRACTED:
                run = run._replace(retracted=True)
            elif kind == EventType.SUBMISSION_REJECTED and not run.is_open:
                run = run._replace(later_rejections=run.later_rejections + 1)
            elif kind in _LEADS_TO:
                event = self._log.row(seq).event()
                counts = {k: v for k, v in event.data.items() if k in ("valid", "invalid")}
                run = run._replace(state=_LEADS_TO[EventType(kind)], **counts)
                if "report" in event.blobs:
                    run = self._reported(run._replace(headline=shown), event)
        return run

    def _reported(self, run: Run, event: Event) -> Run:
        plan = run.plan
        report = orjson.loads(b"".join(blobs.lines(self._log, event.blobs["report"])))
        if registry.find(plan.protocol, plan.scorer):
            headline = presentation.headline(plan.protocol, plan.scorer, report)
        else:
            headline = {key: report.get(key) for key in run.headline or ()}
        planned, rejections = report["planned_trials"], report["rejections"]
        return run._replace(
            report_seq=event.seq, headline=headline, planned=planned, rejections=rejections
        )

    def _says(self, remark: Remark) -> bool:
        event = self._event(remark.seq, remark.type)
        if event is None:
            return False
        role = "annotation" if event.type == EventType.RUN_ANNOTATED else "reason"
        head = event.seq, event.time, event.actor, event.type, event.run, event.data.get("trial")
        return remark == (*head, event.data, contents.json_of(event, role, self._log))


def _exactly(run: Run) -> tuple[Run, bytes]:
    """To Python `true` equals 1, but it would be shown as another figure."""
    return run, orjson.dumps(run.headline, option=orjson.OPT_SORT_KEYS)


def _as_open(run: Run, last_seq: int) -> Run:
    kept = run.valid, run.invalid, run.rejections, 0, run.stray_rejections, run.settings
    return Run(run.plan, run.planned, last_seq, RunState.OPEN, *kept)
