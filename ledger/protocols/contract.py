"""What the kernel asks of a protocol. Everything here is pure."""

import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..records.errors import Fault
from ..records.findings import Finding, Outcome
from ..records.strict_json import Json, JsonObject
from ..records.suites import Case, Definition


@dataclass(frozen=True, slots=True)
class Slot:
    """A trial before it has an id. A reserve comes right after the trial that it stands for."""

    case: int
    repetition: int
    reserve: bool = False


class Judge(typing.Protocol):
    """Response bytes → finding. A judge never sees a reference, and never raises."""

    @property
    def needs_input(self) -> bool:
        """Whether `find` reads the case's input. If not, it is given None."""

    @property
    def attachments(self) -> tuple[str, ...]:
        """The roles of the attachments that `find` reads."""

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding: ...


class Protocol(typing.Protocol):
    """One version of one kind of evaluation. Changing any result means a new version.

    It may also have `headline_keys` and `ratio_paths` (see `presentation`), and `statements`:
    kinds of annotation, of which the first made on the open run joins its report under that key.
    """

    @property
    def name(self) -> str: ...

    @property
    def version(self) -> int: ...

    @property
    def finding_fields(self) -> tuple[str, ...]:
        """The keys of `Finding.values`. Each is null in the record of a missing trial."""

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        """Faults of the manifest, intake rule and schema. `where` starts with the file's name."""

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        """Faults of one case. It must cope with a definition that is itself faulty."""

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        """Suite → trials, given the positions of the cases in the plan."""

    def judge(self, definition: Definition) -> Judge:
        """The intake of a checked definition, whose manifest holds the plan's rule."""

    def record(self, outcome: Outcome) -> JsonObject:
        """What the protocol adds to a trial's record, such as `reference` and `agrees`.

        It must leave `finding_fields` alone: after a redaction, findings are read back from them.
        """

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        """Findings → report. Outcomes are in the suite's order; the kernel adds the counts."""
