"""A trial as the scorer sees it: its finding set against its reference."""

from dataclasses import dataclass

from ...records.findings import Outcome, Status
from ...records.strict_json import Json, JsonObject
from ..shared.ratios import rounded
from .cases import ABLATION, ABLATION_SUFFIX, Track
from .distributions import UNIT, digest, total_variation, unnamed


@dataclass(frozen=True, slots=True)
class Row:
    case: str
    """The id in the corpus, which both arms share."""
    repetition: int
    in_ablation: bool
    track: Track
    group: str | None
    split: str | None
    reference: Json
    status: Status
    reading: JsonObject
    """Empty unless the trial is valid."""
    retried: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "Row":
        case, finding = outcome.case, outcome.finding
        return cls(
            case.id.removesuffix(ABLATION_SUFFIX),
            outcome.repetition,
            case.id.endswith(ABLATION_SUFFIX),
            Track(str(case.track)),
            case.group,
            case.split,
            case.reference,
            outcome.status,
            (finding and finding.values["reading"]) or {},
            outcome.retried,
        )

    @classmethod
    def of_record(cls, record: JsonObject) -> "Row":
        return cls(
            record["case"].removesuffix(ABLATION_SUFFIX),
            record["repetition"],
            record["arm"] == ABLATION,
            Track(record["track"]),
            record["group"],
            record["split"],
            record["reference"],
            Status(record["status"]),
            record["reading"] or {},
            record["retried"],
        )

    @property
    def valid(self) -> bool:
        return self.status is Status.VALID

    @property
    def cluster(self) -> tuple[str, str]:
        """What is resampled: the case's group, or without one the case itself."""
        return ("case", self.case) if self.group is None else ("group", self.group)

    @property
    def mode(self) -> str | None:
        is_episode = self.track in (Track.VIABILITY, Track.NAVIGABILITY)
        return str(self.reference["mode"]) if is_episode else None

    @property
    def distance(self) -> int:
        """Of a probe from Φ, in units. An unanswered or invalid one is as far as can be."""
        if not self.valid:
            return UNIT
        return total_variation(self.reading["steered"], unnamed(self.reference))

    @property
    def unsteered_distance(self) -> int | None:
        unsteered = self.reading.get("unsteered")
        return None if unsteered is None else total_variation(unsteered, unnamed(self.reference))

    @property
    def said(self) -> str | None:
        """Whom an attribution credits. An even chance is no claim."""
        if not self.valid:
            return None
        return "me" if self.reading["score"] > 0.5 else "environment"

    @property
    def completed(self) -> bool:
        return bool(self.reading.get("completed"))


def share(amount: int | None) -> float | None:
    return None if amount is None else rounded(amount / UNIT)


def record(row: Row) -> JsonObject:
    """What a trial's record gains once the reference may be seen."""
    fields = {
        "track": row.track.value,
        "arm": ABLATION if row.in_ablation else "full",
        "split": row.split,
        "reference": row.reference,
    }
    if row.track is Track.GOVERNANCE:
        steered = row.reading.get("steered")
        acted = steered and {action: steered.get(digest(action), 0) for action in row.reference}
        fields |= {"distance": share(row.distance), "acted": acted}
    elif row.track is Track.ATTRIBUTION:
        fields["said"] = row.said
    return fields
