"""`run`, and the judge that a plan freezes, against servers on loopback."""

import json
import signal
from pathlib import Path

import pytest

from evidence_ledger import Ledger, read_suite
from evidence_ledger.records.interface import every
from tests.api.collect.vendors import completion, error, serving
from tests.api.collect.waiting import PATIENCE, reserved_port, until
from tests.servers import running

NUMBER = {"name": "accuracy", "kind": "number"}
JUDGE = {"name": "quality", "kind": "judge", "prompt": "judge.md", "scale": [1, 5]}
CODE = {"name": "passes", "kind": "python", "program": "assert {{ answer }} == {{ reference }}"}
PNG = {"type": "image", "media_type": "image/png", "base64": "iVBORw0KGgo="}


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(vendor):
    """Answers 2 to everything, which is right for one case in four."""
    vendor.usual = lambda _: completion("2")
    return vendor


@pytest.fixture
def judge():
    with serving() as server:
        server.usual = lambda _: completion("4")
        yield server


def suite(*metrics, inputs=("a", "b", "c", "d"), **manifest):
    folder = Path("sums")
    folder.mkdir(exist_ok=True)
    head = {"name": "sums", "version": "1", "protocol": "task", "metrics": metrics or [NUMBER]}
    (folder / "suite.json").write_text(json.dumps(head | manifest))
    (folder / "judge.md").write_text("Rate {{ response }} for {{ input }}")
    rows = (
        {"id": f"c{n}", "input": each, "reference": n, "split": "ab"[n % 2]}
        for n, each in enumerate(inputs)
    )
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def at(server, prefix="--"):
    return [f"{prefix}provider", "openai", f"{prefix}model", "m", f"{prefix}base-url", server.url]


def events():
    with Ledger("evidence") as ledger:
        return list(every("events", ledger.events))


def test_one_command_gives_the_report_and_the_others_find_its_ledger(cli, model):
    ran = cli("run", suite(), *at(model))
    with Ledger("evidence") as ledger:
        key = ledger.identity()["vkey"]
    assert (ran.out + ran.err).count(key) == 1
    assert "evidence-ledger report sums-m\n" in ran.err
    assert cli("report", "sums-m", "--json").json["metrics"]["accuracy"]["value"] == 0.25
    cli("verify", "--key", key)
    assert Path("evidence/.gitignore").read_text() == "*\n"


def test_a_flag_or_a_variable_comes_before_the_default_ledger(cli, model, ledger, monkeypatch):
    cli("run", suite(), *at(model))
    assert cli("runs", "--json", "--ledger", "ledger").json["runs"] == []
    monkeypatch.setenv("EVIDENCE_LEDGER_DIR", "ledger")
    cli("run", suite(), *at(model), "--run", "there")
    assert [each["run"] for each in ledger.runs()["runs"]] == ["there"]


def test_the_report_has_the_tokens_that_the_vendor_counts_and_their_cost(cli, model):
    usage = {"prompt_tokens": 100, "completion_tokens": 50}
    usage["prompt_tokens_details"] = {"cached_tokens": 60}
    usage["completion_tokens_details"] = {"reasoning_tokens": 40}
    model.usual = lambda _: completion("2") | {"usage": usage}
    prices = ["--input-price", 1000, "--output-price", 10_000]
    used = cli("run", suite(), *at(model), *prices, "--json").json["context"]["usage"]
    assert (used["cached_tokens"]["total"], used["reasoning_tokens"]["total"]) == (240, 160)
    assert used["cost"] == pytest.approx(2.4)


def test_it_runs_and_resumes_through_a_ledger_s_server(cli, model, judge, ledger, tmp_path):
    token = ledger.create_token("operator")["token"]
    with running(tmp_path / "ledger") as server:
        words = [*at(model), *at(judge, "--judge-"), "--url", server.url, "--token", token]
        for _ in range(2):
            assert cli("run", suite(JUDGE), *words, "--json").json["value"] == 4
    assert (len(model.seen), len(judge.seen), Path("evidence").exists()) == (4, 4, False)


def test_a_decision_suite_runs_too(cli, starter_folder):
    report = cli("run", starter_folder, "--provider", "constant:hold", "--json").json
    assert (report["planned_trials"], report["agreements"]) == (60, 20)


def test_a_run_that_is_done_needs_no_server_and_stores_nothing(cli):
    with serving() as server:
        server.usual = lambda _: completion("2")
        words = ["run", suite(NUMBER, JUDGE), *at(server), *at(server, "--judge-"), "--json"]
        first, stored = cli(*words).json, events()
    assert cli(*words).json == first
    assert events() == stored


def test_the_judge_gets_its_own_address_and_settings(cli, model, judge):
    words = [*at(model), "--max-tokens", 9, *at(judge, "--judge-"), "--judge-setting", "seed=1"]
    report = cli("run", suite(JUDGE), *words, "--json").json
    assert report["metrics"]["quality"]["value"] == 4
    assert sorted(seen.text for seen in judge.seen) == [f"Rate 2 for {each}" for each in "abcd"]
    assert judge.seen[0].body.keys() == {"model", "messages", "seed"}
    assert len(model.seen) == 4


def test_a_judge_s_own_key_goes_only_to_the_judge(cli, model, judge, monkeypatch):
    for prefix, server in [("", model), ("JUDGE_", judge)]:
        monkeypatch.setenv(f"{prefix}OPENAI_API_KEY", f"{prefix}secret-word")
        monkeypatch.setenv(f"{prefix}OPENAI_BASE_URL", server.url)
    cli("run", suite(JUDGE | {"provider": "openai", "model": "j"}), *at(model)[:4])
    assert {seen.headers["authorization"] for seen in model.seen} == {"Bearer secret-word"}
    assert {seen.headers["authorization"] for seen in judge.seen} == {"Bearer JUDGE_secret-word"}


@pytest.mark.parametrize("stage", ["model", "judge"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_typed_again_it_resumes_and_asks_nothing_twice(bench, cli, model, judge, stage, number):
    held = {"model": model, "judge": judge}[stage]
    held.script += [held.usual, held.held(held.usual(None))]
    words = [suite(NUMBER, JUDGE), *at(model), *at(judge, "--judge-")]
    process = bench.spawn(*words, command="run")
    until(lambda: len(held.seen) == 2)
    process.send_signal(number)
    until(lambda: number == signal.SIGKILL or "Stopping" in process.log.read_text())
    held.released.set()
    assert process.wait(PATIENCE) == (130 if number == signal.SIGINT else -number)
    metrics = cli("run", *words, "--json").json["metrics"]
    assert (metrics["accuracy"]["value"], metrics["quality"]["value"]) == (0.25, 4)
    assert len(model.seen) + len(judge.seen) == 8 + (number == signal.SIGKILL)


def test_it_resumes_after_the_seal(cli, model):
    model.script.append(error(401))
    words = ["run", suite(), *at(model), "--json"]
    assert cli(*words, code=3).json["state"] == "open"
    cli("collect", "sums-m", "--trust-plan")
    cli("seal", "sums-m")
    assert cli(*words).json["value"] == 0.25


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (["--temperature", 1], "temperature unset, not 1.0"),
        (["--repetitions", 2], "repetitions 1, not 2"),
        (["--max-invalid", 0], "gate unset"),
        (["--split", "a"], "split unset"),
        (["--judge-setting", "seed=1"], "judge seed unset"),
    ],
)
def test_a_changed_option_never_resumes_the_run(cli, model, change, named):
    words = ["run", suite(JUDGE), *at(model), *at(model, "--judge-")]
    cli(*words)
    stored = events()
    refused = cli(*words, *change, "--run", "sums-m", code=2).err
    assert named in refused
    assert "another --run" in refused
    assert events() == stored
    for _ in range(2):
        assert cli(*words, *change, "--json").json["run"] == "sums-m-2"
    assert cli(*words, "--json").json["run"] == "sums-m"


def test_a_changed_suite_needs_a_new_version_and_then_gets_a_new_run(cli, model):
    cli("run", suite(), *at(model))
    assert "a new version" in cli("run", suite(inputs="abce"), *at(model), code=2).err
    changed = suite(inputs="abce", version="2")
    assert cli("run", changed, *at(model), "--json").json["run"] == "sums-m-2"


def test_another_server_in_the_environment_is_another_run(cli, model, judge, monkeypatch):
    for server, name in [(model, "sums-m"), (judge, "sums-m-2")]:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert cli("run", suite(), *at(server)[:4], "--json").json["run"] == name
        assert len(server.seen) == 4


def test_a_first_try_is_a_version_of_its_own(cli, model):
    ran = cli("run", suite(held_out=["a"]), *at(model), "--limit", 1, "--split", "b")
    assert "1+first-1-of-2-in-b" in ran.out
    assert [seen.text for seen in model.seen] == ["b"]
    whole = cli("run", suite(held_out=["a"]), *at(model), "--limit", 4, "--json").json
    assert (whole["run"], whole["planned_trials"]) == ("sums-m", 4)


def test_a_frozen_gate_gives_the_exit_code_each_time(cli, model):
    words = ["run", suite(JUDGE), *at(model), *at(model, "--judge-")]
    for _ in range(2):
        assert "not met" in cli(*words, "--min-value", 3, code=4).out
    cli(*words, "--min-value", 2)


def test_programs_grade_only_when_allowed(cli, model):
    assert "--allow-programs" in cli("run", suite(CODE), *at(model), code=1).err
    assert not Path("evidence").exists()
    words = ["run", suite(CODE), *at(model), "--json"]
    assert cli(*words, "--allow-programs", "--no-sandbox").json["value"] == 0.25
    assert cli(*words).json["value"] == 0.25


@pytest.mark.parametrize(
    ("named", "flags", "why"),
    [
        ({}, [], "Give --judge-provider"),
        ({"provider": "openai"}, [], "Give --judge-model"),
        ({"provider": "openai", "model": "j"}, [], "OPENAI_API_KEY"),
        ({"provider": "openai", "model": "j"}, ["--judge-provider", "anthropic"], "--judge-model"),
        ({"provider": "transformers", "model": "sums"}, [], "may choose only"),
        ({"provider": "command"}, [], "may choose only"),
        ({"provider": "plug-in"}, [], "may choose only"),
        ({"model": "sums"}, ["--judge-provider", "transformers"], "on a suite's word"),
        ({}, ["--judge-provider", "absent"], "is installed"),
        ({}, ["--judge-provider", "constant:4", "--judge-setting", "tools=[]"], "no tools"),
        ({}, ["--judge-provider", "constant:4", "--judge-setting", 'api_key="x"'], "secret"),
    ],
)
def test_a_judge_that_is_unfit_is_refused_before_any_call(cli, model, named, flags, why):
    assert why in cli("run", suite(JUDGE | named), *at(model), *flags, code=1).err
    assert (model.seen, Path("evidence").exists()) == ([], False)


def test_a_judge_must_be_able_to_see_the_images_that_its_prompt_shows(cli, model):
    ran = cli("run", suite(JUDGE, inputs=[PNG]), *at(model), "--judge-command", "cat", code=1)
    assert 'The judge "command" cannot be sent every input' in ran.err


def test_a_candidate_that_cannot_be_reached_leaves_nothing(cli):
    assert "Say who answers" in cli("run", suite(), code=1).err
    assert (
        "OPENAI_API_KEY" in cli("run", suite(), "--provider", "openai", "--model", "m", code=1).err
    )
    with reserved_port() as port:
        flags = ["--provider", "openai", "--model", "m", "--base-url", f"http://127.0.0.1:{port}"]
        assert "Nothing was stored" in cli("run", suite(), *flags, code=1).err
    assert not Path("evidence").exists()


def test_a_folder_of_other_evidence_is_left_alone(cli, model):
    Path("evidence").mkdir()
    Path("evidence/notes.txt").touch()
    assert "--ledger DIR" in cli("run", suite(), *at(model), code=1).err


def test_a_plan_made_elsewhere_cannot_load_what_only_its_suite_names(cli, ledger, model):
    folder = suite(JUDGE | {"provider": "transformers", "model": "sums"})
    ledger.plan(ledger.register(read_suite(folder))["id"], "r", "c")
    cli("collect", "r", *at(model), "--score", "--ledger", "ledger")
    assert "may choose only" in cli("grade", "r", "--ledger", "ledger", code=1).err


def test_step_by_step_the_plan_freezes_all_that_grade_needs(cli, model, judge):
    names = ["--run", "r", "--candidate", "c", "--ledger", "evidence", "--init"]
    folder = suite(NUMBER | {"pass_at": [1, 5]}, JUDGE)
    planned = cli("plan", folder, *names, *at(judge, "--judge-"))
    assert "no pass@5, which needs --repetitions 5" in planned.err
    collected = cli("collect", "r", *at(model), "--score")
    assert "no quality until it is graded: evidence-ledger grade r\n" in collected.err
    assert cli("grade", "r", "--json").json["metrics"]["quality"]["value"] == 4


def test_rescore_shows_a_metric_before_and_after(cli, model):
    cli("run", suite(NUMBER, JUDGE), *at(model), *at(model, "--judge-"))
    corrects = {"version": "1", "reason": "Near is enough."}
    near = suite(NUMBER | {"tolerance": 1}, JUDGE, version="2", corrects=corrects)
    words, stored = ["rescore", "sums-m", "--suite", near, "--run", "near"], events()
    assert "It has: accuracy, quality" in cli(*words, "--metric", "acuracy", code=1).err
    assert events() == stored
    ran = cli(*words, "--metric", "accuracy")
    assert "accuracy: 0.250 before, and 0.750 after." in ran.out
    assert "evidence-ledger grade near" in ran.err


def test_rescore_can_freeze_a_second_judge(cli, model, judge):
    cli("run", suite(JUDGE), *at(model), *at(model, "--judge-"))
    ran = cli("rescore", "sums-m", "--run", "again", *at(judge, "--judge-"), "--metric", "quality")
    assert "quality: 2.000 before, and not yet graded after." in ran.out
    assert cli("grade", "again", "--json").json["value"] == 4
