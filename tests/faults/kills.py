"""Kills a server under load, again and again: python -m tests.faults.kills --kills 200"""

import argparse
import random
import signal
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from evidence_ledger import Ledger
from evidence_ledger.api.client.remote import Client
from evidence_ledger.records.errors import Unavailable
from evidence_ledger.records.runs import Submission
from tests.faults.kit import Scene, body_for
from tests.servers import PATIENCE, running

CLIENTS = 8
BATCH = 5
LONGEST_LOAD = 0.15
# Each kill is followed by a whole replay, so a ledger is not left to grow for ever.
KILLS_OF_A_LEDGER = 5


def kill_often(parent, kills, seed):
    """Raises at the first lost receipt or failed replay. Returns what happened, in counts."""
    dice, counts = random.Random(seed), Counter()
    for first in range(0, kills, KILLS_OF_A_LEDGER):
        scene = Scene(parent / str(first), trials=2000)
        cut_off = []
        for _ in range(min(KILLS_OF_A_LEDGER, kills - first)):
            with running(scene.folder, "--quiet") as server:
                with Client(server.url, scene.token, key=scene.vkey) as client:
                    _send_again(scene, client, cut_off, counts)
                cut_off = _load_and_kill(scene, server, dice.uniform(0, LONGEST_LOAD))
            counts["kills"] += 1
            counts["kills between a commit and its checkpoint"] += "covers" in scene.verify()
        with Ledger(scene.folder) as ledger:
            _send_again(scene, ledger, cut_off, counts)
            assert ledger.run("r")["status_counts"]["valid"] == len(scene.receipts)
        scene.verify()
        counts["receipts, all found"] += len(scene.receipts)
    return counts


def _send_again(scene, connection, trials, counts):
    for trial in trials:
        was_kept = scene.respond(connection, trial)["duplicate"]
        counts[f"responses cut off {'after' if was_kept else 'before'} their commit"] += 1


def _load_and_kill(scene, server, delay):
    """Returns the trials whose response was sent and got no receipt."""
    flowing, killed = threading.Event(), threading.Event()

    def collect(number):
        with Client(server.url, scene.token, key=scene.vkey) as client:
            while not killed.is_set() and len(scene.unanswered) > CLIENTS * BATCH:
                trials = [scene.unanswered.pop() for _ in range(1 if number else BATCH)]
                try:
                    _send(scene, client, trials)
                except Unavailable:
                    assert killed.is_set(), "a request failed while the server was up"
                    return trials
                flowing.set()
        return []

    with ThreadPoolExecutor(CLIENTS) as pool:
        collectors = [pool.submit(collect, number) for number in range(CLIENTS)]
        flowed = flowing.wait(PATIENCE)
        time.sleep(delay)
        killed.set()
        server.process.kill()
        assert server.process.wait(PATIENCE) == -signal.SIGKILL
    cut_off = [trial for each in collectors for trial in each.result()]
    assert flowed
    return cut_off


def _send(scene, client, trials):
    if len(trials) == 1:
        scene.respond(client, trials[0])
    else:
        reply = client.respond_many("r", [Submission(body_for(each), each) for each in trials])
        scene.receipts.extend([outcome["receipt"] for outcome in reply["outcomes"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = kill_often(Path(scratch), options.kills, options.seed)
    for what, count in sorted(found.items()):
        print(f"{count:7,}  {what}")
