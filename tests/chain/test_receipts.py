import pytest

from evidence_ledger import Ledger
from evidence_ledger.chain.checkpoints import check_receipt
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records.errors import IntegrityError
from tests.service.kit import plan, refused


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    with Ledger.create(tmp_path_factory.mktemp("receipts")) as ledger:
        own, other = plan(ledger)[:2], plan(ledger, "other")[0]
        receipts = ledger.respond("r", own[0], b"even"), ledger.respond("other", other, b"what")
        return VerifierKey.parse(ledger.identity()["vkey"]), *receipts


def test_a_receipt_holds_for_the_bytes_that_were_sent_and_no_others(issued):
    key, receipt, _ = issued
    assert check_receipt(receipt, key, b"even").size == receipt["seq"] + 1
    with refused("bad_receipt"):
        check_receipt(receipt, key, b"odd")


@pytest.mark.parametrize(
    "part", ["run", "trial", "seq", "hash", "salt", "status", "event", "proof", "checkpoint"]
)
def test_a_part_that_is_absent_malformed_or_another_receipts_is_refused(issued, part):
    key, receipt, other = issued
    without = {name: value for name, value in receipt.items() if name != part}
    for forged in [without, *(receipt | {part: v} for v in (other[part], None, [7], "zz"))]:
        with pytest.raises(IntegrityError):
            check_receipt(forged, key, b"even")


def test_bytes_cannot_move_between_the_salt_and_the_response(issued):
    key, receipt, _ = issued
    with refused("bad_receipt"):
        check_receipt(receipt | {"salt": receipt["salt"] + b"e".hex()}, key, b"ven")


def test_another_ledgers_key_does_not_accept_it(issued, ledger):
    with refused("bad_signature"):
        check_receipt(issued[1], VerifierKey.parse(ledger.identity()["vkey"]))
