"""Whatever is spliced into a checkpoint, a key or a receipt is refused, or changes no claim."""

import json
from contextlib import suppress

import pytest
from hypothesis import example, given, settings

from evidence_ledger import Ledger
from evidence_ledger.chain.checkpoints import Checkpoint, check_receipt
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records.errors import IntegrityError, InvalidInput
from tests.chain.test_notes import NOTE, OTHER, SIGNER, TEXT
from tests.faults.kit import body_for
from tests.faults.splices import AWKWARD, SPLICES, spliced

WITNESSED = NOTE + OTHER.sign(TEXT).rpartition("\n\n")[2]
UNCHANGED = [(0, 0, b"")]


def edited(text, splices):
    return spliced(text.encode(), splices).decode(errors="surrogateescape")


@settings(max_examples=300)
@given(splices=SPLICES)
@example(splices=UNCHANGED)
def test_no_edit_changes_what_a_signed_checkpoint_says(splices):
    for note in (NOTE, WITNESSED):
        changed = edited(note, splices)
        try:
            checkpoint = Checkpoint.verified(changed, SIGNER.key)
        except IntegrityError:
            assert changed != note
        else:
            assert checkpoint.text == TEXT
            assert changed.startswith(f"{TEXT}\n")


@settings(max_examples=300)
@given(splices=SPLICES)
def test_a_checkpoint_or_a_key_that_is_read_has_one_spelling(splices):
    """The text is signed anew, as whoever holds the key could."""
    text = spliced(TEXT.encode(), splices).decode(errors="replace")
    with suppress(IntegrityError):
        assert Checkpoint.verified(SIGNER.sign(text), SIGNER.key).text == text
    vkey = edited(str(SIGNER.key), splices)
    with suppress(InvalidInput):
        assert (VerifierKey.parse(vkey), vkey) == (SIGNER.key, str(SIGNER.key))


def test_a_receipt_with_an_awkward_value_in_a_field_is_refused(scene):
    with Ledger(scene.folder) as ledger:
        receipt = scene.respond(ledger)
    key, body = VerifierKey.parse(scene.vkey), body_for(receipt["trial"])
    check_receipt(receipt, key, body)
    for field in ("seq", "hash", "salt", "event", "proof", "checkpoint", "run", "trial", "status"):
        for value in map(json.loads, AWKWARD[:-1]):
            with pytest.raises(IntegrityError):
                check_receipt(receipt | {field: value}, key, body)
