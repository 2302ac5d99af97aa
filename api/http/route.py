"""`Route`: one operation of the API, and how it reads its arguments from a request."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, BinaryIO
from wsgiref.types import WSGIEnvironment

from marshmallow import Schema
from werkzeug.wsgi import get_content_length, get_input_stream

from evidence_ledger.records import limits
from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import InvalidInput, TooLarge
from evidence_ledger.records.interface import Connection
from evidence_ledger.records.strict_json import JsonObject

from . import bodies, parameters


@dataclass(frozen=True, slots=True)
class Media:
    """A body that no marshmallow schema or TypedDict describes."""

    type: str
    description: str
    schema: Mapping[str, Any] = field(default_factory=dict)
    other_types: tuple[str, ...] = ()


@dataclass(frozen=True)
class Route:
    """One operation. The app, the OpenAPI document and the test of access are made from these.

    Its arguments and its reply are those of the `Connection` method that has the name of `call`.
    """

    method: str
    path: str
    action: Action | None
    """What the token must allow, in the `{run}` of the path. None where no token is needed."""
    call: Callable[..., Any]
    """Gets the ledger as the token's holder sees it, then every argument by name. It returns a
    JSON value or a Flask response. Its name is the operation's id."""
    summary: str
    takes: Media | None = None
    """A body that `call` gets as the bytes `body`. The other arguments are then in the query."""
    gives: Any = None
    """The reply, if it is not what the method returns."""
    own_arguments: bool = False
    """The arguments differ from the method's, and are the parameters of `call`."""
    by_query: bool = False
    """A POST whose arguments are in the query, and not in a JSON body."""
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

    @cached_property
    def query(self) -> Schema | None:
        listed = self._arguments() if self._in_query else ()
        return parameters.schema_of(self.name, listed, parameters.IN_QUERY, self.formats)

    @cached_property
    def body(self) -> Schema | Media | None:
        listed = () if self._in_query else self._arguments()
        return self.takes or parameters.schema_of(self.name, listed, parameters.IN_BODY)

    @property
    def reply(self) -> Any:
        """A TypedDict, or a `Media`."""
        return self.gives or self._signature.return_annotation

    @property
    def _signature(self) -> inspect.Signature:
        method = None if self.own_arguments else getattr(Connection, self.name, None)
        return inspect.signature(method or self.call)

    @property
    def _in_query(self) -> bool:
        return self.method == "GET" or self.by_query or self.takes is not None

    def _arguments(self) -> list[inspect.Parameter]:
        """The parameters but the ledger, the path's steps, the body's bytes and a file to write."""
        filled = 1 + self.path.count("{") + bool(self.takes)
        listed = list(self._signature.parameters.values())[filled:]
        return [each for each in listed if each.annotation is not BinaryIO]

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
