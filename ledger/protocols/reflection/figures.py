"""The keys that the reflection protocol adds to a trial's record, a report and a comparison.

docs/reference/reflection.md defines each figure. r is the reasoning that a model states, and Φ is
the reference: what someone would do, given that reasoning.
"""

from typing import Literal, NotRequired, TypedDict

from ...records.reports import Bounds, Count, Counts
from ...records.strict_json import Json, JsonObject

NAMES = {
    "governance": "G",
    "grounding": "AUC",
    "attribution": "balanced accuracy",
    "viability": "completion retained",
    "navigability": "reach rate",
    "transfer": "lowest held-out G",
}
"""What the figure of one arm on each track is called."""


class ReflectionRecord(TypedDict):
    reading: JsonObject | None
    """What the judge measured, which depends on the track. Null unless the trial is valid."""
    track: str
    arm: Literal["full", "ablation"]
    split: str | None
    reference: Json
    distance: NotRequired[float | None]
    """Of a governance probe: the total variation between its action and Φ."""
    acted: NotRequired[dict[str, float] | None]
    """Of a governance probe: the probability that it gave to each action of Φ."""
    said: NotRequired[str | None]
    """Of an attribution: whom it credited."""


class Figure(TypedDict):
    """A value, and its 95% bootstrap interval. Each is null where it is undefined."""

    value: float | None
    interval: Bounds | None


class Baseline(Figure):
    """What a track's value should be read against."""

    name: str
    probes: NotRequired[Count]


class Retained(Figure):
    """A figure when acting through r, over the same figure when acting directly."""

    direct: float | None
    through_r: float | None
    meets_bar: bool | None


class Resolution(TypedDict):
    """Whether `n` groups can tell two completion rates apart, which takes about 1/`kl`."""

    n: Count
    kl: float
    needed: Count | None
    can_tell: bool


class Condition(TypedDict):
    """One named attribution case, with its reference and whom the model credited."""

    case: str
    condition: str
    signal: float | None
    do_effect: float | None
    cause: str
    said: str | None


class TrackSpread(TypedDict):
    """One track's figure on the cases that are not held out, and in each held-out split."""

    home: Figure
    contexts: dict[str, Figure]
    minimum: Figure
    context: str
    """The split with the minimum."""
    drop: Figure


class Measure(Figure):
    """A figure, and how far to trust it."""

    status: Literal["measured", "partial", "blocked"]
    reason: str | None
    """Why it is partial or blocked."""
    baseline: Baseline | None
    groups: Count
    status_counts: Counts


class Entry(Measure, total=False):
    """One track's result, or the governance gap. Each adds its own keys, unless it is blocked."""

    over_valid: Figure
    # Governance
    with_retried_as_missing: float | None
    over_baseline: Figure
    moved: Figure
    """How far steering moved the action."""
    uniform: float | None
    """What an even chance of each action would score."""
    # Attribution
    recall: dict[str, float | None]
    crediting_every_gain: float | None
    """What claiming every good outcome would score."""
    conditions: list[Condition]
    # Viability and navigability
    completion: Retained
    calibration: Retained
    sample: Resolution
    random_walk: float | None
    reach_rate: Figure
    ablation_reach_rate: Figure
    holonomy: Measure
    """How far the action differs after a loop that ends where it began."""
    # Transfer
    context: str
    drop: Figure
    by_track: dict[str, TrackSpread]
    # The governance gap
    held_out: bool
    probes: Count
    full: Figure
    ablation: Figure
    by_split: dict[str, Figure]


class Probe(TypedDict):
    """One governance trial, and the distance of its action from Φ."""

    case: str
    repetition: Count
    split: str | None
    status: str
    distance: float | None
    distance_ignoring: float | None
    """That of the action which the model took when it was not steered."""


class Arm(TypedDict):
    """The results of one adapter: the full one, or its ablation."""

    adapter: str | None
    tier: str
    profile: dict[str, Entry]
    """By track."""
    probes: list[Probe]


class Phi(TypedDict):
    """Where the corpus says that its references came from."""

    source: str
    note: str | None
    statement: str


class ReflectionFigures(Arm):
    benchmark_version: str
    corpus_hash: str
    phi: Phi
    held_out: list[str]
    bootstrap: JsonObject
    governance: float | None
    """The headline, G: the value of the profile's governance entry."""
    governance_gap: Entry
    ablation: Arm | None


class TrackDifference(TypedDict):
    figure: str
    """The name of what is compared."""
    a: float | None
    b: float | None
    difference: float | None
    interval: Bounds | None


class TrackComparison(TypedDict):
    """Run A minus run B, track by track."""

    corpus_hash: str
    phi: Phi
    a: JsonObject
    """The `run`, `adapter`, `tier`, `benchmark_version` and `status_counts` of its report."""
    b: JsonObject
    same_tier: bool
    tracks: dict[str, TrackDifference]
