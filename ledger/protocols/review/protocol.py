"""Version 1 of the review protocol. A packet is a trial, and a reviewer's output its response."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ...records.errors import Fault
from ...records.findings import Finding, Outcome
from ...records.strict_json import Json, JsonObject
from ...records.suites import Case, Definition
from ..contract import Judge, Protocol, Slot
from ..shared.problems import settled
from . import checks, flaws, report
from .output import Reading, read_output
from .reviewers import ATTACHMENTS, Reviewer, integrity_flaws


def examine(
    reviewer: Reviewer, packet: JsonObject, body: bytes, attachments: Mapping[str, bytes]
) -> Reading:
    """What an output says, with the flaws of how it was made ahead of its own."""
    reading = read_output(packet, body)
    flaws = integrity_flaws(reviewer, packet, body, attachments)
    return replace(reading, flaws=[*flaws, *reading.flaws])


class _Intake:
    needs_input = True

    def __init__(self, reviewer: Reviewer) -> None:
        self._reviewer = reviewer
        self.attachments: tuple[str, ...] = ATTACHMENTS[reviewer]

    def find(self, body: bytes, case_input: Json, attachments: Mapping[str, bytes]) -> Finding:
        reading = examine(self._reviewer, case_input, body, attachments)
        verdicts: dict[str, dict[str, str]] = {}
        for judgment in reading.judgments:
            verdicts.setdefault(judgment.answer, {})[judgment.criterion] = judgment.verdict
        return Finding(
            settled(flaw.as_problem() for flaw in reading.flaws),
            {
                "verdicts": None if reading.flaws else verdicts,
                "reported_problems": len(reading.problems),
            },
        )


class _Review:
    name = "review"
    version = 1
    finding_fields = ("verdicts", "reported_problems")
    problem_descriptions = flaws.DESCRIPTIONS
    headline_keys = ("improvement",)
    ratio_paths = ("automated", "blind", "judge_against_reviewer/*/agreement")

    def check_definition(self, definition: Definition) -> Iterator[Fault]:
        return checks.check_definition(definition)

    def check_case(self, definition: Definition, case: Case, case_input: Json) -> Iterator[str]:
        return checks.check_case(definition, case, case_input)

    def slots(self, cases: Iterable[int], repetitions: int) -> Iterator[Slot]:
        """A packet is reviewed once, whatever is asked: more outputs would offer a choice."""
        for case in cases:
            yield Slot(case, 1)
            yield Slot(case, 1, reserve=True)

    def judge(self, definition: Definition) -> Judge:
        return _Intake(Reviewer(definition.manifest["intake"]["reviewer"]))

    def record(self, outcome: Outcome) -> JsonObject:
        return {}

    def report(self, definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
        return report.report(definition, outcomes)


PROTOCOL: Protocol = _Review()
