"""The real Inspect package. Of four sums its mock model gets the second wrong."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from evidence_ledger import Ledger
from tests.api.importers.made_up import content, events, named, notes, responses, verify
from tests.needs import package
from tests.servers import running


@pytest.fixture(scope="module")
def after(tmp_path_factory, starter):
    package("inspect_ai")
    home = tmp_path_factory.mktemp("inspect")
    with Ledger.create(home / "ledger") as ledger:
        ledger.plan(ledger.register(starter)["id"], "taken", "someone")
        token = ledger.create_token("operator")
        own = {k: v for k, v in os.environ.items() if not k.startswith(("EVIDENCE_", "INSPECT_"))}
        own |= {"XDG_DATA_HOME": str(home), "XDG_CACHE_HOME": str(home), "INSPECT_DISPLAY": "none"}
        script = Path(__file__).with_name("inspect_scenarios.py")
        with running(home / "ledger") as server:
            command = [sys.executable, script, server.url, token["token"], token["id"]]
            done = subprocess.run(
                command, cwd=home, env=own, capture_output=True, text=True, timeout=900
            )
        assert done.returncode == 0, done.stderr
        seen = json.loads((home / "seen.json").read_text())
        yield SimpleNamespace(ledger=ledger, home=home, seen=seen, said=done.stderr)


def log_of(after, run):
    return max((after.home / "logs" / run).glob("*_sums_*"))


def runs(after, prefix):
    return [each["run"] for each in after.ledger.runs()["runs"] if each["run"].startswith(prefix)]


def test_without_a_run_name_the_hook_loads_nothing_of_the_ledger(after):
    assert after.seen[""] == {"error": None, "calls": 8}
    hook = ["evidence_ledger.api", "evidence_ledger.api.importers"]
    assert after.seen["imported"] == [*hook, "evidence_ledger.api.importers.inspect_hook"]


def test_the_plan_and_the_attempt_are_recorded_before_the_first_sample_runs(after):
    assert after.seen["log so far"][:2] == ["plan.frozen", "trial.started"]
    assert "response.received" not in after.seen["log so far"]
    assert after.ledger.run("live")["retrospective"] is False


def test_epochs_errors_and_retries_are_all_accounted_for(after):
    report = after.ledger.report("live")
    assert after.seen["live"] == {"error": None, "calls": 12}
    assert (report["planned_trials"], report["agreements"]) == (8, 4)
    assert named(report, "errored") == [("q4", 1), ("q4", 2)]
    assert report["retries"] == {
        "attempts": 12,
        "failures": {"provider_error": 6},
        "retried_trials": 4,
    }
    assert report["provenance"]["without_attempt"] == 0
    assert responses(after.ledger, report) == {"q1": b"2", "q2": b"5", "q3": b"6"}
    received = events(after.ledger, "live", "response.received")[0]
    assert (
        json.loads(content(after.ledger, received, "sample"))["messages"][1]["role"] == "assistant"
    )


def test_inspects_headline_is_shown_beside_the_planned_figure(after):
    headline = after.ledger.report("live")["harness_result"]["headline"]
    assert headline == {"name": "match/accuracy", "value": 0.666667}
    assert "0.666667 (match/accuracy)\n  Agreement over planned trials: 0.5 (4 of 8)" in after.said


@pytest.mark.parametrize("run", ["live", "remote", "shuffled"])
def test_a_live_run_and_its_adopted_log_agree_trial_by_trial(after, adopt, run):
    live, adopted = after.ledger.report(run), adopt(log_of(after, run))
    keys = "case", "repetition", "status", "cause", "score", "agrees", "retried"
    assert [[t[k] for k in keys] for t in live["trials"]] == [
        [t[k] for k in keys] for t in adopted["trials"]
    ]
    assert live["suite"]["version"] == adopted["suite"]["version"]


def test_each_task_and_model_has_a_run_of_its_own_within_the_limit(after):
    assert runs(after, "pair") == ["pair-sums", "pair-judged"]
    assert sorted(runs(after, "models")) == ["models-sums-a", "models-sums-b"]
    sums, judged = map(after.ledger.report, runs(after, "pair"))
    assert (sums["planned_trials"], sums["agreements"]) == (3, 2)
    assert [trial["score"] for trial in judged["trials"]] == [1.0, 0.5, None]
    assert judged["harness_result"]["headline"] == {"name": "judge.tone/mean", "value": 0.75}


def test_tasks_that_cannot_be_told_apart_are_planned_by_their_ids_alone(after):
    def first_input(run):
        return after.ledger.trials(run)["trials"][0]["input"]

    assert first_input("models-sums-a") == "Double 1"
    one, other = runs(after, "twins")
    stand_in = {"harness": "inspect", "task": "twin", "sample": "q1"}
    assert first_input(one) == first_input(other) == stand_in
    assert "fixes only the samples' ids" in notes(after.ledger.report(one))


def test_inspects_command_says_why_nothing_was_recorded_without_a_traceback(tmp_path):
    package("inspect_ai")
    (tmp_path / "quiz.py").write_text(
        "from inspect_ai import Task, task\n\n@task\ndef quiz():\n    return Task()\n"
    )
    own = {"XDG_DATA_HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    own |= {"EVIDENCE_LEDGER_RUN": "run", "EVIDENCE_LEDGER_DIR": "[bold]nowhere"}
    command = [sys.executable, "-m", "inspect_ai", "eval", "quiz.py", "--model", "mockllm/model"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | own, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "nothing was evaluated" in done.stderr
    assert "[bold]nowhere" in done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_the_score_and_the_pass_mark_come_from_the_environment(after):
    report = after.ledger.report("marked")
    assert (report["agreements"], report["score_range"]) == (2, [7.0, 7.0])


def test_a_fresh_json_log_with_reducers_and_a_dict_score_is_adopted(after, adopt):
    report = adopt(log_of(after, "off"))
    assert report["harness_result"]["headline"] == {"name": "judge.tone/mean (mean)", "value": 0.75}
    assert (report["planned_trials"], len(report["unscored"]), report["agreements"]) == (8, 4, 2)


def test_a_retried_task_is_a_sibling_and_takes_no_sample_older_than_its_plan(after):
    first, second = map(after.ledger.report, runs(after, "set"))
    assert (first["harness_result"]["status"], named(first, "errored")[0]) == ("error", ("q3", 1))
    assert (second["run"], named(second, "absent")) == ("set-2", [("q1", 1), ("q2", 1)])
    assert "reused 2 samples" in notes(second)
    assert "set" in [each["run"] for each in second["context"]["siblings"]]


def test_a_cancelled_evaluation_is_scored_with_the_rest_missing(after):
    report = after.ledger.report("cancelled")
    assert report["errored"] == [{"case": "q3", "repetition": 1, "cause": "interrupted"}]
    assert (named(report, "absent"), report["agreements"]) == ([("q4", 1)], 1)
    assert report["harness_result"]["status"] == "cancelled"


@pytest.mark.parametrize(
    ("run", "reason"), [("taken", "exists"), ("nowhere", "nowhere"), ("mistyped", "mtach")]
)
def test_without_a_plan_no_sample_runs_and_the_evaluation_fails(after, run, reason):
    assert after.seen[run]["calls"] == 0
    assert after.seen[run]["error"].startswith("NotRecorded: evidence-ledger")
    assert reason in after.seen[run]["error"]


def test_losing_the_ledger_stops_the_evaluation_and_leaves_the_run_open(after, adopt):
    assert after.seen["revoked"]["calls"] == 2
    assert "not wholly recorded" in after.seen["revoked"]["error"]
    assert 'run "revoked" is NOT complete' in after.seen["revoked"]["error"]
    view = after.ledger.run("revoked")
    assert (view["state"], view["status_counts"]["valid"]) == ("open", 1)
    assert adopt(log_of(after, "revoked"))["status_counts"]["valid"] == 2


def test_the_outcome_is_written_under_the_full_screen_display_too(after):
    assert 'run "screen" is scored' in after.seen["on screen"]


def test_the_ledger_verifies(after, cli, tmp_path):
    verify(cli, after.ledger, after.home / "ledger", tmp_path)


def test_two_turns_and_a_number_come_out_alike_live_and_adopted(after, cli):
    log, folder = log_of(after, "twice"), after.home / "ledger"
    cli("adopt", log, "--run", "twice-adopted", "--score", "judge.length", "--ledger", folder)
    for run in ("twice", "twice-adopted"):
        report = after.ledger.report(run)
        asked = after.ledger.trial(run, report["trials"][0]["trial"])["input"]["messages"]
        assert [each["content"] for each in asked] == ["Double 1", "2", "Double 2"]
        assert (responses(after.ledger, report), report["value"]) == ({"q1": b"5"}, 7)
        (received,) = events(after.ledger, run, "response.received")
        call = json.loads(content(after.ledger, received, "call"))
        assert call["tokens"] == {"input": 2, "output": 2}
