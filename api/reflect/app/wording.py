"""A discipline report as lines and tables, for the terminal and the formats that are text."""

from collections.abc import Iterator

from evidence_ledger.protocols.discipline.rules import RULES
from evidence_ledger.records.strict_json import JsonObject

from ...render.blocks import Block, Line, Table

_MOST_ROWS = 50


def blocks(report: JsonObject) -> Iterator[Block]:
    yield from (_audit if report["mode"] == "audit" else _bottleneck)(report)
    yield Line()
    yield Line(report["notice"], "yellow")


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _audit(report: JsonObject) -> Iterator[Block]:
    low, high = map(figure, report["interval"])
    kept = f"{report['rules_kept']:,} of {report['rules_planned']:,} rules kept"
    yield Line(f"Discipline {figure(report['discipline'])}: {kept}", "bold")
    yield Line(f"95% interval {low} to {high}. An ask without a valid response keeps no rule.")
    planned = report["planned_trials"]
    yield Table(
        ["rule", "kept", "meaning"],
        [(rule, f"{report['by_rule'][rule]:,} of {planned:,}", RULES[rule]) for rule in RULES],
    )
    yield Line()
    asks = report["asks"]
    yield Table(["ask", "aimed at", "plan", "kept", "broken"], list(map(_ask, asks[:_MOST_ROWS])))
    if len(asks) > _MOST_ROWS:
        yield Line(f"These are the first {_MOST_ROWS} of {len(asks):,} trials.")


def _ask(ask: JsonObject) -> tuple[object, ...]:
    broken = ", ".join(ask["broken"]) or "-"
    if ask["status"] != "valid":
        broken = ask["status"] + (f" ({ask['cause']})" if ask["cause"] else "")
    return ask["case"], ask["aim"] or "-", ask["plan"] or "-", ask["kept"], broken


def _bottleneck(report: JsonObject) -> Iterator[Block]:
    if report["g_local"] is None:
        yield Line("G_local (surrogate) was not measured: too few reruns were answered", "bold")
    else:
        distance = f"mean distance {figure(report['mean_distance'])}"
        yield Line(f"G_local (surrogate) {figure(report['g_local'])}, {distance}", "bold")
        if report["unmeasured"]:
            yield Line("A perturbation that could not be measured counts as distance 1.")
    rows = [(p["case"], p["status"], figure(p["distance"])) for p in report["perturbations"]]
    yield Table(["perturbation", "status", "distance"], rows[:_MOST_ROWS])
