"""Projections in memory, for scoring and replay. Inputs go to a temporary file."""

import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

from ..records.access import Grant
from ..records.events import EventType
from ..records.limits import MIB
from ..records.runs import RegisteredSuite, Remark, Run, Trial
from ..records.suites import Case
from .state import Overlap


class MemoryState:
    def __init__(self) -> None:
        self.runs: dict[str, Run] = {}
        self.cases: dict[str, list[Case]] = {}
        self.trials: dict[str, dict[str, Trial]] = defaultdict(dict)
        self._suites: dict[str, RegisteredSuite] = {}
        self._offsets: dict[str, array[int]] = {}
        self._spool = tempfile.SpooledTemporaryFile(16 * MIB)  # noqa: SIM115
        self._remarks: dict[tuple[str, str], list[Remark]] = defaultdict(list)
        self._grants: dict[str, Grant] = {}
        self._overlaps: dict[str, set[Overlap]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def suite(self, suite_id: str) -> RegisteredSuite | None:
        return self._suites.get(suite_id)

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None:
        for suite in self.versions_of(name):
            if suite.definition and suite.definition.version == version:
                return suite
        return None

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        return [s for s in self._suites.values() if s.definition and s.definition.name == name]

    def put_suite(self, suite: RegisteredSuite) -> None:
        self._suites[suite.id] = suite

    def add_cases(
        self, suite: RegisteredSuite, cases: Iterable[Case], inputs: Iterable[bytes] | None
    ) -> None:
        self.cases[suite.id] = list(cases)
        self._overlaps.clear()
        if inputs is not None:
            offsets = self._offsets[suite.id] = array("q", [self._spool.seek(0, 2)])
            for each in inputs:
                offsets.append(offsets[-1] + self._spool.write(each))

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None:
        offsets = self._offsets.get(suite.id)
        if offsets is None:
            return None
        self._spool.seek(offsets[case])
        return self._spool.read(offsets[case + 1] - offsets[case])

    def erase_inputs(self, suite: RegisteredSuite) -> None:
        self._offsets.pop(suite.id, None)

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]:
        if suite.id not in self._overlaps:
            digests: dict[str | None, set[str]] = defaultdict(set)
            for case in self.cases.get(suite.id, ()):
                digests[case.split].add(case.digest)
            self._overlaps[suite.id] = {
                Overlap(split, other, case.split)
                for other, cases in self.cases.items()
                for split, mine in digests.items()
                for case in cases
                if case.digest in mine
            }
        return self._overlaps[suite.id]

    def run(self, name: str) -> Run | None:
        return self.runs.get(name)

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        wanted = set(suites)
        return [run for run in self.runs.values() if run.plan.suite in wanted]

    def count_runs(self) -> int:
        return len(self.runs)

    def put_run(self, run: Run) -> None:
        self.runs[run.plan.run] = run

    def add_trials(self, run: Run, trials: Iterable[Trial]) -> None:
        self.trials[run.name] = {trial.id: trial for trial in trials}

    def trial(self, run: Run, trial_id: str) -> Trial | None:
        return self.trials[run.plan.run].get(trial_id)

    def put_trial(self, run: Run, trial: Trial) -> None:
        self.trials[run.plan.run][trial.id] = trial

    def add_remark(self, remark: Remark) -> None:
        self._remarks[remark.run, remark.type].append(remark)

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]:
        return self._remarks.get((run, kind), [])

    def grant(self, token_id: str) -> Grant | None:
        return self._grants.get(token_id)

    def put_grant(self, grant: Grant) -> None:
        self._grants[grant.id] = grant
