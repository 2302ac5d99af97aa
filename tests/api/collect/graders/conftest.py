import json

import pytest

from evidence_ledger.records.interface import every
from tests.needs import program
from tests.protocols.task.tasks import questions, scored, task


@pytest.fixture
def bubblewrap(tmp_path, monkeypatch):
    """A command that is killed leaves its scratch folders, so they go in the test's own."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return program("bwrap")


class Desk:
    """The run "r" of a task with one metric, "m", and ways to grade and inspect it."""

    def __init__(self, bench):
        self.bench, self.ledger = bench, bench.ledger

    def answered(self, metric, responses, references=None, files=None, **plan):
        manifest = {"files": files} if files else {}
        suite = task(references or ["x"] * len(responses), metric | {"name": "m"}, **manifest)
        scored(self.ledger, suite, responses, **plan)

    def programs(self, *sources, timeout=30):
        self.answered({"kind": "python", "program": "{{ response }}", "timeout": timeout}, sources)

    def grade(self, *flags, code=0):
        return self.bench.cli("grade", "r", *flags, "--ledger", self.bench.folder, code=code)

    @property
    def figures(self):
        return self.ledger.report("r")["metrics"]["m"]

    @property
    def scores(self):
        """In the suite's order."""
        records = sorted(self.ledger.report("r")["trials"], key=lambda record: record["case"])
        return [record["scores"] and record["scores"]["m"] for record in records]

    @property
    def outcomes(self):
        """In the suite's order."""
        events = self.bench.events("response.received", "r.m")
        kept = {event["data"]["trial"]: self.bench.content(event)["outcome"] for event in events}
        asked = sorted(questions(self.ledger, "r.m").items())
        return [json.loads(kept[trial["trial"]]) for _, trial in asked]

    @property
    def endings(self):
        return [outcome["ending"] for outcome in self.outcomes]

    @property
    def attempts(self):
        return sorted(trial["attempts"] for trial in every("trials", self.ledger.trials, "r.m"))

    @property
    def runs(self):
        return {run["run"]: run["state"] for run in self.ledger.runs()["runs"]}


@pytest.fixture
def desk(bench):
    return Desk(bench)
