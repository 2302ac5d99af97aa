"""`compare` and `gate`, which record nothing, and the options that `plan` shares with `gate`."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import click

from evidence_ledger.records.errors import Fault, InvalidInput, Refused, quoted
from evidence_ledger.records.strict_json import JsonObject

from ..render import comparisons
from .options import Command, Place, ledger_options
from .output import say_json, show

FLAGS = {
    "min_agreement": "--min-agreement",
    "max_invalid": "--max-invalid",
    "max_missing": "--max-missing",
    "max_cells": "--max-cell",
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


def gate_options(command: Command) -> Command:
    """Add the options, and pass them on as `gate_limits`."""

    @click.option(
        "--min-agreement",
        type=float,
        metavar="X",
        help="The least agreement over planned trials, from 0 to 1.",
    )
    @click.option("--max-invalid", type=_COUNT, metavar="N", help="The most invalid trials.")
    @click.option("--max-missing", type=_COUNT, metavar="N", help="The most missing trials.")
    @click.option(
        "--max-cell",
        "max_cells",
        multiple=True,
        metavar="REFERENCE:DECISION=N",
        help="The most trials in a cell of the matrix, as in deny:permit=0. Repeatable.",
    )
    @functools.wraps(command)
    def with_limits(max_cells: Sequence[str], **others: Any) -> Any:
        given = {name: others.pop(name, None) for name in FLAGS}
        bounds = {name: bound for name, bound in given.items() if bound is not None}
        if not 0 <= bounds.get("min_agreement", 0) <= 1:
            raise click.UsageError("--min-agreement is a share from 0 to 1, such as 0.9.")
        return command(gate_limits=Limits(bounds, list(map(_parsed, max_cells))), **others)

    return with_limits


def by_flag(faults: Iterable[Fault]) -> list[Fault]:
    return [Fault(FLAGS.get(fault.where, fault.where), fault.message) for fault in faults]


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
@click.option(
    "--shared-cases",
    is_flag=True,
    help="Compare on the cases that both runs have, and say how many are left out.",
)
@ledger_options
def compare(runs: tuple[str, ...], shared_cases: bool, place: Place, as_json: bool) -> None:
    """Show the agreement of run A minus that of run B, paired on the same cases.

    An invalid or missing trial counts as not agreeing. Three or more runs give a table of every
    pair. Runs on different cases are refused.
    """
    if len(runs) < 2:
        raise click.UsageError("Name at least two runs.")
    with place.open() as ledger:
        pairs = []
        for a, b in combinations(runs, 2):
            try:
                pairs.append(ledger.compare(a, b, shared_cases=shared_cases))
            except Refused as refusal:
                if refusal.code != "different_cases":
                    raise
                raise Refused(refusal.code, f"{a} and {b}: {refusal.message}") from None
        if not as_json:
            show(comparisons.of(ledger.run(runs[0])["protocol"], pairs))
        elif len(runs) == 2:
            say_json(pairs[0])
        else:
            say_json(
                {"runs": runs, "comparisons": pairs, "production_authorization": "not_assessed"}
            )


@click.command()
@click.argument("run")
@gate_options
@ledger_options
def gate(run: str, gate_limits: Limits, place: Place, as_json: bool) -> int:
    """Check the report of RUN against limits, and exit with 4 unless it keeps them all.

    A gate that the plan froze always applies, beside any limit given here. An abandoned or
    retracted run never meets a gate. Meeting one authorises nothing.

    \b
    evidence-ledger gate pilot-1 --min-agreement 0.9 --max-invalid 0 --max-cell deny:permit=0
    """
    with place.open() as ledger:
        limits = gate_limits.as_json(lambda: ledger.trials(run, limit=1)["labels"])
        try:
            result = ledger.gate(run, limits)
        except InvalidInput as error:
            raise InvalidInput(error.code, error.message, by_flag(error.faults)) from None
    if as_json:
        say_json(result)
    else:
        show(comparisons.of_gate(result))
    return 0 if result["met"] else _NOT_MET
