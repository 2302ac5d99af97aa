"""Closing a review. The markers are a notice; the ledger is what keeps it closed."""

import os
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path

from evidence_ledger.records.errors import Refused
from evidence_ledger.records.events import Event, EventType

from ..files.new_files import new_file
from .recorded import Review

NOTICE = "CLOSURE.md"
DIGEST = "CLOSURE.sha256"

_ENDINGS = (EventType.RUN_CLOSED, EventType.RUN_ABANDONED)


def markers(*folders: Path) -> list[Path]:
    paths = (folder / name for folder in folders for name in (NOTICE, DIGEST))
    return [path for path in paths if os.path.lexists(path)]


def require_no_marker(*folders: Path) -> None:
    for path in markers(*folders):
        raise Refused(
            "review_closed", f"{path} marks this study as closed: no export, sample or report."
        )


def ending(review: Review) -> Event | None:
    return next(iter(review.events(*_ENDINGS)), None)


def require_not_ended(review: Review) -> None:
    if event := ending(review):
        how = "was closed" if event.type == EventType.RUN_CLOSED else "ended without a result"
        raise Refused(
            "review_closed",
            f'The review "{review.run}" {how} on {event.time[:10]}, and is never reopened.',
        )


def close(review: Review, folders: Iterable[Path], reason: str | None) -> list[Path]:
    """Only a `reason` closes a review that has no report. Returns the markers that it wrote."""
    if not ending(review):
        if review.view["state"] == "scored":
            review.ledger.close(review.run)
        elif reason:
            review.ledger.abandon(review.run, reason)
        else:
            raise Refused(
                "no_report",
                f'The review "{review.run}" has no report yet. Finish it, or close it for good '
                "without a result: --without-result REASON",
            )
    event = ending(review)
    assert event is not None
    notice = _notice(event, review.ledger.identity()["vkey"])
    contents = {NOTICE: notice, DIGEST: f"{sha256(notice).hexdigest()}  {NOTICE}\n".encode()}
    written = []
    for path in (folder / name for folder in folders for name in contents):
        if not os.path.lexists(path):
            with new_file(path) as file:
                file.write(contents[path.name])
            written.append(path)
    return written


def _notice(event: Event, vkey: str) -> bytes:
    result = "with its report" if event.type == EventType.RUN_CLOSED else "without a result"
    return (
        "# Closed\n\n"
        f"The blind review `{event.run}` was closed {result} at {event.time}.\n"
        "It allows no further export, audit sample or report. Deleting this file does not reopen\n"
        "it, since its ledger records the closure:\n\n"
        f"    event {event.seq}, hash {event.hash}\n"
        f"    vkey {vkey}\n"
    ).encode()
