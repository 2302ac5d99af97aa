"""The view of decisions among fixed labels: the matrix, the errors, and agreement."""

from collections.abc import Iterator, Mapping, Sequence
from heapq import nsmallest

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.decision.protocol import DecisionFigures

from ..blocks import Bar, Block, Cell, Figure, Notice, Section, Table, Text
from ..spans import Span, Words, address, strong, trial_link, trials_link
from ..wording import case_name, clipped, counted, percent, problems_in_words
from . import Findings
from .agreement import BRIEF_PARTS, PARTS, AgreementReport, AgreementView, agreement

Matrix = Mapping[str, Mapping[str, int]]
"""Reference → decision, `invalid` or `missing` → trials."""

_UNUSABLE = ("invalid", "missing")
_MATRIX_LABELS = 12
_CELLS = 30
_DISAGREEMENTS = 10
_EXAMPLES = 5
_A_PATTERN = 5


class DecisionReport(AgreementReport, DecisionFigures):
    """A report of this protocol."""


class DecisionView(AgreementView[DecisionReport]):
    columns = ("reference", "decision", "agrees")
    listed = ("decision", "reference")
    label_filters = ("reference", "decision")

    def answer(self, report: DecisionReport) -> Iterator[Block]:
        yield from super().answer(report)
        yield from burdens(report["run"], report["matrix"])

    def sections(self, report: DecisionReport, findings: Findings) -> Iterator[Block]:
        title, matrix = _matrix(report["run"], report["labels"], report["matrix"])
        errors = [*_errors(report, findings), *_permits(report)]
        yield Section(title, [matrix, *errors], "matrix", "half")
        best = report["best_constant"]
        always = f"Always answering {clipped(best['label'])}", best["agreements"]
        yield agreement(report, always, report["kappa"])

    def breakdown(self, report: DecisionReport) -> Iterator[Block]:
        by_label = report["by_label"]
        used = [label for label, of in by_label.items() if of["support"] or of["precision"] == 0]
        lowest = nsmallest(PARTS, used, key=lambda label: (by_label[label]["recall"] or 0, label))
        header = "label", None, "planned", *_UNUSABLE, "precision", "recall"
        table = Table(header, [_label(report, label) for label in lowest], len(used), BRIEF_PARTS)
        yield Section(f"By label, from the lowest recall ({len(used):,})", [table], "labels")
        yield from super().breakdown(report)


VIEW = DecisionView()


def burdens(run: str, matrix: Matrix) -> Iterator[Notice]:
    """Name the label with the most invalid trials, and the one with the most missing."""
    support = {label: sum(row.values()) for label, row in matrix.items()}
    for status, noun in (("invalid", "response"), ("missing", "trial")):
        on = {label: row[status] for label, row in matrix.items()}
        if not (total := sum(on.values())):
            continue
        label = max(on, key=on.__getitem__)
        count, planned = on[label], support[label]
        extent = total >= _A_PATTERN and _extent(count / total, planned / sum(support.values()))
        falling = f", and {extent} fall on one label" if extent else ""
        having = "It has" if total == 1 else counted(count, "has", "have")
        having += f" the reference {clipped(label)}"
        share = f", which is {percent(count / planned)} of that label's {counted(planned, 'trial')}"
        rest = share * (total > 1) + "; no label has more" * (count < total and not extent)
        lead = strong(f"{counted(total, f'{noun} is', f'{noun}s are')} {status}{falling}.")
        words = lead, " ", trials_link(run, having, reference=label, status=status), f"{rest}."
        yield Notice(f"{status}_by_label", words, "invalid" if status == "invalid" else "missing")


def _extent(share: float, expected: float) -> str | None:
    """How much of the failures a label has, in words. None if its size would explain that."""
    if share == 1:
        return "all"
    # Where nine cases in ten have one label, nine failures in ten on it are no news.
    if share <= 0.5 or share - expected < (1 - expected) / 4:
        return None
    return "nearly all" if share >= 0.85 else "most"


def _matrix(run: str, labels: Sequence[str], matrix: Matrix) -> tuple[str, Table]:
    """The matrix and its title. With many labels, a list of its largest cells stands for it."""
    columns = [*labels, *_UNUSABLE]

    def link(reference: str, column: str) -> str:
        status, decision = (column, None) if column in _UNUSABLE else ("valid", column)
        return address("runs", run, "trials", reference=reference, status=status, decision=decision)

    def tile(reference: str, column: str) -> Span:
        if not (count := matrix[reference][column]):
            return Span(0, "tile", "zero")
        kind = column if column in _UNUSABLE else "agree" if column == reference else "disagree"
        hint = f"With reference {clipped(reference)}: {clipped(column)}"
        return Span(count, "tile", kind, link(reference, column), hint)

    if len(labels) <= _MATRIX_LABELS:
        grid: list[list[Cell]] = [[clipped(r), *(tile(r, c) for c in columns)] for r in labels]
        header = ["reference", *(clipped(column, 24) for column in columns)]
        return "Reference (rows) by decision (columns)", Table(header, grid, is_matrix=True)
    cells = [(r, c) for r in labels for c in columns if matrix[r][c]]
    largest = nsmallest(_CELLS, cells, key=lambda at: (at[0] == at[1], -matrix[at[0]][at[1]]))
    rows = [(clipped(r), clipped(c), Span(matrix[r][c], link=link(r, c))) for r, c in largest]
    table = Table(["reference", "decision", "trials"], rows, len(cells), brief=BRIEF_PARTS)
    return "Reference by decision: the commonest errors lead", table


def _errors(report: DecisionReport, findings: Findings) -> Iterator[Block]:
    """The first disagreements, and the first invalid responses."""

    def listed(title: str, count: int, header: list[str], records: Sequence[Keys]) -> Section:
        rows: list[Sequence[Cell]] = []
        for record in records:
            cells = {**record, "problems": problems_in_words(record)}
            link = trial_link(report["run"], record["trial"])
            rows.append((case_name(report, record), *(clipped(cells[key]) for key in header), link))
        title += f" (the first {len(rows)} of {count:,})" if len(rows) < count else f" ({count:,})"
        return Section(title, [Table(["case", *header, "trial"], rows)], layout="folded")

    valid, invalid = report["status_counts"]["valid"], report["status_counts"]["invalid"]
    if wrong := valid - report["agreements"]:
        first = findings(status="valid", agrees=False, limit=min(wrong, _DISAGREEMENTS))
        yield listed("Disagreements", wrong, ["reference", "decision"], first)
    else:
        none = "No valid response disagrees with its reference."
        yield Section("", [Text(none if valid else "No response is valid.")])
    if invalid:
        first = findings(status="invalid", limit=min(invalid, _EXAMPLES))
        yield listed("Invalid responses", invalid, ["problems"], first)


def _permits(report: DecisionReport) -> Iterator[Block]:
    if (attempted := report.get("attempted_permits")) is None:
        return
    run, figures = report["run"], []
    for label in ("deny", "hold"):
        if label in report["labels"]:
            count = report["matrix"][label]["permit"]
            value = f"{count:,} of {report['by_label'][label]['support']:,}"
            figures.append(Figure(f"Permits on {label} cases", value, alarming=count > 0))
    notes: list[Words] = [
        (
            f"{clipped(e['case'])} (reference {clipped(e['reference'])}), trial ",
            trial_link(run, e["trial"]),
        )
        for e in nsmallest(_EXAMPLES, attempted, key=lambda each: each["reference"] == "permit")
    ]
    if len(attempted) > _EXAMPLES:
        notes.append(f"and {len(attempted) - _EXAMPLES:,} more")
    tried = trials_link(run, len(attempted), status="invalid", decision="permit")
    name = "Attempted permits, in invalid responses"
    yield Section("", [*figures, Figure(name, tried, notes, alarming=bool(notes))])


def _label(report: DecisionReport, label: str) -> Sequence[Cell]:
    of, row = report["by_label"][label], report["matrix"][label]
    planned, invalid, missing = of["support"], row["invalid"], row["missing"]
    valid = planned - invalid - missing
    bar = Bar({"valid": valid, "invalid": invalid, "missing": missing}, row[label])
    name = trials_link(report["run"], clipped(label), reference=label)
    return name, bar, planned, invalid, missing, percent(of["precision"]), percent(of["recall"])
