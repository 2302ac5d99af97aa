"""A harness's log, in the one form that every reader produces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from evidence_ledger.protocols.graded.grades import LARGEST
from evidence_ledger.protocols.shared.ratios import rounded
from evidence_ledger.records import limits
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json, JsonObject

SOURCE = "source"
"""The plan's attachment that holds the original. It alone can be redacted."""

_KEPT_FIGURES = 200


@dataclass(frozen=True, slots=True)
class Choices:
    """What a user may say about a log, beyond where it is."""

    score: str | None = None
    pass_min: float | None = None
    pass_max: float | None = None
    candidate: str | None = None
    results: Path | None = None
    task: str | None = None
    column: int | None = None
    repeats: int | None = None


@dataclass(frozen=True, slots=True)
class Original:
    """A file as it was read. The very bytes that were parsed are the ones kept."""

    path: Path
    content: bytes

    @property
    def name(self) -> str:
        return label(self.path.name)


@dataclass(frozen=True, slots=True)
class PlannedCase:
    """Nothing here may depend on a target: collectors see inputs, and a hash of the whole."""

    id: str
    input: Json = None
    """None where the log does not say what the model was asked."""
    group: str | None = None
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Failure:
    cause: Cause
    detail: str


@dataclass(frozen=True, slots=True)
class Sample:
    """What became of one case in one repetition."""

    case: str
    repetition: int
    text: str | None
    """None if its last attempt failed."""
    scores: Mapping[str, Json] = field(default_factory=dict)
    failures: tuple[Failure, ...] = ()
    call: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Design:
    """What a harness set out to do."""

    harness: str
    task: str
    model: str
    cases: Sequence[PlannedCase]
    repetitions: int = 1
    settings: JsonObject = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Result:
    """What a harness concluded, and what a reader of its report should know."""

    version: Json = None
    status: Json = None
    headline: str | None = None
    """The one of `metrics` that the harness leads with, for the score that counts."""
    metrics: Mapping[str, Json] = field(default_factory=dict)
    scores: Sequence[str] = ()
    notes: Sequence[str] = ()

    def as_json(self) -> JsonObject:
        figures = {
            name: {"name": label(name), "value": rounded(value)}
            for name, value in self.metrics.items()
            if type(value) in (int, float) and abs(value) <= LARGEST
        }
        return {
            "version": label(self.version) if self.version else None,
            "status": label(self.status) if self.status else None,
            "headline": figures.get(self.headline or ""),
            "metrics": list(figures.values())[:_KEPT_FIGURES],
            "scores": list(self.scores[:_KEPT_FIGURES]),
            "notes": list(self.notes),
        }


@dataclass(frozen=True, slots=True)
class Log:
    design: Design
    samples: Sequence[Sample]
    score: str | None
    """The name of the score that counts. None if nothing was scored."""
    result: Result
    files: Mapping[str, Sequence[Original]]
    """For each attachment of the plan, the files that are joined to make it."""
    lower_is_better: bool = False


def label(value: object) -> str:
    """Any value as a name that the ledger takes. Different values keep different names."""
    text = str(value).encode(errors="backslashreplace").decode()
    if not text.strip():
        text = f'"{text}"'
    if len(text) <= limits.NAME_CHARACTERS:
        return text
    return f"{text[:200]}…{sha256(text.encode()).hexdigest()[:16]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
