"""`Route`: one operation of the API, and how it reads its arguments from a request."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from wsgiref.types import WSGIEnvironment

from marshmallow import Schema
from werkzeug.wsgi import get_content_length, get_input_stream

from evidence_ledger.records import limits
from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import InvalidInput, TooLarge
from evidence_ledger.records.strict_json import JsonObject

from . import bodies, parameters


@dataclass(frozen=True, slots=True)
class Media:
    """A body that no marshmallow schema or TypedDict describes."""

    type: str
    description: str
    schema: Mapping[str, Any] = field(default_factory=dict)
    other_types: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Route:
    """One operation. The app, the OpenAPI document and the test of access are made from these."""

    method: str
    path: str
    action: Action | None
    """What the token must allow, in the `{run}` of the path. None where no token is needed."""
    call: Callable[..., Any]
    """Gets the ledger as the token's holder sees it, then every argument by name. It returns a
    JSON value or a Flask response. Its name is the operation's id."""
    summary: str
    reply: Any
    """A TypedDict, or a `Media`."""
    query: Schema | None = None
    body: Schema | Media | None = None
    """A schema's fields become arguments. For a `Media`, `call` gets the bytes as `body`."""
    statuses: tuple[int, ...] = (200,)
    """A JSON value is sent with the first."""
    errors: tuple[int, ...] = ()
    """Beyond those that the route's shape implies."""
    body_bytes: int = limits.REQUEST_BYTES
    records_oversize: bool = False
    """A larger body is not refused at the door: `call` gets its first `body_bytes` + 1 bytes."""
    formats: tuple[str, ...] = ()
    """Those in which `call` can reply, if there is a choice."""
    tagged: bool = False
    """The reply has an ETag, and may be a 304."""

    @property
    def name(self) -> str:
        return self.call.__name__

    def read(self, environ: WSGIEnvironment) -> JsonObject:
        """The arguments in a request's query and body. A body is read whole or not at all."""
        given = parameters.from_query(self.query, environ.get("QUERY_STRING", ""))
        if self.method == "GET":
            return dict(given)
        if environ.get("HTTP_CONTENT_ENCODING", "identity") != "identity":
            raise InvalidInput("encoded_body", "Send the body as it is, with no Content-Encoding.")
        stream, room, parts = get_input_stream(environ), self.room(get_content_length(environ)), []
        # A file's `read` sets aside all that it is asked for, however little there is.
        while room and (part := stream.read(min(room, limits.MIB))):
            parts.append(part)
            room -= len(part)
        self.room(self.body_bytes + 1 - room)
        body = b"".join(parts)
        if isinstance(self.body, Media):
            return {**given, "body": body}
        return {**given, **parameters.from_json(self.body, bodies.parse(body or b"{}"))}

    def room(self, size: int | None) -> int:
        """How many bytes to read of a body of this size: one past the limit shows any excess."""
        if size and size > self.body_bytes and not self.records_oversize:
            most = self.body_bytes // limits.MIB
            raise TooLarge("too_large", f"The body of this request may have at most {most} MiB.")
        return self.body_bytes + 1
