"""Making replies: JSON, pages of a list, large files, ETags and RFC 9457 problems."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from http import HTTPStatus
from typing import Any, BinaryIO, cast
from urllib.parse import quote, urlencode

import orjson
from flask import Response, request
from werkzeug.wsgi import FileWrapper

from evidence_ledger.records import limits
from evidence_ledger.records.errors import LedgerError, Unauthenticated, Unavailable
from evidence_ledger.records.strict_json import Json, JsonObject

from ..client import wire
from ..render import MEDIA_TYPES, spreadsheet

HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; frame-ancestors 'none'",
}
"""Every reply has these, unless it sets its own."""

_CHUNK_BYTES = 256 * 1024


def encode(value: Json) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        # An input may hold an integer of more than 64 bits.
        return json.dumps(value, separators=(",", ":")).encode()


def as_json(value: Json, status: int = 200, media_type: str = "application/json") -> Response:
    return Response(encode(value) + b"\n", status, content_type=media_type)


def spooled(write: Callable[[BinaryIO], None], media_type: str) -> Response:
    """A reply that `write` makes whole first, so that a failure is an error and not a cut body."""
    file = cast(BinaryIO, tempfile.SpooledTemporaryFile(limits.MIB))  # noqa: SIM115
    try:
        write(file)
        size = file.seek(0, 2)
        file.seek(0)
    except BaseException as error:
        file.close()
        if isinstance(error, OSError):
            raise no_scratch_space(error) from error
        raise
    reply = Response(FileWrapper(file, _CHUNK_BYTES), content_type=media_type)
    reply.content_length = size
    return reply


def no_scratch_space(error: OSError) -> Unavailable:
    message = f"The server cannot write to its temporary folder ({error.strerror})."
    return Unavailable("storage_failed", message)


def problem(error: LedgerError) -> Response:
    document: wire.Problem = {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "code": error.code,
        "detail": error.message,
        "faults": [{"where": fault.where, "message": fault.message} for fault in error.faults],
    }
    reply = as_json(document, error.status, wire.PROBLEM_TYPE)
    if isinstance(error, Unauthenticated):
        reply.headers["WWW-Authenticate"] = "Bearer"
    if error.status in (429, 503):
        reply.headers["Retry-After"] = "1"
    return reply


def chosen(named: str | None, offered: Sequence[str]) -> str:
    """The format that the query names, or else the one that Accept prefers, or else the first."""
    if named or "Accept" not in request.headers:
        return named or offered[0]
    kinds = {MEDIA_TYPES[kind]: kind for kind in offered}
    kinds |= {f"{media_type}; charset=utf-8": kind for media_type, kind in kinds.items()}
    if "jsonl" in offered:
        kinds["application/x-ndjson"] = "jsonl"
    return kinds.get(request.accept_mimetypes.best_match(kinds) or "", offered[0])


def listed(
    page: Mapping[str, Any],
    items: str,
    kind: str,
    columns: Sequence[str] = (),
    flat: Callable[[JsonObject], JsonObject] = dict,
) -> Response:
    """A page of a list in some format."""
    if kind == "json":
        reply = as_json(page)
    elif kind == "jsonl":
        lines = b"".join(encode(item) + b"\n" for item in page[items])
        reply = Response(lines, content_type=content_type(kind))
    else:
        text = "".join(spreadsheet.write(columns, map(flat, page[items])))
        reply = Response(text, content_type=content_type(kind))
    return tagged(reply, page["next"])


def content_type(kind: str) -> str:
    media_type = MEDIA_TYPES[kind]
    return f"{media_type}; charset=utf-8" if media_type.startswith("text/") else media_type


def tagged(reply: Response, following: str | int | None = None) -> Response:
    """The reply with its ETag, or a 304. The tag is a hash of the reply, so it reveals nothing.

    `following` is a page's `next`. It goes in a Link header, since not every format can hold it.
    """
    if following is not None:
        query = urlencode(request.args.to_dict() | {"after": following})
        reply.headers["Link"] = f'<{quote(request.path)}?{query}>; rel="next"'
    tag = tag_of(reply.headers.get("Link", "").encode(), reply.get_data())
    return unchanged(tag) or marked(reply, tag)


def tag_of(*parts: bytes) -> str:
    return sha256(b"\n".join(parts)).hexdigest()


def unchanged(tag: str) -> Response | None:
    return marked(Response(status=304), tag) if request.if_none_match.contains_weak(tag) else None


def marked(reply: Response, tag: str) -> Response:
    reply.set_etag(tag)
    reply.headers["Cache-Control"] = "private, no-cache"
    reply.headers["Vary"] = "Accept, Authorization"
    return reply
