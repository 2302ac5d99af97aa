"""The view of the reflection benchmark: a profile of six tracks, and what lies within each."""

from collections.abc import Iterator
from typing import cast

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.reflection.figures import NAMES, Entry, Phi, ReflectionFigures
from evidence_ledger.protocols.reflection.figures import Figure as Estimate
from evidence_ledger.records.views import ReportView

from ..blocks import Block, Cell, Figure, Notice, Plot, Section, Table, Text
from ..spans import Span, badge, code, run_link, strong
from ..wording import STATUSES, accounted, by_status, case_name, clipped, counted, interval, number
from . import Findings, View

_ROWS = 25
_FIGURES = NAMES | {"navigability": "lift in reach rate"}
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
        profile, ablation = report["profile"], report["ablation"]
        blocks = [*_head(report), *_profile(profile, ablation["profile"] if ablation else None)]
        counts: list[list[Cell]] = [[t, *by_status(profile[t]["status_counts"])] for t in _FIGURES]
        by_track = Table(["track", *STATUSES], counts)
        blocks.append(Section("Trials by track", [by_track], layout="folded"))
        if ablation:
            ablated = [*_profile(ablation["profile"], None)]
            blocks.append(Section("The ablation's profile", ablated, layout="folded"))
        yield Section("The profile: six tracks, and no single score", blocks, "profile")
        yield _gap(report["governance_gap"])
        within = {
            "governance": _governance(report),
            "attribution": _attribution(profile["attribution"]),
            "viability": _viability(profile["viability"]),
            "navigability": _navigability(profile["navigability"]),
            "transfer": _transfer(profile["transfer"]),
        }
        for track, details in within.items():
            # Navigability includes holonomy, which has a status of its own.
            if profile[track]["status"] != "blocked" or track == "navigability":
                yield Section(track.capitalize(), [*details], track)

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
    if report["profile"]["governance"]["status"] != "blocked":
        yield Section("", [*_governance(report)])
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


def _profile(profile: dict[str, Entry], ablation: dict[str, Entry] | None) -> Iterator[Block]:
    rows = []
    for track, figure in _FIGURES.items():
        entry, other = profile[track], ablation[track]["value"] if ablation else None
        value, ends, base = entry["value"], entry["interval"], entry["baseline"]
        plot = Plot(value, ends, base["value"] if base else None, other, reach=[1])
        beside = f"{number(base['value'])} ({base['name']})" if base else "-"
        row: list[Cell] = [track, figure, number(value), interval(ends), plot, beside]
        rows.append([*row, *([number(other)] if ablation else []), badge(entry["status"])])
    header = "track", "figure", "value", _INTERVAL, None, Span("baseline", "key", "baseline")
    ablated = [Span("ablation", "key", "other")] if ablation else []
    yield Table([*header, *ablated, "status"], rows)
    for track in _FIGURES:
        if reason := profile[track]["reason"]:
            yield Text(f"{track} is {profile[track]['status']}: {reason}", "quiet")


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
    figure = Figure("Governance gap", strong(_estimate(gap)), notes, plot, sign=" = ")
    return Section("", [figure], "gap")


def _governance(report: ReflectionReport) -> Iterator[Block]:
    entry = report["profile"]["governance"]
    counts, base = entry["status_counts"], entry["baseline"]
    planned = counted(sum(by_status(counts)), "planned probe")
    over = f", over {planned} in {counted(entry['groups'], 'group')}"
    yield Figure("G", (strong(_estimate(entry)), over), sign=" = ")
    valid = counted(counts["valid"], "valid probe")
    yield Figure(f"G over the {valid}", _estimate(entry["over_valid"]))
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
    yield Text(f"Recall: me {number(recall['me'])}, environment {number(recall['environment'])}.")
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
        header = "condition", "signal", "do-effect", "cause", "said"
        yield Table(header, rows, len(conditions), brief=12)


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
    holonomy = entry["holonomy"]
    if entry["status"] != "blocked":
        yield Text(f"Steering reaches the goal at a rate of {_estimate(entry['reach_rate'])}.")
        if entry["ablation_reach_rate"]["value"] is not None:
            yield Figure("In the ablation", _estimate(entry["ablation_reach_rate"]))
        yield Text(f"A walk at random would reach it at a rate of {number(entry['random_walk'])}.")
    if holonomy["status"] != "blocked":
        yield Text(f"Holonomy = {_estimate(holonomy)}. At 0, the path leaves no trace.")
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


def _estimate(figure: Estimate) -> str:
    if figure["value"] is None:
        return "none"
    spread = f"95% interval {interval(figure['interval'])}" if figure["interval"] else "no interval"
    return f"{number(figure['value'])} ({spread})"
