"""The view of samples that another harness graded.

Anyone who may annotate could have written `harness_result`, so nothing here trusts its shape.
"""

from collections.abc import Iterator

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.graded.protocol import GradedFigures, Ungraded
from evidence_ledger.records.strict_json import Json

from ..blocks import Block, Notice, Section, Table, Text
from ..wording import case_name, clipped, counted, some
from . import Findings
from .agreement import AgreementReport, AgreementView, agreement

_USUAL_REASONS = (None, "provider_error", "unscored")


class GradedReport(AgreementReport, GradedFigures):
    """A report of this protocol."""


class GradedView(AgreementView[GradedReport]):
    columns = ("score", "agrees")
    listed = ("score",)

    def answer(self, report: GradedReport) -> Iterator[Block]:
        yield from super().answer(report)
        yield from _left_out(report)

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
    for over, share, whole in (
        ("planned trials", report["agreement_over_planned_trials"], report["planned_trials"]),
        ("valid responses", report["agreement_over_valid_responses"], valid),
    ):
        yield f"Agreement over {over}", _exact(share), f"{report['agreements']:,} of {whole:,}"
    differs = report["mean_score_over_valid_responses"] != report["agreement_over_valid_responses"]
    if valid and (report["partial_scores"] != 0 or differs):
        if (mean := report["mean_score_over_planned_trials"]) is not None:
            yield "Mean score over planned trials", _exact(mean), "a trial without a score adds 0"
        ends = " to ".join(map(_exact, report["score_range"] or ()))
        mean = report["mean_score_over_valid_responses"]
        yield "Mean score over valid responses", _exact(mean), f"scores run from {ends}"


def _pass_rule(report: GradedReport, stated: Keys) -> Iterator[Text]:
    rule = report["harness"]
    bounds = [
        f"at {word} {bound:g}"
        for word, bound in (("least", rule["pass_min"]), ("most", rule["pass_max"]))
        if bound is not None
    ]
    score = f"score {clipped(rule['score'])}" if rule["score"] else "first score"
    yield Text(f"A trial agrees when its {score} is {' and '.join(bounds) or 'full (1)'}.")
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
