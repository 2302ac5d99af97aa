"""The arguments of each route. Types are checked here; most ranges are the ledger's to check."""

import base64
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, get_args
from urllib.parse import parse_qsl

from marshmallow import Schema, ValidationError, fields, post_load, validate

from evidence_ledger.chain.canonical import SAFE_INTEGER
from evidence_ledger.protocols.shared.suite_values import kind
from evidence_ledger.records import limits
from evidence_ledger.records.access import Role
from evidence_ledger.records.errors import Fault, InvalidInput, quoted
from evidence_ledger.records.events import CODE, RUN_NAME, WORKER_ID
from evidence_ledger.records.findings import Status
from evidence_ledger.records.runs import Cause, RunState, Submission, Via
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.views import TrialState

from ..render import EVENT_FORMATS, LIST_FORMATS, REPORT_FORMATS
from .server_limits import FOLLOW_SECONDS

_DIGITS = re.compile(r"-?[0-9]{1,18}")
_SHOWN_FAULTS = 20
_ABSENT: JsonObject = {"required": "is required", "null": "must not be null"}


class Text(fields.String):
    default_error_messages = _ABSENT | {"invalid": "must be a string"}


class Object(fields.Dict):
    default_error_messages = _ABSENT | {"invalid": "must be a JSON object"}


class Whole(fields.Integer):
    default_error_messages = _ABSENT | {"invalid": "must be a whole number, such as 1"}

    def _deserialize(self, value: Json, *_: Any, **__: Any) -> int:
        if type(value) is not int:
            raise self.make_error("invalid")
        return value


class Flag(fields.Boolean):
    default_error_messages = _ABSENT | {"invalid": "must be true or false"}

    def _deserialize(self, value: Json, *_: Any, **__: Any) -> bool:
        if type(value) is not bool:
            raise self.make_error("invalid")
        return value


class Texts(fields.List[str]):
    """One fault for the whole list, however long a sender makes it."""

    default_error_messages = _ABSENT | {"invalid": "must be an array of strings"}

    def _deserialize(self, value: Json, *_: Any, **__: Any) -> list[Any]:
        if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
            raise self.make_error("invalid")
        return value


class QueryWhole(Whole):
    def _deserialize(self, value: Json, *_: Any, **__: Any) -> int:
        return super()._deserialize(int(value) if _DIGITS.fullmatch(value) else None)


class QueryFlag(Flag):
    def _deserialize(self, value: Json, *_: Any, **__: Any) -> bool:
        return super()._deserialize({"true": True, "false": False}.get(value))


def about(description: str, **keywords: Json) -> JsonObject:
    """A field's entry in the OpenAPI document."""
    return {"description": description, **keywords}


def arguments(**declared: fields.Field[Any]) -> Schema:
    return Schema.from_dict(dict(declared))()


def paged(after: fields.Field[Any], **others: fields.Field[Any]) -> Schema:
    most = about("The most items to return.", minimum=1, maximum=limits.PAGE_ITEMS)
    return arguments(**others, after=after, limit=QueryWhole(metadata=most))


@lru_cache(256)
def from_query(schema: Schema | None, query: str) -> Mapping[str, Json]:
    """The arguments in a query. They are remembered, since collectors send the same few."""
    given: dict[str, str] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name in given:
            raise _invalid([Fault(quoted(name), "is given twice")])
        given[name] = value
    return from_json(schema, given)


def from_json(schema: Schema | None, value: Json) -> JsonObject:
    if not isinstance(value, dict):
        raise _invalid([Fault("body", f"must be a JSON object, not {kind(value)}")])
    known = schema.fields if schema else {}
    if unknown := [name for name in value if name not in known][:_SHOWN_FAULTS]:
        choice = f"it takes {', '.join(known)}" if known else "it takes none"
        raise _invalid([Fault(quoted(name), f"is no argument here; {choice}") for name in unknown])
    try:
        loaded: JsonObject = schema.load(value) if schema else {}
    except ValidationError as error:
        raise _invalid(list(_faults(error.messages, ""))[:_SHOWN_FAULTS]) from None
    return loaded


def _faults(messages: Json, where: str) -> Iterator[Fault]:
    if not isinstance(messages, dict):
        yield from (Fault(where, message) for message in messages)
        return
    for name, inner in messages.items():
        step = name if isinstance(name, str) and CODE.fullmatch(name) else quoted(name)
        # marshmallow files the faults of an object, or of a mapping's value, under these names.
        itself = name in ("_schema", "value")
        yield from _faults(inner, where if itself else f"{where}.{step}".removeprefix("."))


def _invalid(faults: list[Fault]) -> InvalidInput:
    return InvalidInput("invalid_field", "The request's arguments are not valid.", faults)


def _pattern(pattern: re.Pattern[str]) -> str:
    return f"^{pattern.pattern}$"


def _from(least: int) -> validate.Range:
    return validate.Range(least, SAFE_INTEGER, error="must be from {min} to {max}")


def _format(offered: tuple[str, ...]) -> Text:
    known = validate.OneOf(offered, error="must be one of {choices}")
    return Text(validate=known, metadata=about("By default, the one that Accept prefers."))


class Content(Schema):
    """Bytes, given as one of `text` and `base64`."""

    error_messages = {"type": "must be a JSON object", "unknown": "is no argument here"}  # noqa: RUF012

    text = Text()
    base64 = Text(metadata=about("For bytes that are not UTF-8."))

    @post_load
    def _loaded(self, given: JsonObject, **_: Any) -> Any:
        return _content(given)


class RefusedResponse(Content):
    """The first response that an import refused."""

    trial = Text()
    case = Text()
    repetition = Whole()

    @post_load
    def _loaded(self, given: JsonObject, **_: Any) -> Any:
        named = {name: given[name] for name in given.keys() - {"text", "base64"}}
        return Submission(_content(given), **named)


def _content(given: Mapping[str, str]) -> bytes:
    if ("text" in given) == ("base64" in given):
        raise ValidationError("needs one of text and base64")
    try:
        if "text" in given:
            return given["text"].encode()
        return base64.b64decode(given["base64"], validate=True)
    except ValueError:
        raise ValidationError("base64 must be padded, and in the standard alphabet") from None


_NEXT = about("The `next` of the page before.")
_VIA = about("How it arrived, as its sender declares.", enum=[via.value for via in Via])
_LIMITS = "Any of `min_agreement`, `max_invalid`, `max_missing` and `max_cells`."
_REASON = {
    "reason": Text(required=True, metadata=about("Why. It is kept for good.", minLength=1)),
    "by": Text(allow_none=True, metadata=about("Who decided.")),
}

PLAN = arguments(
    suite=Text(required=True, metadata=about("The `id` of a registered suite.")),
    run=Text(required=True, metadata=about("A new name.", pattern=_pattern(RUN_NAME))),
    candidate=Text(required=True, metadata=about("What is evaluated.", minLength=1)),
    repetitions=Whole(metadata=about("Trials for each case.", minimum=1, default=1)),
    max_attempts=Whole(metadata=about("Attempts for each trial.", minimum=1, default=3)),
    timeout_seconds=Whole(metadata=about("How long a claim lasts.", minimum=1, default=600)),
    retrospective=Flag(metadata=about("The responses exist already.", default=False)),
    intake=Object(allow_none=True, metadata=about("A rule to use in place of the suite's.")),
    settings=Object(allow_none=True, metadata=about("The model, its temperature and so on.")),
    split=Text(allow_none=True, metadata=about("Take only the cases of this split.")),
    note=Text(allow_none=True),
    gate=Object(allow_none=True, metadata=about(_LIMITS)),
    attachments=Object(Text(), fields.Nested(Content), allow_none=True),
)
PAGE = paged(QueryWhole(validate=_from(0), metadata=_NEXT))
RUNS = paged(
    QueryWhole(validate=_from(0), metadata=_NEXT),
    state=Text(metadata={"enum": [state.value for state in RunState]}),
    protocol=Text(),
    suite=Text(metadata=about("A suite's id, or its name for all of its versions.")),
    candidate=Text(),
    format=_format(LIST_FORMATS),
)
TRIALS = paged(
    Text(metadata=_NEXT),
    state=Text(metadata={"enum": list(get_args(TrialState))}),
    format=_format(LIST_FORMATS),
)
ATTEMPT = arguments(
    worker=Text(allow_none=True, metadata=about("Names a process.", pattern=_pattern(WORKER_ID))),
    resume=Flag(metadata=about("Interrupt a claim of this token and worker.", default=False)),
    settings=Object(allow_none=True, metadata=about("The first attempt's are frozen.")),
)
FAILURE = arguments(
    cause=Text(required=True, metadata={"enum": [cause.value for cause in Cause]}),
    attempt=Whole(allow_none=True, metadata=about("By default, the sender's running one.")),
    detail=Text(allow_none=True, metadata=about("What the provider said.")),
)
RESPONSE = arguments(
    attempt=QueryWhole(metadata=about("By default, the sender's running one.")),
    via=Text(metadata=_VIA),
)
BATCH = arguments(
    atomic=QueryFlag(metadata=about("Record all responses or none.", default=False)),
    dry_run=QueryFlag(metadata=about("Check the lines, and record nothing.", default=False)),
    receipts=QueryFlag(metadata=about("Return a receipt for each response.", default=True)),
    via=Text(metadata=_VIA),
)
REJECTION = arguments(
    faults=Texts(Text(), required=True, metadata=about("Why the import stopped.")),
    refused=fields.Nested(RefusedResponse, allow_none=True),
)
REASON = arguments(**_REASON)
ANNOTATION = arguments(
    kind=Text(required=True, metadata=about("Such as `note`.", pattern=_pattern(CODE))),
    content=Object(required=True),
    trial=Text(allow_none=True),
)
REDACTION = arguments(
    **_REASON,
    trial=Text(allow_none=True, metadata=about("Erase all that is kept for this trial.")),
    event=Whole(allow_none=True, metadata=about("Erase the blobs of the event with this `seq`.")),
    inputs=Flag(metadata=about("Erase the suite's inputs.", default=False)),
    role=Text(allow_none=True, metadata=about("Erase only the blobs of this role.")),
)
RESCORE = arguments(
    new_run=Text(required=True, metadata=about("A new name.", pattern=_pattern(RUN_NAME))),
    suite=Text(allow_none=True, metadata=about("The `id` of a suite that corrects the run's.")),
    intake=Object(allow_none=True, metadata=about("A rule to use in place of the run's.")),
)
_WITH_TRIALS = about("Include each trial's record in the JSON.", default=True)
SCORE = arguments(trials=QueryFlag(metadata=_WITH_TRIALS))
REPORT = arguments(trials=QueryFlag(metadata=_WITH_TRIALS), format=_format(REPORT_FORMATS))
FINDINGS = paged(
    QueryWhole(validate=_from(0), metadata=_NEXT),
    status=Text(metadata={"enum": [status.value for status in Status]}),
    reference=Text(),
    decision=Text(metadata=about("An invalid response may have one too.")),
    agrees=QueryFlag(metadata=about("False for an invalid or a missing trial too.")),
    group=Text(),
    tag=Text(),
    problem=Text(metadata=about("The code of a problem of an invalid response.")),
    cause=Text(metadata=about("Why a trial is missing.")),
    case=Text(),
    format=_format(LIST_FORMATS),
)
COMPARISON = arguments(
    a=Text(required=True, metadata=about("A run.", pattern=_pattern(RUN_NAME))),
    b=Text(required=True, metadata=about("The run to subtract.", pattern=_pattern(RUN_NAME))),
    shared_cases=QueryFlag(metadata=about("Leave out cases that only one has.", default=False)),
)
GATE = arguments(limits=Object(allow_none=True, metadata=about(_LIMITS)))
RESPONSES = paged(Text(metadata=_NEXT))
EVENTS = paged(
    QueryWhole(validate=_from(-1), metadata=about("Start after the event with this `seq`.")),
    run=Text(metadata=about("Only this run's events.")),
    wait=QueryWhole(
        validate=validate.Range(0, FOLLOW_SECONDS, error="must be from {min} to {max}"),
        metadata=about("Seconds to wait for a first event, or for `sse` to keep the stream open."),
    ),
    format=_format(EVENT_FORMATS),
)
_SIZE = QueryWhole(required=True, metadata=about("A checkpoint's size.", minimum=1))
INCLUSION = arguments(seq=QueryWhole(required=True, metadata={"minimum": 0}), size=_SIZE)
CONSISTENCY = arguments(old_size=QueryWhole(required=True, metadata={"minimum": 0}), size=_SIZE)
BUNDLE = arguments(
    run=Text(metadata=about("Only this run's blobs.")),
    blobs=QueryFlag(metadata=about("With false, events alone.", default=True)),
    start=QueryWhole(validate=_from(0), metadata=about("Leave out earlier events, for a mirror.")),
)
TOKEN = arguments(
    role=Text(required=True, metadata={"enum": [role.value for role in Role]}),
    run=Text(allow_none=True, metadata=about("Tie a collector or reviewer to this run.")),
    expires_in=Whole(allow_none=True, metadata=about("In seconds.", minimum=1)),
)
TOKENS = paged(Text(metadata=_NEXT))
