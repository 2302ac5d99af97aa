"""The state that rules read and events change: its interface, and two that are kept in memory."""

import tempfile
import typing
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Self

from ..protocols import registry
from ..protocols.shared.case_lines import CaseLines
from ..records.access import Grant
from ..records.errors import IntegrityError, quoted
from ..records.events import TRIAL_ID_CHARACTERS, Event, EventType
from ..records.limits import MIB
from ..records.lines import Lines
from ..records.runs import RegisteredSuite, Remark, Run, Trial
from ..records.strict_json import JsonObject
from ..records.suites import Case
from ..records.usage import Spent, Totals
from . import contents, likeness
from .likeness import Repeat
from .sharing import Sharing
from .trial_table import TrialTable


class Overlap(typing.NamedTuple):
    """Says that a split of one suite shares an input with a split of `other`, or of itself."""

    split: str | None
    other: str
    other_split: str | None


class MetricRow(typing.NamedTuple):
    """One metric of a task's run. A later row, from the run that grades it, replaces it."""

    run: str
    metric: str
    graded_by: str | None
    figures: JsonObject


class Score(typing.NamedTuple):
    """One metric's value for one trial of a task's run. It is None while it awaits a grade."""

    run: str
    trial: str
    metric: str
    value: float | None


class State(typing.Protocol):
    """Suites, runs, trials, remarks, usage and tokens. A store implements it too."""

    def suite(self, suite_id: str) -> RegisteredSuite | None: ...

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None: ...

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        """The suites of that name, in the order that they were registered."""

    def put_suite(self, suite: RegisteredSuite) -> None: ...

    def add_cases(
        self, suite: RegisteredSuite, cases: Iterable[bytes], inputs: Iterable[bytes] | None
    ) -> None:
        """Both are the lines of the suite's blobs."""

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None: ...

    def erase_inputs(self, suite: RegisteredSuite) -> None: ...

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        """By inputs that are the same or, where both suites have theirs, that read the same."""

    def repeats(self, suite: RegisteredSuite) -> Sequence[Repeat]:
        """The cases that share an input with another of the suite, by the same test."""

    def run(self, name: str) -> Run | None: ...

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        """The runs on any of these suites, in the order that they were planned."""

    def count_runs(self) -> int: ...

    def put_run(self, run: Run) -> None: ...

    def add_trials(self, run: Run, trials: Iterable[Trial]) -> None: ...

    def trial(self, run: Run, trial_id: str) -> Trial | None: ...

    def put_trial(self, run: Run, trial: Trial) -> None: ...

    def add_remark(self, remark: Remark) -> None: ...

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]: ...

    def add_call(self, run: str, seq: int, spent: Spent) -> None:
        """Keep what the response of event `seq` used."""

    def calls(self, run: str) -> Iterable[Spent]:
        """What a run's responses used, in the order that they came."""

    def erase_call(self, run: str, seq: int) -> bool:
        """Forget what a response used. Returns whether anything was kept."""

    def put_usage(self, run: str, totals: Totals) -> None: ...

    def usage(self, run: str) -> Totals | None: ...

    def add_metrics(self, metrics: Iterable[MetricRow]) -> None:
        """Only reporting tools read these and the scores, so a state in memory keeps neither."""

    def add_scores(self, scores: Iterable[Score]) -> None: ...

    def grant(self, token_id: str) -> Grant | None: ...

    def put_grant(self, grant: Grant) -> None: ...


class MemoryState:
    """A state in memory, for scoring and replay. Cases and inputs go to a temporary file."""

    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.cases: dict[str, CaseLines] = {}
        self.trials: dict[str, TrialTable] = defaultdict(TrialTable)
        self._suites: dict[str, RegisteredSuite] = {}
        self._inputs: dict[str, Lines] = {}
        self._spool = tempfile.SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
        self._remarks: dict[tuple[str, str], list[Remark]] = defaultdict(list)
        self._calls: dict[str, dict[int, Spent]] = defaultdict(dict)
        self._usage: dict[str, Totals] = {}
        self._grants: dict[str, Grant] = {}
        self._versions: dict[str, dict[str, None]] = defaultdict(dict)
        self._named: dict[tuple[str, str], str] = {}
        self._planned: dict[str, list[str]] = defaultdict(list)
        self._sharing: Sharing[tuple[str, str | None]] | None = None
        self._likenesses: dict[str, Sequence[int]] = {}
        self._repeats: dict[str, list[Repeat]] = {}
        self._marks: dict[str, dict[str | None, array[int]]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        return self._suites.get(suite_id)

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None:
        return self._suites.get(self._named.get((name, version), ""))

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        return [self._suites[each] for each in self._versions.get(name, ())]

    def put_suite(self, suite: RegisteredSuite) -> None:
        self._suites[suite.id] = suite
        if known := suite.definition:
            self._versions[known.name][suite.id] = None
            self._named.setdefault((known.name, known.version), suite.id)

    def add_cases(
        self, suite: RegisteredSuite, cases: Iterable[bytes], inputs: Iterable[bytes] | None
    ) -> None:
        self.cases[suite.id] = contents.stored_cases(suite.protocol, Lines(cases, self._spool))
        self._sharing = None
        if inputs is not None:
            self._inputs[suite.id] = Lines(inputs, self._spool)

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None:
        inputs = self._inputs.get(suite.id)
        return None if inputs is None else inputs.item(case)

    def inputs(self, suite_id: str) -> Sequence[bytes]:
        """All of a suite's, or none if they are absent."""
        return self._inputs.get(suite_id, ())

    def erase_inputs(self, suite: RegisteredSuite) -> None:
        for kept in (self._inputs, self._likenesses, self._repeats, self._marks):
            kept.pop(suite.id, None)
        self._sharing = None

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        if self._sharing is None:
            parts = {(s, split): m for s in self.cases for split, m in self._marks_of(s).items()}
            sizes = {part: len(marks) for part, marks in parts.items()}
            self._sharing = Sharing(sizes, parts.__getitem__)
        return {
            Overlap(split, *other)
            for split in self._marks_of(suite.id)
            for other in self._sharing.of((suite.id, split))
        }

    def repeats(self, suite: RegisteredSuite) -> Sequence[Repeat]:
        if suite.id not in self._repeats:
            self._repeats[suite.id] = likeness.repeats(*self._compared(suite.id))
        return self._repeats[suite.id]

    def _marks_of(self, suite_id: str) -> "dict[str | None, array[int]]":
        """For each split of a suite, a hash of each input's digest, and each likeness."""
        if suite_id not in self._marks:
            marks = self._marks[suite_id] = defaultdict(lambda: array("q"))
            for case, alike in zip_longest(*self._compared(suite_id)):
                marks[case.split].append(hash(case.digest))
                if alike is not None:
                    marks[case.split].append(alike)
        return self._marks[suite_id]

    def _compared(self, suite_id: str) -> tuple[Sequence[Case], Sequence[int]]:
        """The cases and, if their inputs are here, their likenesses. Scoring never asks."""
        if suite_id not in self.cases or not likeness.applies_to(self._suites[suite_id].protocol):
            return (), ()
        if suite_id not in self._likenesses:
            self._likenesses[suite_id] = array("q", map(likeness.of, self.inputs(suite_id)))
        return self.cases[suite_id], self._likenesses[suite_id]

    def run(self, name: str) -> Run | None:
        return self.runs.get(name)

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        found = (self.runs[name] for each in set(suites) for name in self._planned.get(each, ()))
        return sorted(found, key=lambda run: run.plan.seq)

    def count_runs(self) -> int:
        return len(self.runs)

    def put_run(self, run: Run) -> None:
        name = run.plan.run
        if name not in self.runs:
            self._planned[run.plan.suite].append(name)
        self.runs[name] = run

    def add_trials(self, run: Run, trials: Iterable[Trial]) -> None:
        self.trials[run.name] = TrialTable(trials)

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        return self.trials[run.plan.run].get(trial_id)

    def put_trial(self, run: Run, trial: Trial) -> None:
        self.trials[run.plan.run].put(trial)

    def add_remark(self, remark: Remark) -> None:
        self._remarks[remark.run, remark.type].append(remark)

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]:
        return self._remarks.get((run, kind), [])

    def add_call(self, run: str, seq: int, spent: Spent) -> None:
        self._calls[run][seq] = spent

    def calls(self, run: str) -> Iterable[Spent]:
        return self._calls[run].values()

    def erase_call(self, run: str, seq: int) -> bool:
        return self._calls[run].pop(seq, None) is not None

    def put_usage(self, run: str, totals: Totals) -> None:
        self._usage[run] = totals

    def usage(self, run: str) -> Totals | None:
        return self._usage.get(run)

    def add_metrics(self, metrics: Iterable[MetricRow]) -> None:
        pass

    def add_scores(self, scores: Iterable[Score]) -> None:
        pass

    def grant(self, token_id: str) -> Grant | None:
        return self._grants.get(token_id)

    def put_grant(self, grant: Grant) -> None:
        self._grants[grant.id] = grant


def most_trials(run: Run) -> int:
    """How many trials of the run could count, if every reserve opened."""
    protocol = registry.find(run.plan.protocol, run.plan.scorer)
    has_reserves = protocol is None or any(slot.reserve for slot in protocol.slots([0], 1))
    return run.plan.trials * (2 if has_reserves else 1)


class ReplayState(MemoryState):
    """The state of a replay, which may lack blobs, and forgets the trials of finished runs."""

    def __init__(self) -> None:
        super().__init__()
        self._retired: dict[str, str] = {}
        """The ids of a run's trials, in order and with nothing between them."""

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        """The trial. Where a plan's list is withheld, any that an event names is taken to exist."""
        plan = run.plan
        trial = self.trials[plan.run].get(trial_id)
        if trial is None and (plan.terms is None or self._is_retired(plan.run, trial_id)):
            return Trial(trial_id, -1, 0)
        return trial

    def _is_retired(self, run: str, trial_id: str) -> bool:
        ids, width = self._retired.get(run, ""), TRIAL_ID_CHARACTERS
        starts = range(0, len(ids), width)
        at = width * bisect_left(starts, trial_id, key=lambda start: ids[start : start + width])
        return len(trial_id) == width and ids.startswith(trial_id, at)

    def retire(self, run: Run, keeps_calls: bool) -> None:
        """Free a reported run's trials, but for what the rules still ask: ids and rejections.

        Its calls are needed only if a later redaction may erase one that is here.
        """
        if not keeps_calls:
            self._calls.pop(run.name, None)
        trials = self.trials[run.name]
        self._retired[run.name] = "".join(trials.ids)
        self.trials[run.name] = kept = TrialTable()
        for trial in trials.examples:
            if trial.rejections:
                kept.put(trial)

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        """The suite's overlaps. One whose cases are withheld still overlaps itself."""
        return super().overlaps(suite) or {Overlap(None, suite.id, None)}


def run_of(state: State, event: Event) -> Run:
    run = state.run(event.run or "")
    if run is None:
        raise IntegrityError("unknown_run", f"No plan was frozen for the run {quoted(event.run)}.")
    return run


def suite_of(state: State, suite_id: str) -> RegisteredSuite:
    suite = state.suite(suite_id)
    if suite is None:
        raise IntegrityError("unknown_suite", f"The suite {quoted(suite_id)} is not registered.")
    return suite


def trial_of(state: State, run: Run, event: Event) -> Trial:
    trial = state.trial(run, event.data["trial"])
    if trial is None:
        raise IntegrityError("unknown_trial", f"{quoted(event.data['trial'])} is not in the plan.")
    return trial
