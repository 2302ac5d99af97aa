"""The server's log: one JSON object a line, on stderr."""

import json
import logging
import re
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from wsgiref.types import WSGIEnvironment

from evidence_ledger.records.events import RUN_NAME, timestamp
from evidence_ledger.records.strict_json import Json, JsonObject

logger = logging.getLogger("evidence_ledger.server")

# Nothing logs a header, a query or a raw path. This catches a secret sent where none belongs.
_SECRET = re.compile(r"elt_[0-9a-f]{16,}")
_encode = json.JSONEncoder(separators=(",", ":")).encode


def log(level: int, event: str, **fields: Json) -> None:
    log_each(level, event, [fields])


def log_each(level: int, event: str, lines: Sequence[JsonObject]) -> None:
    """Log several lines in one write."""
    if lines and logger.isEnabledFor(level):
        # `logger.log` would walk the stack to find its caller, for every commit.
        record = logging.LogRecord(logger.name, level, "", 0, event, None, None)
        record.lines = lines
        logger.handle(record)


def notes(environ: WSGIEnvironment) -> JsonObject:
    """The fields that a request's line will have beyond the usual ones."""
    found: JsonObject = environ.setdefault("evidence_ledger.notes", {})
    return found


def request_line(
    environ: WSGIEnvironment, route: str | None, run: str | None, status: int, began: float
) -> JsonObject:
    """What is logged of a request. The route's pattern stands for the path, which is anyone's."""
    method = environ["REQUEST_METHOD"].upper()
    return {
        "peer": environ.get("REMOTE_ADDR"),
        "method": method[:16] if method.isalpha() else "OTHER",
        "route": route,
        "run": run if run and RUN_NAME.fullmatch(run) else None,
        "status": status,
        "ms": round(1000 * (time.perf_counter() - began), 1),
        **notes(environ),
    }


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = timestamp(datetime.fromtimestamp(record.created, UTC))
        entry = {"time": when, "level": record.levelname.lower(), "event": record.msg}
        if (lines := getattr(record, "lines", None)) is None:
            lines = [{"event": "message", "message": record.getMessage()}]
        if record.exc_info:
            lines = [each | {"traceback": self.formatException(record.exc_info)} for each in lines]
        text = "\n".join(_encode(entry | each) for each in lines)
        return _SECRET.sub("[token]", text.replace("\x7f", "\\u007f"))


def to_stderr(quiet: bool) -> None:
    """Start logging. With `quiet`, only warnings and errors are written."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_AsJson())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
