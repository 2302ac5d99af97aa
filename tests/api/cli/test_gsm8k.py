"""GSM8K's published results, from its unchanged files and through the commands."""

import json
import shutil

import pytest

MANIFEST = """{"name": "gsm8k", "version": "1", "protocol": "task",
 "data": {"file": "test.jsonl", "input": "question",
          "reference": "answer", "reference_pattern": "#### (.+)"},
 "intake": {"pattern": "(?m)^A: (.+)$", "pick": "last"},
 "metrics": [{"name": "accuracy", "kind": "number"}]}
"""


@pytest.mark.parametrize(
    ("model", "right", "invalid"),
    [
        ("6b_finetuning", 286, 4),
        ("6b_verification", 515, 1),
        ("175b_finetuning", 458, 5),
        ("175b_verification", 742, 1),
    ],
)
def test_the_published_solutions_get_the_published_marks(desk, shared, model, right, invalid):
    desk.write("gsm8k/suite.json", MANIFEST)
    shutil.copyfile(shared / "gsm8k/test.jsonl", "gsm8k/test.jsonl")
    rows = (shared / "gsm8k/example_model_solutions.jsonl").read_bytes().splitlines()
    published = {str(n): json.loads(row)[model] for n, row in enumerate(rows, 1)}
    desk.lines("said.jsonl", [{"case": n, "text": p["solution"]} for n, p in published.items()])
    desk.plan("--retrospective", suite="gsm8k")
    desk("import", "r", "said.jsonl")

    report = desk.score()
    assert report["status_counts"] == {"valid": 1319 - invalid, "invalid": invalid, "missing": 0}
    accuracy = report["metrics"]["accuracy"]
    assert (accuracy["total"], accuracy["value"]) == (right, round(right / 1319, 6))
    marks = {record["case"]: record["agrees"] for record in report["trials"]}
    assert marks == {case: each["is_correct"] for case, each in published.items()}

    desk("export", "bundle.zip")
    key = desk.ledger.identity()["vkey"]
    (run,) = desk.cli("verify", "bundle.zip", "--key", key, "--json").json["runs"]
    replayed = run["headline"]["metrics"]["accuracy"]
    assert (replayed["value"], replayed["checked"]) == (accuracy["value"], "recomputed")
