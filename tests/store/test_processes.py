"""Several processes on one ledger folder."""

import fcntl
import json
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from evidence_ledger import Ledger
from evidence_ledger.chain.checkpoints import check_receipt
from evidence_ledger.chain.notes import VerifierKey
from evidence_ledger.records.errors import Unavailable
from tests.service.kit import assert_sound, database, events, folder_of, plan, refused, suite


@pytest.fixture(scope="module")
def writers():
    command = [sys.executable, Path(__file__).with_name("writer.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with ExitStack() as stack:
        yield [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(16)]


def release(writers, ledger, jobs):
    """Sets the writers off together. Returns a function that waits for their outcomes."""
    busy = writers[: len(jobs)]
    for writer, (trials, body) in zip(busy, jobs, strict=True):
        print(json.dumps([str(folder_of(ledger)), "r", trials, body]), file=writer.stdin)
    assert [writer.stdout.readline() for writer in busy] == ["ready\n"] * len(busy)
    for writer in busy:
        print("go", file=writer.stdin)
    return lambda: [each for writer in busy for each in json.loads(writer.stdout.readline())]


@contextmanager
def the_lock_file(folder):
    with (folder / "lock").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


@contextmanager
def a_write_transaction(folder):
    with database(folder) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def test_sixteen_writers_racing_for_one_trial_leave_exactly_one_response(writers, ledger):
    trial = plan(ledger)[0]
    outcomes = release(writers, ledger, [([trial], f"answer {n}") for n in range(16)])()
    assert outcomes.count("overwrite") == 15
    (winner,) = (n for n, outcome in enumerate(outcomes) if outcome != "overwrite")
    (received,) = events(ledger, "response.received")
    assert ledger.blob(received["blobs"]["response"][0])[32:] == b"answer %d" % winner
    assert len(events(ledger, "submission.rejected")) == 15
    assert_sound(ledger)


def test_sixteen_writers_with_the_same_bytes_get_the_same_receipt(writers, ledger):
    receipts = release(writers, ledger, [(plan(ledger)[:1], "even")] * 16)()
    assert len({(receipt["seq"], receipt["hash"], receipt["salt"]) for receipt in receipts}) == 1
    assert sorted(receipt["duplicate"] for receipt in receipts) == [False] + [True] * 15


def test_processes_writing_at_once_make_one_chain_that_holds_every_receipt(writers, ledger):
    trials = plan(ledger, over=suite(range(160)))
    receipts = release(writers, ledger, [(trials[n::16], "even") for n in range(16)])()
    log = events(ledger)
    for receipt in receipts:
        check_receipt(receipt, VerifierKey.parse(ledger.identity()["vkey"]), b"even")
        assert log[receipt["seq"]]["hash"] == receipt["hash"]
    assert sorted(receipt["seq"] for receipt in receipts) == list(range(3, 163))
    assert_sound(ledger)


def test_a_seal_racing_with_writers_leaves_no_response_after_it(writers, ledger):
    trials = plan(ledger, over=suite(range(320)))
    waiting = release(writers, ledger, [(trials[n::16], "even") for n in range(16)])
    deadline = time.monotonic() + 300
    while not ledger.run("r")["status_counts"]["valid"] and time.monotonic() < deadline:
        time.sleep(0.002)
    with Ledger(folder_of(ledger), wait=300) as patient:
        patient.seal("r")
    receipts = [outcome for outcome in waiting() if outcome != "run_sealed"]
    (seal,) = events(ledger, "run.sealed")
    assert sorted(receipt["seq"] for receipt in receipts) == list(range(3, seal["seq"]))
    report = ledger.score("r")
    assert report["status_counts"]["valid"] == len(receipts) > 0
    assert report["context"]["later_rejections"] == 320 - len(receipts)
    assert_sound(ledger)


@pytest.mark.parametrize("holding", [the_lock_file, a_write_transaction])
def test_a_writer_waits_for_whoever_holds_the_database_and_then_records(writers, ledger, holding):
    trials = plan(ledger)[:1]
    with holding(folder_of(ledger)):
        waiting = release(writers, ledger, [(trials, "even")])
        time.sleep(2)
        counts = ledger.run("r")["status_counts"]
    assert (counts["valid"], waiting()[0]["status"]) == (0, "valid")


@pytest.mark.parametrize("holding", [the_lock_file, a_write_transaction])
def test_past_its_limit_a_writer_says_so_and_nothing_is_lost(ledger, holding):
    trial = plan(ledger)[0]
    with Ledger(folder_of(ledger), wait=0.05) as hasty:
        with holding(folder_of(ledger)), refused("ledger_busy", Unavailable) as caught:
            hasty.respond("r", trial, b"even")
        assert "Nothing was recorded; try again" in str(caught.value)
        assert not hasty.respond("r", trial, b"even")["duplicate"]
    assert_sound(ledger)
