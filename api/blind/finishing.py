"""Finishing a review: the seal, the report, and the two documents made from it."""

import tempfile
from pathlib import Path

from evidence_ledger.protocols.review.reviewers import Reviewer
from evidence_ledger.records.strict_json import JsonObject

from . import audit, documents, outputs, wording
from .outputs import Inbox
from .recorded import Review, reviews_on


def finish(review: Review, anchoring: JsonObject, inbox: Inbox | None) -> JsonObject:
    """The report, with what the stored one cannot know. It may be asked for again and again."""
    ledger, run = review.ledger, review.run
    reads_files = inbox is not None and review.reviewer is Reviewer.TRANSCRIPT
    if inbox and reads_files:
        outputs.take_in(review, inbox)
    outputs.require_complete(review, inbox if reads_files else None)
    if inbox:
        audit.take_in(review, inbox.folder)
    if review.view["state"] == "open":
        ledger.seal(run)
    report = ledger.report(run) if review.view["state"] == "scored" else ledger.score(run)
    others = [each for each in reviews_on(ledger, report["suite"]["name"]) if each["run"] != run]
    report["context"] |= {"audit": audit.summary(review, report), "other_reviews": others}
    report |= {**anchoring, "limits": wording.limits(report), "checkpoint": ledger.checkpoint()}
    if inbox:
        _write_documents(review, report, inbox.folder)
    return report


def _write_documents(review: Review, report: JsonObject, folder: Path) -> None:
    """They are views of the ledger, not evidence, so earlier ones are replaced."""
    readings = {
        packet.case: reading
        for packet in review.packets()
        if (reading := review.reading(packet, packet.responses[-1]))
    }
    texts = {
        documents.ANALYSIS: documents.analysis(report, readings),
        documents.VALIDATION: documents.validation(report, readings),
    }
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
        for name, text in texts.items():
            Path(scratch, name).write_bytes(text.encode())
            Path(scratch, name).replace(folder / name)
