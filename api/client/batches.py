"""A batch of responses as JSON Lines: how a client writes it, and how the server reads it."""

import base64
import io
import json
import re
from collections.abc import Mapping

from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, TooLarge
from evidence_ledger.records.runs import Submission, Unreadable
from evidence_ledger.records.strict_json import JsonObject

from ..files.response_file import rows_from_lines

# Blank lines cost time too. There is room for one after each response.
_LINES_WITH_BLANKS = 2 * limits.BATCH_LINES + 1
_SHORT_LINE_BYTES = 64 * 1024
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)


def too_many_lines() -> TooLarge:
    return TooLarge("too_large", f"A batch may have at most {limits.BATCH_LINES:,} lines.")


def content(raw: bytes) -> dict[str, str]:
    return {"base64": base64.b64encode(raw).decode()}


def sendable(message: str) -> str:
    """A message may name a file whose name is not UTF-8."""
    return message.encode(errors="backslashreplace").decode()


def bounded(body: bytes) -> bytes:
    """The ledger keeps nothing of an oversized response, so one byte too many is enough to send."""
    return body[: limits.RESPONSE_BYTES + 1]


def addressed(submission: Submission) -> JsonObject:
    """The response, and the trial or case that it answers."""
    names = ("case", "repetition") if submission.trial is None else ("trial",)
    given = {name: value for name in names if (value := getattr(submission, name)) is not None}
    return given | content(bounded(submission.body))


def line(item: Submission | Unreadable) -> bytes:
    fields: JsonObject
    if isinstance(item, Unreadable):
        fields = {"unreadable": sendable(item.fault)} | content(bounded(item.body))
    else:
        fields = addressed(item)
        if item.attempt is not None:
            fields["attempt"] = item.attempt
        if item.attachments:
            fields["attachments"] = _attachments(item.attachments)
    return json.dumps(fields, separators=(",", ":")).encode() + b"\n"


def read(body: bytes) -> tuple[list[int], list[Submission | Unreadable]]:
    """The number of each line that is not blank, and what it holds."""
    if body.count(b"\n") > _LINES_WITH_BLANKS:
        raise too_many_lines()
    numbers: list[int] = []
    batch: list[Submission | Unreadable] = []
    for number, raw in enumerate(io.BytesIO(body), 1):
        if item := _item(raw):
            numbers.append(number)
            batch.append(item)
    return numbers, batch


def _item(raw: bytes) -> Submission | Unreadable | None:
    # Only a response's strings are long. Millions of tiny values would fill the memory if parsed.
    if len(raw) > _SHORT_LINE_BYTES and len(_STRING.sub(b"", raw, 1000)) > _SHORT_LINE_BYTES:
        return Unreadable(raw.removesuffix(b"\n"), "a line must be one response, as a JSON object")
    row = next(rows_from_lines("", [raw], strict=True), None)
    if isinstance(row, Fault):
        return _declared(raw) or Unreadable(raw.removesuffix(b"\n"), row.message)
    if row is None:
        return None
    return Submission(row.body, row.trial, row.case, row.repetition, row.attempt, row.attachments)


def _attachments(attachments: Mapping[str, bytes]) -> JsonObject:
    """Likewise, no more is sent than shows that they are too large."""
    room = limits.ATTACHMENT_BYTES + 1
    encoded = {}
    for role, raw in attachments.items():
        encoded[role] = content(raw[:room])
        room = max(0, room - len(raw))
    return encoded


def _declared(raw: bytes) -> Unreadable | None:
    """A sender may pass on what it could not read itself, so that the ledger keeps it."""
    try:
        match strict_json.loads(raw):
            case {"unreadable": str(fault), "base64": str(encoded), **others} if not others:
                return Unreadable(base64.b64decode(encoded, validate=True), fault)
    except ValueError:
        pass
    return None
