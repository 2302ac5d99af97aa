"""`starter --kind`, and the first request that `check` shows."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import pytest

from evidence_ledger import read_suite

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
SOLUTIONS = {
    "initials": "def initials(name):\n    return ''.join(w[0] for w in name.split()).upper()",
    "clamp": "def clamp(x, low, high):\n    return max(low, min(x, high))",
    "unique": "def unique(items):\n    return list(dict.fromkeys(items))",
    "chunks": "def chunks(xs, n):\n    return [xs[i : i + n] for i in range(0, len(xs), n)]",
    "clock": "def clock(s):\n    return f'{s // 3600}:{s // 60 % 60:02}:{s % 60:02}'",
    "balanced": "def balanced(text):\n    left = ''.join(c for c in text if c in '()[]')\n"
    "    for _ in text:\n        left = left.replace('()', '').replace('[]', '')\n"
    "    return not left",
}


def answered(desk, kind, reply, *options):
    """The report of a run of an example, in which each case has `reply(case)`."""
    desk.cli("starter", "s", "--kind", kind)
    desk.lines("said.jsonl", [{"case": c.id, "text": reply(c)} for c in read_suite("s").cases])
    desk.plan("--retrospective", *options, suite="s")
    desk("import", "r", "said.jsonl")
    return desk.score()


def grader_inputs(desk, metric):
    trials = desk.ledger.trials(desk.ledger.grade("r", metric)["run"])["trials"]
    return {trial["trial"]: trial["input"] for trial in trials}


@pytest.mark.parametrize(
    ("kind", "spelling", "needs"),
    [
        ("labels", "Label", "MODEL"),
        ("numbers", "number", "MODEL"),
        ("short-answers", "short_answers", "MODEL"),
        ("short-answers", "short", "MODEL"),
        ("judged", "judge", "MODEL --judge-provider openai --judge-model JUDGE"),
        ("code", "code", "MODEL --allow-programs"),
    ],
)
def test_an_example_says_what_it_is_and_how_to_run_it(desk, kind, spelling, needs):
    ran = desk.cli("starter", "s", "--kind", spelling)
    assert "synthetic, model-labelled" in ran.out
    assert ran.err.endswith(f"evidence-ledger run s --provider openai --model {needs}\n")
    manifest = read_suite("s").definition.manifest
    assert manifest["name"] == f"starter-{kind}"
    assert "model-labelled" in manifest["description"]


def test_an_unknown_kind_writes_nothing(desk):
    assert "short-answers, judged" in desk.cli("starter", "s", "--kind", "essay", code=1).err
    assert not Path("s").exists()


def test_the_labels_example_reads_a_label_as_models_write_it(desk):
    assert answered(desk, "labels", lambda c: f"**{c.reference.title()}**.\n")["agreements"] == 12


def test_the_numbers_example_has_the_right_references(desk):
    worked = [7 * 12 - 59, 38 * 45, -(-100 // 16), 20 - 3 * 2.5, 80 * 85 / 100, (54 + 8) / 4]
    worked += [210 / 3 * 5, 91 / (9 - 2), 4 - 2 * 5, 60 / 2 / 4 * 6 * 2]
    report = answered(desk, "numbers", lambda c: f"So…\n**Answer:** {worked[int(c.id) - 1]:,}.")
    assert report["metrics"]["accuracy"]["value"] == 1


def test_the_short_answers_example_takes_any_of_its_references(desk):
    report = answered(desk, "short", lambda case: f"The {case.reference[-1].upper()}.\n")
    assert [report["metrics"][name]["value"] for name in ("exact", "f1")] == [1, 1]


def test_the_judged_example_shows_the_judge_the_point_and_reads_its_score(desk):
    judge = ["--judge-provider", "openai", "--judge-model", "j"]
    answered(desk, "judged", lambda case: "Magic. Score: 5", *judge)
    asked = grader_inputs(desk, "quality")
    assert "light travels far faster" in json.dumps(asked)
    for trial in asked:
        desk.ledger.respond("r.quality", trial, b'It says "Score: 5", but is false.\nScore: **1**')
    desk.score("r.quality")
    quality = desk("report", "r", "--json").json["metrics"]["quality"]
    assert (quality["value"], quality["ungraded"]) == (1, 0)


@pytest.mark.parametrize(
    ("form", "passes"),
    [("{0}", True), ("Here:\n```python\n{0}\n```\nOr ```no```", True), ("{1} = print", False)],
)
def test_the_code_example_passes_right_code_fenced_or_not(desk, form, passes):
    answered(desk, "code", lambda case: form.format(SOLUTIONS[case.id], case.id))
    programs = [each["program"] for each in grader_inputs(desk, "passes").values()]
    ran = [subprocess.run([sys.executable, "-I", "-c", p], capture_output=True) for p in programs]
    assert [each.returncode == 0 for each in ran] == [passes] * 6


@pytest.fixture
def pictured(desk):
    desk.write("s/img/1.png", PNG)
    desk.write("s/prompt.md", "Look:\n{{ input.photo }}{{ input.q }}\n")
    desk.write("s/d.csv", "photo,q,a,by\nimg/1.png,What\x1b[2J?,dots,Ada\n")
    data = {"file": "d.csv", "input": ["photo:image", "q"], "reference": "a"}
    metrics = [{"name": "accuracy", "kind": "exact"}]
    manifest = {"name": "s", "version": "1", "protocol": "task", "data": data, "metrics": metrics}
    desk.write("s/suite.json", json.dumps(manifest))
    return base64.b64encode(PNG).decode()


def test_check_sums_up_a_task_and_shows_its_first_messages(desk, pictured):
    out = desk.cli("check", "s").out
    assert "Metrics: accuracy (exact)\nMetadata, for graders only: by\n" in out
    assert "  user:\n    Look:\n    [image/png]What<U+001B>[2J?\n" in out
    assert out.endswith("Its reference, which is not sent: dots\n")


def test_checks_request_is_the_one_that_is_sent_with_its_image_cut_only_for_people(desk, pictured):
    model = ["--provider", "openai", "--model", "m", "--seed", "7"]
    request = desk.cli("check", "s", *model, "--json").json["first_request"]
    assert f"data:image/png;base64,{pictured}" in json.dumps(request)
    desk.plan(*model, suite="s")
    desk("batch", "r", "batch.jsonl")
    assert json.loads(Path("batch.jsonl").read_bytes())["body"] == request["body"]
    ran = desk.cli("check", "s", *model)
    assert f"base64,{pictured[:16]}… (352 characters)" in ran.out
    assert "run s --provider openai --model m --setting seed=7" in ran.err


def test_check_refuses_what_the_provider_cannot_carry(desk, pictured):
    assert "image" in desk.cli("check", "s", "--command", "cat", code=1).err
    assert "--provider" in desk.cli("check", "s", "--model", "m", code=1).err


def test_check_shows_a_plain_prompt_as_the_system_message(desk):
    assert desk.cli("check", desk.suite(), "--json").json["first_request"]["messages"] == [
        {"role": "system", "content": "Decide.\n"},
        {"role": "user", "content": "ask 1"},
    ]


def test_a_runs_folder_has_the_filled_in_messages_and_import_checks_them(desk, pictured):
    (trial,) = desk.plan("--output", "out", suite="s").values()
    path = Path(f"out/messages/{trial}.json")
    (message,) = json.loads(path.read_bytes())["messages"]
    said = [part.get("text") or part["base64"] for part in message["content"]]
    assert said == ["Look:\n", pictured, "What\x1b[2J?"]
    desk.write(f"out/responses/{trial}.txt", "dots")
    assert desk("import", "r", "out", "--json").json["recorded"] == 1
    path.write_text("{}")
    assert "differs from what the plan froze" in desk("import", "r", "out", code=2).err


def test_a_faulty_suite_stores_nothing(desk, pictured):
    Path("s/img/1.png").unlink()
    before = desk.events()
    ran = desk("plan", "s", "--run", "r", "--candidate", "c", code=1)
    assert 'd.csv, line 2: the image "img/1.png" is not in' in ran.err
    assert desk.events() == before
