"""Reading promptfoo's JSON or JSON Lines output. A column is one prompt with one provider.

The output says neither how many tests were planned nor how many repeats. Each repeat of a test has
a `testIdx` of its own, and is recognised only by having the same test case.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from statistics import multimode

from evidence_ledger.protocols.shared.prompts import Message
from evidence_ledger.records.errors import InvalidInput, quoted
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json, JsonObject

from ..render.wording import counted
from . import conversations, harness_log
from .harness_log import SOURCE, Choices, Design, Failure, Log, PlannedCase, Result, Sample
from .log_files import Node, Original, as_text, bad_log, label, require_plannable

HARNESS = "promptfoo"

_VERSION = 3
_ERROR = 2
_SUCCESS = "success"
_PASS_RATE = "pass rate"
_TOTALS = {"successes": "testPassCount", "failures": "testFailCount", "errors": "testErrorCount"}
_KINDS_OF_TEST = 50
_EARLIER_TURNS = "_conversation"
_TRANSFORMED = (
    "promptfoo applied a transform, and keeps only its result, so these responses may not be what "
    "the model wrote."
)

Cells = dict[tuple[int, int], Node]
"""(`testIdx`, column) → row. Columns count from 1."""


@dataclass(frozen=True, slots=True)
class _Column:
    provider: str
    prompt: str
    recalls: bool
    """Whether the prompt takes in the model's answers to earlier tests."""


@dataclass(frozen=True, slots=True)
class _Test:
    name: str
    indexes: Sequence[int]
    """The `testIdx` of each repeat that has a row."""


def from_output(original: Original, output: Node, choices: Choices) -> Log:
    """Read the JSON that `--output` writes."""
    results = output.child("results")
    if (version := results.count("version")) != _VERSION:
        raise bad_log(
            results.where,
            f"this is version {version} of promptfoo's output, and only version {_VERSION} is read",
        )
    return from_rows(original, output, results.children("results"), choices)


def from_rows(original: Original, output: Node, rows: Iterable[Node], choices: Choices) -> Log:
    """Read rows of results. `output` is the document around them, which is empty for JSON Lines."""
    results, config = output.child("results"), output.child("config")
    cells = _cells(rows)
    columns = _columns(results, cells)
    taken = _taken(columns, choices.column)
    tests = {index: row.child("testCase") for (index, _), row in cells.items()}
    stated = choices.repeats or _stated_repeats(output)
    accounted = sum(results.child("stats").count(name, default=0) for name in _TOTALS)
    planned, repeats = _planned_tests(tests, config, stated, accounted // max(1, len(columns)))
    require_plannable(original.name, len(planned) * len(taken), repeats)

    cases, samples = [], []
    for place, test in enumerate(planned, 1):
        first = tests[test.indexes[0]].value if test.indexes else {}
        is_for_some = first.get("providers") is not None or first.get("prompts") is not None
        for number, column in taken.items():
            found = {n: r for n, i in enumerate(test.indexes, 1) if (r := cells.get((i, number)))}
            if is_for_some and not found:
                continue
            asked = next((_input(row, column) for row in found.values()), None)
            fields = first["vars"] if isinstance(first.get("vars"), dict) else {}
            case = PlannedCase(test.name, asked, row=place, fields=fields)
            if len(taken) > 1:
                name, tag = f"{test.name}/{number}", f"column {number}: {column.provider}"
                case = replace(case, id=label(name), group=test.name, tags=(label(tag),))
            cases.append(case)
            samples += [_sample(case, repetition, row) for repetition, row in found.items()]
    require_plannable(original.name, len(cases))

    names = harness_log.score_names(samples) or [_SUCCESS]
    score = choices.score_among(names)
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
        raw_notes=[_TRANSFORMED] if _transforms(config, tests.values()) else [],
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
        number: _column(prompt.text("provider"), prompt)
        for number, prompt in enumerate(results.children("prompts"), 1)
    }
    for (_, number), row in cells.items():
        if number not in columns:
            provider = row.child("provider")
            name = provider.text("label") or provider.text("id")
            columns[number] = _column(name, row.child("prompt"))
    return dict(sorted(columns.items()))


def _column(provider: str, prompt: Node) -> _Column:
    recalls = any(_EARLIER_TURNS in as_text(prompt.get(key)) for key in ("raw", "label"))
    return _Column(provider or "unknown", prompt.text("label"), recalls)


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


def _input(row: Node, column: _Column) -> Json:
    """A row's prompt, without any of the model's own earlier answers."""
    prompt = row.child("prompt").get("raw")
    turns = conversations.of_chat(prompt)
    asked = [turn for turn in turns if not (column.recalls and turn["role"] == "assistant")]
    return conversations.as_input(asked, prompt)


def _conversation(row: Node, case_input: Json) -> Sequence[Message]:
    """The turns that a row's output answers, unless they are just the case's input.

    A provider may hold a conversation of its own or rewrite the prompt, and repeats may differ.
    """
    response = row.child("response")
    about = row.child("metadata").value | response.child("metadata").value
    held = conversations.before_reply(conversations.of_chat(about.get("messages")))
    sent = response.get("prompt") or about.get("redteamFinalPrompt")
    sent = held or sent or row.child("prompt").get("raw")
    turns = conversations.of_chat(sent)
    if sent is None or conversations.as_input(turns, sent) == case_input:
        return ()
    return turns or [conversations.message("user", as_text(sent))]


def _call(row: Node) -> JsonObject:
    """What the provider reported. A reply from promptfoo's cache says nothing of its speed."""
    response = row.child("response")
    stop, tokens = response.get("finishReason"), response.child("tokenUsage")
    facts = {"stop_reason": label(stop)} if stop else {}
    if response.get("cached"):
        return facts
    details = tokens.child("completionDetails")
    return facts | harness_log.usage(
        row.get("latencyMs"),
        input=tokens.get("prompt"),
        output=tokens.get("completion"),
        cached=details.get("cacheReadInputTokens") or tokens.get("cached") or None,
        reasoning=details.get("reasoning"),
    )


def _transforms(config: Node, tests: Iterable[Node]) -> bool:
    """Whether a provider or a test changes outputs before they are logged."""
    providers = config.get("providers") if isinstance(config.get("providers"), list) else []
    holders = *providers, *(test.get("options") for test in tests)
    return any(
        isinstance(each, dict) and (each.get("transform") or each.get("postprocess"))
        for each in holders
    )


def _sample(case: PlannedCase, repetition: int, row: Node) -> Sample:
    response, reason = row.child("response"), row.get("failureReason")
    # A failed assertion fills `error` too, and older versions give no reason.
    ungraded = row.get("error") and row.get("gradingResult") is None
    if reason == _ERROR or (not reason and (ungraded or response.get("error"))):
        detail = as_text(response.get("error") or row.get("error") or "")
        return Sample(case.id, repetition, None, failures=(Failure(Cause.PROVIDER_ERROR, detail),))
    named = {f"named.{name}": value for name, value in row.child("namedScores").value.items()}
    grades = {_SUCCESS: row.get(_SUCCESS), "score": row.get("score"), **named}
    given = response.get("output")
    text = "" if given is None else as_text(given)
    return Sample(
        case.id,
        repetition,
        text,
        {label(name): harness_log.storable_grade(grade) for name, grade in grades.items()},
        call=_call(row),
        conversation=_conversation(row, case.input),
    )


def _metrics(results: Node, column: int | None) -> dict[str, Json]:
    """promptfoo's own totals and pass rate, which counts errors but not rows that are absent."""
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


def _planned_tests(
    cases: Mapping[int, Node], config: Node, repeats: int | None, at_least: int
) -> tuple[list[_Test], int]:
    """The tests and their repeats, given the test case at each `testIdx`.

    `at_least` is how many values of `testIdx` the output's own totals account for.
    """
    same: defaultdict[str, list[int]] = defaultdict(list)
    for index in sorted(cases):
        same[json.dumps(cases[index].value, sort_keys=True)].append(index)
    groups = list(same.values())
    given = config.get("tests") if isinstance(config.get("tests"), list) else []
    inline = [Node(config.where, each) for each in given if isinstance(each, dict)]
    copies, unseen = _match([cases[group[0]] for group in groups], inline)
    shown = (-(-len(group) // n) for group, n in zip(groups, copies, strict=True))
    # A tie goes to the larger, since absent rows are likelier than copied tests.
    repeats = repeats or max(multimode(shown), default=1)

    seen = sorted(g[start : start + repeats] for g in groups for start in range(0, len(g), repeats))
    slots = max(at_least, max(cases, default=-1) + 1)
    total = max(len(seen) + len(unseen), -(-slots // repeats))
    require_plannable(config.where, total, repeats)

    positions = [indexes[0] // repeats for indexes in seen]
    if len(set(positions)) < len(positions):
        positions = list(range(len(seen)))
    found = dict(zip(positions, seen, strict=True))
    descriptions = {n: cases[indexes[0]].text("description") for n, indexes in found.items()}
    free = (position for position in count() if position not in found)
    descriptions.update(zip(free, (each.text("description") for each in unseen), strict=False))
    names = _names([descriptions.get(position, "") for position in range(total)])
    return [_Test(name, found.get(n, ())) for n, name in enumerate(names)], repeats


def _match(seen: Sequence[Node], inline: Sequence[Node]) -> tuple[list[int], list[Node]]:
    """How often the config lists each test that was seen, and those of its tests that were not."""
    by_variables: defaultdict[tuple[str, ...], list[Node]] = defaultdict(list)
    for test in inline:
        by_variables[tuple(sorted(_literal_variables(test)))].append(test)
    if len(by_variables) > _KINDS_OF_TEST:
        return [1] * len(seen), []
    copies = [0] * len(seen)
    strangers = set(range(len(seen)))
    matched = set()
    for variables, tests in by_variables.items():
        in_config = Counter(_signature(test, variables) for test in tests)
        signatures = [_signature(test, variables) for test in seen]
        shared = Counter(signatures)
        for position, signature in enumerate(signatures):
            if signature in in_config:
                copies[position] = max(copies[position], in_config[signature] // shared[signature])
                strangers.discard(position)
        matched |= {id(test) for test in tests if _signature(test, variables) in shared}
    unseen = [test for test in inline if id(test) not in matched]
    # A test that matches no entry may be one that promptfoo rewrote. It must not count twice.
    return [max(1, each) for each in copies], unseen[len(strangers) :]


def _literal_variables(test: Node) -> Iterator[str]:
    """The variables that a row shows unchanged. promptfoo expands lists, and loads files."""
    variables = test.get("vars")
    for name, value in variables.items() if isinstance(variables, dict) else ():
        if not (isinstance(value, list) or str(value).startswith("file://")):
            yield name


def _signature(test: Node, names: Sequence[str]) -> str:
    """What identifies a test both in the config and in a row."""
    variables = test.get("vars") if isinstance(test.get("vars"), dict) else {}
    return json.dumps([test.get("description"), *map(variables.get, names)], sort_keys=True)


def _names(descriptions: Sequence[str]) -> list[str]:
    """Each test's name: its description if no other has it, and otherwise its position."""
    numbered = [f"test-{position}" for position in range(1, len(descriptions) + 1)]
    used = Counter([*descriptions, *numbered])
    return [
        label(description) if description.strip() and used[description] == 1 else number
        for description, number in zip(descriptions, numbered, strict=True)
    ]
