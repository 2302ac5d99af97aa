"""Reading a request's body: whole or not at all, and within its route's limit."""

from flask import Request

from evidence_ledger.records import limits, strict_json
from evidence_ledger.records.errors import Fault, InvalidInput, TooLarge
from evidence_ledger.records.strict_json import Json, JsonError

from ..files.json_rows import advice
from .route import Route


def wanted(route: Route, declared: int | None) -> int:
    """How many bytes to read. One past the limit shows that a body is too large."""
    if declared and declared > route.body_bytes and not route.records_oversize:
        raise _too_large(route)
    return route.body_bytes + 1


def read(route: Route, request: Request) -> bytes:
    if request.environ.get("HTTP_CONTENT_ENCODING", "identity") != "identity":
        raise InvalidInput("encoded_body", "Send the body as it is, with no Content-Encoding.")
    room = wanted(route, request.content_length)
    parts = []
    # A file's `read` sets aside all that it is asked for, however little there is.
    while room and (part := request.stream.read(min(room, limits.MIB))):
        parts.append(part)
        room -= len(part)
    if not room and not route.records_oversize:
        raise _too_large(route)
    return b"".join(parts)


def parse(body: bytes) -> Json:
    try:
        return strict_json.loads(body.removeprefix(b"\xef\xbb\xbf"))
    except JsonError as error:
        where = f"body, line {error.line}" if error.line else "body"
        hint = advice(body.decode()) if "not_json" in error.flaws else ""
        fault = Fault(where, f"{error}{hint}")
        raise InvalidInput("malformed_json", "The body must be one JSON value.", [fault]) from None


def _too_large(route: Route) -> TooLarge:
    size = route.body_bytes // limits.MIB
    return TooLarge("too_large", f"The body of this request may have at most {size} MiB.")
