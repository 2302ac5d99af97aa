"""Writing an event's exact bytes, and reading them back."""

import re
from collections.abc import Callable
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

import orjson

from ..records import limits
from ..records.errors import IntegrityError
from ..records.events import FORMAT_VERSION, Draft, Event
from ..records.strict_json import JsonObject
from .canonical import canonical
from .merkle import leaf_hash

GENESIS = "0" * 64
HASH = re.compile(r"[0-9a-f]{64}")
_AFTER_THE_HASH = itemgetter(*Event._fields[2:])


def encode(
    seq: int, prev: str, time: str, actor: str, draft: Draft, blobs: dict[str, list[str]]
) -> bytes:
    # An event has only ASCII keys, strings and small integers, so sorting makes it canonical.
    return orjson.dumps(
        {
            "v": FORMAT_VERSION,
            "seq": seq,
            "prev": prev,
            "time": time,
            "type": draft.type,
            "run": draft.run,
            "actor": actor,
            "data": draft.data,
            "blobs": blobs,
        },
        option=orjson.OPT_SORT_KEYS,
    )


def parse(raw: bytes) -> JsonObject:
    """The fields of an event of any format version. Raises unless it is a JSON object."""
    try:
        fields = orjson.loads(raw) if len(raw) <= limits.EVENT_BYTES else None
    except orjson.JSONDecodeError:
        fields = None
    if not isinstance(fields, dict):
        raise IntegrityError("malformed_event", "It is not a JSON object of at most 1 MiB.")
    return fields


def is_canonical(raw: bytes, fields: JsonObject) -> bool:
    try:
        return canonical(fields) == raw
    except (ValueError, RecursionError):
        return False


def from_fields(fields: JsonObject, digest: bytes) -> Event:
    return tuple.__new__(Event, (fields["seq"], digest.hex(), *_AFTER_THE_HASH(fields)))


def decode(raw: bytes) -> Event:
    """The event in these bytes. Its shape is not checked, so this ledger must have written it."""
    return from_fields(parse(raw), leaf_hash(raw))


def blob_ids(raw: bytes) -> list[str]:
    """The ids that an event names, in the order of its bytes. The rest is not decoded."""
    return list(chain.from_iterable(_blobs_reader()(raw).blobs.values()))


@cache
def _blobs_reader() -> Callable[[bytes], Any]:
    from msgspec import defstruct, json

    return json.Decoder(defstruct("Named", [("blobs", dict[str, list[str]])], gc=False)).decode
