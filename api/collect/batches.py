"""Reading the result files of OpenAI's and Anthropic's batch APIs."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from evidence_ledger.records.errors import Fault, quoted
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json, JsonObject

from ..files import json_rows
from ..files.response_file import ResponseRow
from ..files.text_file import Unreadable, file_name, read_lines
from . import replies
from .provider import Failure, Reply

_CUSTOM_ID = re.compile(r'\s*\{.*?(?<!\\)"custom_id"\s*:')
_UNANSWERED = ("errored", "canceled", "expired")


@dataclass(frozen=True, slots=True)
class FailureRow:
    """A request of the batch that the model did not answer."""

    where: str
    trial: str
    cause: str
    detail: str


def is_batch_result(path: str | Path) -> bool:
    """Judged by the first row. A request file counts, so that reading it names the mix-up."""
    with suppress(Unreadable):
        for row, line in _rows(Path(path)):
            if isinstance(row, Fault):
                return bool(line and _CUSTOM_ID.match(line))
            return _vendor(row[1]) is not None or _mix_up(row[1]) is not None
    return False


def read_results(path: str | Path) -> Iterator[ResponseRow | FailureRow | Fault]:
    """One item for each row. A file without any gives a fault."""
    path, row = Path(path), None
    try:
        for row, line in _rows(path):
            yield row if isinstance(row, Fault) else _result(*row, line)
        if row is None:
            yield Fault(file_name(path), "holds no results")
    except Unreadable as error:
        yield error.fault


def _rows(path: Path) -> Iterator[tuple[json_rows.Row | Fault, str | None]]:
    """Each row with its own line, which a row of an array or an indented file lacks."""
    name, lines, opening = file_name(path), read_lines(path), []
    for line in lines:
        opening.append(line)
        if first := line.strip(json_rows.BLANK):
            break
    else:
        return
    if first == "{" or first.startswith("["):
        yield from ((row, None) for row in json_rows.json_rows(name, opening, lines))
        return
    for number, line in enumerate(chain(opening, lines), 1):
        if text := line.strip(json_rows.BLANK):
            yield json_rows.parse_line(f"{name}, line {number}", line), text


def _vendor(row: Json) -> str | None:
    if not (isinstance(row, dict) and "custom_id" in row):
        return None
    if isinstance(row.get("result"), dict):
        return "anthropic"
    if isinstance(row.get("response"), dict) or (row.get("error") and not row.get("response")):
        return "openai"
    return None


def _mix_up(row: Json) -> str | None:
    if not isinstance(row, dict):
        return None
    if isinstance(row.get("requests"), list) or (
        "custom_id" in row and row.keys() & {"method", "params"}
    ):
        return "this is a batch's request; import the results that the provider returns for it"
    if row.get("object") == "batch" or row.get("type") == "message_batch":
        return "this describes a batch; download its results, and import those"
    return None


def _result(where: str, row: Json, line: str | None) -> ResponseRow | FailureRow | Fault:
    vendor = _vendor(row)
    if vendor is None:
        lack = "a batch result needs custom_id, with response, error or result"
        return Fault(where, _mix_up(row) or lack)
    trial = row["custom_id"]
    if not (isinstance(trial, str) and trial):
        return Fault(where, "custom_id must be a trial's id, as a string")
    try:
        reply = _anthropic(row["result"]) if vendor == "anthropic" else _openai(row)
    except Failure as failure:
        detail = failure.detail.encode(errors="backslashreplace").decode()
        return FailureRow(where, trial, Cause.PROVIDER_ERROR.value, detail)
    except ValueError as error:
        return Fault(where, str(error))
    attachments = {
        "reply": (line or json.dumps(row)).encode(),
        "call": json.dumps({"provider": vendor, "batch": True} | reply.facts()).encode(),
    }
    return ResponseRow(where, reply.response, trial, attachments=attachments)


def _openai(row: JsonObject) -> Reply:
    response = row.get("response") or {}
    status = response.get("status_code", 200)
    if not row.get("error") and type(status) is not int:
        raise ValueError(f"response.status_code must be a number, not {quoted(status)}")
    if row.get("error") or status != 200:
        raise Failure(Cause.PROVIDER_ERROR, replies.described(row))
    return _answer(response.get("body"), replies.openai, "response.body")


def _anthropic(result: JsonObject) -> Reply:
    kind = result.get("type")
    if kind in _UNANSWERED:
        raise Failure(Cause.PROVIDER_ERROR, replies.described(result))
    if kind != "succeeded":
        known = ", ".join(("succeeded", *_UNANSWERED))
        raise ValueError(f"result.type is {quoted(kind)}, not one of {known}")
    reply = _answer(result.get("message"), replies.anthropic, "result.message")
    for number, block in enumerate(result["message"]["content"]):
        if not _is_block(block):
            raise ValueError(f"result.message.content[{number}] has a damaged type or text")
    return reply


def _is_block(block: Json) -> bool:
    """A new type of block is passed over, but a mangled one must not shorten the response."""
    kind = block.get("type") if isinstance(block, dict) else None
    if kind == "text":
        return isinstance(block.get("text"), str)
    return isinstance(kind, str) and bool(re.fullmatch("[a-z0-9_]+", kind))


def _answer(body: Json, reader: replies.Reader, name: str) -> Reply:
    """A success without a reply is a damaged file, and must not be put down to the provider."""
    if not (isinstance(body, dict) and body.keys() & {"choices", "output", "content", "error"}):
        raise ValueError(f"{name} is not a model's reply")
    return reader(body)
