"""Storage that fails: a clear error, no receipt, and recovery once the cause is gone."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from evidence_ledger import Ledger
from evidence_ledger.api.client.remote import Client
from evidence_ledger.records.errors import LedgerError, Unavailable
from tests.faults.kit import CHECKOUT, Scene, body_for
from tests.servers import PATIENCE, running
from tests.service.kit import MIB, refused

WAL = "ledger.db-wal"
FAULTS = {
    "full disk": ("write", ".", errno.ENOSPC),
    "read-only folder": ("readonly", ".", errno.EROFS),
    "WAL write": ("write", WAL, errno.EIO),
    "half a WAL write": ("half", WAL, errno.ENOSPC),
    "WAL fsync": ("sync", WAL, errno.EIO),
    "checkpoint write": ("write", "checkpoint", errno.EIO),
    "half a checkpoint write": ("half", "checkpoint", errno.ENOSPC),
}


@contextmanager
def serving(scene, disk):
    with (
        running(scene.folder, "--quiet", env=disk.environment) as server,
        Client(server.url, scene.token, key=scene.vkey) as client,
    ):
        yield server, client


@pytest.fixture(scope="module")
def served(tmp_path_factory, disk):
    """One process meets every fault in turn."""
    scene = Scene(tmp_path_factory.mktemp("served"))
    with serving(scene, disk) as (server, client):
        yield scene, server, client
    scene.verify()


def fails(scene, client, trial):
    with refused("storage_failed", Unavailable) as caught:
        scene.respond(client, trial)
    assert "Check the disk" in str(caught.value)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_server_gives_no_receipt_and_then_recovers(served, disk, fault):
    scene, server, client = served
    calls, name, error = FAULTS[fault]
    scene.respond(client)
    trials = [scene.unanswered.pop() for _ in range(5)]
    logged = len(server.log())
    with disk.failing(calls, scene.folder / name, error):
        fails(scene, client, trials[0])
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda trial: fails(scene, client, trial), trials[1:]))
        assert client.run("r")["state"] == "open"
    errors = [each["code"] for each in server.log()[logged:] if each["level"] == "error"]
    assert errors == ["storage_failed"] * 5

    # The checkpoint is written after the commit, so its failure leaves the response recorded.
    assert scene.respond(client, trials[0])["duplicate"] == (name == "checkpoint")
    for trial in trials[1:]:
        scene.respond(client, trial)
    assert client.run("r")["status_counts"]["valid"] == len(scene.receipts)
    scene.verify()


def test_a_commit_may_fail_at_any_one_of_its_writes(served, disk):
    scene, _, client = served
    trial = scene.unanswered.pop()
    for spared in itertools.count():
        with disk.failing("half", scene.folder / WAL, spared=spared):
            try:
                receipt = scene.respond(client, trial)
                break
            except Unavailable:
                assert disk.hits > spared
    assert spared > 4
    assert not receipt["duplicate"]
    scene.verify()


@pytest.mark.parametrize("calls", ["half", "sync"])
def test_while_the_database_file_fails_the_wal_holds_the_receipts(scene, disk, calls):
    """SQLite copies the WAL to that file every 1,000 pages, and does not report a failure."""
    with serving(scene, disk) as (server, client):
        scene.respond(client)
        with disk.failing(calls, scene.folder / "ledger.db"):
            while disk.hits < 2:
                trial = scene.unanswered.pop()
                large = {"trace": bytes(4 * MIB)}
                scene.receipts.append(
                    client.respond("r", trial, body_for(trial), attachments=large)
                )
            server.process.kill()
            server.process.wait(PATIENCE)
    scene.verify()


def test_a_commit_whose_fsync_failed_gets_no_receipt_until_it_is_flushed(scene, disk):
    """Its frames are whole, so SQLite's recovery takes them up after a kill."""
    trial = scene.unanswered.pop()
    with serving(scene, disk) as (server, client):
        scene.respond(client)
        client.run("r")
        with disk.failing("sync", scene.folder / WAL):
            fails(scene, client, trial)
            server.process.kill()
            server.process.wait(PATIENCE)
    with serving(scene, disk) as (_, client):
        assert client.run("r")["status_counts"]["valid"] == 2
        with disk.failing("sync", scene.folder / WAL):
            fails(scene, client, trial)
        assert scene.respond(client, trial)["duplicate"]
    scene.verify()


def test_a_server_started_on_a_read_only_folder_reads_and_later_writes(scene, disk):
    trial = scene.unanswered.pop()
    with ExitStack() as stack:
        with disk.failing("readonly", scene.folder, errno.EACCES):
            _, client = stack.enter_context(serving(scene, disk))
            assert client.run("r")["status_counts"]["valid"] == 0
            fails(scene, client, trial)
        scene.respond(client, trial)
        assert client.run("r")["status_counts"]["valid"] == 1
    scene.verify()


@pytest.mark.parametrize("stream", ["full", "closed"])
def test_a_log_that_cannot_be_written_costs_no_receipt(scene, stream):
    command = [sys.executable, "-m", "evidence_ledger.api.cli", "serve", "--port", "0"]
    if stream == "full":
        log = os.open("/dev/full", os.O_WRONLY)
    else:
        unread, log = os.pipe()
        os.close(unread)
    command += ["--ledger", scene.folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process:
        os.close(log)
        try:
            with Client(process.stdout.readline().strip(), scene.token) as client:
                scene.respond(client)
                with refused("unknown_trial"):
                    scene.respond(client, "nobody")
                scene.respond(client)
        finally:
            process.kill()
    scene.verify()


def test_one_bad_request_fails_no_other_in_its_group(served):
    scene, _, client = served
    answered = scene.respond(client)["trial"]
    good = [(scene.unanswered.pop(), None) for _ in range(24)]
    bad = [(answered, "overwrite"), ("nobody", "unknown_trial"), (None, "unknown_attempt")] * 4
    spare = scene.unanswered.pop()

    def send(trial, code):
        try:
            if code:
                client.respond("r", trial or spare, b"other", attempt=None if trial else 7)
            else:
                scene.respond(client, trial)
        except LedgerError as error:
            return error.code

    mixed = [each for trio in zip(good[::2], bad, good[1::2], strict=True) for each in trio]
    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda each: send(*each), mixed)) == [code for _, code in mixed]
    scene.verify()


def test_a_real_file_system_fills_up_and_is_made_read_only(tmp_path):
    """In a mount namespace of its own, which not every machine allows."""
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount += ['mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"]).returncode:
        pytest.skip("no file system can be mounted here")
    script = [sys.executable, "-m", "tests.faults.small_disk", tmp_path]
    subprocess.run([*mount, *script], cwd=CHECKOUT, check=True, timeout=3 * PATIENCE)


def said_clearly(ran):
    assert ran.code == 1, ran
    assert (ran.out, "The storage failed" in ran.err, "Traceback" in ran.err) == ("", True, False)


@pytest.mark.parametrize(
    "fault", ["full disk", "read-only folder", "WAL fsync", "checkpoint write"]
)
def test_a_command_says_what_failed_and_can_be_run_again(scene, disk, cli, cli_process, fault):
    calls, name, error = FAULTS[fault]
    file = scene.folder.with_name("responses.jsonl")
    rows = [{"trial": trial, "text": "is odd"} for trial in scene.unanswered[:3]]
    file.write_text("\n".join(map(json.dumps, rows)))
    command = ["import", "r", file, "--ledger", scene.folder]
    with Ledger(scene.folder) as ledger:
        scene.respond(ledger)
    with disk.failing(calls, scene.folder / name, error):
        said_clearly(cli_process(*command, env=disk.environment, code=None))
    scene.verify()
    cli(*command)
    assert cli("runs", "--json", *command[-2:]).json["runs"][0]["status_counts"]["valid"] == 4
    scene.verify()


@pytest.mark.parametrize("name", [".", "signing.key", "checkpoint"])
def test_an_init_that_fails_leaves_the_folder_free(tmp_path, disk, cli, cli_process, name):
    with disk.failing("write", tmp_path / name, errno.ENOSPC):
        said_clearly(cli_process("init", tmp_path, env=disk.environment, code=None))
    assert list(tmp_path.iterdir()) == []
    cli("verify", "--ledger", tmp_path, "--key", cli("init", tmp_path, "--json").json["vkey"])


@pytest.mark.parametrize(("command", "name"), [("export", "bundle.zip"), ("backup", "copy")])
def test_an_output_on_a_full_disk_is_not_left_half_made(
    scene, disk, cli, cli_process, command, name
):
    (outputs := scene.folder.with_name("outputs")).mkdir()
    arguments = [command, outputs / name, "--ledger", scene.folder]
    with disk.failing("write", outputs, errno.ENOSPC):
        ran = cli_process(*arguments, env=disk.environment, code=None)
    assert ran.code == 1
    assert "space" in ran.err
    assert "Traceback" not in ran.err
    assert list(outputs.iterdir()) == []
    cli(*arguments)
