"""Checking a review against the key and the checkpoint that were kept elsewhere."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from evidence_ledger.chain import merkle
from evidence_ledger.chain.checkpoints import Checkpoint
from evidence_ledger.chain.notes import VerifierKey, malformed
from evidence_ledger.records.errors import IntegrityError, InvalidInput
from evidence_ledger.records.events import Event, EventType
from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection
from ..files.text_file import decode
from .recorded import Review, event_of

ANCHORED = "anchored"
SELF_ANCHORED = "self-anchored"

_NOTE = re.compile(r"^\S+\n[0-9]+\n\S+\n\n(?:— \S+ \S+\n)+", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Kept:
    key: VerifierKey | None = None
    note: str | None = None

    @classmethod
    def given(cls, key: str | None, checkpoint: str | None) -> "Kept":
        """`checkpoint` is a file that holds one, such as the saved output of `blind export`."""
        return cls(
            None if key is None else VerifierKey.parse(key.strip()),
            None if checkpoint is None else _note_in(checkpoint),
        )


def to_keep(ledger: Connection) -> JsonObject:
    return {"vkey": ledger.identity()["vkey"], "checkpoint": ledger.checkpoint()}


def confirm(review: Review, kept: Kept, latest_note: str) -> JsonObject:
    """Require that the review's plan is in the signed log, and in the kept checkpoint.

    A kept checkpoint commits to the first event, which names the key, so it anchors by itself.
    """
    ledger, plan = review.ledger, review.plan()
    key = VerifierKey.parse(ledger.identity()["vkey"])
    if kept.key not in (None, key):
        raise IntegrityError("wrong_key", f"The ledger's key is {key}, not the one given.")
    try:
        latest = Checkpoint.verified(latest_note, key)
    except IntegrityError as error:
        raise IntegrityError(
            error.code,
            "The ledger's own checkpoint is absent, torn or forged. If a crash tore it, "
            "evidence-ledger checkpoint writes it again.",
        ) from None
    _require_inside(ledger, plan, latest, "The ledger's own checkpoint")
    found = {"anchor": SELF_ANCHORED, "vkey": str(key), "key_given": kept.key is not None}
    if kept.note is None:
        return found | {"kept_checkpoint_size": None}
    earlier = Checkpoint.verified(kept.note, key)
    _require_extension(ledger, earlier, latest)
    _require_inside(ledger, plan, earlier, "The checkpoint that you kept")
    _require_no_other_export(ledger, plan, earlier)
    return found | {"anchor": ANCHORED, "kept_checkpoint_size": earlier.size}


def _note_in(given: str) -> str:
    if "\n" in given:
        text = given
    elif os.path.exists(given):
        text = decode(given, Path(given).read_bytes(), errors="replace")
    else:
        raise InvalidInput("invalid_field", f"--checkpoint: there is no file {given}.")
    if text.lstrip().startswith("{"):
        try:
            text = str(json.loads(text)["checkpoint"])
        except (ValueError, KeyError, RecursionError):
            raise malformed("this JSON has no checkpoint") from None
    notes = set(_NOTE.findall("".join(line.strip() + "\n" for line in text.split("\n"))))
    if not notes:
        raise malformed("it needs an origin, a size, a root, a blank line and a signature")
    if len(notes) > 1:
        raise InvalidInput("invalid_field", "--checkpoint: the file holds several. Give one.")
    return str(notes.pop())


def _holds(ledger: Connection, event: Event, tree: Checkpoint) -> bool:
    if event.seq >= tree.size:
        return False
    try:
        proof = list(map(bytes.fromhex, ledger.inclusion_proof(event.seq, tree.size)["proof"]))
    except InvalidInput:
        return False
    return merkle.includes(tree.root, tree.size, event.seq, bytes.fromhex(event.hash), proof)


def _require_inside(ledger: Connection, plan: Event, tree: Checkpoint, which: str) -> None:
    if not _holds(ledger, plan, tree):
        raise IntegrityError(
            "not_in_checkpoint",
            f'{which} does not hold the plan of "{plan.run}", which froze this manifest. '
            "The review was replaced, or was exported after that checkpoint.",
        )


def _require_extension(ledger: Connection, earlier: Checkpoint, latest: Checkpoint) -> None:
    if earlier.size <= latest.size:
        proof = map(bytes.fromhex, ledger.consistency_proof(earlier.size, latest.size)["proof"])
        if merkle.extends(latest.root, latest.size, earlier.root, earlier.size, list(proof)):
            return
    raise IntegrityError(
        "history_rewritten",
        "The ledger does not extend the checkpoint that you kept: it was rewritten, or is an "
        "older copy. Keep the checkpoint as proof.",
    )


def _require_no_other_export(ledger: Connection, plan: Event, kept: Checkpoint) -> None:
    """A review that was exported earlier is inside the checkpoint too, and could be swapped in."""
    if kept.size - 1 == plan.seq:
        return
    last = event_of(ledger.events(after=kept.size - 2, limit=1)["events"][0])
    if last.seq != kept.size - 1 or not _holds(ledger, last, kept):
        raise IntegrityError("history_rewritten", "The kept checkpoint's last event was altered.")
    if last.type == EventType.PLAN_FROZEN and last.data["protocol"] == "review":
        raise IntegrityError(
            "other_review",
            f'The checkpoint that you kept is that of the review "{last.run}", but this is '
            f'"{plan.run}". Give the checkpoint that was printed for this one.',
        )
