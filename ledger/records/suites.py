"""Suites and their cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypedDict

from .strict_json import Json, JsonObject

MANIFEST = "suite.json"
PROMPT = "prompt.md"
SCHEMA = "response.schema.json"
GRADED = "graded"
"""The split of a grading suite that holds the trials with something to grade."""


class Grades(TypedDict):
    """What a grading run grades."""

    run: str
    metric: str


def grading_suite_name(run: str, metric: str) -> str:
    """The name of the suite that grades a metric. Its version is the hash of the run's plan."""
    return f"{run}/{metric}"


@dataclass(frozen=True, slots=True)
class Definition:
    """Everything of a suite but its cases."""

    manifest: JsonObject
    """`suite.json`: name, version, protocol, and what the protocol asks for."""
    prompt: str
    schema: Json = None
    """The response contract, if there is one."""

    @property
    def name(self) -> str:
        return str(self.manifest["name"])

    @property
    def version(self) -> str:
        return str(self.manifest["version"])

    @property
    def protocol(self) -> str:
        return str(self.manifest["protocol"])

    def with_intake(self, intake: Json) -> "Definition":
        """The definition as a plan sees it, with the plan's intake rule if it has one."""
        if intake is None:
            return self
        return replace(self, manifest={**self.manifest, "intake": intake})


@dataclass(frozen=True, slots=True)
class Case:
    """What a candidate never sees of a case. The input is kept apart."""

    id: str
    reference: Json
    digest: str
    """The hash of its input. Runs whose cases share one are siblings."""
    group: str | None = None
    """Shared by cases that are not independent of each other."""
    split: str | None = None
    tags: tuple[str, ...] = ()
    track: str | None = None
    metadata: JsonObject | None = None
    """What a task's graders may see of it, such as the other columns of a data set."""


@dataclass(frozen=True, slots=True)
class Suite:
    """A definition with its cases. One made by hand, or changed, is checked on registering."""

    definition: Definition
    cases: Sequence[Case]
    inputs: Sequence[bytes]
    """One compact JSON value for each case."""
    checked: object = field(default=None, init=False, repr=False, compare=False)
    """The content that passed the checks, kept since checking a large suite again is slow."""
