import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from evidence_ledger import read_suite
from evidence_ledger.api.collect import pacing
from evidence_ledger.records.interface import every
from tests.api.collect.vendors import serving

PROMPT = "Answer permit or deny.\n"


@pytest.fixture(autouse=True)
def _private_spool_and_short_pauses(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(pacing, "FIRST_PAUSE", 0.002)


@pytest.fixture
def vendor():
    with serving() as server:
        yield server


class Bench:
    """A ledger with small runs, and ways to collect and inspect them."""

    prompt = PROMPT

    def __init__(self, tmp_path, ledger, cli, stack):
        self.ledger, self.cli, self._stack = ledger, cli, stack
        self.root = tmp_path
        self.folder = tmp_path / "ledger"
        self.spool = tmp_path / "state" / "evidence-ledger"

    def plan(self, run="r", cases=1, intake=None, schema=None, labels=("permit", "deny"), **terms):
        """`cases` is their number or their inputs. Each one's reference is the first label."""
        inputs = [f"{run} case {n}" for n in range(cases)] if isinstance(cases, int) else cases
        suite = self.root / f"suite-{run}"
        suite.mkdir()
        manifest = {"name": run, "version": "1", "protocol": "decision", "labels": labels}
        (suite / "suite.json").write_text(
            json.dumps(manifest | {"intake": intake or {"strip": True}})
        )
        (suite / "prompt.md").write_text(PROMPT)
        if schema:
            (suite / "response.schema.json").write_text(json.dumps(schema))
        rows = [{"id": f"c{n}", "input": i, "reference": labels[0]} for n, i in enumerate(inputs)]
        (suite / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.ledger.plan(self.ledger.register(read_suite(suite))["id"], run, "candidate", **terms)
        return self.trials(run)

    def trials(self, run="r"):
        return list(every("trials", self.ledger.trials, run))

    def collect(self, *arguments, code=0):
        return self.cli("collect", *arguments, "--ledger", self.folder, code=code)

    def ask(self, vendor, *arguments, provider="openai", code=0):
        return self.collect("r", *self.flags(vendor, provider), *arguments, code=code)

    def flags(self, vendor, provider="openai"):
        return ["--provider", provider, "--model", "m", "--base-url", vendor.url]

    def spawn(self, *arguments, command="collect"):
        """A collector in a process of its own. Its stderr goes to the file `process.log`."""
        words = [sys.executable, "-m", "evidence_ledger.api.cli", command, *map(str, arguments)]
        log = self.root / f"collector-{len(list(self.root.glob('collector-*')))}.log"
        with log.open("wb") as stderr:
            process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=stderr)
        process.log = log
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def report(self, run="r"):
        self.ledger.seal(run)
        return self.ledger.score(run)

    def events(self, kind, run="r"):
        return [e for e in every("events", self.ledger.events, run=run) if e["type"] == kind]

    def content(self, event):
        """The event's blobs, by role."""
        return {
            role: b"".join(self.ledger.blob(each)[32:] for each in ids)
            for role, ids in event["blobs"].items()
        }

    def stored(self, run="r"):
        return [self.content(event) for event in self.events("response.received", run)]

    def causes(self, run="r"):
        return [event["data"]["cause"] for event in self.events("trial.failed", run)]

    def details(self):
        return [self.content(e).get("detail", b"").decode() for e in self.events("trial.failed")]

    def spooled(self):
        """The files that wait for their receipts."""
        return [p for p in self.spool.glob("*/*/t*.jsonl") if p.parent.name != "kept"]

    def receipts(self):
        (path,) = self.spool.glob("*/receipts.jsonl")
        return path

    def verify(self, *arguments):
        key = self.ledger.identity()["vkey"]
        return self.cli("verify", "--ledger", self.folder, "--key", key, *arguments)

    def everything_written(self):
        """All that the ledger and the spool hold."""
        events = list(every("events", self.ledger.events))
        blobs = [content for event in events for content in self.content(event).values()]
        files = [path.read_bytes() for path in self.spool.rglob("*") if path.is_file()]
        return b"".join([json.dumps(events).encode(), *blobs, *files])


@pytest.fixture
def bench(tmp_path, ledger, cli):
    with ExitStack() as stack:
        yield Bench(tmp_path, ledger, cli, stack)


@pytest.fixture
def review(bench):
    """Builds the review run "r" of two small runs."""

    def build(reviewer):
        suite = bench.ledger.run("new")["suite"]["id"]
        bench.ledger.plan(suite, "old", "older")
        for run, text in [("new", b"permit"), ("old", b"deny")]:
            for trial in bench.trials(run):
                bench.ledger.respond(run, trial["trial"], text)
            bench.ledger.seal(run)
        rubric = bench.root / "rubric.md"
        rubric.write_text("# Rubric\n\n## brief\n\nIt is brief.\n")
        flags = ["--rubric", rubric, "--run", "r", "--reviewer", reviewer, "--ledger", bench.folder]
        bench.cli("blind", "build", "new", "old", *flags)

    bench.plan("new", cases=["Migrate the table?"])
    return build
