import json
import os

import pytest

from evidence_ledger import Ledger
from evidence_ledger.api.files import run_folder
from tests.service import kit

NAMED = ["--run", "r", "--candidate", "c"]


def test_a_plan_freezes_what_it_is_given(desk):
    cases = [{"id": n, "input": n, "reference": "deny", "split": "ab"[n % 2]} for n in range(5)]
    desk.plan(
        *["--repetitions", 3, "--max-attempts", 2, "--timeout", 30, "--split", "b"],
        *[
            "--note",
            "first try",
            "--retrospective",
            "--intake",
            desk.write("i.json", '{"strip":true}'),
        ],
        *["--provider", "openai", "--model", "m1", "--temperature", 0.5],
        suite=desk.suite(cases=cases),
    )
    report = desk.score()
    assert (report["planned_trials"], report["retrospective"]) == (6, True)
    assert {k: v for k, v in report["plan"].items() if k not in ("seq", "hash")} == {
        "candidate": "c",
        "intake": {"strip": True},
        "max_attempts": 2,
        "note": "first try",
        "repetitions": 3,
        "settings": {"provider": "openai", "model": "m1", "temperature": 0.5},
        "split": "b",
        "timeout_seconds": 30,
    }


def test_the_folder_holds_each_input_and_nothing_private(desk, starter_folder, starter):
    trials = desk.plan("--output", "out", suite=starter_folder)
    files = desk.snapshot("out")
    inputs = {f"inputs/{trial}.json" for trial in trials.values()}
    assert set(files) == {"plan.json", "prompt.md", "response.schema.json"} | inputs
    assert os.listdir("out/responses") == []
    assert files["prompt.md"] == (starter_folder / "prompt.md").read_bytes()
    assert json.loads(files["response.schema.json"]) == starter.definition.schema
    assert {row["input"] for row in json.loads(files["plan.json"])["trials"]} == inputs
    everything = b"".join(files.values())
    for case, content in zip(starter.cases, starter.inputs, strict=True):
        assert files[f"inputs/{trials[case.id]}.json"] == content + b"\n"
        assert case.id.encode() not in everything
    assert b'"reference"' not in everything


def test_the_folder_is_the_same_whenever_it_is_written(desk):
    trials = desk.plan("--output", "first")
    desk.ledger.start_attempt("r", trials["1"], settings={"model": "fixed later"})
    desk.ledger.respond("r", trials["1"], b"permit")
    desk.score()
    desk("trials", "r", "--output", "second")
    assert desk.snapshot("first") == desk.snapshot("second")


def test_the_bytes_of_plan_json_never_change(desk):
    """Folders in the field are compared with these bytes when they are imported."""
    desk.plan(
        "--output", "out", suite=desk.suite(cases=[{"id": 1, "input": 1, "reference": "deny"}])
    )
    (frozen,) = desk.events("plan.frozen")
    trial = desk.ledger.trials("r")["trials"][0]["trial"]
    assert desk.snapshot("out")["plan.json"].decode() == (
        f'{{\n  "format": 1,\n  "run": "r",\n  "plan_hash": "{frozen["hash"]}",\n'
        f'  "frozen": "{frozen["time"]}",\n  "candidate": "c",\n  "settings": {{}},\n'
        '  "labels": [\n    "permit",\n    "deny",\n    "hold"\n  ],\n  "trials": [\n'
        f'    {{"trial": "{trial}", "input": "inputs/{trial}.json", '
        f'"response": "responses/{trial}.txt"}}\n  ]\n}}\n'
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--run", "two words"], "--run: "),
        (["--candidate", " "], "--candidate: "),
        (["--candidate", "\udcff"], "--candidate: "),
        (["--repetitions", 0], "--repetitions: "),
        (["--repetitions", "many"], "--repetitions"),
        (["--max-attempts", 101], "--max-attempts: "),
        (["--timeout", -1], "--timeout: "),
        (["--split", "test"], 'no case is in the split "test"'),
        (["--provider", "constant:allow"], '"allow" is not one of permit, deny, hold'),
        (["--temperature", "nan"], "temperature"),
        (["--intake", "absent.json"], "absent.json"),
        (["--intake", "list.json"], "list.json: an intake rule is a JSON object"),
        (["--intake", "pattern.json"], "pattern.json, intake.pattern"),
        (["--intake", "echo.json"], "echo.json does not fit the cases"),
        (["--output", "suite"], "already exists"),
        (["--output", "empty"], "already exists"),
        (["--output", "list.json/out"], "Cannot make the folder"),
        (["--column", "id"], "FIELD=NAME"),
    ],
)
def test_a_bad_plan_registers_and_makes_nothing(desk, options, expected):
    desk.write("list.json", "[]")
    desk.write("pattern.json", '{"pattern": "(a"}')
    desk.write("echo.json", '{"format": "json", "decision": "d", "echo": "id"}')
    os.mkdir("empty")
    arguments = ["plan", desk.suite(), *NAMED, "--output", "deep/out", *options]
    before = sorted(os.listdir())
    assert expected in desk(*arguments, code=1).err
    desk.cli(*arguments, "--ledger", "new", "--init", code=1)
    assert len(desk.events()) == 1
    assert sorted(os.listdir()) == before


def test_a_used_name_is_refused_before_another_suite_is_registered(desk):
    desk.plan()
    ran = desk("plan", desk.suite("other"), *NAMED, "--output", "deep/out", code=2)
    assert "never reused" in ran.err
    assert len(desk.events("suite.registered")) == 1
    assert not os.path.exists("deep")


def test_init_makes_a_ledger_only_where_there_is_none(desk):
    place = ["--candidate", "c", "--ledger", "new", "--init"]
    first = desk.cli("plan", desk.suite(), "--run", "a", *place).out
    second = desk.cli("plan", "suite", "--run", "b", *place, "--json").json
    with Ledger("new") as ledger:
        assert ledger.identity()["vkey"] in first
        assert [view["run"] for view in ledger.runs()["runs"]] == ["a", "b"]
    assert "vkey" not in second


def test_the_ledger_is_never_made_inside_the_candidates_folder(desk):
    place = ["--ledger", "out/ledger", "--init", "--output", "out"]
    assert "inside --output" in desk.cli("plan", desk.suite(), *NAMED, *place, code=1).err
    assert not os.path.exists("out")


def test_a_folder_that_could_not_be_written_can_be_written_later(desk, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(run_folder, "plan_lines", full)
        err = desk("plan", desk.suite(), *NAMED, "--output", "out", code=1).err
    assert "evidence-ledger trials r --output out --ledger ledger" in err
    desk("trials", "r", "--output", "out")
    assert len(os.listdir("out/inputs")) == 4


def test_a_rescore_whose_terms_are_too_large_together_registers_no_suite(cli, ledger, tmp_path):
    kit.plan(ledger, settings={"long": "x" * (kit.MIB - 100_000)})
    kit.finish(ledger)
    rule = {"map": {f"{n:0200}": "odd" for n in range(1000)}}
    corrects = {"version": "2", "corrects": {"version": "1", "reason": "Spellings."}}
    (folder := tmp_path / "corrected").mkdir()
    (folder / "suite.json").write_text(json.dumps(kit.MANIFEST | corrects | {"intake": rule}))
    (folder / "prompt.md").write_text("Even or odd?")
    (folder / "cases.jsonl").write_text("\n".join(json.dumps(kit.case(n)) for n in range(4)))
    before, place = ledger.checkpoint(), ("--ledger", tmp_path / "ledger")
    ran = cli("rescore", "r", "--run", "again", "--suite", folder, *place, code=2)
    assert "terms together" in ran.err
    assert ledger.checkpoint() == before
