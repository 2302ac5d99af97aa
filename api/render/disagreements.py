"""The document that sets another harness's grades beside a suite's metric."""

from collections.abc import Iterator

from evidence_ledger.protocols.contract import Keys

from .blocks import Block, Notice, Section, Table, Text
from .spans import Words, trial_link
from .wording import as_text, case_name, clipped, counted

_EXAMPLES = 10


def of(report: Keys, found: Keys) -> Iterator[Block]:
    """The counts both ways, each with its first examples."""
    harness, metric = clipped(found["harness"]), clipped(found["metric"])
    theirs = f"{harness}'s {clipped(found['score'] or 'grades')}"
    blocks: list[Block] = [Notice("harness_note", f"Note: {note}") for note in found["notes"]]
    if not found["compared_by"]:
        yield Section(f"Not compared with {theirs}", [*blocks, Text(found["reason"])])
        return
    differ = f"{len(found['trials']):,} of {counted(found['compared'], 'trial')}"
    if left := report["planned_trials"] - found["compared"]:
        blocks += [Text(f"Not judged by both, and so left out: {counted(left, 'trial')}.")]
    yield Section(f"{theirs} and the suite's {metric} disagree on {differ}", blocks)
    sides = {"harness": (harness, "the suite"), "ledger": ("the suite", harness)}
    for side, (one, other) in sides.items():
        trials = [each for each in found["trials"] if each["better_for"] == side]
        title = f"Right for {one}, wrong for {other}"
        if found["compared_by"] == "value":
            title = f"Better for {one} than for {other}"
        rows = [_row(report, each) for each in trials[:_EXAMPLES]]
        table = Table(["case", harness, metric, "answer", "reference"], rows, len(trials))
        if found["trials"]:
            yield Section(f"{title}: {len(trials):,}", [table] if rows else [])


def _row(report: Keys, trial: Keys) -> tuple[Words, ...]:
    value, answer = trial["value"], trial["answer"]
    return (
        trial_link(report["run"], trial["trial"], case_name(report, trial)),
        f"{trial['harness_score']:g}",
        "invalid" if value is None else f"{value:g}",
        f"({', '.join(trial['problems']) or 'redacted'})"
        if answer is None
        else clipped(answer, 40),
        clipped(as_text(trial["reference"]), 40),
    )
