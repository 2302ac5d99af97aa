"""The manual's code for collecting, run as it is printed."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from evidence_ledger.api.collect import Question
from tests import needs
from tests.servers import running

DOCS = Path(__file__).parents[3] / "docs"
GUIDE = "".join(
    (DOCS / name).read_text("utf-8") for name in ("guides/collect.md", "reference/providers.md")
)


def block(language, holding):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", GUIDE, re.DOTALL | re.MULTILINE)
    return next(each for each in blocks if holding in each)


@pytest.fixture
def run_against_a_server(bench):
    """Runs a program with a collector's token, and gives what it recorded for each input."""

    def run(*command):
        trials = bench.plan("pilot", ["permit", "deny", "a=b&c é\n"])
        token = bench.ledger.create_token("collector", run="pilot")["token"]
        with running(bench.folder) as server:
            place = {"EVIDENCE_LEDGER_URL": server.url, "EVIDENCE_LEDGER_TOKEN": token}
            subprocess.run(command, cwd=bench.root, env=os.environ | place, check=True, timeout=300)
        responses = [stored["response"].decode() for stored in bench.stored("pilot")]
        assert responses == [trial["input"] for trial in trials]
        report = bench.report("pilot")
        assert report["status_counts"] == {"valid": 2, "invalid": 1, "missing": 0}
        assert report["provenance"]["without_attempt"] == 0

    return run


def test_the_python_collector_has_ten_lines_and_works(bench, run_against_a_server):
    code = block("python", "import Client")
    assert code.count("\n") <= 10
    (bench.root / "my_model.py").write_text("def ask(prompt, input): return prompt and input\n")
    run_against_a_server(sys.executable, "-c", code)


def test_the_curl_collector_works(bench, run_against_a_server):
    needs.program("curl")
    needs.program("jq")
    (bench.root / "my-model").write_text("#!/bin/sh\njq -j .input\n")
    (bench.root / "my-model").chmod(0o755)
    run_against_a_server("sh", "-c", block("console", "curl -sS"))
    assert "3 of 3 receipts" in bench.verify("--receipts", bench.root / "receipts.jsonl").out


@pytest.mark.parametrize("holding", ["verify", "--init"])
def test_the_commands_give_a_report(cli, vendor, starter_folder, tmp_path, monkeypatch, holding):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", vendor.url)
    words = {"my-suite": starter_folder, "http://127.0.0.1:8000/v1": vendor.url}
    shown = ""
    for line in block("console", holding).splitlines():
        shown += cli(*(words.get(word, word) for word in shlex.split(line)[1:])).out
        words.setdefault("VKEY", re.search(r"\S+\+[0-9a-f]{8}\+\S+", shown)[0])
    assert len(vendor.seen) == 60
    assert ("Report recomputed" if holding == "verify" else "(scored)") in shown


def test_the_example_provider_works():
    names = {}
    exec(block("python", "class Shout"), names)
    provider = names["Shout"]({})
    request = provider.request(Question([{"role": "user", "content": "deny"}]))
    assert provider.send(request, 1).response == b"DENY"
