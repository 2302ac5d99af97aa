"""Reading a RESULTS folder: a harness's aggregate of cases and runs, and the trace of each run.

Keys of the aggregate that a review has no use for are ignored.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from evidence_ledger.protocols.review.output import numbered_lines
from evidence_ledger.protocols.review.reviewers import within
from evidence_ledger.protocols.review.study import ARMS, StudyCase, StudyRun
from evidence_ledger.protocols.shared.suite_values import kind
from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, IntegrityError, InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from ..files import json_rows
from ..files.new_files import write_new
from ..files.text_file import Unreadable, decode
from .blinding import Material

AGGREGATE = "aggregate-result.json"
TRANSCRIPTS = "transcripts"

# A harness may round the score that it states.
_ROUNDING = 0.006
_SURROGATE = re.compile("[\ud800-\udfff]")
_FILE_NAME = re.compile(r"[^/\\\x00-\x1f\x7f\ud800-\udfff]+")
_NAME_BYTES = 200
_TOOL_BLOCK = re.compile(r"(?:^|_)tool_(?:use|result)$")
# A name also starts after an escaped line break, and after the colour code of a listing.
_NAME_STARTS = r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=[0-9]m))"


@dataclass(frozen=True, slots=True)
class _Run:
    """One run as the aggregate gives it. Its graders matter only if it is not excluded."""

    arm: str
    number: int
    where: str
    fields: JsonObject
    trace: str
    """The path within RESULTS at which its trace is kept."""


@dataclass(frozen=True, slots=True)
class _Case:
    """One case as the aggregate gives it."""

    id: str
    where: str
    suite_folder: str | None
    """The name of the folder that holds the case. A run that looked into it is excluded."""
    prompt: str | None
    rubrics: dict[str, str]
    """Each grader's text, by name."""
    runs: list[_Run]


@dataclass(frozen=True, slots=True)
class Results:
    """A study as it was found in RESULTS."""

    given: list[_Case]
    cases: list[StudyCase]
    """The same cases, with each run either excluded or graded."""
    digests: dict[str, str | None]
    """The SHA-256 of the aggregate and of each trace, by path within RESULTS. None if absent."""
    facts: JsonObject
    """What the review's report says of the study."""
    copied: int
    """How many traces were copied in."""


def read_results(folder: Path, *, keep_traces: bool) -> Results:
    """Read a study. With `keep_traces`, each trace is first copied in, never over a kept one."""
    if not (folder / AGGREGATE).is_file():
        raise InvalidInput(
            "invalid_aggregate",
            f"{folder} has no {AGGREGATE}. To see one: evidence-ledger blind sample DIR",
        )
    content = (folder / AGGREGATE).read_bytes()
    try:
        document = json_rows.document(AGGREGATE, decode(AGGREGATE, content), lenient=True)
    except Unreadable as error:
        raise _unusable([error.fault]) from None
    given = _cases(document)
    copied = _keep_traces(folder, given) if keep_traces else 0
    digests: dict[str, str | None] = {AGGREGATE: sha256(content).hexdigest()}
    cases: list[StudyCase] = []
    faults: list[Fault] = []
    rescored = 0
    for case in given:
        runs = []
        for run in case.runs:
            trace = (folder / run.trace).read_bytes() if (folder / run.trace).is_file() else None
            digests[run.trace] = None if trace is None else sha256(trace).hexdigest()
            if reasons := list(_reasons_to_exclude(case, run, trace)):
                runs.append(StudyRun(run.arm, run.number, reasons))
            elif found := list(_grader_faults(run)):
                faults += found
            else:
                runs.append(_graded(run))
                rescored += _states_another_score(run, runs[-1])
        cases.append(StudyCase(case.id, runs))
    if faults:
        raise _unusable(faults)
    facts = _facts(document) | {
        "source": "aggregate",
        "aggregate_sha256": digests[AGGREGATE],
        "rescored_runs": rescored,
        "cases_without_folder": sum(case.suite_folder is None for case in given),
    }
    return Results(given, cases, digests, facts, copied)


def materials(results: Results) -> list[Material]:
    """The prompt, criteria and answers of each case, from which its packet is made."""
    made: list[Material] = []
    faults: list[Fault] = []
    for given, case in zip(results.given, results.cases, strict=True):
        answers = {}
        for raw, run in zip(given.runs, case.runs, strict=True):
            said = _final_answers(raw) if run.judged else set()
            if len(said) == 1:
                answers[run.arm, run.number] = said.pop()
            elif run.judged:
                what = "different evidence" if said else "no evidence"
                message = f"its model-judged graders give {what}, which must be the final answer"
                faults.append(Fault(raw.where, message))
        judged = {name for run in case.runs for name in run.judged}
        for name in sorted(judged - given.rubrics.keys()):
            message = f"the model-judged grader {quoted(name)} has no graderMarkdown"
            faults.append(Fault(f"{given.where}.graders", message))
        if judged and given.prompt is None:
            faults.append(Fault(f"{given.where}.promptMarkdown", "is missing"))
        criteria = {name: text for name, text in given.rubrics.items() if name in judged}
        made.append(Material(case, given.prompt or "", criteria, answers))
    if not any(material.criteria for material in made) and not faults:
        faults.append(Fault("cases", "no grader has judgeVotes, so there is nothing to review"))
    if faults:
        raise _unusable(faults)
    return made


def _unusable(faults: list[Fault]) -> InvalidInput:
    return InvalidInput("invalid_aggregate", f"{AGGREGATE} cannot be used.", faults)


def _cases(document: Json) -> list[_Case]:
    listed = document.get("cases") if isinstance(document, dict) else None
    if not (isinstance(listed, list) and listed):
        raise _unusable([Fault("cases", "must be a list of at least one case")])
    cases: dict[str, _Case] = {}
    faults: list[Fault] = []
    for index, raw in enumerate(listed):
        where = f"cases[{index}]"
        if found := list(_case_faults(where, raw)):
            faults += found
            continue
        case = _case(where, raw)
        # Two names that differ only in case are one file on macOS and Windows.
        if (first := cases.setdefault(case.id.casefold(), case)) is not case:
            faults.append(Fault(where, f"the case {quoted(case.id)} is already at {first.where}"))
    if faults:
        raise _unusable(faults)
    return list(cases.values())


def _facts(document: JsonObject) -> JsonObject:
    suite = document["suite"] if isinstance(document.get("suite"), dict) else {}
    named = {
        "model": suite.get("modelOverride"),
        "judge_model": suite.get("judgeModel"),
        "harness_version": document.get("claudeVersion"),
        "cost_usd": document.get("costUsd"),
    }
    return {
        name: None if value is None else _well_formed(str(value))[: limits.NAME_CHARACTERS]
        for name, value in named.items()
    } | {"partial": bool(document.get("partial")), "synthetic": document.get("synthetic") is True}


def _steps(raw: JsonObject) -> list[str]:
    """The parts of the path to a case's folder. Without a `dir`, there is only its name."""
    if not raw.get("dir"):
        return [raw.get("name") or ""]
    return [step for step in raw["dir"].replace("\\", "/").split("/") if step not in ("", ".")]


def _case_faults(where: str, raw: Json) -> Iterator[Fault]:
    if not isinstance(raw, dict):
        yield Fault(where, f"must be an object, not {kind(raw)}")
        return
    wrong = [k for k in ("name", "dir", "promptMarkdown") if not isinstance(raw.get(k), str | None)]
    for key in wrong:
        yield Fault(f"{where}.{key}", f"must be a string, not {kind(raw[key])}")
    if not wrong:
        steps, name = _steps(raw) or [""], raw.get("name")
        meant = name if name and (raw.get("dir") or "").endswith(name) else steps[-1]
        if not _is_file_name(meant) or ".." in steps[-2:]:
            yield Fault(
                where,
                f"the case {quoted(meant)} cannot name a file. Its dir must be "
                "<suite folder>/<case>, with no slash or control character in <case>",
            )
    if not _objects(raw.get("graders")):
        yield Fault(f"{where}.graders", "must be a list of objects")
    if not isinstance(arms := raw.get("arms"), dict):
        yield Fault(f"{where}.arms", 'must be an object with "with" and "without"')
        return
    for arm in ARMS:
        if not _objects(arms.get(arm)):
            yield Fault(f"{where}.arms.{arm}", "must be a list of runs, each an object")


def _objects(value: Json) -> bool:
    return value is None or (isinstance(value, list) and all(isinstance(v, dict) for v in value))


def _case(where: str, raw: JsonObject) -> _Case:
    *folders, case_id = _steps(raw)
    kept = f"{TRANSCRIPTS}/{case_id}"
    runs = [
        _Run(arm, n, f"{where}.arms.{arm}[{n - 1}]", fields, f"{kept}/{arm}-run{n}.trace.jsonl")
        for arm in ARMS
        for n, fields in enumerate(raw["arms"].get(arm) or (), 1)
    ]
    rubrics = {
        _well_formed(grader["name"]): _well_formed(grader["graderMarkdown"])
        for grader in raw.get("graders") or ()
        if isinstance(grader.get("name"), str) and isinstance(grader.get("graderMarkdown"), str)
    }
    prompt = raw.get("promptMarkdown")
    folder = folders[-1] if folders else None
    return _Case(case_id, where, folder, prompt and _well_formed(prompt), rubrics, runs)


def _reasons_to_exclude(case: _Case, run: _Run, trace: bytes | None) -> Iterator[str]:
    if run.fields.get("error"):
        yield "error"
    if run.fields.get("skippedPaidGraders"):
        yield "skipped_graders"
    if trace is None:
        yield "missing_trace"
    elif case.suite_folder and _names_folder(trace, case.suite_folder):
        yield "named_suite_folder"


def _is_scored(grader: JsonObject) -> bool:
    return grader.get("scored") is not False


def _grader_faults(run: _Run) -> Iterator[Fault]:
    graders = run.fields.get("graders")
    if graders is None or not _objects(graders):
        yield Fault(f"{run.where}.graders", "must be a list of objects")
        return
    if not any(map(_is_scored, graders)):
        yield Fault(f"{run.where}.graders", "none is scored, so the run has no score")
    names = set()
    for index, grader in enumerate(graders):
        where, name = f"{run.where}.graders[{index}]", grader.get("name")
        if not (name and isinstance(name, str)):
            yield Fault(f"{where}.name", "must be a string that is not empty")
        elif name in names:
            yield Fault(f"{where}.name", f"{quoted(name)} is already used in this run")
        names.add(str(name))
        if not isinstance(grader.get("scored"), bool | None):
            yield Fault(f"{where}.scored", "must be true or false")
        if _is_scored(grader) and not isinstance(grader.get("passed"), bool):
            yield Fault(f"{where}.passed", "must be true or false")


def _graded(run: _Run) -> StudyRun:
    """A run that counts. A grader with votes was judged by a model, and goes to the reviewer."""
    judged, kept, unscored = {}, {}, []
    for name, grader in {_well_formed(g["name"]): g for g in run.fields["graders"]}.items():
        passed = grader.get("passed")
        if grader.get("judgeVotes"):
            judged[name] = passed if isinstance(passed, bool) else None
            if not _is_scored(grader):
                unscored.append(name)
        elif _is_scored(grader):
            kept[name] = passed
    return StudyRun(run.arm, run.number, judged=judged, kept=kept, unscored=unscored)


def _states_another_score(raw: _Run, run: StudyRun) -> bool:
    stated, share = raw.fields.get("score"), float(run.automated_score or 0)
    return isinstance(stated, int | float) and not share - _ROUNDING < stated < share + _ROUNDING


def _final_answers(run: _Run) -> set[str]:
    """The distinct texts that a run's model-judged graders saw. There should be one."""
    given = (each.get("evidence") for each in run.fields["graders"] if each.get("judgeVotes"))
    texts = {_well_formed(text) for text in given if isinstance(text, str)}
    return texts - {""} or texts


def _well_formed(text: str) -> str:
    """The text with any half of a surrogate pair replaced, since that cannot be stored."""
    return _SURROGATE.sub("\ufffd", text)


def _is_file_name(name: str) -> bool:
    """Whether a file of this name would lie in the folder that it is put in."""
    is_plain = _FILE_NAME.fullmatch(name) and name.strip() not in ("", ".", "..")
    return bool(is_plain) and len(name.encode()) <= _NAME_BYTES


def _keep_traces(folder: Path, cases: list[_Case]) -> int:
    """Copy each trace that is still at its `tracePath` into RESULTS. Returns how many were new."""
    copied, conflicts = 0, []
    for run in (run for case in cases for run in case.runs):
        named, kept = run.fields.get("tracePath"), folder / run.trace
        places = (folder / named, Path(named)) if named and isinstance(named, str) else ()
        if (source := next(filter(os.path.isfile, places), None)) is None:
            continue
        if not kept.is_file():
            write_new(kept, source.read_bytes())
            copied += 1
        elif kept.read_bytes() != source.read_bytes():
            conflicts.append(Fault(run.trace, f"differs from its source, {source}"))
    if conflicts:
        raise IntegrityError(
            "trace_conflict",
            "A kept trace conflicts with its source. Both are left as they are: find out which "
            "one was changed.",
            conflicts,
        )
    return copied


def _names_folder(trace: bytes, folder: str) -> bool:
    """Whether a tool call or result holds the folder's name, other than inside a longer name."""
    name = re.compile(rf"{_NAME_STARTS}{re.escape(folder)}(?![\w-]|\.\w)")
    text = decode("trace", trace, "utf-8", errors="replace")
    return any(name.search(said) for _, line in numbered_lines(text) for said in _tool_texts(line))


def _tool_texts(line: str) -> Iterator[str]:
    """Every string in the tool calls and tool results on one line of a trace."""
    try:
        message = json.loads(line, object_pairs_hook=_with_repeats)
    except (ValueError, RecursionError):
        # A line that was cut off cannot be taken apart, so all of it counts.
        if "tool_use" in line or "tool_result" in line:
            yield line
        return
    for value in within(message):
        if isinstance(value, dict):
            is_block = _TOOL_BLOCK.search(str(value.get("type")))
            yield from _strings(value if is_block else value.get("tool_use_result"))


def _with_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    """An object that keeps every value of a repeated key, so that none can hide another."""
    members: dict[str, Json] = {}
    for position, (key, value) in enumerate(pairs):
        members[f"{key} {position}" if key in members else key] = value
    return members


def _strings(whole: Json) -> Iterator[str]:
    for value in within(whole):
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            yield from (key for key in value if "/" in key)
