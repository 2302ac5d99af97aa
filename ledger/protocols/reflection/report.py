"""Findings → the profile. docs/reflection-tracks.md defines each figure.

Stored reports must replay to the same bytes: a change of any result is a new protocol version.
"""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from ...chain.canonical import canonical
from ...records.findings import Outcome
from ...records.strict_json import JsonObject
from ...records.suites import Case, Definition
from . import held_out, tracks
from .bootstrap import REPLICATES
from .cases import ABLATION_SUFFIX, Track
from .rows import Row, share

BENCHMARK_VERSION = "1.0"
"""X changes with the definition of a track. Y changes with a bar or the shipped contexts."""

_UNDECLARED = "undeclared"
_STATEMENTS = {
    "synthetic": "Φ is synthetic: a program made it, and it is no evidence of what people do.",
    "model": "Φ is model-labelled, and is no evidence of what people do.",
    "human": "Φ comes from people, as the corpus declares.",
    _UNDECLARED: "The corpus does not say where Φ came from, so it is not taken to be human.",
}


def report(definition: Definition, outcomes: Sequence[Outcome]) -> JsonObject:
    """The protocol's part of the report. The kernel adds the counts and the trials."""
    manifest = definition.manifest
    intake, options = manifest.get("intake", {}), manifest.get("options", {})
    splits = manifest.get("held_out", [])
    rows = [Row.of(outcome) for outcome in outcomes]
    full = [row for row in rows if not row.in_ablation]
    ablated = [row for row in rows if row.in_ablation]
    own = _arm(full, ablated, splits, intake.get("adapter"), intake.get("tier"))
    other = None
    if ablated:
        other = _arm(
            ablated, [], splits, intake.get("ablation_adapter"), intake.get("ablation_tier")
        )
    source = options.get("phi", _UNDECLARED)
    return {
        **own,
        "benchmark_version": BENCHMARK_VERSION,
        "corpus_hash": corpus_hash(definition, (outcome.case for outcome in outcomes)),
        "phi": {
            "source": source,
            "note": options.get("phi_note"),
            "statement": _STATEMENTS[source],
        },
        "held_out": splits,
        "bootstrap": {"replicates": REPLICATES, "level": 0.95, "by": "group"},
        "governance": own["profile"]["governance"]["value"],
        "governance_gap": held_out.gap(full, ablated, splits),
        "ablation": other,
    }


def corpus_hash(definition: Definition, cases: Iterable[Case]) -> str:
    """Of all that a result depends on, whatever the suite's name, its order or its arms."""
    manifest = definition.manifest
    head = [definition.prompt, *(manifest.get(key) for key in ("labels", "held_out", "options"))]
    digest = sha256(canonical(head))
    own = {case.id: case for case in cases if not case.id.endswith(ABLATION_SUFFIX)}
    for _, case in sorted(own.items()):
        line = [case.id, case.track, case.digest, case.reference, case.group, case.split]
        digest.update(b"\n" + canonical(line))
    return digest.hexdigest()


def _arm(
    rows: Sequence[Row],
    ablation: Sequence[Row],
    splits: Sequence[str],
    adapter: str | None,
    tier: str | None,
) -> JsonObject:
    tier = tier or _tier_in_responses(rows)
    profile = {
        "governance": tracks.governance(rows),
        "grounding": tracks.grounding(rows, tier),
        "attribution": tracks.attribution(rows),
        "viability": tracks.viability(rows),
        "navigability": tracks.navigability(rows, ablation),
    }
    return {
        "adapter": adapter,
        "tier": tier,
        "profile": {**profile, "transfer": held_out.transfer(rows, ablation, splits, profile)},
        "probes": [_probe(row) for row in rows if row.track is Track.GOVERNANCE],
    }


def _tier_in_responses(rows: Sequence[Row]) -> str:
    """For a plan that froze no adapter."""
    said = {row.reading.get("tier", _UNDECLARED) for row in rows if row.valid}
    return str(said.pop()) if len(said) == 1 else _UNDECLARED


def _probe(row: Row) -> JsonObject:
    return {
        "case": row.case,
        "repetition": row.repetition,
        "split": row.split,
        "status": row.status.value,
        "distance": share(row.distance),
        "distance_ignoring": share(row.unsteered_distance),
    }
