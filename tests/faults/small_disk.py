"""Run by test_disk.py, with a small file system of its own at the path that it is given."""

import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from evidence_ledger import Ledger
from evidence_ledger.api.client.remote import Client
from tests.faults.kit import Scene
from tests.servers import running
from tests.service.kit import refused

mount = Path(sys.argv[1])
scene = Scene(mount)
with running(scene.folder, "--quiet") as server, Client(server.url, scene.token) as client:
    scene.respond(client)
    with suppress(OSError), (mount / "filler").open("wb", buffering=0) as filler:
        for _ in range(2048):
            filler.write(bytes(4096))
    with refused("storage_failed") as caught:
        for trial in scene.unanswered[:100]:
            scene.respond(client, trial)
    assert "full" in str(caught.value)
    assert client.run("r")["status_counts"]["valid"] == len(scene.receipts)
    (mount / "filler").unlink()
    assert not scene.respond(client, trial)["duplicate"]
scene.verify()

subprocess.run(["mount", "-o", "remount,ro", mount], check=True)
with Ledger(scene.folder) as ledger:
    assert ledger.run("r")["status_counts"]["valid"] == len(scene.receipts)
    with refused("storage_failed"):
        scene.respond(ledger)
    subprocess.run(["mount", "-o", "remount,rw", mount], check=True)
    scene.respond(ledger)
    assert ledger.run("r")["status_counts"]["valid"] == len(scene.receipts)
scene.verify()
