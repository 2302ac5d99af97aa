"""The view of samples that another harness graded.

Anyone who may annotate could have written `harness_result`, so nothing here trusts its shape.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NotRequired

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.graded.numeric import SCORE
from evidence_ledger.protocols.graded.protocol import GradedFigures, Ungraded
from evidence_ledger.records.reports import MetricFigures
from evidence_ledger.records.strict_json import Json

from ..blocks import Block, Notice, Section, Table, Text
from ..wording import case_name, clipped, counted, percent, result, some
from ..wording import score as exactly
from . import Findings, task
from .agreement import AgreementReport, AgreementView, agreement

_USUAL_REASONS = (None, "provider_error", "unscored")


class GradedReport(AgreementReport, GradedFigures):
    """A report of this protocol. Where nothing says what passes, it has no agreement."""

    metrics: NotRequired[dict[str, MetricFigures]]
    scale_observed: NotRequired[bool]


class GradedView(AgreementView[GradedReport]):
    columns = ("score", "agrees")
    listed = ("score",)

    def answer(self, report: GradedReport) -> Iterator[Block]:
        if "agreements" in report:
            yield from super().answer(report)
        if "metrics" in report and _has_own_mean(report):
            mean = task.figure("Mean score", report["metrics"][SCORE])
            yield replace(mean, plot=None) if "agreements" in report else mean
            yield from _observed(report)
        yield from _left_out(report)

    def breakdown(self, report: GradedReport) -> Iterator[Block]:
        if "agreements" in report:
            yield from super().breakdown(report)
        else:
            yield from task.VIEW.breakdown({**report, "metric_names": [SCORE]})

    def difference(self, pair: Keys) -> Iterator[Block]:
        yield from super().difference(pair)
        shares = {pair[s]["run"]: pair[s].get("agreement_over_planned_trials") for s in "ab"}
        if "metric" in pair and None not in shares.values():
            both = " and ".join(f"{percent(share)} in {run}" for run, share in shares.items())
            yield Text(f"Agreement is {both}. To compare that, add --metric agreement.")

    def headline(self, figures: Keys, planned: int) -> str:
        return super().headline(figures, planned) if "agreements" in figures else result(figures)

    def failure(self, record: Keys) -> tuple[str, str] | None:
        return None if record["agrees"] is None else super().failure(record)

    def failures(self, report: GradedReport, records: Iterable[Keys]) -> int:
        return super().failures(report, records) if "agreements" in report else 0

    def outcome(self, record: Keys) -> str:
        return super().outcome({k: v for k, v in record.items() if (k, v) != ("agrees", None)})

    def sections(self, report: GradedReport, findings: Findings) -> Iterator[Block]:
        rule = report["harness"]
        stated: Keys = report.get("harness_result") or {}
        name = " ".join(clipped(part) for part in (rule["harness"], stated.get("version")) if part)
        status = f" (its status: {clipped(stated['status'])})" if stated.get("status") else ""
        blocks: list[Block] = [
            Text(report["notice"]),
            *_pass_rule(report, stated),
            Table(["figure", "value", "counts"], [*figures(report)]),
        ]
        if report["partial_scores"] and rule["pass_min"] is None:
            partial = counted(report["partial_scores"], "trial has", "trials have")
            blocks += [
                Text(f"{partial} partial credit, which counts in the mean but not as agreement.")
            ]
        blocks += [
            Notice("harness_note", f"Note: {clipped(n, 400)}") for n in _list(stated, "notes")
        ]
        yield Section(f"Graded by {name or 'a harness'}{status}", blocks, "harness", "half")
        if "agreements" in report:
            yield agreement(report)


VIEW = GradedView()


def figures(report: Keys) -> Iterator[tuple[str, str, str]]:
    """The harness's headline and the ledger's figures, each as its name, value and basis."""
    headline = (report.get("harness_result") or {}).get("headline")
    if isinstance(headline, dict) and type(headline.get("value")) in (int, float):
        yield "The harness's headline", f"{headline['value']:g}", clipped(headline.get("name"))
    else:
        yield "The harness's headline", "none", "it gave none for this score"
    valid = report["status_counts"]["valid"]
    if "agreements" in report:
        for over, whole in (
            ("planned_trials", report["planned_trials"]),
            ("valid_responses", valid),
        ):
            share, count = report[f"agreement_over_{over}"], report["agreements"]
            yield (
                f"Agreement over {over.replace('_', ' ')}",
                _exact(share),
                f"{count:,} of {whole:,}",
            )
    if _has_own_mean(report):
        if "metrics" in report:
            own = report["metrics"][SCORE]
            basis = f"a trial without a score adds {exactly(own['scale'][0])}"
            yield "Mean score over planned trials", _exact(own["value"]), basis
        elif (mean := report["mean_score_over_planned_trials"]) is not None:
            yield "Mean score over planned trials", _exact(mean), "a trial without a score adds 0"
        ends = " to ".join(map(_exact, report["score_range"] or ()))
        mean = report["mean_score_over_valid_responses"]
        yield "Mean score over valid responses", _exact(mean), f"scores run from {ends}"


def _has_own_mean(report: Keys) -> bool:
    """Whether the mean score says something that agreement does not."""
    mean, share = (
        report["mean_score_over_valid_responses"],
        report.get("agreement_over_valid_responses"),
    )
    return mean is not None and (report["partial_scores"] != 0 or mean != share)


def _observed(report: Keys) -> Iterator[Notice]:
    if report.get("scale_observed"):
        worst = exactly(report["metrics"][SCORE]["scale"][0])
        lacking = report["planned_trials"] - report["status_counts"]["valid"]
        counts = f" Without a score, and so counted as {worst}: {counted(lacking, 'trial')}."
        yield Notice(
            "scale_observed",
            "The scale is only observed: the log states none, so the interval may be too narrow. "
            "Declare it with adopt --scale WORST BEST." + counts * bool(lacking),
        )


def _pass_rule(report: GradedReport, stated: Keys) -> Iterator[Text]:
    rule = report["harness"]
    bounds = [
        f"at {word} {bound:g}"
        for word, bound in (("least", rule["pass_min"]), ("most", rule["pass_max"]))
        if bound is not None
    ]
    score = f"score {clipped(rule['score'])}" if rule["score"] else "first score"
    if "agreements" in report:
        yield Text(f"A trial agrees when its {score} is {' and '.join(bounds) or 'full (1)'}.")
    else:
        yield Text(f"The {score} is a number, with no pass mark (see --pass-min and --pass-max).")
    if others := [clipped(each) for each in _list(stated, "scores") if each != rule["score"]]:
        yield Text(f"Other scores, for --score: {some(others)}")


def _left_out(report: GradedReport) -> Iterator[Block]:
    kinds = {
        "errored": report["errored"],
        "absent": report["absent"],
        "unscored": report["unscored"],
    }
    if not any(kinds.values()):
        yield Text("No sample errored, is absent or lacks a score.")
    for kind, trials in kinds.items():
        if names := [_sample(report, trial) for trial in trials[:10]]:
            yield Notice(kind, f"{kind.capitalize()} ({len(trials):,}): {some(names, len(trials))}")


def _sample(report: GradedReport, trial: Ungraded) -> str:
    reason = trial.get("cause") or trial.get("problem")
    return case_name(report, trial) + ("" if reason in _USUAL_REASONS else f" ({reason})")


def _exact(value: float | None) -> str:
    return "none" if value is None else f"{value:g}"


def _list(stated: Keys, key: str) -> list[Json]:
    value = stated.get(key)
    return value if isinstance(value, list) else []
