"""A pass of a mirror costs what is new, and takes nothing that a whole replay would refuse."""

import shutil
from copy import copy as duplicate

import pytest

from evidence_ledger import Ledger, LedgerError, Submission
from evidence_ledger.service import offers
from evidence_ledger.service.auditing import verify_ledger
from evidence_ledger.service.mirroring import mirror
from tests.audit.forger import Entry, Forgery, exported
from tests.audit.forgeries import MATRIX
from tests.audit.task_forgeries import TASK_MATRIX
from tests.service.kit import MIB, finish, plan, refused, suite


def first(forgery, size, key=None):
    """The `export` of a server that has only the first events of a forgery."""
    cut = duplicate(forgery)
    cut.entries, cut.key = forgery.entries[:size], key or forgery.key
    cut.sign()
    return cut.export


def test_a_pass_does_the_same_work_whatever_the_copy_holds(tmp_path, work):
    def cost(held):
        with Ledger.create(tmp_path / f"ledger-{held}") as ledger:
            follow = tmp_path / f"copy-{held}", ledger.identity()["vkey"], ledger.export
            trials = plan(ledger, "long", suite(range(held + 5), name="long"))
            batch = [Submission(b"even", trial) for trial in trials]
            ledger.respond_many("long", batch[:held], receipts=False)
            # A new suite is left out: it is compared with all inputs, as in the live ledger.
            ledger.register(suite())
            mirror(*follow)
            ledger.respond_many("long", batch[held:], receipts=False)
            ledger.respond("short", plan(ledger, "short")[0], b"even")
            finish(ledger, "short")
            work.clear()
            assert mirror(*follow).new_events == 9
            return dict(work)

    few, many = cost(20), cost(1000)
    assert many["events"] == few["events"]
    assert many["steps"] < 1.2 * few["steps"]


def test_an_honest_history_is_replayed_whole_only_once(everything, tmp_path, monkeypatch):
    forgery, copy = everything.forgery(), tmp_path / "copy"
    mirror(copy, everything.vkey, first(forgery, 1))
    monkeypatch.delattr(offers.Offer, "first_failure")
    for size in [*range(8, len(forgery.entries), 37), len(forgery.entries)]:
        assert mirror(copy, everything.vkey, first(forgery, size)).events == size
    assert verify_ledger(copy, key=everything.vkey).exit_code == 0


def test_what_comes_with_its_redaction_needs_no_whole_replay(history, tmp_path, monkeypatch):
    copy = tmp_path / "copy"
    mirror(copy, history.vkey, first(history.forgery(), 12))
    monkeypatch.delattr(offers.Offer, "first_failure")
    with Ledger(history.copy(tmp_path / "ledger")) as ledger:
        ledger.rescore("main", "again")
        ledger.redact("main", "Private.", trial=history.receipts[-1]["trial"])
        mirror(copy, history.vkey, ledger.export)
        ledger.redact("main", "Private.", inputs=True)
        mirror(copy, history.vkey, ledger.export)
    assert verify_ledger(copy, key=history.vkey).failures == []


@pytest.mark.parametrize(
    ("source", "row"),
    [("history", row) for row in MATRIX if row.has_key] + [("judged", row) for row in TASK_MATRIX],
    ids=lambda each: getattr(each, "forgery", each),
)
def test_no_forgery_joins_a_copy_that_ends_just_before_it(source, row, request, tmp_path):
    history = request.getfixturevalue(source)
    forgery, copy = history.forgery(), tmp_path / "copy"
    key, bad = forgery.key, row.forge(forgery)
    forgery.signed_again()
    seq = forgery.seq(bad) if isinstance(bad, Entry) else bad
    try:
        mirror(copy, history.vkey, first(forgery, seq or 1, key))
    except LedgerError:
        # What comes before it withholds a blob, or has another key.
        shutil.rmtree(copy, ignore_errors=True)
        mirror(copy, history.vkey, first(forgery, 1, key))
    held = (copy / "checkpoint").read_bytes()
    with pytest.raises(LedgerError):
        mirror(copy, history.vkey, forgery.export)
    assert (copy / "checkpoint").read_bytes() == held


def test_a_response_too_large_must_end_its_trial_across_two_passes(history, tmp_path):
    folder, copy = history.copy(tmp_path / "ledger"), tmp_path / "copy"
    with Ledger(folder) as ledger:
        trial = plan(ledger)[0]
        with refused("too_large"):
            ledger.respond("r", trial, bytes(MIB + 1))
        ledger.seal("r")
        forgery = Forgery(exported(ledger), folder / "signing.key")
    assert forgery.entries.pop(-2).fields["type"] == "trial.failed"
    forgery.signed_again()
    mirror(copy, history.vkey, first(forgery, len(forgery.entries) - 1))
    with refused("trial_ended"):
        mirror(copy, history.vkey, forgery.export)
