"""The routes that reporting tools read: lists and reports, in several formats and with ETags."""

import functools
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode

from flask import Response, request

from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.service.ledger import Ledger

from ..render import LIST_FORMATS, MEDIA_TYPES, REPORT_FORMATS, rows, spreadsheet
from . import caching, replies

_OFFLINE_PAGE = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'"
)


def with_etag(call: Callable[..., Any], items: str | None = None) -> Callable[..., Response]:
    """For a method of `Ledger` whose result is sent as JSON. It is a page, if it has `items`."""

    @functools.wraps(call)
    def query(ledger: Ledger, **named: Any) -> Response:
        found = call(ledger, **named)
        return caching.tagged(listed(found, items, "json") if items else replies.as_json(found))

    return query


def runs(ledger: Ledger, format: str | None = None, **wanted: Any) -> Response:
    page, kind = ledger.runs(**wanted), chosen(format, LIST_FORMATS)
    return caching.tagged(listed(page, "runs", kind, rows.RUN_COLUMNS, rows.of_run))


def trials(ledger: Ledger, format: str | None = None, **wanted: Any) -> Response:
    page, kind = ledger.trials(**wanted), chosen(format, LIST_FORMATS)
    return caching.tagged(listed(page, "trials", kind, rows.TRIAL_COLUMNS))


def findings(ledger: Ledger, run: str, format: str | None = None, **wanted: Any) -> Response:
    page, kind = ledger.findings(run, **wanted), chosen(format, LIST_FORMATS)
    columns = rows.finding_columns(ledger.run(run)["protocol"]) if kind == "csv" else ()
    flat = functools.partial(rows.of_finding, run)
    return caching.tagged(listed(page, "findings", kind, columns, flat))


def report(ledger: Ledger, run: str, trials: bool = True, format: str | None = None) -> Response:
    from ..render.reports import write

    totals, kind = ledger.report(run, trials=False), chosen(format, REPORT_FORMATS)
    if kind == "html":
        page = Response("".join(write(ledger, totals, kind)), content_type=_content_type(kind))
        reply = caching.tagged(page)
        # A browser applies the headers of a 304 to the page that it kept.
        reply.headers["Content-Security-Policy"] = _OFFLINE_PAGE
        return reply
    # The records never change, and the totals name their plan. So a 304 need not read them.
    tag = caching.tag_of(f"{_version()} {kind} {trials}".encode(), replies.encode(totals))
    if same := caching.unchanged(tag):
        return same
    if kind == "json":
        return caching.marked(report_as_json(ledger, totals, trials), tag)

    def spool(file: BinaryIO) -> None:
        for part in write(ledger, totals, kind):
            file.write(part.encode())

    return caching.marked(replies.spooled(spool, _content_type(kind)), tag)


def report_as_json(ledger: Ledger, totals: JsonObject, trials: bool) -> Response:
    """A large run's records pass through a file a page at a time, and are never all in memory."""
    if not trials:
        return replies.as_json(totals)

    def write(file: BinaryIO) -> None:
        file.write(replies.encode(totals).removesuffix(b"}") + b',"trials":[')
        after: int | None = 0
        while after is not None:
            page = ledger.findings(totals["run"], after=after, limit=limits.PAGE_ITEMS)
            after = page["next"]
            file.write(replies.encode(page["findings"])[1:-1])
            file.write(b"]}\n" if after is None else b",")

    return replies.spooled(write, "application/json")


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
    """JSON Lines and CSV have no room for `next`, so every format has it in a Link header."""
    if kind == "json":
        reply = replies.as_json(page)
    elif kind == "jsonl":
        lines = b"".join(replies.encode(item) + b"\n" for item in page[items])
        reply = Response(lines, content_type=_content_type(kind))
    else:
        text = "".join(spreadsheet.write(columns, map(flat, page[items])))
        reply = Response(text, content_type=_content_type(kind))
    if page["next"] is not None:
        query = urlencode(request.args.to_dict() | {"after": page["next"]})
        reply.headers["Link"] = f'<{quote(request.path)}?{query}>; rel="next"'
    return reply


def _content_type(kind: str) -> str:
    media_type = MEDIA_TYPES[kind]
    return f"{media_type}; charset=utf-8" if media_type.startswith("text/") else media_type


@functools.cache
def _version() -> str:
    return version("evidence-ledger")
