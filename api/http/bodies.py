"""Parsing a request's body: one JSON value, or a batch of responses as JSON Lines."""

import base64
import io
import re
from contextlib import suppress

from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, InvalidInput
from evidence_ledger.records.runs import Submission, Unreadable
from evidence_ledger.records.strict_json import Json, JsonError

from ..client.wire import too_many_lines
from ..files.json_rows import advice
from ..files.response_file import rows_from_lines

# Blank lines cost time too. There is room for one after each response.
_LINES_WITH_BLANKS = 2 * limits.BATCH_LINES + 1
_SHORT_LINE_BYTES = 64 * 1024
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)


def parse(body: bytes) -> Json:
    """The body's one JSON value, which must be in UTF-8."""
    try:
        text = body.decode("utf-8-sig")
        return strict_json.loads(text)
    except UnicodeDecodeError as error:
        fault = Fault("body", f"byte {error.start} is not UTF-8")
    except JsonError as error:
        hint = advice(text) if "not_json" in error.flaws else ""
        fault = Fault(f"body, line {error.line}" if error.line else "body", f"{error}{hint}")
    raise InvalidInput("malformed_json", "The body must be one JSON value.", [fault])


def batch(body: bytes) -> dict[int, Submission | Unreadable]:
    """What each line that is not blank holds, by its number."""
    if body.count(b"\n") > _LINES_WITH_BLANKS:
        raise too_many_lines()
    lines = enumerate(io.BytesIO(body), 1)
    return {number: item for number, raw in lines if (item := _item(raw))}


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


def _declared(raw: bytes) -> Unreadable | None:
    """Bytes that the sender could not read itself, and passes on for the ledger to keep."""
    with suppress(ValueError):
        match strict_json.loads(raw):
            case {"unreadable": str(fault), "base64": str(encoded), **others} if not others:
                return Unreadable(base64.b64decode(encoded, validate=True), fault)
    return None
