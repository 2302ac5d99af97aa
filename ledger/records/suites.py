"""Suites and their cases."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .strict_json import Json, JsonObject

MANIFEST = "suite.json"
PROMPT = "prompt.md"
SCHEMA = "response.schema.json"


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
    """The private side of a case. Its input is kept apart, since a candidate sees that."""

    id: str
    reference: Json
    digest: str
    """Of the input. Runs whose cases share one are siblings."""
    group: str | None = None
    split: str | None = None
    tags: tuple[str, ...] = ()
    track: str | None = None


@dataclass(frozen=True, slots=True)
class Suite:
    """A suite. One that was made by hand, or changed since its check, is checked on registering."""

    definition: Definition
    cases: Sequence[Case]
    inputs: Sequence[bytes]
    """One compact JSON value for each case."""
    checked: object = field(default=None, init=False, repr=False, compare=False)
    """The content as it was when it passed, since checking a large suite again is slow."""
