"""The server, commands, a backup and an export, all on one folder at once."""

import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from evidence_ledger import Ledger
from evidence_ledger.api.client.remote import Client
from tests.faults.kit import Scene, body_for
from tests.servers import PATIENCE, running


class SlowFile(io.BytesIO):
    """Holds an export, and so its view of the ledger, open for as long as the test likes."""

    def __init__(self):
        super().__init__()
        self.begun, self.may_go_on = threading.Event(), threading.Event()

    def write(self, content):
        self.begun.set()
        assert self.may_go_on.wait(5 * PATIENCE)
        return super().write(content)


def test_every_writer_is_heard_and_every_copy_verifies(tmp_path, cli_process):
    scene = Scene(tmp_path, trials=1500)
    here = ["--ledger", scene.folder]
    commands = [["backup", tmp_path / "copy"], ["export", tmp_path / "during.zip"]]
    commands.append(["token", "create", "--role", "reader"])
    for number in range(3):
        trials = [scene.unanswered.pop() for _ in range(100)]
        rows = [{"trial": trial, "text": body_for(trial).decode()} for trial in trials]
        (file := tmp_path / f"{number}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        commands.append(["import", "r", file])
    slow, done = SlowFile(), threading.Event()

    def collect(client):
        while not done.is_set() and len(scene.unanswered) > 10:
            scene.respond(client)
            time.sleep(0.02)

    with (
        running(scene.folder, "--quiet") as server,
        Client(server.url, scene.token) as client,
        Ledger(scene.folder) as ledger,
        ThreadPoolExecutor(12) as pool,
    ):
        earlier = [scene.respond(client) for _ in range(3)]
        try:
            export = pool.submit(ledger.export, slow)
            assert slow.begun.wait(PATIENCE)
            collectors = [pool.submit(collect, client) for _ in range(2)]
            list(pool.map(lambda command: cli_process(*command, *here), commands))
            scene.respond(client)
            assert not export.done()
        finally:
            done.set()
            slow.may_go_on.set()
        for each in (export, *collectors):
            each.result()
        assert client.run("r")["status_counts"]["valid"] == len(scene.receipts) + 300
        assert [entry for entry in server.log() if entry["level"] != "info"] == []
    scene.verify()

    scene.receipts = earlier
    (tmp_path / "slow.zip").write_bytes(slow.getvalue())
    scene.verify(tmp_path / "slow.zip")
    scene.verify(tmp_path / "during.zip")
    scene.verify("--ledger", tmp_path / "copy")
