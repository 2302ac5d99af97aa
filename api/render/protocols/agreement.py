"""What the views of all protocols that measure agreement share."""

from collections.abc import Iterator, Sequence
from heapq import nsmallest
from typing import TypeVar

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.records.reports import AgreementFigures, FlippedCase, Subtotal
from evidence_ledger.records.views import ReportView

from ..blocks import Bar, Block, Cell, Figure, Plot, Section, Table, Text
from ..spans import Span, Words, address, badge, run_link, strong, trials_link
from ..wording import by_status, clipped, counted, interval, number, percent, signed, tally
from . import View

PARTS, BRIEF_PARTS = 25, 12
"""How many labels, groups or tags a report lists, and how many the terminal shows."""


class AgreementReport(ReportView, AgreementFigures):
    """A report of any protocol that measures agreement."""


Report = TypeVar("Report", bound=AgreementReport)


class AgreementView(View[Report]):
    comparable = True

    def answer(self, report: Report) -> Iterator[Block]:
        """Agreement as a count and a share. Percentages wait until the errors have been shown."""
        share = number(report["agreement_over_planned_trials"])
        detail = f" ({share}, with an interval of {interval(report['interval'])})"
        agreeing = strong(f"{report['agreements']:,} of {report['planned_trials']:,}")
        is_estimate = report["status_counts"]["valid"]
        yield Figure("Agreeing", (agreeing, detail if is_estimate else ", as no response is valid"))

    def breakdown(self, report: Report) -> Iterator[Block]:
        for kind, tallies in (("group", report["by_group"]), ("tag", report["by_tag"])):
            if tallies:
                lowest = nsmallest(PARTS, tallies, key=lambda n: (tallies[n]["agreement"] or 0, n))
                rows = [
                    (trials_link(report["run"], clipped(n), **{kind: n}), *_part(tallies[n]))
                    for n in lowest
                ]
                header = kind, None, "planned", "valid", "invalid", "missing", "agree", "share"
                title = f"By {kind}, from the lowest agreement ({len(tallies):,})"
                yield Section(title, [Table(header, rows, len(tallies), BRIEF_PARTS)], f"{kind}s")

    def headline(self, figures: Keys, planned: int) -> str:
        return f"{figures['agreements']:,} of {planned:,} agree"

    def failure(self, record: Keys) -> tuple[str, str] | None:
        found = ", ".join(f"{key} {record[key]}" for key in self.listed)
        return None if record["agrees"] else ("disagreement", found)

    def failures(self, report: Report) -> int:
        return report["status_counts"]["valid"] - report["agreements"]

    def difference(self, pair: Keys) -> Iterator[Block]:
        a, b, ends = pair["a"]["run"], pair["b"]["run"], pair["interval"]
        notes = [
            f"95% interval: {interval(ends, signed)}, which {_reading(ends)}",
            f"In agreement over planned trials, paired on {counted(pair['cases'], 'case')} in "
            f"{counted(pair['groups'], 'independent group')}",
        ]
        value, plot = strong(signed(pair["difference"])), Plot(pair["difference"], ends)
        often = "more" if ends[0] > 0 else "less" if ends[1] < 0 else None
        stands = f"agrees {often} often than" if often else "cannot be told apart from"
        yield Section(f"{a} {stands} {b}", [Figure(f"{a} minus {b}", value, notes, plot)])
        yield _flipped(pair["flipped"], a, b)

    def differences(self, pairs: Sequence[Keys]) -> Iterator[Block]:
        reach = [end for pair in pairs for end in pair["interval"]]
        header = "A", "B", "difference", "95% interval", None, "which", "cases", "flipped"
        table = Table((*header, "plans differ in"), [_pair_row(pair, reach) for pair in pairs])
        yield Section("A minus B, in agreement over planned trials", [table])


def agreement(
    report: AgreementReport, baseline: tuple[str, int] | None = None, kappa: float | None = None
) -> Section:
    """Agreement with its interval, and every figure that puts it in perspective.

    `baseline` names a way of answering without skill, and counts the trials that it would get.
    """
    agreements, planned = report["agreements"], report["planned_trials"]
    valid, groups = report["status_counts"]["valid"], report["groups"]
    share, bounds = report["agreement_over_planned_trials"], report["agreement_range"]
    by_chance = baseline[1] / planned if baseline else None
    plot = Plot(share, report["interval"], by_chance, bounds=bounds, reach=[1], in_percent=True)
    notes = [*_notes(report)]
    if valid and baseline:
        gets = f"{baseline[0]} would get {baseline[1]:,} of {planned:,} ({percent(by_chance)})"
        notes.append(Span(gets, "key", "baseline"))
    value = strong(f"{agreements:,} of {planned:,} ({percent(share)})")
    of_valid = percent(report["agreement_over_valid_responses"])
    over_valid = f"{agreements:,} of {valid:,} ({of_valid})" if valid else "none"
    figures = [
        Figure("Agreement over planned trials", value, notes, plot if valid else None),
        Figure("Agreement over valid responses", over_valid),
    ]
    if valid and kappa is not None:
        figures.append(Figure("Kappa over planned trials", number(kappa)))
    if valid and report["by_group"]:
        all_right = f"{groups['all_right']:,} of {groups['total']:,}"
        figures.append(Figure("Groups in which every trial agrees", all_right))
    if valid and (steady := report["consistency"]):
        same = f"{steady['consistent']:,} of {counted(steady['cases'], 'case')}"
        figures.append(Figure("The same valid decision in every repetition", same))
    return Section("Agreement", figures, "agreement", "half")


def _notes(report: AgreementReport) -> Iterator[Words]:
    valid, planned = report["status_counts"]["valid"], report["planned_trials"]
    if not valid:
        yield "No valid response was seen, so this is no estimate of the candidate's accuracy."
        return
    unit = "independent group" if report["by_group"] else "independent case"
    ends, groups = interval(report["interval"], percent), counted(report["groups"]["total"], unit)
    yield Span(f"95% interval: {ends}, from {groups}", "key", "interval")
    if valid < planned:
        best = percent(report["agreement_range"][1])
        yield Span(f"Had every invalid and missing trial agreed: {best}", "key", "range")
    if retried := report["retries"]["retried_trials"]:
        without = percent(report["agreement_with_retried_as_missing"])
        yield Span(f"With {counted(retried, 'retried trial')} counted as missing: {without}", "key")


def _part(found: Subtotal) -> list[Cell]:
    counts = [found["planned"], *by_status(found), found["agreements"]]
    return [Bar(found, found["agreements"]), *counts, percent(found["agreement"])]


def _reading(ends: Sequence[float]) -> str:
    low, high = ends
    return "lies above zero" if low > 0 else "lies below zero" if high < 0 else "includes zero"


def _pair_row(pair: Keys, reach: Sequence[float]) -> Sequence[Cell]:
    runs, ends = [pair[side]["run"] for side in "ab"], pair["interval"]
    shared = any(pair[side]["cases_left_out"] for side in "ab") or None
    return (
        *map(run_link, runs),
        signed(pair["difference"]),
        interval(ends, signed),
        Plot(pair["difference"], ends, reach=reach),
        _reading(ends),
        pair["cases"],
        Span(len(pair["flipped"]), link=address("compare", shared=shared, run=runs)),
        clipped(", ".join(each["term"] for each in pair["plan_differences"]) or "-"),
    )


def _flipped(cases: Sequence[FlippedCase], a: str, b: str) -> Section:
    if not cases:
        return Section("", [Text("No case flipped.")])
    gained = sum((c["a"]["agreement"] or 0) > (c["b"]["agreement"] or 0) for c in cases)
    title = (
        f"{counted(len(cases), 'case')} flipped: {gained:,} better in {a}, "
        f"{len(cases) - gained:,} better in {b}"
    )
    rows = [
        (clipped(c["case"], 80), _side(a, c["case"], c["a"]), _side(b, c["case"], c["b"]))
        for c in cases[:100]
    ]
    table = Table(["case", run_link(a), run_link(b)], rows, len(cases), brief=20)
    return Section(title, [table], "flipped")


def _side(run: str, case: str, found: Keys) -> Words:
    """How one run did on a case."""
    link = address("runs", run, "trials", case=case)
    unusable = {status: found[status] for status in ("invalid", "missing") if found[status]}
    if found["planned"] > 1:
        given = tally(found["decisions"] | unusable)
        agreeing = Span(f"{found['agreements']} of {found['planned']} agree", link=link)
        return agreeing, f" ({given})" if given else ""
    if unusable:
        return badge(next(iter(unusable)), link=link)
    verdict = badge("agrees" if found["agreements"] else "disagrees", link=link)
    return verdict, *(f" ({clipped(decision)})" for decision in found["decisions"])
