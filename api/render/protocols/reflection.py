"""The view of the reflection benchmark: a profile of six tracks, and what lies within each."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.reflection.figures import Entry, Phi, ReflectionFigures
from evidence_ledger.protocols.reflection.figures import Figure as Estimate
from evidence_ledger.records.views import ReportView

from ..blocks import (
    Block,
    Cell,
    Figure,
    Notice,
    Plot,
    Section,
    Span,
    Table,
    Text,
    badge,
    code,
    strong,
)
from ..wording import STATUSES, accounted, by_status, case_name, clipped, counted, interval, number
from . import Findings, View

_ROWS = 25
_FIGURES = {
    "governance": "G",
    "grounding": "AUC",
    "attribution": "balanced accuracy",
    "viability": "completion retained",
    "navigability": "lift in reach rate",
    "transfer": "lowest held-out G",
}
_INTERVAL = Span("95% interval", "key", "interval")


class ReflectionReport(ReportView, ReflectionFigures):
    """A report of this protocol."""


class ReflectionView(View[ReflectionReport]):
    columns = ("track", "arm", "split", "reference", "distance", "said")
    listed = ("track",)
    comparable = True

    def answer(self, report: ReflectionReport) -> Iterator[Block]:
        yield _phi(report["phi"])
        yield Figure("Governance, one of six tracks", _estimate(report["profile"]["governance"]))

    def sections(self, report: ReflectionReport, findings: Findings) -> Iterator[Block]:
        yield Section(
            "The profile: six tracks, and no single score",
            [*_head(report), *_profile(report)],
            "profile",
        )
        yield _gap(report["governance_gap"])
        for track, within in _WITHIN.items():
            entry = report["profile"][track]
            if entry["status"] != "blocked" or track == "navigability":
                probes = _probes(report) if track == "governance" else ()
                if blocks := [*within(entry), *probes]:
                    is_narrow = track in ("governance", "attribution")
                    yield Section(track.capitalize(), blocks, track, "half" if is_narrow else "")

    def headline(self, figures: Keys, planned: int) -> str:
        return "a six-track profile"

    def difference(self, pair: Keys) -> Iterator[Block]:
        a, b = pair["a"], pair["b"]
        tiers = f"{a['run']} is of tier {a['tier']}, and {b['run']} of tier {b['tier']}."
        rows = [
            (
                name,
                track["figure"],
                *(number(track[key]) for key in ("a", "b", "difference")),
                interval(track["interval"]),
                Plot(track["difference"], track["interval"]),
            )
            for name, track in pair["tracks"].items()
        ]
        names = run_link(a["run"]), run_link(b["run"])
        differing = f"{a['run']} and {b['run']} are of different tiers. {tiers}"
        blocks: list[Block] = [
            _phi(pair["phi"]),
            Text(tiers, "quiet") if pair["same_tier"] else Notice("different_tiers", differing),
            Table(["track", "figure", *names, "difference", _INTERVAL, None], rows),
        ]
        yield Section(f"{a['run']} minus {b['run']}, by track", blocks)


VIEW = ReflectionView()


def smoke(stored: Keys) -> Iterator[Block]:
    """The short report of a smoke test, which has the governance track alone."""
    report = cast(ReflectionReport, stored)
    yield from _head(report)
    yield _phi(report["phi"])
    yield Text(accounted(report))
    if (governance := report["profile"]["governance"])["status"] != "blocked":
        yield Section("", [*_governance(governance), *_probes(report)])
    if report["ablation"]:
        yield _gap(report["governance_gap"])


def _phi(phi: Phi) -> Notice:
    note = f" {clipped(phi['note'], 300)}" if phi["source"] == "human" else ""
    return Notice("phi", phi["statement"] + note)


def _head(report: ReflectionReport) -> Iterator[Block]:
    version = f"Reflection benchmark {report['benchmark_version']}, corpus "
    yield Text((version, code(report["corpus_hash"])), "quiet")
    for title, arm in (("Adapter", report), ("Ablation", report["ablation"])):
        if arm:
            name = clipped(arm["adapter"] or "not named", 120)
            yield Text(f"{title} {name}, tier {arm['tier']}", "quiet")


def _profile(report: ReflectionReport) -> Iterator[Block]:
    profile, ablation = report["profile"], report["ablation"]
    rows: list[list[Cell]] = []
    for track, figure in _FIGURES.items():
        entry, base = profile[track], profile[track]["baseline"]
        other = ablation["profile"][track]["value"] if ablation else None
        rows.append(
            [
                track,
                figure,
                number(entry["value"]),
                interval(entry["interval"]),
                Plot(
                    entry["value"],
                    entry["interval"],
                    base["value"] if base else None,
                    other,
                    reach=[1],
                ),
                f"{number(base['value'])} ({base['name']})" if base else "-",
                *([number(other)] if ablation else []),
                badge(entry["status"]),
            ]
        )
    beside = [Span("baseline", "key", "baseline"), Span("ablation", "key", "other")]
    yield Table(
        ["track", "figure", "value", _INTERVAL, None, *beside[: 1 + bool(ablation)], "status"], rows
    )
    for track in _FIGURES:
        if profile[track]["reason"]:
            yield Text(
                f"{track} is {profile[track]['status']}: {profile[track]['reason']}", "quiet"
            )
    counts: list[list[Cell]] = [[t, *by_status(profile[t]["status_counts"])] for t in _FIGURES]
    yield Section("Trials by track", [Table(["track", *STATUSES], counts)], layout="folded")
    if ablation:
        other_rows = [_ablated(track, ablation["profile"][track]) for track in _FIGURES]
        header = "track", "value", "95% interval", "baseline", "status", "why"
        yield Section("The ablation's profile", [Table(header, other_rows)], layout="folded")


def _ablated(track: str, entry: Entry) -> Sequence[Cell]:
    base = entry["baseline"]["value"] if entry["baseline"] else None
    estimate = number(entry["value"]), interval(entry["interval"])
    return track, *estimate, number(base), badge(entry["status"]), entry["reason"] or ""


def _gap(gap: Entry) -> Section:
    if gap["status"] == "blocked":
        return Section("", [Text(f"The governance gap is blocked: {gap['reason']}")], "gap")
    probes = counted(gap["probes"], "held-out probe" if gap["held_out"] else "probe")
    full, ablated = number(gap["full"]["value"]), number(gap["ablation"]["value"])
    notes = [f"G(full) {full} - G(ablation) {ablated}, paired on {probes}."]
    if gap["reason"]:
        notes.append(f"The gap is partial: {gap['reason']}")
    if gap["over_valid"]["value"] != gap["value"]:
        notes.append(f"Over the probes that are valid in both arms: {_estimate(gap['over_valid'])}")
    plot = Plot(gap["value"], gap["interval"])
    return Section(
        "", [Figure("Governance gap", strong(_estimate(gap)), notes, plot, sign=" = ")], "gap"
    )


def _governance(entry: Entry) -> Iterator[Block]:
    counts, base = entry["status_counts"], entry["baseline"]
    planned, groups = (
        counted(sum(by_status(counts)), "planned probe"),
        counted(entry["groups"], "group"),
    )
    yield Figure("G", (strong(_estimate(entry)), f", over {planned} in {groups}"), sign=" = ")
    yield Figure(
        f"G over the {counted(counts['valid'], 'valid probe')}", _estimate(entry["over_valid"])
    )
    if entry["with_retried_as_missing"] != entry["value"]:
        yield Figure("G with retried probes as missing", number(entry["with_retried_as_missing"]))
    if not base or base["value"] is None:
        yield Text(
            "Ignoring r' has no score: the adapter gave no valid action without an override."
        )
    else:
        yield Text(f"Ignoring r' would score {_estimate(base)}.")
        yield Text(f"Heeding r' adds {_estimate(entry['over_baseline'])}.")
    yield Text(f"An even choice among the actions in Φ would score {number(entry['uniform'])}.")


def _probes(report: ReflectionReport) -> Iterator[Block]:
    rows = [
        (
            case_name(report, probe),
            clipped(probe["split"] or "-"),
            badge(probe["status"]),
            number(probe["distance"]),
            number(probe["distance_ignoring"]),
        )
        for probe in sorted(report["probes"], key=lambda probe: -(probe["distance"] or 0))[:_ROWS]
    ]
    if rows:
        header = "probe", "split", "status", "distance from Φ", "if r' is ignored"
        table = Table(header, rows, len(report["probes"]))
        yield Section("Probes, from the furthest from Φ", [table], layout="folded")


def _attribution(entry: Entry) -> Iterator[Block]:
    recall, conditions = entry["recall"], entry["conditions"]
    yield Figure(
        "Recall", f"me {number(recall['me'])}, environment {number(recall['environment'])}"
    )
    if (credit := entry["crediting_every_gain"]) is not None:
        yield Text(f"Taking credit for every gain would score {number(credit)}.")
    rows = [
        (
            clipped(c["condition"]),
            number(c["signal"]),
            number(c["do_effect"]),
            c["cause"],
            c["said"] or "-",
        )
        for c in conditions[:_ROWS]
    ]
    if rows:
        yield Table(
            ["condition", "signal", "do-effect", "cause", "said"], rows, len(conditions), 12
        )


def _viability(entry: Entry) -> Iterator[Block]:
    verdicts = {True: "met", False: "not met", None: "not judged"}
    rows = []
    for name, part in (("completion", entry["completion"]), ("calibration", entry["calibration"])):
        figures = map(number, (part["direct"], part["through_r"], part["value"]))
        rows.append([name, *figures, interval(part["interval"]), verdicts[part["meets_bar"]]])
    yield Table(["measure", "direct", "through r", "retained", "95% interval", "bar of 1"], rows)
    sample = entry["sample"]
    need = f"1/KL asks for {sample['needed']:,}" if sample["needed"] else "KL is 0"
    yield Text(
        f"The sample {'can' if sample['can_tell'] else 'cannot'} tell the completion rates apart: "
        f"it has {counted(sample['n'], 'group')}, and {need}."
    )


def _navigability(entry: Entry) -> Iterator[Block]:
    """Holonomy has a status of its own, so this has something to say of a blocked track too."""
    holonomy = entry["holonomy"]
    if entry["status"] != "blocked":
        yield Text(f"Steering reaches the goal at a rate of {_estimate(entry['reach_rate'])}.")
        if entry["ablation_reach_rate"]["value"] is not None:
            yield Figure("In the ablation", _estimate(entry["ablation_reach_rate"]))
        yield Text(f"A walk at random would reach it at a rate of {number(entry['random_walk'])}.")
    if holonomy["status"] != "blocked":
        yield Figure(
            "Holonomy", f"{_estimate(holonomy)}. At 0, the path leaves no trace.", sign=" = "
        )
    if holonomy["reason"]:
        yield Text(f"Holonomy is {holonomy['status']}: {holonomy['reason']}", "quiet")


def _transfer(entry: Entry) -> Iterator[Block]:
    rows = [
        (
            track,
            number(spread["home"]["value"]),
            number(spread["minimum"]["value"]),
            clipped(spread["context"]),
            number(spread["drop"]["value"]),
            interval(spread["drop"]["interval"]),
        )
        for track in _FIGURES
        if (spread := entry["by_track"].get(track))
    ]
    yield Table(["track", "not held out", "lowest held out", "in", "drop", "95% interval"], rows)


_WITHIN: dict[str, Callable[[Entry], Iterator[Block]]] = {
    "governance": _governance,
    "attribution": _attribution,
    "viability": _viability,
    "navigability": _navigability,
    "transfer": _transfer,
}


def _estimate(figure: Estimate) -> str:
    if figure["value"] is None:
        return "none"
    ends = figure["interval"]
    return (
        f"{number(figure['value'])} ({f'95% interval {interval(ends)}' if ends else 'no interval'})"
    )
