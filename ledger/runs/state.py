"""What the rules need to know, wherever it is kept: in SQL for a ledger, in memory for replay."""

import typing
from collections.abc import Iterable, Sequence

from ..records.access import Grant
from ..records.events import EventType
from ..records.runs import RegisteredSuite, Remark, Run, Trial
from ..records.suites import Case


class Overlap(typing.NamedTuple):
    """A split of one suite shares an input with a split of `other`, which may be the same suite."""

    split: str | None
    other: str
    other_split: str | None


class State(typing.Protocol):
    def suite(self, suite_id: str) -> RegisteredSuite | None: ...

    def suite_named(self, name: str, version: str) -> RegisteredSuite | None: ...

    def versions_of(self, name: str) -> Sequence[RegisteredSuite]:
        """In the order that they were registered."""

    def put_suite(self, suite: RegisteredSuite) -> None: ...

    def add_cases(
        self, suite: RegisteredSuite, cases: Iterable[Case], inputs: Iterable[bytes] | None
    ) -> None: ...

    def input(self, suite: RegisteredSuite, case: int) -> bytes | None: ...

    def erase_inputs(self, suite: RegisteredSuite) -> None: ...

    def overlaps(self, suite: RegisteredSuite) -> set[Overlap]: ...

    def run(self, name: str) -> Run | None: ...

    def runs_on(self, suites: Iterable[str]) -> Sequence[Run]:
        """In the order that they were planned."""

    def count_runs(self) -> int: ...

    def put_run(self, run: Run) -> None: ...

    def add_trials(self, run: Run, trials: Iterable[Trial]) -> None: ...

    def trial(self, run: Run, trial_id: str) -> Trial | None: ...

    def put_trial(self, run: Run, trial: Trial) -> None: ...

    def add_remark(self, remark: Remark) -> None: ...

    def remarks(self, run: str, kind: EventType) -> Sequence[Remark]: ...

    def grant(self, token_id: str) -> Grant | None: ...

    def put_grant(self, grant: Grant) -> None: ...
