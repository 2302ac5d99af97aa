"""Holding projections against the log as they are read, so that damage is never served.

To check a stored record, the few events that made it are replayed through the one `Projector`,
and the result is compared with it. A run's responses are too many to replay for each view, so
they are counted. Only scoring, `rebuild` and `verify` replay them all. What they used is
summed when scoring has replayed them, and a store keeps that sum with a digest.
"""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import orjson

from ..chain import blobs
from ..chain.canonical import canonical
from ..protocols import registry
from ..records.access import Grant
from ..records.errors import IntegrityError, quoted
from ..records.events import Event, EventType
from ..records.runs import RegisteredSuite, Remark, Run, Trial
from ..records.usage import Totals
from ..runs import contents, figures
from ..runs.likeness import Repeat
from ..runs.projections import OF_A_TRIAL, Projector
from ..runs.state import MemoryState, Overlap, State, suite_of
from .contract import Entry, Session, Tally, Unfinished

_CASES_READ_UNDER_THE_LOCK = 100_000
_KNOWN = frozenset(EventType)
_ACCESS = EventType.ACCESS_GRANTED, EventType.ACCESS_DESCRIBED, EventType.ACCESS_REVOKED
_WHILE_OPEN = OF_A_TRIAL | {EventType.PLAN_FROZEN}


def differs(what: str) -> IntegrityError:
    """The error for a projection that the log does not bear out."""
    return IntegrityError(
        "ledger_damaged",
        f"The ledger is damaged: the projection of {what} differs from its events. "
        "Check it with: evidence-ledger verify, and mend it with: evidence-ledger rebuild",
    )


class _Cache(dict[Hashable, Any]):
    """A dictionary that is emptied when it is full."""

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def __setitem__(self, key: Hashable, value: object) -> None:
        if len(self) >= self._limit:
            self.clear()
        super().__setitem__(key, value)


class Memory:
    """What one process has already checked. Threads may share it: a lost entry only costs time."""

    def __init__(self) -> None:
        self.records = _Cache(2**16)
        """A view puts up to five here for each sibling, and is slow if they do not all fit."""
        self.hashes = _Cache(24)
        """For the lines of a suite's or plan's blobs, eight bytes each."""


class _Excerpt(MemoryState):
    """The state of a replay that skips most events. It takes any trial to be in the plan."""

    def __init__(self, stored: State) -> None:
        super().__init__()
        self._stored = stored

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        return super().suite(suite_id) or self._stored.suite(suite_id)

    def add_cases(self, suite: RegisteredSuite, cases: object, inputs: object) -> None:
        pass

    def add_trials(self, run: Run, trials: object) -> None:
        pass

    def trial(self, run: Run, trial_id: str) -> Trial:
        return super().trial(run, trial_id) or Trial(trial_id, -1, 0)


class CheckedState:
    """A session's projections. Each read gives what the log bears out, or raises `differs`.

    A writer holds the lock, so it skips the checks that are slow the first time and that no
    event rests on.
    """

    def __init__(self, session: Session, memory: Memory, is_writing: bool) -> None:
        self._log = session.log
        self._stored = stored = session.state
        self._memory = memory
        self._is_writing = is_writing
        # A record is checked when it is first read. After that this transaction may change it.
        self._seen_runs: set[str] = set()
        self._grants: dict[str, Grant] = {}
        self._has_every_run = False
        self.put_suite, self.add_cases = stored.put_suite, stored.add_cases
        self.erase_inputs, self.splits = stored.erase_inputs, stored.splits
        self.put_run, self.count_runs = stored.put_run, stored.count_runs
        self.add_trials, self.put_trial = stored.add_trials, stored.put_trial
        self.add_remark = stored.add_remark
        self.add_call, self.calls, self.put_usage = stored.add_call, stored.calls, stored.put_usage
        self.add_metrics, self.add_scores = stored.add_metrics, stored.add_scores
        self.preload = stored.preload

    def require_finished(self, *owners: str) -> None:
        """Raise `Unfinished` if rows of one of these runs or suites are still owed."""
        for debt in self._stored.debts():
            if debt.owner in owners:
                raise Unfinished(debt.owner)

    # Suites

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        found = self._stored.suite(suite_id)
        return found and self._true_suite(found)

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None:
        found = self._stored.suite_named(name, version)
        return found and self._true_suite(found)

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        return list(map(self._true_suite, self._stored.versions_of(name)))

    def suites_after(self, seq: int) -> Iterator[RegisteredSuite]:
        self._require_every_suite()
        return map(self._true_suite, self._stored.suites_after(seq))

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        self.require_finished(suite.id)
        if not self._is_writing:
            self._require_every_suite()
            if not self._stored.has_whole_overlaps(suite):
                raise differs(f"the inputs that suite {suite.id} shares")
        return self._stored.overlaps(suite)

    def repeats(self, suite: RegisteredSuite) -> Sequence[Repeat]:
        self.require_finished(suite.id)
        return self._stored.repeats(suite)

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None:
        self.require_finished(suite.id)
        found = self._stored.input(suite, case)
        if found is None:
            ids = self._log.entry(suite.seq).event().blobs["inputs"]
            holds = bool(suite.redacted_through) or not blobs.holds(self._log, ids)
        else:
            inputs = self._hashes(suite.id, suite.seq, "inputs", lambda lines: map(hash, lines))
            holds = _is_at(inputs, case, found)
        if not holds:
            raise differs(f"input {case} of suite {suite.id}")
        return found

    def case_id(self, suite: RegisteredSuite, case: int) -> str:
        return self._true_case_id(suite, case, self._stored.case_id(suite, case))

    def _true_case_id(self, suite: RegisteredSuite, case: int, case_id: str | None) -> str:
        ids = self._hashes(
            suite.id, suite.seq, "cases", lambda lines: (hash(orjson.loads(x)["id"]) for x in lines)
        )
        if case_id is None or not _is_at(ids, case, case_id):
            raise differs(f"case {quoted(case)} of suite {suite.id}")
        return case_id

    def _true_suite(self, suite: RegisteredSuite) -> RegisteredSuite:
        def replayed(projector: Projector) -> bool:
            event = self._event(suite.seq, EventType.SUITE_REGISTERED)
            # Only the fingerprint needs the cases, and a million are slow to read.
            roles = (ids for role, ids in event.blobs.items() if role not in ("cases", "inputs"))
            held = {each: blob for ids in roles for each in ids if (blob := self._log.get(each))}
            projector.apply(event, held | dict.fromkeys(event.blobs["cases"], b""))
            if run := suite.redacted_through:
                kinds = EventType.PLAN_FROZEN, EventType.BLOB_REDACTED
                self._apply(projector, self._log.find(run, *kinds))
            found = suite_of(projector.state, event.hash)
            return replace(found, fingerprint=suite.fingerprint) == suite

        self._require("suite", suite.id, suite, replayed)
        return suite

    def _require_every_suite(self) -> None:
        if (seq := self._stored.unlisted_suite()) is not None:
            raise differs(f"the suite of event {seq}")

    # Runs

    def run(self, name: str) -> Run | None:
        found = self._stored.run(name)
        if name not in self._seen_runs:
            self._check_run(name, found)
        return found

    def runs_after(self, seq: int) -> Iterator[Run]:
        self._require_every_run()
        return map(self._true_run, self._stored.runs_after(seq))

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        runs = list(map(self._true_run, self._stored.runs_on(suites)))
        if not self._is_writing:
            self._require_every_run()
            for run in runs:
                self.check_counts(run)
        return runs

    def check_counts(self, run: Run) -> None:
        """Check the counts of a run that has no report, before they are shown or recorded."""
        if run.report_seq is not None:
            return
        key = "counts", run.plan.hash
        latest, nothing = self._latest(run.name), (-1, Tally(0, 0, 0))
        known, before = self._memory.records.get(key, nothing)
        if known > latest:
            # Another thread had a later view, whose events this one cannot see.
            known, before = nothing
        since = self._log.tally(run.name, known, latest)
        counted = Tally(*(had + more for had, more in zip(before, since, strict=True)))
        if counted != (run.valid, run.invalid, run.rejections + run.later_rejections) or (
            run.planned != run.plan.trials and run.planned != self._stored.count_trials(run)[0]
        ):
            raise differs(f'the counts of run "{run.name}"')
        self._memory.records[key] = latest, counted

    def entries_of(self, run: Run, after: int | None = None) -> Iterator[Entry]:
        """A run's events, with none left out. A feed asks often, so no part is searched twice."""
        log, name = self._log, run.name
        last, end = max(self._latest(name), run.plan.seq), log.size() - 1
        first = run.plan.seq if after is None else max(run.plan.seq, min(after, last) + 1)
        yield from log.entries_of(name, first, last)
        searched = self._memory.records.get(("end", name, last), last)
        yield from log.entries_of(name, searched + 1, end)
        self._memory.records["end", name, last] = end

    def _true_run(self, run: Run) -> Run:
        if run.name not in self._seen_runs:
            self._check_run(run.name, run)
        return run

    def _check_run(self, name: str, run: Run | None) -> None:
        """Check its plan and state, and once it has a report, its counts and headline."""
        if run is None:
            holds = self._latest(name) < 0
        else:
            holds = run.name == name and _is_same(self._replayed(run), run)
        if not holds:
            raise differs(f"run {quoted(name)}")
        self._seen_runs.add(name)

    def _replayed(self, run: Run) -> Run:
        """The run as its plan and its last events make it. Counts without a report are its own."""
        plan, settings = run.plan, run.settings
        self._require("run", run.name, (plan, settings), lambda each: self._began(each, run))
        found = self._ending(run)
        counts = run if found.report_seq is None else found
        return found._replace(
            planned=counts.planned,
            valid=counts.valid,
            invalid=counts.invalid,
            rejections=counts.rejections,
            stray_rejections=run.stray_rejections,
            settings=settings,
        )

    def _began(self, projector: Projector, run: Run) -> bool:
        """Whether the log has this plan, and an attempt that fixed these settings."""
        projector.apply(self._event(run.plan.seq, EventType.PLAN_FROZEN), self._log)
        if run.settings is not None:
            fixing = self._log.find(run.name, EventType.TRIAL_STARTED, containing='"settings":[')
            self._apply(projector, islice(fixing, 1))
        found = projector.state.run(run.name)
        return found is not None and (found.plan, found.settings) == (run.plan, run.settings)

    def _ending(self, run: Run) -> Run:
        """Replay the events after the last that only an open run takes, or the last replayed."""
        key, what = ("ending", run.plan.hash), f'run "{run.name}"'
        last_replayed, start = self._memory.records.get(key, (None, None))
        tail: list[Entry] = []
        passed_over = []
        for entry in self._log.backwards(run.name):
            if entry.type in _WHILE_OPEN:
                start = Run(run.plan, run.plan.trials, entry.seq)
                break
            if entry.hash == last_replayed:
                break
            # Rejections have no limit, so of several in a row only the last is replayed.
            if tail and entry.type == tail[-1].type == EventType.SUBMISSION_REJECTED:
                passed_over.append(entry.seq)
            else:
                tail.append(entry)
        else:
            raise differs(what)
        if not tail:
            return cast(Run, start)
        with self._replaying(what, start) as projector:
            for event in _known(reversed(tail)):
                projector.apply(event, self._log if "report" in event.blobs else {})
            found: Run = projector.state.run(run.name) or start
        later = found.later_rejections + sum(seq > found.last_seq for seq in passed_over)
        found = found._replace(later_rejections=later)
        if found.report_seq != start.report_seq:
            found = self._with_reported_counts(found, run)
        self._memory.records[key] = tail[0].hash, found
        return found

    def _with_reported_counts(self, found: Run, stored: Run) -> Run:
        ids = self._log.entry(found.report_seq or 0).event().blobs["report"]
        report = orjson.loads(b"".join(blobs.lines(self._log, ids)))
        if registry.find(found.plan.protocol, found.plan.scorer) is None:
            # The later version that knows this protocol chose the headline's keys.
            found = found._replace(headline={key: report.get(key) for key in stored.headline or ()})
        return found._replace(
            planned=report["planned_trials"],
            valid=report["status_counts"]["valid"],
            invalid=report["status_counts"]["invalid"],
            rejections=report["rejections"],
        )

    def _require_every_run(self) -> None:
        if not self._has_every_run and (name := self._stored.unlisted_run()) is not None:
            raise differs(f"run {quoted(name)}")
        self._has_every_run = True

    # Trials

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        self.require_finished(run.name)
        found = self._stored.trial(run, trial_id)
        if self._is_writing:
            if found and found.response:
                list(self.response_events(run, [found]))
        elif found:
            self.check_trials(run, [found])
        else:
            mark = f'"trial":"{trial_id}"'.encode()
            if any(mark in line for line in self._lines(run.plan.seq, "trials")):
                raise _trial_differs(run, trial_id)
        return found

    def trial_of_case(self, run: Run, case_id: str, repetition: int) -> Trial | None:
        self.require_finished(run.name)
        found = self._stored.trial_of_case(run, case_id, repetition)
        if found:
            # A batch asks for each line, so a suite that has passed is not read again.
            suite = self._memory.records.get(("suite", run.plan.suite))
            suite = suite or suite_of(self, run.plan.suite)
            if suite.cases <= _CASES_READ_UNDER_THE_LOCK:
                self._true_case_id(suite, found.case, case_id)
            if found.response:
                list(self.response_events(run, [found]))
        return found

    def trials_after(self, run: Run, after: str, answered: bool | None = None) -> Iterator[Trial]:
        """A list that is read to its end is whole. Give those that are shown to `check_trials`."""
        self.require_finished(run.name)
        yield from self._stored.trials_after(run, after, answered)
        if self._stored.count_trials(run) != (run.planned, run.valid + run.invalid):
            raise differs(f'the trials of run "{run.name}"')

    def check_trials(self, run: Run, trials: Sequence[Trial]) -> None:
        """Check that the plan has each trial for that case and repetition, and its response."""
        plan = run.plan
        for trial in trials:
            planned = self._hashes(plan.hash, plan.seq, "trials", lambda x: sorted(map(hash, x)))
            line = contents.trial_line(trial)
            if not _is_at(planned, bisect_left(planned, hash(line)), line):
                raise _trial_differs(run, trial.id)
        list(self.response_events(run, trials))

    def response_events(self, run: Run, trials: Iterable[Trial]) -> Iterator[Event]:
        """The event of each trial's response, once a replay of it has given the stored one."""
        with self._replaying(f'a trial of run "{run.name}"', run) as projector:
            for trial in trials:
                if stored := trial.response:
                    event = self._event(stored.seq, EventType.RESPONSE_RECEIVED)
                    # The stored finding stands in for the blobs, which may be large or redacted.
                    projector.apply(event, {}, stored.finding)
                    found = projector.state.trial(run, trial.id)
                    response = found and found.response
                    if not response or response._replace(call=stored.call) != stored:
                        raise _trial_differs(run, trial.id)
                    yield event

    # Remarks

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]:
        found = self._stored.remarks(run, kind)
        if self._is_writing:
            return found
        owner, latest = self.run(run), next(self._log.backwards(run), None)

        def replayed(projector: Projector) -> bool:
            if owner:
                projector.state.put_run(owner)
                # Of the kinds that are listed, only an annotation can come before a response.
                after = -1 if kind is EventType.RUN_ANNOTATED else owner.last_seq
                self._apply(projector, self._log.find(run, kind, after=after))
            return list(projector.state.remarks(run, kind)) == list(found)

        since = None if not latest or latest.type in _WHILE_OPEN else latest.hash
        # The caller may change what it is given, so only a hash of that is remembered.
        self._require(f"a {kind} of run", run, (since, hash(repr(found))), replayed)
        return found

    def first_rejections(self, run: Run, trial_id: str | None, count: int) -> list[Remark]:
        found = self._stored.first_rejections(run, trial_id, count)
        return found if self._is_writing else list(self._true_rejections(run, found))

    def rejections_after(self, run: Run, seq: int) -> Iterator[Remark]:
        """A list that is read to its end is whole."""
        yield from self._true_rejections(run, self._stored.rejections_after(run, seq))
        self.check_counts(run)
        if self._stored.count_rejections(run) != run.rejections + run.later_rejections:
            raise differs(f'the rejections of run "{run.name}"')

    def _true_rejections(self, run: Run, remarks: Iterable[Remark]) -> Iterator[Remark]:
        kind = EventType.SUBMISSION_REJECTED
        with self._replaying(f'a rejection of run "{run.name}"', run) as projector:
            for remark in remarks:
                projector.apply(self._event(remark.seq, kind), {})
                if projector.state.remarks(run.name, kind)[-1] != remark:
                    raise differs(f"event {remark.seq}")
                yield remark

    # Usage

    def usage(self, run: str) -> Totals:
        """The totals of a run that has a report."""
        self.require_finished(run)
        found = self._stored.usage(run)
        if found is None:
            raise differs(f'the usage of run "{run}"')
        return found

    def check_calls(self, run: str) -> None:
        """The calls that remain are about to be summed again, so they must give the last sum."""
        if figures.totals(self.calls(run)) != self.usage(run):
            raise differs(f'the usage of run "{run}"')

    def erase_call(self, run: str, seq: int) -> bool:
        if self._log.entry(seq).type == EventType.RESPONSE_RECEIVED:
            self.check_calls(run)
        return self._stored.erase_call(run, seq)

    # Tokens

    def grant(self, token_id: str) -> Grant | None:
        """The token as its events make it, which is with its name and limits."""
        if token_id not in self._grants and (found := self._stored.grant(token_id)):
            latest = next(self._log.backwards(None), None)
            until, replayed = self._memory.records.get(("token", token_id), (None, None))
            if (until, replayed) != (latest, found):
                what, mark = f"token {quoted(token_id)}", f'"token":"{token_id}"'
                with self._replaying(what) as projector:
                    self._apply(projector, self._log.find(None, *_ACCESS, containing=mark))
                    replayed = projector.state.grant(token_id)
                if replayed != found:
                    raise differs(what)
                self._memory.records["token", token_id] = latest, replayed
            self._grants[token_id] = replayed
        return self._grants.get(token_id)

    def put_grant(self, grant: Grant) -> None:
        self._stored.put_grant(grant)
        self._grants[grant.id] = grant

    def grants(self) -> list[Grant]:
        entries = list(self._log.find(None, *_ACCESS))
        with self._replaying("the tokens") as projector:
            self._apply(projector, entries)
            ids = sorted({entry.event().data["token"] for entry in entries})
            replayed = [grant for each in ids if (grant := projector.state.grant(each))]
        if self._stored.grants() != replayed:
            raise differs("the tokens")
        return replayed

    # Replaying

    def _require(
        self, kind: str, name: str, value: object, replayed: Callable[[Projector], bool]
    ) -> None:
        """Raise unless a replay bears `value` out. The last value that passed is remembered."""
        if self._memory.records.get((kind, name)) != value:
            what = f"{kind} {quoted(name)}"
            with self._replaying(what) as projector:
                if not replayed(projector):
                    raise differs(what)
            self._memory.records[kind, name] = value

    @contextmanager
    def _replaying(self, what: str, run: Run | None = None) -> Iterator[Projector]:
        """A projector that starts from `run`. An event that does not fit it shows damage."""
        with _Excerpt(self._stored) as state:
            if run:
                state.put_run(run)
            try:
                yield Projector(state)
            except IntegrityError as error:
                if error.code == "ledger_damaged":
                    raise
                raise differs(what) from None

    def _apply(self, projector: Projector, entries: Iterable[Entry]) -> None:
        for event in _known(entries):
            projector.apply(event, self._log)

    def _event(self, seq: int, kind: EventType) -> Event:
        """The event that a stored record points to."""
        event = self._log.entry(seq).event()
        if event.type != kind:
            raise differs(f"event {seq}")
        return event

    def _latest(self, run: str) -> int:
        """The number of the run's last event, or -1."""
        return next((entry.seq for entry in self._log.backwards(run)), -1)

    def _lines(self, seq: int, role: str) -> Iterator[bytes]:
        return blobs.lines(self._log, self._log.entry(seq).event().blobs[role])

    def _hashes(
        self, owner: str, seq: int, role: str, make: Callable[[Iterator[bytes]], Iterable[int]]
    ) -> Sequence[int]:
        """What `make` gives for the lines of an event's blobs, remembered by the event's hash."""
        found: Sequence[int] | None = self._memory.hashes.get((owner, role))
        if found is None:
            found = self._memory.hashes[owner, role] = array("q", make(self._lines(seq, role)))
        return found


def _known(entries: Iterable[Entry]) -> Iterator[Event]:
    """These events, without those of a type that only a later version knows."""
    return (event for event in map(Entry.event, entries) if event.type in _KNOWN)


def _is_at(hashes: Sequence[int], position: int, value: Hashable) -> bool:
    return 0 <= position < len(hashes) and hashes[position] == hash(value)


def _trial_differs(run: Run, trial_id: str) -> IntegrityError:
    return differs(f'trial {quoted(trial_id)} of run "{run.name}"')


def _is_same(a: Run, b: Run) -> bool:
    """Headlines are also compared as JSON, since to Python `true` equals 1."""
    return a == b and (
        _quick_json(a.headline) == _quick_json(b.headline)
        or canonical(a.headline) == canonical(b.headline)
    )


def _quick_json(value: object) -> bytes:
    """Unlike the canonical form, this tells 1.0 from 1."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
