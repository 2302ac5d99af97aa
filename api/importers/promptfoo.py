"""promptfoo's JSON or JSON Lines output. A column is one prompt with one provider."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json

from . import documents, scores
from .documents import Node, bad_log
from .logs import (
    SOURCE,
    Choices,
    Design,
    Failure,
    Log,
    Original,
    PlannedCase,
    Result,
    Sample,
    counted,
    label,
)
from .promptfoo_plan import planned_tests

HARNESS = "promptfoo"

_VERSION = 3
_ERROR = 2
_SUCCESS = "success"
_PASS_RATE = "pass rate"
_TOTALS = {"successes": "testPassCount", "failures": "testFailCount", "errors": "testErrorCount"}

Cells = dict[tuple[int, int], Node]
"""(`testIdx`, column) → row. Columns count from 1."""


@dataclass(frozen=True, slots=True)
class _Column:
    provider: str
    prompt: str


def is_row(document: Json) -> bool:
    return isinstance(document, dict) and {"testIdx", "promptIdx"} <= document.keys()


def is_output(document: Json) -> bool:
    results = document.get("results") if isinstance(document, dict) else None
    return isinstance(results, dict) and {"version", "results"} <= results.keys()


def from_output(original: Original, output: Node, choices: Choices) -> Log:
    results = output.child("results")
    if (version := results.count("version")) != _VERSION:
        raise bad_log(
            results.where,
            f"this is version {version} of promptfoo's output, and only version {_VERSION} is read",
        )
    return _log(original, output, results.children("results"), choices)


def from_rows(original: Original, rows: Iterable[Node], choices: Choices) -> Log:
    return _log(original, Node(original.name, {}), rows, choices)


def _log(original: Original, output: Node, rows: Iterable[Node], choices: Choices) -> Log:
    results, config = output.child("results"), output.child("config")
    cells = _cells(rows)
    columns = _columns(results, cells)
    taken = _taken(columns, choices.column)
    tests = {index: row.child("testCase") for (index, _), row in cells.items()}
    stated = choices.repeats or _stated_repeats(output)
    accounted = sum(results.child("stats").count(name, default=0) for name in _TOTALS)
    planned, repeats = planned_tests(tests, config, stated, accounted // max(1, len(columns)))
    documents.require_plannable(original.name, len(planned) * len(taken), repeats)

    cases, samples = [], []
    for test in planned:
        for number, column in taken.items():
            found = {n: r for n, i in enumerate(test.indexes, 1) if (r := cells.get((i, number)))}
            if test.restricted and not found:
                continue
            asked = next((row.child("prompt").get("raw") for row in found.values()), None)
            if len(taken) == 1:
                case = PlannedCase(test.name, asked)
            else:
                tag = label(f"column {number}: {column.provider}")
                case = PlannedCase(label(f"{test.name}/{number}"), asked, test.name, (tag,))
            cases.append(case)
            samples += [_sample(case.id, repetition, row) for repetition, row in found.items()]
    documents.require_plannable(original.name, len(cases))

    names = scores.names_in(samples) or [_SUCCESS]
    score = scores.choose(choices.score, names)
    metrics = _metrics(results, choices.column)
    notes = list(_notes(output, taken, cells, None if stated else repeats))
    if rowless := sum(not test.indexes for test in planned):
        notes.append(
            f"No row was found for {counted(rowless, 'test')}. One that a --filter option left "
            "out looks the same as one that was lost, and both count as absent."
        )
    version = output.child("metadata").text("promptfooVersion")
    model = ", ".join(dict.fromkeys(column.provider for column in taken.values()))
    return Log(
        Design(HARNESS, label(config.text("description") or "eval"), label(model), cases, repeats),
        samples,
        score,
        Result(version, None, _PASS_RATE, metrics, names, notes),
        {SOURCE: [original]},
    )


def _cells(rows: Iterable[Node]) -> Cells:
    cells: Cells = {}
    for row in rows:
        test, column = row.count("testIdx"), row.count("promptIdx")
        if (first := cells.setdefault((test, column + 1), row)) is not row:
            raise bad_log(row.where, f"testIdx {test}, promptIdx {column} is at {first.where} too")
        if not isinstance(row.get("testCase"), dict):
            raise bad_log(row.where, "testCase is missing")
    return cells


def _columns(results: Node, cells: Cells) -> dict[int, _Column]:
    columns = {
        number: _Column(prompt.text("provider") or "unknown", prompt.text("label"))
        for number, prompt in enumerate(results.children("prompts"), 1)
    }
    for (_, number), row in cells.items():
        if number not in columns:
            provider = row.child("provider")
            name = provider.text("label") or provider.text("id") or "unknown"
            columns[number] = _Column(name, row.child("prompt").text("label"))
    return dict(sorted(columns.items()))


def _taken(columns: Mapping[int, _Column], wanted: int | None) -> Mapping[int, _Column]:
    if wanted is None:
        return columns
    if wanted not in columns:
        known = "; ".join(
            f"{number} is {quoted(column.provider)} with {quoted(column.prompt, 40)}"
            for number, column in list(columns.items())[:20]
        )
        raise InvalidInput(
            "unknown_column", f"--only-column: there is no column {wanted}. {known}."
        )
    return {wanted: columns[wanted]}


def _stated_repeats(output: Node) -> int | None:
    config = output.child("config")
    holders = (
        output.child("runtimeOptions"),
        config.child("commandLineOptions"),
        config.child("evaluateOptions"),
    )
    return next(filter(None, (holder.count("repeat", default=0) for holder in holders)), None)


def _sample(case: str, repetition: int, row: Node) -> Sample:
    response, reason = row.child("response"), row.get("failureReason")
    # A failed assertion fills `error` too, and older versions give no reason.
    ungraded = row.get("error") and row.get("gradingResult") is None
    if reason == _ERROR or (not reason and (ungraded or response.get("error"))):
        detail = documents.as_text(response.get("error") or row.get("error") or "")
        return Sample(case, repetition, None, failures=(Failure(Cause.PROVIDER_ERROR, detail),))
    named = {f"named.{name}": value for name, value in row.child("namedScores").value.items()}
    grades = {_SUCCESS: row.get(_SUCCESS), "score": row.get("score"), **named}
    given = response.get("output")
    text = "" if given is None else documents.as_text(given)
    stop = response.get("finishReason")
    return Sample(
        case,
        repetition,
        text,
        {label(name): scores.storable(grade) for name, grade in grades.items()},
        call={"stop_reason": label(stop)} if stop else {},
    )


def _metrics(results: Node, column: int | None) -> dict[str, Json]:
    """promptfoo's pass rate has errors in its denominator, but not rows that are absent."""
    if column is None:
        totals = {name: results.child("stats").count(name, default=0) for name in _TOTALS}
    else:
        own = [each.child("metrics") for each in results.children("prompts")[column - 1 : column]]
        totals = {name: sum(m.count(key, default=0) for m in own) for name, key in _TOTALS.items()}
    whole = sum(totals.values())
    return {_PASS_RATE: totals["successes"] / whole, **totals} if whole else {}


def _notes(
    output: Node, taken: Mapping[int, _Column], cells: Cells, inferred: int | None
) -> Iterator[str]:
    if not output.value:
        yield "JSON Lines output has no totals and no config, so a wholly absent test may not show."
    if inferred and inferred > 1:
        yield f"The output does not state its repeats. Its rows show {inferred} (see --repeats)."
    if len(taken) > 1:
        yield (
            f"The figures pool {len(taken)} columns, each a prompt with a provider. "
            "To compare them, adopt each with --only-column N."
        )
    rows: Sequence[Node] = [row for (_, number), row in cells.items() if number in taken]
    if unchecked := sum(r.child("gradingResult").get("reason") == "No assertions" for r in rows):
        yield f"{counted(unchecked, 'sample')} had no assertion, which promptfoo counts as a pass."
