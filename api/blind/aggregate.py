"""Reading RESULTS/aggregate-result.json. Keys that a review has no use for are ignored."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from evidence_ledger.protocols.review.study import ARMS
from evidence_ledger.protocols.shared.suite_values import kind
from evidence_ledger.records import limits
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.strict_json import Json, JsonObject

from ..files import json_rows
from ..files.text_file import Unreadable, decode
from .packets import is_file_name, well_formed

AGGREGATE = "aggregate-result.json"


@dataclass(frozen=True, slots=True)
class Attempted:
    """One run as the aggregate gives it. Its graders matter only if it is not excluded."""

    arm: str
    number: int
    where: str
    fields: JsonObject


@dataclass(frozen=True, slots=True)
class AggregateCase:
    id: str
    where: str
    suite_folder: str | None
    """The folder's own name, without the path to it."""
    prompt: str | None
    rubrics: dict[str, str]
    runs: list[Attempted]


@dataclass(frozen=True, slots=True)
class Aggregate:
    digest: str
    """Of the very bytes that were read."""
    facts: JsonObject
    cases: list[AggregateCase]


def unusable(faults: list[Fault]) -> InvalidInput:
    return InvalidInput("invalid_aggregate", f"{AGGREGATE} cannot be used.", faults)


def read_aggregate(results: Path) -> Aggregate:
    path = results / AGGREGATE
    if not path.is_file():
        raise InvalidInput(
            "invalid_aggregate",
            f"{results} has no {AGGREGATE}. To see one: evidence-ledger blind sample DIR",
        )
    content = path.read_bytes()
    document = _parse(content)
    listed = document.get("cases") if isinstance(document, dict) else None
    if not (isinstance(listed, list) and listed):
        raise unusable([Fault("cases", "must be a list of at least one case")])
    cases: dict[str, AggregateCase] = {}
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
        raise unusable(faults)
    return Aggregate(sha256(content).hexdigest(), _facts(document), list(cases.values()))


def _parse(content: bytes) -> Json:
    try:
        return json_rows.document(AGGREGATE, decode(AGGREGATE, content), lenient=True)
    except Unreadable as error:
        raise unusable([error.fault]) from None


def _facts(document: JsonObject) -> JsonObject:
    suite = document["suite"] if isinstance(document.get("suite"), dict) else {}
    named = {
        "model": suite.get("modelOverride"),
        "judge_model": suite.get("judgeModel"),
        "harness_version": document.get("claudeVersion"),
        "cost_usd": document.get("costUsd"),
    }
    return {
        name: None if value is None else well_formed(str(value))[: limits.NAME_CHARACTERS]
        for name, value in named.items()
    } | {"partial": bool(document.get("partial")), "synthetic": document.get("synthetic") is True}


def _steps(raw: JsonObject) -> list[str]:
    """The path to the case's folder. Without a `dir`, there is only its name."""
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
        if not is_file_name(meant) or ".." in steps[-2:]:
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


def _case(where: str, raw: JsonObject) -> AggregateCase:
    *folders, case_id = _steps(raw)
    runs = [
        Attempted(arm, index + 1, f"{where}.arms.{arm}[{index}]", fields)
        for arm in ARMS
        for index, fields in enumerate(raw["arms"].get(arm) or ())
    ]
    rubrics = {
        well_formed(grader["name"]): well_formed(grader["graderMarkdown"])
        for grader in raw.get("graders") or ()
        if isinstance(grader.get("name"), str) and isinstance(grader.get("graderMarkdown"), str)
    }
    prompt = raw.get("promptMarkdown")
    folder = folders[-1] if folders else None
    return AggregateCase(case_id, where, folder, prompt and well_formed(prompt), rubrics, runs)
