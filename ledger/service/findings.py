"""Reading a report's per-trial records, from blobs that are checked as they are read."""

from collections.abc import Iterator, Mapping

import orjson

from ..chain import blobs
from ..chain.canonical import canonical
from ..protocols.presentation import with_floats
from ..records import limits
from ..records.errors import InvalidInput
from ..records.findings import Status
from ..records.runs import Run
from ..records.strict_json import Json, JsonObject
from ..records.views import FindingPage
from ..store.database import Snapshot
from . import arguments
from .views import conclusion, page


def query(
    snapshot: Snapshot, run: Run, filters: Mapping[str, Json], after: int, limit: int
) -> FindingPage:
    """The cursor is an offset into the stored findings, whose blobs are all full but the last."""
    wanted = {name: value for name, value in filters.items() if value is not None}
    if "status" in wanted:
        arguments.code(Status, "status", wanted["status"])
    taken, more = page(_matching(snapshot, run, wanted, after), limit, lambda found: found[1])
    records = [record for record, _, _ in taken]
    with_floats(run.plan.protocol, run.plan.scorer, {"trials": records})
    return {"findings": records, "next": taken[-1][2] if more else None}


def records(snapshot: Snapshot, run: Run) -> Iterator[JsonObject]:
    lines = blobs.lines(snapshot.log, conclusion(snapshot, run).blobs["findings"])
    return map(orjson.loads, lines)


def _matching(
    snapshot: Snapshot, run: Run, wanted: JsonObject, after: int
) -> Iterator[tuple[JsonObject, int, int]]:
    """Each record, with its size and the offset at which it ends."""
    ids = conclusion(snapshot, run).blobs["findings"]
    first, skip = divmod(max(after - 1, 0), limits.BLOB_BYTES)
    lines = blobs.lines(snapshot.log, ids[first:], skip)
    # Reading starts a byte early, where a true cursor has the end of a line.
    if after < 0 or (after and next(lines, None) != b""):
        raise InvalidInput("invalid_field", "after: this is not a page's `next`.")
    marks = [_mark(name, value) for name, value in wanted.items()]
    for line in lines:
        after += len(line) + 1
        if all(map(line.__contains__, marks)):
            record = orjson.loads(line)
            if all(_has(record, name, value) for name, value in wanted.items()):
                yield record, len(line), after


def _mark(name: str, value: Json) -> bytes:
    """Bytes that a matching record must hold. Records are canonical, so most need no parsing."""
    try:
        spelled = canonical(value)
    except ValueError:
        raise InvalidInput("invalid_field", f"{name}: this is not valid Unicode.") from None
    key = {"problem": b'"code":', "tag": b""}.get(name, b'"%b":' % name.encode())
    return key + spelled


def _has(record: JsonObject, name: str, value: Json) -> bool:
    if name == "tag":
        return value in record.get("tags", ())
    if name == "problem":
        return any(problem["code"] == value for problem in record["problems"])
    return bool(record.get(name) == value)
