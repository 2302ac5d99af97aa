"""Two reflection runs on the same corpus, A minus B, track by track."""

from collections.abc import Iterable

from ...records.errors import Refused, quoted
from ...records.strict_json import JsonObject
from ..contract import Keys
from . import estimates
from .cases import Track
from .estimates import UNDEFINED, Estimate, Row, difference
from .figures import NAMES, TrackComparison
from .tracks import Spread


def compare(
    report_a: Keys,
    report_b: Keys,
    records_a: Iterable[Keys] | None = None,
    records_b: Iterable[Keys] | None = None,
) -> TrackComparison:
    """Run A minus run B on each track, with its interval, paired by case and resampled by group.

    Ablations are left out. The records default to the reports' `trials`. Navigability is compared
    by reach rate, since two lifts may stand on different ablations.
    """
    _require_comparable(report_a, report_b)
    a, b = _figures(report_a, records_a), _figures(report_b, records_b)
    return {
        "corpus_hash": report_a["corpus_hash"],
        "phi": report_a["phi"],
        "a": _named(report_a),
        "b": _named(report_b),
        "same_tier": report_a["tier"] == report_b["tier"],
        "tracks": {
            track: {
                "figure": figure,
                "a": a[track].shown,
                "b": b[track].shown,
                "difference": (apart := difference(a[track], b[track])).shown,
                "interval": apart.interval,
            }
            for track, figure in NAMES.items()
        },
    }


def _require_comparable(a: Keys, b: Keys) -> None:
    for report in (a, b):
        if "benchmark_version" not in report:
            message = f"Run {quoted(report.get('run'))} is not a reflection run."
            raise Refused("different_protocols", message)
    versions = a["benchmark_version"], b["benchmark_version"]
    if len({version.partition(".")[0] for version in versions}) > 1:
        raise Refused(
            "different_benchmarks",
            f"Benchmark versions {' and '.join(versions)} define their tracks differently, "
            "so their results do not compare. Run both adapters under one version.",
        )
    if a["corpus_hash"] != b["corpus_hash"]:
        raise Refused(
            "different_cases",
            f"The runs have different corpora ({a['corpus_hash'][:12]} and "
            f"{b['corpus_hash'][:12]}). Compare runs that were planned on the same cases.",
        )


def _named(report: Keys) -> JsonObject:
    keys = "run", "adapter", "tier", "benchmark_version", "status_counts"
    return {key: report.get(key) for key in keys}


def _figures(report: Keys, records: Iterable[Keys] | None) -> dict[str, Estimate]:
    everything = map(Row.of_record, report["trials"] if records is None else records)
    rows = [row for row in everything if not row.in_ablation]
    figures = dict.fromkeys(NAMES, UNDEFINED)
    for track, figure in estimates.FIGURES.items():
        if report["profile"][track]["status"] != "blocked":
            figures[track] = figure(estimates.scored(rows, track))
    if (spread := Spread(Track.GOVERNANCE, rows, [], report["held_out"])).contexts:
        figures["transfer"] = spread.minimum
    return figures
