"""Making replies: JSON, large files, and RFC 9457 problems."""

import json
import tempfile
from collections.abc import Callable
from http import HTTPStatus
from typing import BinaryIO, cast

import orjson
from flask import Response
from werkzeug.wsgi import FileWrapper

from evidence_ledger.records import limits
from evidence_ledger.records.errors import LedgerError, Unauthenticated, Unavailable
from evidence_ledger.records.strict_json import Json

from . import problems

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
    """It is made whole before a byte is sent, so a failure is an error and not a short reply."""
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
    document: problems.Problem = {
        "type": "about:blank",
        "title": HTTPStatus(error.status).phrase,
        "status": error.status,
        "code": error.code,
        "detail": error.message,
        "faults": [{"where": fault.where, "message": fault.message} for fault in error.faults],
    }
    reply = as_json(document, error.status, problems.MEDIA_TYPE)
    if isinstance(error, Unauthenticated):
        reply.headers["WWW-Authenticate"] = "Bearer"
    if error.status in (429, 503):
        reply.headers["Retry-After"] = "1"
    return reply
