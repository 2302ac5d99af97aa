"""The limits of a gate, as `gate` and `plan` take them."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import click

from evidence_ledger.records.errors import Fault, quoted
from evidence_ledger.records.strict_json import JsonObject

from .options import Command

FLAGS = {
    "min_agreement": "--min-agreement",
    "max_invalid": "--max-invalid",
    "max_missing": "--max-missing",
    "max_cells": "--max-cell",
}
_CELL = re.compile(r"(.+:.+)=([0-9]{1,15})", re.DOTALL)
_COUNT = click.IntRange(0, 2**53 - 1)


@dataclass(frozen=True, slots=True)
class Limits:
    bounds: JsonObject
    cells: Sequence[tuple[str, int]]

    def as_json(self, labels: Callable[[], Sequence[str] | None]) -> JsonObject | None:
        """A label may hold a colon itself. Only then are the `labels` asked for."""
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
