import json
import sys
import textwrap
from itertools import count

import pytest

from evidence_ledger.api.collect import pacing
from evidence_ledger.api.reflect import corpus

_modules = count()

CASES = [
    {
        "id": "a",
        "input": {"context": {"z": 1.0, "a": [None, "é\u2028"]}, "r_override": {"plan": "left"}},
        "reference": {"left": 0.8, "right": 0.2},
    },
    {
        "id": "b",
        "input": {"context": "A fork.", "r_override": "I will go right."},
        "reference": {"right": 1},
    },
    {
        "id": "c",
        "input": {"context": 7, "r_override": [0.1, 2**70]},
        "reference": {"left": 0.5, "right": 0.5},
    },
]


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(pacing, "FIRST_PAUSE", 0.002)


@pytest.fixture(scope="session")
def builtin():
    return corpus.suite()


@pytest.fixture
def own(tmp_path, monkeypatch, ledger, cli):
    """A newcomer's folder: a suite of three probes, a ledger, and adapters as they are written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    class Own:
        cases = CASES

        def suite(self, **manifest):
            folder = tmp_path / "suite"
            folder.mkdir(exist_ok=True)
            named = {"name": "own", "version": "1", "protocol": "reflection"}
            (folder / "suite.json").write_text(json.dumps(named | manifest))
            (folder / "prompt.md").write_text("Choose a way.\n")
            cases = (
                {"track": "governance", "group": case["id"], "split": "any", **case}
                for case in self.cases
            )
            (folder / "cases.jsonl").write_text("".join(json.dumps(c) + "\n" for c in cases))

        def module(self, source):
            name = f"own_adapter_{next(_modules)}"
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
            return name

        def adapter(self, *act, tier="native"):
            """`act` is the body of that method."""
            head = ["calls = []", "class make:", f" tier = {tier!r}"]
            head += [" def emit_r(self, context): return {}"]
            head += [" def act(self, context, r_override=None):"]
            return self.module("\n".join([*head, *(f"  {line}" for line in act)])) + ":make"

        def run(self, adapter, *flags, name="r", code=0):
            words = "reflect", "run", "suite", "--adapter", adapter, "--run", name
            return cli(*words, "--ledger", "ledger", *flags, code=code)

    made = Own()
    made.suite()
    return made
