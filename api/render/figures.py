"""A whole report of any protocol as lines and tables, for the formats that are read as text."""

from collections.abc import Callable, Iterator

from evidence_ledger.records.strict_json import JsonObject

from ..blind import wording as review
from ..client.connection import Connection
from ..reflect.app import wording as discipline
from . import decisions, outline
from .blocks import Block, Line, Table
from .wording import clipped, counted, interval, number


def whole(ledger: Connection, report: JsonObject) -> Iterator[Block]:
    yield from outline.opening(report)
    if report["protocol"] == "decision":
        yield from outline.of_decisions(ledger, report)
    elif own := _OWN.get(report["protocol"]):
        yield from own(report)
    else:
        yield Line(f"The figures of the protocol {report['protocol']} are in the report's JSON.")
    yield from outline.closing(report)


def _answers(report: JsonObject) -> Iterator[Block]:
    cases = counted(report["cases"], "case")
    yield Line(f"Free-text answers to {cases}, with no reference and no score.")


def _graded(report: JsonObject) -> Iterator[Block]:
    yield Line(f"Graded by {clipped(report['harness']['harness'] or 'a harness')}", "bold")
    yield Line(report["notice"])
    # Anyone who may annotate could have written this part, so it may have any shape.
    match report.get("harness_result"):
        case {"headline": {"name": name, "value": int(value) | float(value)}}:
            yield Line(f"The harness's headline, {clipped(name)}: {clipped(value)}")
    yield from decisions.agreement(report)
    for over in ("planned_trials", "valid_responses"):
        if (mean := report[f"mean_score_over_{over}"]) is not None:
            yield Line(f"Mean score over {over.replace('_', ' ')}: {mean:g}")


def _review(report: JsonObject) -> Iterator[Block]:
    yield Line(review.reviewer(report))
    yield Table(*review.effects(report))
    yield Line(review.conclusion(report))
    for title, found in (
        ("Judge against reviewer", review.judge_against_reviewer(report)),
        ("Disagreements", review.disagreements(report)),
        ("Exclusions", review.exclusions(report)),
    ):
        if found.rows:
            yield Line(title, "bold")
            yield Table(*found)
    yield Line("Limits", "bold")
    yield from (Line(f"  {limit}") for limit in review.limits(report))


def _reflection(report: JsonObject) -> Iterator[Block]:
    yield Line(f"Reflection benchmark {report['benchmark_version']}", "bold")
    yield Line(f"Corpus {report['corpus_hash']}")
    yield Line(report["phi"]["statement"], "yellow")
    for title, arm in (("Adapter", report), ("Ablation", report["ablation"])):
        if arm:
            yield Line(f"{title} {clipped(arm['adapter'] or 'not named', 120)}, tier {arm['tier']}")
            header = ["track", "value", "95% interval", "baseline", "status", "why"]
            yield Table(header, [_track(*item) for item in arm["profile"].items()])
    gap = report["governance_gap"]
    if gap["status"] == "blocked":
        yield Line(f"The governance gap is blocked: {gap['reason']}")
    else:
        spread = f"95% interval {interval(gap['interval'])}"
        why = f": {gap['reason']}" if gap["reason"] else ""
        yield Line(f"Governance gap: {number(gap['value'])} ({spread}), {gap['status']}{why}")


def _track(name: str, entry: JsonObject) -> tuple[str, ...]:
    base = entry["baseline"]
    beside = f"{number(base['value'])} ({base['name']})" if base else "-"
    estimate = number(entry["value"]), interval(entry["interval"])
    return name, *estimate, beside, entry["status"], entry["reason"] or ""


_OWN: dict[str, Callable[[JsonObject], Iterator[Block]]] = {
    "answers": _answers,
    "discipline": discipline.blocks,
    "graded": _graded,
    "reflection": _reflection,
    "review": _review,
}
