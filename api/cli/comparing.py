"""`compare` and `gate`, which record nothing, and the options that `plan` shares with `gate`."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import click

from evidence_ledger.records.errors import Fault, InvalidInput, Refused, quoted
from evidence_ledger.records.strict_json import JsonObject

from ..render import comparisons
from .options import Place, ledger_options, option, option_group, wants_json
from .output import end_if_json, say_json, show

FLAGS = {
    "metric": "--metric",
    "min_value": "--min-value",
    "max_value": "--max-value",
    "min_agreement": "--min-agreement",
    "max_invalid": "--max-invalid",
    "max_missing": "--max-missing",
    "max_cells": "--max-cell",
    "baseline": "--baseline",
    "max_drop": "--max-drop",
}
_CELL = re.compile(r"(.+:.+)=([0-9]{1,15})", re.DOTALL)
_NOT_MET = 4
_COUNT = click.IntRange(0, 2**53 - 1)


@dataclass(frozen=True, slots=True)
class Limits:
    bounds: JsonObject
    cells: Sequence[tuple[str, int]]

    def as_json(self, labels: Callable[[], Sequence[str] | None]) -> JsonObject | None:
        """The gate as the ledger takes it. `labels` is called only if a label holds a colon."""
        cells = [_cell(pair, labels) | {"max": most} for pair, most in self.cells]
        return self.bounds | ({"max_cells": cells} if cells else {}) or None


@option_group(
    "gate_limits",
    option(
        "--min-agreement X",
        "The least agreement over planned trials, from 0 to 1. For a task, it is --min-value.",
    ),
    option("--metric NAME", "The task's metric that is limited. [default: its first]"),
    option("--min-value X", "The least value of that metric, on its own scale."),
    option("--max-value X", "The most, for a metric on which lower is better."),
    option("--max-invalid N", "The most invalid trials.", type=_COUNT),
    option("--max-missing N", "The most missing trials.", type=_COUNT),
    option(
        "--max-cell REFERENCE:DECISION=N",
        "The most trials in a cell of the matrix, as in deny:permit=0. Repeatable.",
        "max_cells",
        multiple=True,
    ),
)
def gate_options(
    min_agreement: float | None,
    metric: str | None,
    min_value: float | None,
    max_value: float | None,
    max_invalid: int | None,
    max_missing: int | None,
    max_cells: Sequence[str],
) -> Limits:
    values = {"min_agreement": min_agreement, "min_value": min_value, "max_value": max_value}
    for name, value in values.items():
        if not math.isfinite(value or 0):
            why = "must be a number: from 0 to 1 for a share, or else on the metric's scale."
            raise click.UsageError(f"{FLAGS[name]} {why}")
    drop = click.get_current_context().params.get("max_drop")
    if metric is not None and all(value is None for value in (*values.values(), drop)):
        raise click.UsageError("--metric needs a limit on it: --min-value or --max-value.")
    given = {**values, "metric": metric, "max_invalid": max_invalid, "max_missing": max_missing}
    bounds = {name: bound for name, bound in given.items() if bound is not None}
    return Limits(bounds, list(map(_parsed, max_cells)))


def _parsed(text: str) -> tuple[str, int]:
    if match := _CELL.fullmatch(text):
        return match[1], int(match[2])
    raise click.UsageError(
        f"--max-cell: {quoted(text)} must be REFERENCE:DECISION=N, as in deny:permit=0."
    )


def _cell(pair: str, labels: Callable[[], Sequence[str] | None]) -> JsonObject:
    readings = [(pair[:at], pair[at + 1 :]) for at, sign in enumerate(pair) if sign == ":"]
    if len(readings) > 1:
        known = {*(labels() or ()), "invalid", "missing"}
        fitting = [reading for reading in readings if known.issuperset(reading)]
        if len(fitting) > 1:
            raise click.UsageError(f"--max-cell: {quoted(pair)} could name more than one cell.")
        readings = fitting or readings
    reference, decision = readings[0]
    return {"reference": reference, "decision": decision}


@click.command()
@click.argument("runs", nargs=-1, metavar="A B [MORE]...")
@option(
    "--shared-cases", "Compare on the cases that both runs have, and say how many are left out."
)
@option(
    "--metric NAME",
    "A task's metric; for adopted runs, score or agreement. [default: the headline]",
)
@ledger_options
def compare(runs: tuple[str, ...], shared_cases: bool, metric: str | None, place: Place) -> None:
    """Show the result of run A minus that of run B, paired on the same cases.

    An invalid, missing or ungraded trial counts as the worst. Three or more runs give a table of
    every pair. Runs on different cases are refused.
    """
    if len(runs) < 2:
        raise click.UsageError("Name at least two runs.")
    with place.open() as ledger:
        pairs = []
        for a, b in combinations(runs, 2):
            try:
                pairs.append(ledger.compare(a, b, shared_cases=shared_cases, metric=metric))
            except Refused as refusal:
                if refusal.code != "different_cases":
                    raise
                raise Refused(refusal.code, f"{a} and {b}: {refusal.message}") from None
        several = {"runs": runs, "comparisons": pairs, "production_authorization": "not_assessed"}
        end_if_json(pairs[0] if len(runs) == 2 else several)
        show(comparisons.of(ledger, pairs))


@click.command()
@click.argument("run")
@gate_options
@option("--baseline RUN", "An earlier run on the same cases, for --max-drop.")
@option(
    "--max-drop X",
    "The most by which the metric's mean may be worse than the baseline's, on its own scale.",
)
@ledger_options
def gate(
    run: str, gate_limits: Limits, baseline: str | None, max_drop: float | None, place: Place
) -> int:
    """Check the report of RUN against limits, and exit with 4 unless it keeps them all.

    A gate that the plan froze always applies, beside any limit given here. An abandoned or
    retracted run never meets a gate. Meeting one authorises nothing.

    --max-drop limits the paired difference itself. Its interval is shown, and decides nothing.

    \b
    evidence-ledger gate pilot-1 --min-agreement 0.9 --max-invalid 0 --max-cell deny:permit=0
    evidence-ledger gate essays-1 --metric quality --min-value 3.5
    evidence-ledger gate pilot-2 --baseline pilot-1 --max-drop 0.02
    """
    if (baseline is None) != (max_drop is None):
        raise click.UsageError("--baseline RUN and --max-drop X go together.")
    if not math.isfinite(max_drop or 0):
        raise click.UsageError("--max-drop must be a number, such as 0.02.")
    with place.open() as ledger:
        limits = gate_limits.as_json(lambda: ledger.trials(run, limit=1)["labels"])
        if baseline is not None:
            limits = {**(limits or {}), "baseline": baseline, "max_drop": max_drop}
        try:
            result = ledger.gate(run, limits)
        except InvalidInput as error:
            faults = [Fault(FLAGS.get(f.where, f.where), f.message) for f in error.faults]
            raise InvalidInput(error.code, error.message, faults) from None
        if wants_json():
            say_json(result)
        else:
            show(comparisons.of_gate(ledger, result))
    return 0 if result["met"] else _NOT_MET
