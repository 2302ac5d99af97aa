"""A report in words. No percentage comes before what it would hide."""

from collections.abc import Iterator

from evidence_ledger.protocols import registry
from evidence_ledger.protocols.shared import problems
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection
from . import context, decisions, gates
from .blocks import Block, Line, Table
from .wording import accounted

NOT_ASSESSED = (
    "Production authorisation: not assessed. No figure here says that the candidate may act."
)
_DISAGREEMENTS = 10
_INVALID = 5

CAUSES = {
    "not_started": "No attempt was recorded.",
    "interrupted": "An attempt began, and never ended.",
    "timeout": "The last attempt timed out.",
    "provider_error": "The provider gave an error.",
    "capture_failure": "The collector could not capture the response.",
    "too_large": "The response was larger than 1 MiB.",
}


def opening(report: JsonObject) -> Iterator[Block]:
    """What comes before the protocol's own figures."""
    suite, plan = report["suite"], report["plan"]
    split = f", split {plan['split']}" if plan.get("split") else ""
    yield Line(f"Run {report['run']} ({report['context']['state']})", "bold")
    version = f"{suite['name']} version {suite['version']}"
    yield Line(f"Candidate {report['candidate']}, on suite {version}{split}")
    yield from context.warnings(report)
    yield Line()
    yield from _accounting(report)
    yield Line()


def of_decisions(ledger: Connection, report: JsonObject, breakdown: bool = True) -> Iterator[Block]:
    run, counts = report["run"], report["status_counts"]
    wrong = min(counts["valid"] - report["agreements"], _DISAGREEMENTS)
    yield from decisions.findings(
        report,
        _first(ledger, run, wrong, "valid"),
        _first(ledger, run, min(counts["invalid"], _INVALID), "invalid"),
    )
    if breakdown:
        yield from decisions.breakdown(report)


def closing(report: JsonObject) -> Iterator[Block]:
    around = report["context"]
    yield from context.explanations(around)
    if gate := report.get("gate"):
        yield Line()
        yield Line(f"The frozen gate is {gates.outcome(report)}", "bold")
        yield gates.table([check | {"frozen": True} for check in gate["checks"]])
    yield from context.origins(report)
    yield from context.since(around)
    yield Line()
    yield Line(NOT_ASSESSED)


def _first(ledger: Connection, run: str, count: int, status: str) -> list[JsonObject]:
    if not count:
        return []
    return ledger.findings(run, status=status, agrees=False, limit=count)["findings"]


def _accounting(report: JsonObject) -> Iterator[Block]:
    yield Line(accounted(report), "bold")
    protocol = registry.find(report["protocol"], report["scorer"])
    meanings = problems.DESCRIPTIONS | getattr(protocol, "problem_descriptions", {})
    rows = [
        ("invalid", code, count, meanings.get(code, ""))
        for code, count in sorted(report["problem_counts"].items(), key=_commonest)
    ] + [
        ("missing", cause, count, CAUSES.get(cause, ""))
        for cause, count in sorted(report["missing_causes"].items(), key=_commonest)
    ]
    if rows:
        yield Table(["status", "why", "trials", "meaning"], rows)
    if sum(report["problem_counts"].values()) > report["status_counts"]["invalid"]:
        yield Line("An invalid response can have several problems.")


def _commonest(item: tuple[str, int]) -> tuple[int, str]:
    return -item[1], item[0]
