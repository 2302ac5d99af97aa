"""What the pages draw, as positions in percent, and what they say about it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import nsmallest

from evidence_ledger.records.strict_json import JsonObject

LEFT_OUT = ("invalid", "missing")

_THINNEST = 0.6
_A_PATTERN = 5
_STEPS = (0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1)


@dataclass(frozen=True, slots=True)
class Segment:
    kind: str
    word: str
    count: int
    start: float
    width: float
    query: Mapping[str, object]
    """The filter that lists its trials."""


def segments(counts: Mapping[str, int], agreements: int | None, is_open: bool) -> list[Segment]:
    """One trial in a million still gets a width that can be seen."""
    parts: list[tuple[str, str, int, Mapping[str, object]]]
    if agreements is None:
        parts = [("valid", "valid", counts["valid"], {"status": "valid"})]
    else:
        wrong = counts["valid"] - agreements
        parts = [
            ("agree", "agree", agreements, {"status": "valid", "agrees": True}),
            ("disagree", "disagree", wrong, {"status": "valid", "agrees": False}),
        ]
    parts += [
        ("invalid", "invalid", counts["invalid"], {"status": "invalid"}),
        (
            "missing",
            "unanswered" if is_open else "missing",
            counts["missing"],
            {"status": "missing"},
        ),
    ]
    total = sum(part[2] for part in parts)
    widths = [max(100 * part[2] / total, _THINNEST) if part[2] else 0 for part in parts]
    scale, start, made = 100 / (sum(widths) or 1), 0.0, []
    for (kind, word, count, query), width in zip(parts, widths, strict=True):
        made.append(Segment(kind, word, count, round(start, 3), round(width * scale, 3), query))
        start += width * scale
    return made


@dataclass(frozen=True, slots=True)
class Axis:
    ticks: list[float]

    def at(self, value: float) -> str:
        low, high = self.ticks[0], self.ticks[-1]
        return f"{100 * (value - low) / (high - low):.2f}%"


def axis(*values: float | Iterable[float] | None) -> Axis:
    """Round ticks that take in zero and every value or interval given."""
    seen = [0.0]
    for value in values:
        seen += [value] if isinstance(value, int | float) else list(value or ())
    low, high = min(seen), max(seen)
    if low == high:
        low, high = -0.1, 0.1
    fitting = (step for step in _STEPS if (high - low) / step <= 5)
    step = next(fitting, math.ceil((high - low) / 5))
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    return Axis([round(n * step, 6) for n in range(first, max(last, first + 1) + 1)])


@dataclass(frozen=True, slots=True)
class Burden:
    """The label on which most of the invalid, or of the missing, trials fall."""

    status: str
    total: int
    label: str
    count: int
    support: int
    """The planned trials with that label."""
    extent: str | None
    """`all`, `nearly all` or `most`. None for a few trials, or for the label's own share."""


def burdens(matrix: Mapping[str, Mapping[str, int]]) -> list[Burden]:
    support = {label: sum(row.values()) for label, row in matrix.items()}
    found = []
    for status in LEFT_OUT:
        on = {label: row[status] for label, row in matrix.items()}
        if total := sum(on.values()):
            label = max(on, key=on.__getitem__)
            expected = support[label] / sum(support.values())
            extent = _extent(on[label] / total, expected) if total >= _A_PATTERN else None
            found.append(Burden(status, total, label, on[label], support[label], extent))
    return found


def _extent(share: float, expected: float) -> str | None:
    if share == 1:
        return "all"
    # Where nine cases in ten have one label, nine failures in ten on it are no news.
    if share <= 0.5 or share - expected < (1 - expected) / 4:
        return None
    return "nearly all" if share >= 0.85 else "most"


def cell_kind(reference: str, column: str) -> str:
    return column if column in LEFT_OUT else "agree" if column == reference else "disagree"


def cell_query(reference: str, column: str) -> dict[str, str]:
    if column in LEFT_OUT:
        return {"reference": reference, "status": column}
    return {"reference": reference, "status": "valid", "decision": column}


def commonest_cells(matrix: JsonObject, most: int) -> list[tuple[str, str, int]]:
    """For a matrix too large to draw. Errors lead."""
    cells = ((r, c, count) for r, row in matrix.items() for c, count in row.items() if count)
    return nsmallest(most, cells, key=lambda cell: (cell[0] == cell[1], -cell[2]))


def lowest(tallies: JsonObject, figure: str, most: int) -> list[tuple[str, JsonObject]]:
    return nsmallest(most, tallies.items(), key=lambda item: (item[1][figure] or 0, item[0]))


def outcome(record: JsonObject) -> str:
    """A trial's status, or for a valid one whether it agrees, where its protocol says."""
    if record["status"] != "valid" or record.get("agrees") is None:
        return str(record["status"])
    return "agree" if record["agrees"] else "disagree"


def decimal(value: float | None) -> str:
    return "none" if value is None else f"{value:z.3f}"


def signed(value: float | None) -> str:
    return "none" if value is None else f"{value:+z.3f}"
