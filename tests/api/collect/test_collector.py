"""The order, pace and accounting of a collection."""

import json
import os
import pty
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

import pytest

from evidence_ledger.api.cli import collect
from evidence_ledger.api.collect.questions import question
from evidence_ledger.protocols import registry
from evidence_ledger.records.events import later
from tests.api.collect.vendors import completion, error
from tests.api.collect.waiting import PATIENCE, until
from tests.servers import running


def test_trials_are_asked_in_the_plan_s_order_each_after_its_attempt_is_recorded(bench, vendor):
    trials, attempts = bench.plan(cases=6), []
    vendor.usual = lambda seen: attempts.append(len(bench.events("trial.started")))
    bench.ask(vendor)
    assert [seen.text for seen in vendor.seen] == [trial["input"] for trial in trials]
    assert attempts == [1, 2, 3, 4, 5, 6]
    assert bench.report()["provenance"]["without_attempt"] == 0


def test_several_runs_take_turns_each_under_its_own_settings(bench, vendor):
    for run, cases in [("a", 2), ("b", 4)]:
        bench.plan(run, cases, settings={"provider": "openai", "model": run})
    ran = bench.collect("a", "b", "a", "--base-url", vendor.url, "--score", "--json")
    assert [seen.body["model"] for seen in vendor.seen] == list("ababbb")
    assert all(seen.text.startswith(seen.body["model"]) for seen in vendor.seen)
    assert [(r["state"], r["report"]["agreements"]) for r in ran.json["runs"]] == [
        ("scored", 2),
        ("scored", 4),
    ]


def test_as_many_calls_as_asked_for_are_under_way_and_no_more(bench, vendor):
    together, claimed = threading.Barrier(3), []

    def wait_for_the_others(seen):
        together.wait(PATIENCE)
        claimed.append(sum(trial["state"] == "claimed" for trial in bench.trials()))

    vendor.usual = wait_for_the_others
    bench.plan(cases=9, max_attempts=1)
    bench.ask(vendor, "--concurrency", 3)
    assert max(claimed) == 3
    assert bench.report()["status_counts"]["valid"] == 9


def test_a_rate_spaces_the_calls(bench, vendor):
    bench.plan(cases=4)
    bench.ask(vendor, "--rate", 600, "--concurrency", 4)
    times = [datetime.fromisoformat(event["time"]) for event in bench.events("trial.started")]
    assert all((later - sooner).total_seconds() >= 0.099 for sooner, later in pairwise(times))


def test_an_unfinished_collection_exits_3_and_is_not_sealed(bench, vendor):
    bench.plan(cases=5)
    ran = bench.ask(vendor, "--limit", 2, "--concurrency", 4, "--score", "--json", code=3)
    (summary,) = ran.json["runs"]
    assert (summary["finished"], summary["left"], summary["recorded"]) == (False, 3, 2)
    assert ran.json["stopped"] == "--limit 2 was reached"
    assert bench.ledger.run("r")["state"] == "open"
    bench.ask(vendor, "--limit", 3)
    bench.ask(vendor)
    assert len(vendor.seen) == 5


def test_the_receipts_are_saved_as_verify_reads_them(bench, vendor):
    bench.plan(cases=3)
    receipts = bench.root / "receipts.jsonl"
    bench.ask(vendor, "--receipts", receipts, "--score")
    saved = [json.loads(line) for line in receipts.read_text().splitlines()]
    assert [r["hash"] for r in saved] == [e["hash"] for e in bench.events("response.received")]
    assert "3 of 3 receipts" in bench.verify("--receipts", receipts).out
    assert bench.spooled() == []


def test_receipts_are_not_added_to_a_file_of_something_else(bench, vendor):
    bench.plan()
    cases = bench.root / "suite-r" / "cases.jsonl"
    before = cases.read_bytes()
    assert "other than a file of receipts" in bench.ask(vendor, "--receipts", cases, code=1).err
    assert cases.read_bytes() == before


def test_a_sealed_run_is_refused_but_its_scoring_can_be_finished(bench, vendor):
    bench.plan()
    bench.ask(vendor)
    bench.ledger.seal("r")
    assert 'Run "r" is sealed' in bench.ask(vendor, code=2).err
    assert "1 of 1" in bench.ask(vendor, "--score").out
    assert len(vendor.seen) == 1


def test_a_response_that_comes_after_the_seal_is_kept_and_reported(bench, vendor):
    vendor.script.append(lambda seen: bench.ledger.seal("r") and completion("late"))
    bench.plan(cases=3)
    ran = bench.ask(vendor, "--json", code=2)
    (kept,) = ran.json["runs"][0]["kept"]
    with open(kept) as file:
        assert json.load(file)["text"] == "late"
    assert kept in ran.err
    assert "was sealed while it was being collected" in ran.err
    assert (len(vendor.seen), bench.ledger.run("r")["rejections"]) == (1, 1)


def test_a_claim_that_lapses_is_taken_over(bench, vendor):
    (trial,) = bench.plan(timeout_seconds=2, max_attempts=9)
    bench.ledger.start_attempt("r", trial["trial"], worker="0" * 8)
    bench.ask(vendor)
    first, second = bench.events("trial.started")[:2]
    assert second["time"] >= later(first["time"], 2)
    assert bench.causes()[0] == "interrupted"


def test_a_trial_that_another_collector_holds_is_waited_for_not_asked(bench, vendor):
    held, free = bench.plan(cases=2)
    bench.ledger.start_attempt("r", held["trial"], worker="0" * 8)
    collector = bench.spawn("r", *bench.flags(vendor), "--ledger", bench.folder, "--score")
    until(lambda: "another collector has claimed" in collector.log.read_text())
    bench.ledger.respond("r", held["trial"], b"deny")
    assert collector.wait(PATIENCE) == 0
    assert [seen.text for seen in vendor.seen] == [free["input"]]
    assert bench.ledger.run("r")["state"] == "scored"


def test_a_collector_s_token_is_enough_but_does_not_score(bench, vendor, starter):
    bench.plan(cases=3)
    bench.ledger.plan(bench.ledger.register(starter)["id"], "control", "control")
    vendor.script.append(error(500))
    with running(bench.folder) as server:

        def collect(run, *flags, code=0):
            token = bench.ledger.create_token("collector", run=run)["token"]
            return bench.cli(
                "collect", run, "--url", server.url, "--token", token, *flags, code=code
            )

        assert "operator's token" in collect("r", *bench.flags(vendor), "--score", code=2).err
        assert vendor.seen == []
        collect("r", *bench.flags(vendor))
        collect("control", "--provider", "constant:hold", "--concurrency", 4)
    assert bench.stored()[0].keys() == {"response", "request", "reply", "call"}
    assert bench.report()["status_counts"]["valid"] == 3
    assert bench.report("control")["agreements"] == 20


def test_a_review_s_candidate_sees_the_packet_alone():
    given = {"packet": "The packet.", "items": ["private to the scorer"]}
    assert question(registry.require("review"), "", {}, given).messages == [
        {"role": "user", "content": "The packet."}
    ]
    assert "items" in question(registry.require("decision"), "", {}, given).messages[0]["content"]


def test_progress_without_a_terminal_is_plain_lines(bench, vendor, monkeypatch):
    monkeypatch.setattr(collect, "LINE_SECONDS", 0)
    vendor.script.append(completion("?"))
    bench.plan(cases=2)
    shown = bench.ask(vendor).err
    assert "r: 1/2  0 valid, 1 invalid, 0 missing  0:" in shown
    assert "\x1b" not in shown


def test_a_terminal_shows_a_bar_with_counts_and_time_left(bench, vendor):
    vendor.script.extend([None, vendor.held()])
    bench.plan(cases=2)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "evidence_ledger.api.cli", "collect", "r"]
    command += [*bench.flags(vendor), "--ledger", bench.folder]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LANG": "C.UTF-8"}
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
                if b" left" in shown:
                    vendor.released.set()
    assert process.returncode == 0
    assert "━" in shown.decode()
    assert b"1/2  1 valid, 0 invalid, 0 missing  0:" in shown


_PLUGIN = """
from evidence_ledger.api.collect import Failure, Provider, Reply

class Echo(Provider):
    def request(self, question):
        return {"body": {"messages": question.messages}}

    def send(self, request, timeout):
        if self.settings.get("fault") == "bug":
            raise KeyError("hush")
        if self.settings.get("fault") == "failure":
            raise Failure("no such cause", "out of paper", fatal=True)
        return Reply(request["body"]["messages"][-1]["content"].encode(), reported_model="echo-1")
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """A distribution with a provider, laid out as an installer leaves it."""
    record = tmp_path / "site" / "echo_provider-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: echo-provider\nVersion: 1.0\n")
    (record / "entry_points.txt").write_text(
        "[evidence_ledger.providers]\n"
        "echo = echo_provider:Echo\nopenai = echo_provider:Echo\n"
        "absent = no_such_module:Echo\nstranger = json:loads\n"
    )
    (record.parent / "echo_provider.py").write_text(_PLUGIN)
    monkeypatch.syspath_prepend(record.parent)


@pytest.mark.usefixtures("installed")
class TestInstalledProviders:
    def test_one_is_found_by_its_entry_point(self, bench):
        bench.plan(cases=["deny"])
        bench.collect("r", "--provider", "echo")
        report = bench.report()
        assert report["trials"][0]["decision"] == "deny"
        assert report["provenance"]["reported_models"] == {"echo-1": 1}

    def test_none_can_take_a_built_in_name(self, bench, vendor):
        bench.plan()
        bench.ask(vendor)
        assert len(vendor.seen) == 1

    @pytest.mark.parametrize(("name", "said"), [("absent", "be loaded"), ("stranger", "subclass")])
    def test_a_broken_one_is_named(self, bench, name, said):
        bench.plan()
        assert said in bench.collect("r", "--provider", name, code=1).err

    @pytest.mark.parametrize(
        ("fault", "cause", "said"),
        [("bug", "capture_failure", "KeyError"), ("failure", "provider_error", "out of paper")],
    )
    def test_a_fault_in_one_is_recorded_and_stops_the_collector(self, bench, fault, cause, said):
        bench.plan(cases=3)
        ran = bench.collect("r", "--provider", "echo", "--setting", f"fault={fault}", code=3)
        assert said in ran.err
        assert bench.causes() == [cause]
        assert b"hush" not in bench.everything_written()
