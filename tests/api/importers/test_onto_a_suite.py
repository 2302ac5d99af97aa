"""A log's raw responses, judged by a suite's metrics and set beside the harness's grades."""

import json

import pytest

from tests.api.importers import made_up
from tests.api.importers.made_up import (
    foo_output,
    foo_row,
    foo_test,
    inspect_log,
    lm_row,
    responses,
    sample,
    save,
    save_lines,
    verify,
)
from tests.protocols.task.tasks import JUDGE, RUBRIC, graded
from tests.servers import running

INTAKE = {"pattern": r"A: (\S+)"}


@pytest.fixture
def suite(tmp_path):
    """Writes a suite whose case cN asks "Question N?", and has the reference N."""

    def write(numbers=(1, 2, 3), inputs=None, **manifest):
        folder = tmp_path / "suite"
        folder.mkdir(exist_ok=True)
        head = {"name": "sums", "version": "1", "protocol": "task", "intake": INTAKE}
        head["metrics"] = [{"name": "accuracy", "kind": "number"}]
        save(folder / "suite.json", {k: v for k, v in (head | manifest).items() if v})
        (folder / "judge.md").write_text(RUBRIC)
        asked = inputs or [f"Question {n}?" for n in numbers]
        cases = zip(numbers, asked, strict=True)
        rows = [{"id": f"c{n}", "input": given, "reference": str(n)} for n, given in cases]
        save_lines(folder / "cases.jsonl", rows)
        return folder

    return write


@pytest.fixture
def log(tmp_path):
    return lambda *samples, **more: save(tmp_path / "log.json", inspect_log(samples, **more))


def differing(found):
    keys = "case", "better_for", "harness_score", "value", "answer", "reference"
    return [tuple(map(each.get, keys)) for each in found["trials"]]


def test_every_case_is_accounted_for_and_each_disagreement_is_shown_again(
    adopt, suite, log, cli, ledger, folder, tmp_path
):
    path = log(
        sample(4, "C", text="it is 4"),
        sample(3, "I", text="A: 3.0"),
        sample(2, "C", text="A: 22"),
        sample(1, "C", text="A: 1"),
        sample(5, error={"message": "boom"}),
        ids=[4, 3, 2, 1, 5, 6],
    )
    report = adopt(path, "--suite", suite(range(1, 8)))
    assert (report["protocol"], report["retrospective"]) == ("task", True)
    assert report["metrics"]["accuracy"]["total"] == 2
    assert report["missing_causes"] == {"provider_error": 1, "not_started": 2}
    found = report["disagreements"]
    counts = [found[key] for key in ("compared", "same", "better_for_harness", "better_for_ledger")]
    assert counts == [4, 1, 2, 1]
    assert differing(found) == [
        ("c2", "harness", 1, 0, "22", "2"),
        ("c3", "ledger", 0, 1, "3.0", "3"),
        ("c4", "harness", 1, None, None, "4"),
    ]
    assert made_up.kept(ledger, "run") == path.read_bytes()
    with running(folder) as server:
        remote = "--url", server.url, "--token", ledger.create_token("auditor")["token"]
        assert cli("disagreements", "run", "--json", *remote).json == found
    shown = " ".join(cli("disagreements", "run", "--ledger", folder).out.split())
    assert "disagree on 3 of 4 trials" in shown
    assert "Right for the suite, wrong for inspect: 1 case inspect accuracy" in shown
    assert "c3 0 1 3.0 3" in shown
    verify(cli, ledger, folder, tmp_path)


def test_a_rescored_run_is_set_beside_the_same_grades(adopt, suite, log, cli, ledger, folder):
    report = adopt(log(sample(1, "C", text="it is 1")), "--suite", suite())
    ledger.rescore("run", "lenient", intake={"pattern": r"(\d+)"})
    again = cli("disagreements", "lenient", "--json", "--ledger", folder).json
    assert (report["disagreements"]["same"], again["same"]) == (0, 1)


def test_typed_again_it_records_nothing_unless_something_changed(
    adopt, refusal, suite, log, ledger
):
    path = log(sample(1, text="A: 1"))
    first, before = adopt(path, "--suite", suite()), ledger.checkpoint()
    assert (adopt(path, "--suite", suite()), ledger.checkpoint()) == (first, before)
    assert "other options" in refusal(path, "--suite", suite(), "--match=row", run="run", code=2)
    changed = suite(intake={"pattern": "A: (.)"})
    assert "other options" in refusal(path, "--suite", changed, run="run", code=2)
    changed = suite(metrics=[{"name": "accuracy", "kind": "exact"}])
    assert "new version" in refusal(path, "--suite", changed, run="run", code=2)


def test_the_raw_response_is_judged_and_not_the_filtered_one(adopt, suite, log, ledger, tmp_path):
    rows = [
        lm_row(n, text="[invalid]", em=0)
        | {"doc": {"question": f"Question {n + 1}?"}, "resps": [[f"so A: {n + 1}"]]}
        | {"arguments": [[f"Q: Question 3?\nA: 3\n\nQ: Question {n + 1}?", {}]]}
        for n in range(2)
    ]
    report = adopt(save_lines(tmp_path / "samples.jsonl", rows), "--suite", suite())
    assert responses(ledger, report) == {"c1": b"so A: 1", "c2": b"so A: 2"}
    assert report["disagreements"]["better_for_ledger"] == 2
    output = {"completion": "replaced", "choices": [{"message": {"content": "raw"}}]}
    report = adopt(log(sample(1, output=output)), "--suite", suite(), run="inspect")
    assert responses(ledger, report) == {"c1": b"raw"}


def test_repeats_are_repetitions_and_log_likelihoods_are_refused(adopt, refusal, suite, tmp_path):
    path = save(tmp_path / "rows.json", [lm_row(1, em=1) | {"resps": [["A: 1", "A: 2"]]}])
    report = adopt(path, "--suite", suite([1]))
    assert (report["planned_trials"], report["value"]) == (2, 0.5)
    assert report["disagreements"]["compared_by"] is None
    save(path, [lm_row(1, acc=1) | {"resps": [[["-1.5", "False"]]]}])
    assert "log-likelihood" in refusal(path, "--suite", suite([1]))


def test_inputs_that_differ_are_refused_with_the_option_that_settles_it(adopt, refusal, suite, log):
    path = log(*(sample(f"c{n}", input=f"Solve: Question {n}?", text="A: 2") for n in (2, 1)))
    said = refusal(path, "--suite", suite())
    assert '2 of 2 samples: no case has the same input, such as "c2" ("Solve: Question 2?")' in said
    assert "--match id matches all of them, and 2 of 2 then hold" in said
    assert "--match row matches all of them, but none then holds" in said
    assert "--skip-unmatched" not in said
    by_id, by_row = (adopt(path, "--suite", suite(), "--match", w, run=w) for w in ("id", "row"))
    assert "does not hold" not in by_id["plan"]["note"]
    assert "does not hold that of the case with its row" in by_row["plan"]["note"]


def test_nothing_is_guessed(adopt, refusal, suite, log):
    path = log(sample(1), sample(2))
    assert "several cases fit" in refusal(path, "--suite", suite((1, 2), ["Question 1?"] * 2))
    assert "--skip-unmatched" in refusal(path, "--suite", suite([1]))
    report = adopt(path, "--suite", suite([1]), "--skip-unmatched")
    assert "Left out, as no case matches: 1 sample." in report["disagreements"]["notes"]
    assert "no case" in refusal(path, "--suite", suite([9]), "--skip-unmatched")
    twins = log(sample(1), sample(2, input="Question 1?"))
    assert "another sample fits the same case" in refusal(twins, "--suite", suite())
    shuffled = inspect_log([sample(1)])
    shuffled["eval"]["dataset"]["shuffled"] = True
    assert "the same row" in refusal(save(path, shuffled), "--suite", suite(), "--match", "row")


def test_a_field_that_the_model_was_not_shown_finds_no_case(adopt, refusal, suite, tmp_path):
    def log(asked):
        chat = [json.dumps([{"role": "user", "content": f"Q: {asked}"}])]
        row = lm_row(0, em=1) | {"doc": {"original": 'Say "1".', "perturbed": "Say 7."}}
        return save(tmp_path / "rows.json", [row | {"arguments": [[chat, {}]]}])

    folder = suite([1], ['Say "1".'])
    assert "no case has the same input" in refusal(log("Say 7."), "--suite", folder)
    assert adopt(log('Say "1".'), "--suite", folder)["planned_trials"] == 1


def test_promptfoo_is_matched_by_its_variables_one_column_at_a_time(
    adopt, refusal, suite, tmp_path
):
    tests = [foo_test(n) | {"options": {"transform": "output.trim()"}} for n in (2, 1)]
    rows = [
        foo_row(index, test, column, response={"output": "A: 1"})
        for index, test in enumerate(tests)
        for column in (0, 1)
    ]
    path, folder = (
        save(tmp_path / "out.json", foo_output(rows)),
        suite((1, 2), [{"n": 1}, {"n": 2}]),
    )
    assert "--only-column" in refusal(path, "--suite", folder)
    found = adopt(path, "--suite", folder, "--only-column", "2")["disagreements"]
    assert differing(found) == [("c2", "harness", 1, 0, "1", "2")]
    assert "applied a transform" in found["notes"][0]


def test_a_decision_suite_judges_by_its_labels(adopt, suite, log):
    folder = suite(protocol="decision", labels=["1", "2", "3"], metrics=None)
    (folder / "prompt.md").write_text("Decide.")
    report = adopt(log(sample(1, text="A: 1"), sample(2, text="A: 3")), "--suite", folder)
    assert report["agreements"] == 1
    assert differing(report["disagreements"]) == [("c2", "harness", 1, 0, "3", "2")]


def test_a_judge_is_frozen_and_compared_once_it_has_graded(adopt, suite, log, cli, ledger, folder):
    path = log(*(sample(n, score, text="A: 1") for n, score in enumerate((5, 2, 4), 1)))
    report = adopt(path, "--suite", suite(metrics=[JUDGE]), "--judge-model", "judge-2")
    assert ledger.run("run")["awaits_grading"] == ["quality"]
    assert report["plan"]["judge"] == {"model": "judge-2"}
    assert "not yet graded" in report["disagreements"]["reason"]
    graded(ledger, ["Score: 5", "Score: 4", "no number"], "run")
    found = cli("disagreements", "run", "--json", "--ledger", folder).json
    assert (found["compared_by"], found["compared"]) == ("value", 2)
    assert differing(found) == [("c2", "ledger", 2, 4, "1", "2")]


def test_scores_on_another_scale_are_compared_only_under_a_mark(adopt, suite, log, cli, folder):
    path = log(sample(1, 9, text="A: 1"), sample(2, 3, text="A: 2"))
    assert "--pass-min" in adopt(path, "--suite", suite())["disagreements"]["reason"]
    found = cli("disagreements", "run", "--pass-min", "7", "--json", "--ledger", folder).json
    assert differing(found) == [("c2", "ledger", 3, 1, "2", "2")]
    for marks in (["--pass-min=nan"], ["--pass-min=2", "--pass-max=1"]):
        assert "No score" in cli("disagreements", "run", *marks, "--ledger", folder, code=1).err


def test_options_that_need_a_suite_say_so(adopt, refusal, log, cli, folder):
    assert "need --suite" in refusal(log(sample(1)), "--match", "id")
    adopt(log(sample(1)))
    assert "adopt LOG --suite" in cli("disagreements", "run", "--ledger", folder, code=2).err


def test_gsm8k_solutions_in_a_log_give_their_published_count(adopt, shared, tmp_path):
    data, folder = shared / "gsm8k", tmp_path / "gsm8k"
    folder.mkdir()
    (folder / "test.jsonl").write_bytes((data / "test.jsonl").read_bytes())
    columns = {"input": "question", "reference": "answer", "reference_pattern": "#### (.+)"}
    manifest = {"name": "gsm8k", "version": "1", "protocol": "task"}
    manifest["data"] = {"file": "test.jsonl", **columns}
    manifest["intake"] = {"pattern": "(?m)^A: (.+)$", "pick": "last"}
    save(folder / "suite.json", manifest | {"metrics": [{"name": "accuracy", "kind": "number"}]})
    solved = map(json.loads, (data / "example_model_solutions.jsonl").read_bytes().splitlines())
    rows = [
        lm_row(n, em=row["175b_verification"]["is_correct"])
        | {"doc": {"question": row["question"]}, "resps": [[row["175b_verification"]["solution"]]]}
        | {"arguments": [[f"Question: {row['question']}\nAnswer:", {}]]}
        for n, row in enumerate(solved)
    ]
    report = adopt(save_lines(tmp_path / "samples.jsonl", rows), "--suite", folder)
    assert (report["metrics"]["accuracy"]["total"], report["status_counts"]["invalid"]) == (742, 1)
    assert (report["disagreements"]["same"], report["disagreements"]["trials"]) == (1319, [])
