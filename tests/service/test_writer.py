"""Threads that share a `Ledger`, and so its commits."""

import sqlite3
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

from evidence_ledger import Submission
from evidence_ledger.chain.checkpoints import check_receipt
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records.access import Action
from evidence_ledger.records.errors import IntegrityError
from evidence_ledger.runs import lifecycle
from evidence_ledger.service import showing, writer
from evidence_ledger.service.ledger import Holder
from tests.service.kit import assert_sound, events, folder_of, holder, plan, refused, suite


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@contextmanager
def held_up(ledger):
    """Gives a function that puts a call in line. They all go at once, when the block ends."""
    inside, go = threading.Event(), threading.Event()
    with ThreadPoolExecutor(8) as pool:
        pool.submit(ledger._write, lambda _: (inside.set(), go.wait(120)))
        assert inside.wait(120)

        def line_up(*call):
            ahead = len(ledger._writer._waiting)
            future = pool.submit(*call)
            until(lambda: len(ledger._writer._waiting) > ahead)
            return future

        try:
            yield line_up
        finally:
            go.set()


def test_waiting_writes_share_a_checkpoint_and_each_keeps_its_own_outcome(ledger):
    first, second, *_ = plan(ledger)
    sent = [(first, b"even"), (first, b"odd"), (first, b"even"), (second, b"odd")]
    with held_up(ledger) as line_up:
        futures = [line_up(ledger.respond, "r", *each) for each in sent]
        early = line_up(ledger.close, "r")
    with refused("overwrite"):
        futures.pop(1).result()
    with refused("run_open"):
        early.result()
    receipts = [future.result() for future in futures]
    assert [(r["seq"], r["duplicate"]) for r in receipts] == [(3, False), (3, True), (5, False)]
    key = VerifierKey.parse(ledger.identity()["vkey"])
    assert {check_receipt(receipt, key).size for receipt in receipts} == {6}
    assert_sound(ledger)


def test_the_responses_of_a_group_each_keep_their_sender_their_way_and_their_refusal(ledger):
    trials, revoked, valid = plan(ledger, over=suite(range(6))), holder(ledger), holder(ledger)
    ledger.revoke_token(revoked.grant.id)
    senders = [ledger, revoked, valid, partial(ledger.respond, via="manual"), revoked, ledger]
    with held_up(ledger) as line_up:
        futures = [
            line_up(getattr(sender, "respond", sender), "r", trial, b"even")
            for sender, trial in zip(senders, trials, strict=True)
        ]
    assert [futures[n].exception().code for n in (1, 4)] == ["token_revoked"] * 2
    assert [futures[n].result()["trial"] for n in (0, 2, 3, 5)] == [trials[n] for n in (0, 2, 3, 5)]
    recorded = events(ledger, "response.received")
    assert {e["data"]["trial"]: (e["actor"], e["data"]["via"]) for e in recorded} == {
        trials[0]: ("local", "direct"),
        trials[2]: (valid.grant.id, "direct"),
        trials[3]: ("local", "manual"),
        trials[5]: ("local", "direct"),
    }
    assert_sound(ledger)


def test_a_command_that_breaks_half_way_leaves_nothing_and_fails_no_other(ledger):
    first, second, *_ = plan(ledger)

    def broken(transaction):
        transaction.record(lifecycle.seal(transaction.state.run("r")))
        raise ZeroDivisionError

    with held_up(ledger) as line_up:
        before = line_up(ledger.respond, "r", first, b"even")
        failing = line_up(ledger._write, broken)
        after = line_up(ledger.respond, "r", second, b"odd")
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert [future.result()["seq"] for future in (before, after)] == [3, 4]
    assert events(ledger, "run.sealed") == []
    assert_sound(ledger)


def test_ctrl_c_in_the_line_withdraws_the_command_and_holds_up_no_other(ledger, monkeypatch):
    trial = plan(ledger)[0]

    class Interrupted(Future):
        def result(self):
            raise KeyboardInterrupt

    with held_up(ledger) as line_up:
        with monkeypatch.context() as patch:
            patch.setattr(writer, "Future", Interrupted)
            interrupted = line_up(ledger.seal, "r")
            until(interrupted.done)
        after = line_up(ledger.respond, "r", trial, b"even")
    assert isinstance(interrupted.exception(), KeyboardInterrupt)
    assert after.result()["seq"] == 3
    assert events(ledger, "run.sealed") == []


def test_ctrl_c_in_a_commit_undoes_it_and_leaves_a_writer(ledger):
    trial = plan(ledger)[0]

    def interrupted(transaction):
        transaction.record(lifecycle.seal(transaction.state.run("r")))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ledger._write(interrupted)
    assert ledger.respond("r", trial, b"even")["seq"] == 3


def test_those_who_wait_and_those_who_do_not_share_one_queue_and_one_commit(ledger):
    first, second, third, _ = plan(ledger)
    holder = Holder.of(ledger, ledger.create_token("collector")["token"], Action.RESPOND, "r")
    with held_up(ledger) as line_up:
        posted = holder.post("r", Submission(b"even", first), "direct")
        assert holder.post("r", Submission(b"even", third), "direct").cancel()
        waited = line_up(ledger.respond, "r", second, b"odd")
    receipts = posted.result(120), waited.result(120)
    assert [(each["trial"], each["seq"]) for each in receipts] == [(first, 4), (second, 5)]
    assert receipts[0]["checkpoint"] == receipts[1]["checkpoint"] == ledger.checkpoint()


@pytest.mark.parametrize("coming_back", [2, 1])
def test_senders_who_shared_a_commit_are_waited_for_but_not_for_ever(
    ledger, monkeypatch, coming_back
):
    trials = iter(plan(ledger))
    holder = Holder.of(ledger, ledger.create_token("collector")["token"], Action.RESPOND, "r")

    def post():
        return holder.post("r", Submission(b"even", next(trials)), "direct")

    if coming_back == 2:
        monkeypatch.setattr(writer, "_PATIENCE", 10**9)
        monkeypatch.setattr(writer, "_LONGEST_GATHERING", 120)
    with ledger._store.locked():
        together = post(), post()
    assert len({each.result(120)["checkpoint"] for each in together}) == 1
    apart = []
    for _ in range(coming_back):
        time.sleep(0.05 * len(apart))
        apart.append(post())
    assert len({each.result(120)["checkpoint"] for each in apart}) == 1


def test_a_reader_that_lags_behind_another_thread_finds_no_damage(ledger):
    trial = plan(ledger)[0]
    with ledger._read() as earlier:
        run = earlier.run("r")
        ledger.respond("r", trial, b"even")
        assert ledger.run("r")["status_counts"]["valid"] == 1
        assert showing.of_run(earlier, run, False)["status_counts"]["valid"] == 0


def test_a_row_edited_between_two_commits_is_noticed(ledger):
    first, second, *_ = plan(ledger)
    ledger.respond("r", first, b"even")
    with closing(sqlite3.connect(folder_of(ledger) / "ledger.db")) as behind, behind:
        behind.execute("UPDATE runs SET state = 'sealed'")
    with refused("ledger_damaged", IntegrityError):
        ledger.respond("r", second, b"even")
