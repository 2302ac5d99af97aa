import json

from tests.api.collect.vendors import completion, message
from tests.protocols.task.tasks import task
from tests.service.kit import finish, plan


def test_a_task_takes_responses_by_case(cli, ledger, tmp_path):
    plan(ledger, "r", task(["a", "b", "c"]), retrospective=True)
    path = tmp_path / "answers.csv"
    path.write_text("case,text,failure\n0001,x,\n0000,a,\n0002,,timeout\n")
    cli("import", "r", path, "--ledger", tmp_path / "ledger")
    report = finish(ledger, "r")
    assert [each["answer"] for each in report["trials"]] == ["a", "x", None]
    assert (report["metrics"]["accuracy"]["total"], report["missing_causes"]) == (1, {"timeout": 1})


def test_a_task_takes_each_vendors_batch_results_with_their_tokens(cli, ledger, tmp_path):
    first, second = plan(ledger, "r", task(["a", "b"]))
    rows = [
        {"custom_id": first, "response": {"status_code": 200, "body": completion("a")}},
        {"custom_id": second, "result": {"type": "succeeded", "message": message("b")}},
    ]
    path = tmp_path / "results.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    cli("import", "r", path, "--ledger", tmp_path / "ledger")
    assert finish(ledger, "r")["value"] == 1
    shown = cli("report", "r", "--ledger", tmp_path / "ledger").out
    assert [line for line in shown.splitlines() if "input tokens" in line and "2 of 2" in line]
