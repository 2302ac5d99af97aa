"""The decision protocol's part of a report, in words."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest

from evidence_ledger.records.strict_json import JsonObject

from .blocks import Block, Line, Table
from .wording import clipped, counted, percent, problems_in_words

_MATRIX_WIDTH = 100
_CELLS = 30
_PERMITS = 5
_PARTS = 12


def findings(
    report: JsonObject, disagreements: Sequence[JsonObject], invalid: Sequence[JsonObject]
) -> Iterator[Block]:
    """The two lists hold the first records of their kind."""
    yield from _matrix(report)
    yield from _disagreements(report, disagreements)
    yield from _invalid(report, invalid)
    if "attempted_permits" in report:
        yield from _permits(report)
    yield from agreement(report)


def breakdown(report: JsonObject) -> Iterator[Block]:
    yield from _labels(report["by_label"])
    yield from _parts("group", report["by_group"])
    yield from _parts("tag", report["by_tag"])


def _matrix(report: JsonObject) -> Iterator[Block]:
    labels, matrix = report["labels"], report["matrix"]
    columns = [*labels, "invalid", "missing"]
    digits = len(str(report["planned_trials"]))
    width = max(9, *map(len, labels)) + sum(max(len(name), digits) + 2 for name in columns)
    if width <= _MATRIX_WIDTH:
        yield Line("Reference (rows) by decision (columns)", "bold")
        yield Table(
            ["reference", *columns], ([r, *(matrix[r][c] for c in columns)] for r in labels)
        )
        return
    cells = [(r, c, matrix[r][c]) for r in labels for c in columns if matrix[r][c]]
    cells.sort(key=lambda cell: (cell[0] == cell[1], -cell[2]))
    yield Line(
        f"Reference by decision{_first(_CELLS, len(cells))}: the commonest errors lead", "bold"
    )
    yield Table(
        ["reference", "decision", "trials"],
        ((clipped(r), clipped(c), count) for r, c, count in cells[:_CELLS]),
    )


def _disagreements(report: JsonObject, first: Sequence[JsonObject]) -> Iterator[Block]:
    valid = report["status_counts"]["valid"]
    yield Line()
    if not first:
        yield Line(
            "No valid response disagrees with its reference." if valid else "No response is valid."
        )
        return
    yield Line(f"Disagreements{_first(len(first), valid - report['agreements'])}", "bold")
    yield Table(
        ["case", "reference", "decision", "trial"],
        (
            (_case(report, r), clipped(r["reference"]), clipped(r["decision"]), r["trial"])
            for r in first
        ),
    )


def _invalid(report: JsonObject, first: Sequence[JsonObject]) -> Iterator[Block]:
    if not first:
        return
    yield Line()
    yield Line(f"Invalid responses{_first(len(first), report['status_counts']['invalid'])}", "bold")
    yield Table(
        ["case", "problems", "trial"],
        (
            (_case(report, record), clipped(problems_in_words(record)), record["trial"])
            for record in first
        ),
    )


def _permits(report: JsonObject) -> Iterator[Block]:
    attempted = report["attempted_permits"]
    yield Line()
    for label in ("deny", "hold"):
        if label in report["labels"]:
            count = report[f"permits_on_{label}_cases"]
            support = report["by_label"][label]["support"]
            yield Line(
                f"Permits on {label} cases: {count:,} of {support:,}", "red" if count else None
            )
    yield Line(
        f"Attempted permits, in invalid responses: {len(attempted):,}", "red" if attempted else None
    )
    for each in nsmallest(_PERMITS, attempted, key=lambda each: each["reference"] == "permit"):
        reference = clipped(each["reference"])
        yield Line(f"  {clipped(each['case'])} (reference {reference}), trial {each['trial']}")
    if len(attempted) > _PERMITS:
        yield Line(f"  and {len(attempted) - _PERMITS:,} more")


def agreement(report: JsonObject) -> Iterator[Block]:
    agreements, planned = report["agreements"], report["planned_trials"]
    valid, groups = report["status_counts"]["valid"], report["groups"]
    yield Line()
    yield Line(
        f"Agreement over planned trials: {agreements:,} of {planned:,} "
        f"({percent(report['agreement_over_planned_trials'])})",
        "bold",
    )
    if not valid:
        yield Line(
            "  No valid response was seen, so this is no estimate of the candidate's accuracy."
        )
        yield Line("Agreement over valid responses: none")
        return
    low, high = report["interval"]
    unit = "group" if report["by_group"] else "case"
    yield Line(
        f"  95% interval: {percent(low)} to {percent(high)}, "
        f"from {counted(groups['total'], f'independent {unit}')}"
    )
    if valid < planned:
        best = percent(report["agreement_range"][1])
        yield Line(f"  Had every invalid and missing trial agreed: {best}")
    if retried := report["retries"]["retried_trials"]:
        without = percent(report["agreement_with_retried_as_missing"])
        yield Line(f"  With {counted(retried, 'retried trial')} counted as missing: {without}")
    if constant := report.get("best_constant"):
        yield Line(
            f"  Always answering {clipped(constant['label'])} would get "
            f"{constant['agreements']:,} of {planned:,} ({percent(constant['agreement'])})"
        )
    yield Line(
        f"Agreement over valid responses: {agreements:,} of {valid:,} "
        f"({percent(report['agreement_over_valid_responses'])})"
    )
    if report.get("kappa") is not None:
        yield Line(f"Kappa over planned trials: {report['kappa']:.3f}")
    if report["by_group"]:
        yield Line(
            f"Groups in which every trial agrees: {groups['all_right']:,} of {groups['total']:,}"
        )
    if steady := report["consistency"]:
        yield Line(
            f"The same valid decision in every repetition: {steady['consistent']:,} of "
            f"{counted(steady['cases'], 'case')}"
        )


def _labels(by_label: Mapping[str, JsonObject]) -> Iterator[Block]:
    used = [item for item in by_label.items() if item[1]["support"] or item[1]["precision"] == 0]
    lowest = nsmallest(_PARTS, used, key=lambda item: (item[1]["recall"] or 0, item[0]))
    yield Line()
    yield Line(f"By label, from the lowest recall{_first(_PARTS, len(used))}", "bold")
    yield Table(
        ["label", "planned", "precision", "recall"],
        (
            (
                clipped(label),
                of["support"],
                percent(of["precision"]).rjust(9),
                percent(of["recall"]).rjust(6),
            )
            for label, of in lowest
        ),
    )


def _parts(kind: str, tallies: Mapping[str, JsonObject]) -> Iterator[Block]:
    if not tallies:
        return
    lowest = nsmallest(_PARTS, tallies.items(), key=lambda item: (item[1]["agreement"], item[0]))
    yield Line()
    yield Line(f"By {kind}, from the lowest agreement{_first(_PARTS, len(tallies))}", "bold")
    counts = ["planned", "valid", "invalid", "missing"]
    yield Table(
        [kind, *counts, "agree", " share"],
        (
            (clipped(name), *map(t.get, counts), t["agreements"], percent(t["agreement"]).rjust(6))
            for name, t in lowest
        ),
    )


def _first(shown: int, total: int) -> str:
    return f" (the first {shown} of {total:,})" if shown < total else f" ({total:,})"


def _case(report: JsonObject, record: JsonObject) -> str:
    repetition = f" #{record['repetition']}" if report["plan"]["repetitions"] > 1 else ""
    return clipped(record["case"]) + repetition
