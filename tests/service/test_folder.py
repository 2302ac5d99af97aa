"""A ledger folder: made, copied, restored, and written by other versions."""

import io
import json
import shutil
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from evidence_ledger import Ledger, migrations
from evidence_ledger.chain import events as chain_events
from evidence_ledger.protocols import registry
from evidence_ledger.records.errors import IntegrityError, Unavailable, Unsupported
from evidence_ledger.records.events import Draft
from tests.service.kit import (
    assert_sound,
    database,
    events,
    finish,
    folder_of,
    plan,
    projections,
    refused,
)


def copy_of(ledger, name):
    ledger.disconnect()
    return shutil.copytree(folder_of(ledger), folder_of(ledger).with_name(name))


def test_a_new_folder_has_four_files_and_a_private_key(tmp_path):
    with Ledger.create(tmp_path / "a b?#%é", origin="example.org/log") as ledger:
        folder, vkey = folder_of(ledger), ledger.identity()["vkey"]
        assert events(ledger)[0]["data"] == {"origin": "example.org/log", "vkey": vkey}
    assert {p.name for p in folder.iterdir()} == {"checkpoint", "ledger.db", "lock", "signing.key"}
    assert (folder / "signing.key").stat().st_mode & 0o777 == 0o600
    assert load_pem_private_key((folder / "signing.key").read_bytes(), None)
    assert (folder / "checkpoint").read_text("utf-8").startswith("example.org/log\n1\n")


def test_nothing_is_made_over_a_ledger_or_from_a_bad_origin(ledger, tmp_path):
    with refused("output_exists"):
        Ledger.create(folder_of(ledger))
    with refused("invalid_origin"):
        Ledger.create(tmp_path / "new", origin="my log")
    with refused("no_ledger"):
        Ledger(tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("content", [b"", b"Not a database." * 100, None])
def test_a_file_that_is_no_ledger_is_named_and_left_as_it_is(tmp_path, content):
    if content is None:
        with database(tmp_path) as db:
            db.execute("CREATE TABLE accounts (name)")
    else:
        (tmp_path / "ledger.db").write_bytes(content)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with refused("ledger_damaged") as caught:
        Ledger(tmp_path)
    assert "ledger.db" in str(caught.value)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_damaged_schema_page_is_named(tmp_path):
    Ledger.create(tmp_path).disconnect()
    file = tmp_path / "ledger.db"
    file.write_bytes(file.read_bytes().replace(b"CREATE TABLE events", b"CREATE \xffABLE events"))
    with refused("ledger_damaged", IntegrityError) as caught:
        Ledger(tmp_path)
    assert "ledger.db" in str(caught.value)


def test_a_database_from_before_a_migration_is_brought_forward(tmp_path, monkeypatch):
    Ledger.create(tmp_path).disconnect()
    later = (*migrations.scripts(), ("9999_later", "CREATE TABLE later (x);\n"))
    monkeypatch.setattr(migrations, "scripts", lambda: later)
    for _ in range(2):
        with Ledger(tmp_path) as ledger:
            assert len(events(ledger)) == 1
    assert "later" in projections(tmp_path)
    monkeypatch.undo()
    with refused("newer_ledger", Unsupported):
        Ledger(tmp_path)


def test_a_migration_that_fails_leaves_no_part_of_itself(tmp_path, monkeypatch):
    Ledger.create(tmp_path).disconnect()
    later = (*migrations.scripts(), ("9999_later", "CREATE TABLE later (x);\nDROP TABLE absent;\n"))
    with monkeypatch.context() as patch, refused("ledger_damaged"):
        patch.setattr(migrations, "scripts", lambda: later)
        Ledger(tmp_path)
    assert "later" not in projections(tmp_path)
    Ledger(tmp_path).disconnect()


@pytest.mark.parametrize("news", ["type", "format", "protocol"])
def test_what_a_later_version_recorded_is_not_rebuilt_in_part(ledger, monkeypatch, news):
    trial = plan(ledger)[0]
    if news == "type":
        draft = Draft(type("Type", (str,), {"value": "run.blessed"})("run.blessed"), "r", {})

        def command(transaction):
            transaction._projector = SimpleNamespace(apply=lambda *_: None)
            transaction.record(draft)

        ledger._write(command)
    elif news == "format":
        with monkeypatch.context() as patch:
            patch.setattr(chain_events, "FORMAT_VERSION", 2)
            ledger.seal("r")
    else:
        monkeypatch.delitem(registry.MODULES, ("decision", 1))
        with refused("unknown_protocol", Unsupported):
            ledger.respond("r", trial, b"even")
        with refused("unknown_protocol", Unsupported):
            ledger.abandon("r", "Enough.")
    with refused("newer_ledger", Unsupported):
        ledger.rebuild()


@pytest.mark.parametrize("length", [None, 0, 40, -9])
def test_an_absent_or_torn_checkpoint_is_written_again_with_a_warning(ledger, caplog, length):
    plan(ledger)
    file = folder_of(ledger) / "checkpoint"
    whole = file.read_bytes()
    file.unlink() if length is None else file.write_bytes(whole[:length])
    assert ledger.checkpoint().encode() == file.read_bytes() == whole
    assert "absent or torn" in caplog.text


def test_a_commit_whose_checkpoint_failed_gives_no_receipt_until_it_is_repeated(
    ledger, monkeypatch
):
    trial = plan(ledger)[0]

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, refused("storage_failed", Unavailable):
        patch.setattr(ledger._store, "keep_checkpoint", full)
        ledger.respond("r", trial, b"even")
    receipt = ledger.respond("r", trial, b"even")
    assert (receipt["duplicate"], receipt["checkpoint"].split("\n")[1]) == (True, "4")
    assert_sound(ledger)


@pytest.mark.parametrize("own_events", [0, 1, 2], ids=["behind", "forked", "forked and longer"])
def test_a_stale_restore_refuses_to_sign_and_a_successor_names_it(ledger, tmp_path, own_events):
    trials = plan(ledger)
    stale = copy_of(ledger, "stale")
    last = ledger.respond("r", trials[0], b"even")["checkpoint"]
    with Ledger(stale) as restored:
        for trial in trials[:own_events]:
            restored.respond("r", trial, b"odd")
        shutil.copy(folder_of(ledger) / "checkpoint", stale)
        for command in (restored.checkpoint, lambda: restored.seal("r"), restored.rebuild):
            with refused("behind_checkpoint", IntegrityError) as caught:
                command()
        assert f"--succeeds {stale}" in str(caught.value)
        assert len(events(restored)) == 3 + own_events
    assert (stale / "checkpoint").read_text("utf-8") == last
    with Ledger.create(tmp_path / "successor", succeeds=stale) as successor:
        named = events(successor)[0]["data"]["predecessor"]
        assert named == {"vkey": ledger.identity()["vkey"], "checkpoint": last}
        assert_sound(successor)


def test_without_its_key_a_ledger_is_read_exported_and_succeeded_but_not_written(ledger, tmp_path):
    plan(ledger)
    folder = copy_of(ledger, "keyless")
    (folder / "signing.key").unlink()
    with Ledger(folder) as keyless:
        keyless.export(bundle := io.BytesIO())
        assert zipfile.ZipFile(bundle).read("checkpoint").decode() == ledger.checkpoint()
        with refused("no_signing_key"):
            keyless.seal("r")
        Ledger.create(tmp_path / "successor", succeeds=folder).disconnect()
        shutil.copy(tmp_path / "successor" / "signing.key", folder)
        with refused("wrong_signing_key"):
            keyless.seal("r")
        (folder / "signing.key").unlink()
        (folder / "checkpoint").write_text("torn")
        with refused("malformed_checkpoint") as caught:
            keyless.checkpoint()
        assert str(folder / "checkpoint") in str(caught.value)


# Root may write anywhere, so the reader first loads all its code and then gives that right up.
READER = """
import io, json, os, shutil, sys, tempfile
from evidence_ledger import Ledger, LedgerError

def read(folder):
    with Ledger(folder) as ledger:
        ledger.export(io.BytesIO())
        return [ledger.report("r")["agreements"], ledger.checkpoint()]

read(sys.argv[1])
with tempfile.TemporaryDirectory() as copy:
    shutil.copytree(sys.argv[1], copy, dirs_exist_ok=True)
    for name in os.listdir(copy):
        os.chmod(f"{copy}/{name}", 0o400 if name == "signing.key" else 0o444)
    os.chmod(copy, 0o555)
    if os.fork() == 0:
        if os.getuid() == 0:
            os.setuid(65534)
        try:
            Ledger(copy).close("r")
        except LedgerError as error:
            print(json.dumps([*read(copy), error.code, sorted(os.listdir(copy))]), flush=True)
        os._exit(0)
    os.wait()
"""


def test_a_read_only_copy_opens_and_exports_and_refuses_writes_clearly(ledger):
    ledger.respond("r", plan(ledger)[0], b"even")
    finish(ledger)
    command = [sys.executable, "-c", READER, copy_of(ledger, "copy")]
    names = ["checkpoint", "ledger.db", "lock", "signing.key"]
    printed = subprocess.check_output(command, timeout=300)
    assert json.loads(printed) == [1, ledger.checkpoint(), "storage_failed", names]
