"""The same commands through a real server."""

import json
import re
from dataclasses import replace

import pytest

from evidence_ledger import Ledger
from tests.servers import running

INPUT = {"z": 1.0, "a": [10**20, 1e21, "é\u2028"]}
CASES = [{"id": n, "input": [n, INPUT], "reference": "deny", "group": n // 2} for n in range(6)]
VARYING = r"\bt?[0-9a-f]{16,}\b|\blocal\b|\d{4}-\d\d-\d\d(T[\d:.]+Z| [\d:]+ UTC)?"


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "ledger"
    with Ledger.create(folder) as ledger, running(folder, "--quiet") as server:
        yield ledger, folder, server.url


@pytest.fixture
def holder(desk, served):
    """A desk with a token of some role."""
    ledger, _, url = served

    def of(role, run=None):
        token = ledger.create_token(role, run=run)["token"]
        return replace(desk, ledger=ledger, place=["--url", url, "--token", token])

    return of


def story(desk, name):
    """What every command prints, without the ids, times and places that must differ."""
    trials = desk.plan("--output", name, suite=desk.suite(cases=CASES))
    for case, body in (("0", b"deny"), ("1", b"permit"), ("2", b"\xff")):
        desk.write(f"{name}/responses/{trials[case]}.txt", body)
    rows = [{"trial": trials["3"], "text": "deny"}, {"trial": trials["4"], "failure": "timeout"}]
    desk.lines("more.jsonl", rows)
    desk.lines("late.jsonl", [{"trial": trials["5"], "text": "deny"}])
    desk.plan(run="sibling", suite="suite")
    lines = [
        f"import r {name} --manual",
        "import r more.jsonl --receipts receipts.jsonl",
        f"import r {name} more.jsonl --json",
        "import r suite/cases.jsonl",
        "report r",
        "score r",
        "seal r",
        "import r late.jsonl",
        "abandon sibling --reason unused",
        f"score r --output {name}-report",
        f"annotate r --trial {trials['1']} --text misread",
        "close r",
        f"redact r --trial {trials['2']} --reason private",
        "retract r --reason mislabelled",
        "report r",
        "runs",
        "log --run r",
    ]
    ran = [desk(*line.split(), code=None) for line in lines]
    assert [each.code for each in ran] == [0, 0, 0, 1, 0, 2, 0, 2, *[0] * 9]
    assert desk.snapshot(f"{name}-report/responses") == {
        **desk.snapshot(f"{name}/responses"),
        f"{trials['3']}.txt": b"deny",
    }
    told = [each.out + (each.err if each.code else "") for each in ran]
    told[-1] = " ".join(sorted(line.split()[2] for line in ran[-1].out.splitlines()))
    return [re.sub(VARYING + r"|(?<=event )\d+", "_", text).split() for text in told]


def test_a_folder_and_a_server_tell_the_same_story(desk, tmp_path):
    with Ledger.create("remote") as remote, running(tmp_path / "remote", "--quiet") as server:
        place = ["--url", server.url, "--token", remote.create_token("operator")["token"]]
        desk.ledger.create_token("operator")
        here = story(desk, "here")
        there = story(replace(desk, ledger=remote, place=place), "there")
    assert here == there


def test_a_collector_gets_the_operators_folder_and_can_import_it(holder, served):
    operator = holder("operator")
    local = replace(operator, place=["--ledger", served[1]])
    trials = local.plan("--output", "ours", run="files", suite=local.suite(cases=CASES))
    collector = holder("collector", "files")
    collector("trials", "files", "--output", "theirs")
    assert collector.snapshot("theirs") == collector.snapshot("ours")
    assert '"case"' not in collector("trials", "files", "--json").out
    collector.write(f"ours/responses/{trials['0']}.txt", "deny")
    ran = collector("import", "files", "ours")
    assert "1 valid" in ran.out
    assert collector.place[-1] not in ran.err
    collector.write("ours/responses/.DS_Store", "")
    collector("import", "files", "ours", code=2)
    assert len(operator.events("submission.rejected", "files")) == 1
    operator.score("files")
    for refused in (["report", "files"], ["close", "files"], ["log"]):
        assert collector(*refused, code=2).out == ""
    assert "%" not in collector("runs").out


def test_a_collectors_failures_count_once_although_it_cannot_read_the_log(holder):
    operator = holder("operator")
    trials = operator.plan(run="failures", suite=operator.suite("small"))
    operator.ledger.fail_attempt("failures", trials["1"], "capture_failure")
    causes = [("1", "timeout"), ("2", "timeout"), ("2", "provider_error")]
    rows = [{"trial": trials[case], "failure": cause} for case, cause in causes]
    collector = holder("collector", "failures")
    for _ in range(2):
        collector("import", "failures", collector.lines("failures.jsonl", rows))
    recorded = [event["data"] for event in operator.events("trial.failed", "failures")]
    assert [(data["trial"], data["cause"]) for data in recorded[1:]] == [
        (trials[case], cause) for case, cause in causes
    ]


def test_the_environment_can_name_the_server(holder, monkeypatch):
    reader = holder("reader")
    monkeypatch.setenv("EVIDENCE_LEDGER_URL", reader.place[1])
    monkeypatch.setenv("EVIDENCE_LEDGER_TOKEN", reader.place[3])
    assert reader.cli("runs", "--json").json == json.loads(json.dumps(reader.ledger.runs()))
    assert "token" in reader.cli("runs", "--token", "elt_wrong", code=2).err
    assert "--ledger DIR" in reader.cli("rebuild", code=1).err
