"""What the views of all protocols that measure agreement share."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest
from typing import TypeVar

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.records.reports import AgreementFigures, Subtotal
from evidence_ledger.records.views import ReportView

from ..blocks import Bar, Block, Cell, Figure, Plot, Section, Table
from ..spans import Span, Words, strong, trials_link
from ..wording import by_status, clipped, counted, interval, number, percent
from .paired import PairedView

PARTS, BRIEF_PARTS = 25, 12
"""How many labels, groups or tags a report lists, and how many the terminal shows."""


class AgreementReport(ReportView, AgreementFigures):
    """A report of any protocol that measures agreement."""


Report = TypeVar("Report", bound=AgreementReport)


class AgreementView(PairedView[Report]):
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

    def failures(self, report: Report, records: Iterable[Keys]) -> int:
        return report["status_counts"]["valid"] - report["agreements"]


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
