import pytest

from evidence_ledger.protocols.shared.pairing import compare
from tests.api.importers.made_up import (
    foo_output,
    foo_row,
    foo_test,
    named,
    notes,
    responses,
    save,
    save_lines,
)


@pytest.fixture
def output(tmp_path):
    return lambda *arguments, **others: save(
        tmp_path / "output.json", foo_output(*arguments, **others)
    )


def in_turn(*numbers):
    return [foo_row(index, foo_test(number)) for index, number in enumerate(numbers)]


def test_an_error_is_missing_but_a_failed_assertion_is_a_grade(adopt, output):
    old = {"failureReason": None}
    rows = [
        foo_row(0, foo_test(0), passed=False),
        foo_row(1, foo_test(1), passed=False, failureReason=2, gradingResult=None),
        foo_row(2, foo_test(2), passed=False, **old),
        foo_row(3, foo_test(3), passed=False, gradingResult=None, response=None, **old),
    ]
    report = adopt(output(rows))
    assert [trial["status"] for trial in report["trials"]] == ["valid", "missing"] * 2


def test_columns_are_pooled_or_adopted_apart_and_then_compared(adopt, refusal, output):
    rows = [foo_row(n, foo_test(n), c, passed=not (n and c)) for c in (1, 0) for n in (1, 0)]
    prompts = [
        {"provider": "big", "metrics": {"testPassCount": 2}},
        {"provider": "small", "metrics": {"testPassCount": 1, "testFailCount": 1}},
    ]
    path = output(rows, prompts=prompts, stats={"successes": 3, "failures": 1})
    pooled = adopt(path)
    assert (pooled["planned_trials"], pooled["groups"]["total"]) == (4, 2)
    assert pooled["harness_result"]["headline"]["value"] == 0.75
    big, small = (adopt(path, "--only-column", n, run=f"column-{n}") for n in (1, 2))
    assert (small["candidate"], small["harness_result"]["headline"]["value"]) == ("small", 0.5)
    assert [each["case"] for each in compare(big["trials"], small["trials"])["flipped"]] == [
        "test-2"
    ]
    assert '2 is "small"' in refusal(path, "--only-column", 3)


@pytest.mark.parametrize(
    ("ran", "configured", "options", "cases", "repeats", "absent"),
    [
        ((1, 1, 2, 2), None, (), 2, 2, 0),
        ((1, 2, 1, 2), None, (), 2, 2, 0),
        ((1, 2, 2, 3), None, (), 4, 1, 0),
        ((1, 1, 2, 2, 3), None, (), 3, 2, 1),
        ((1, 1, 2), (1, 1, 2), (), 3, 1, 0),
        ((1, 1, 1, 1, 2, 2), (1, 1, 2), (), 3, 2, 0),
        ((1, 1), (1, 2, 3), (), 3, 2, 4),
        ((1, 2), (1, "rewritten"), (), 2, 1, 0),
        ((1, 1, 2), None, ("--repeats", 1), 3, 1, 0),
        ((), (1, 2), (), 2, 1, 2),
    ],
)
def test_repeats_are_told_from_tests_written_twice(
    adopt, output, ran, configured, options, cases, repeats, absent
):
    tests = [foo_test(number) for number in configured] if configured else "file://tests.csv"
    report = adopt(output(in_turn(*ran), tests, prompts=[{"provider": "p"}]), *options)
    assert (report["planned_trials"], report["plan"]["repetitions"]) == (cases * repeats, repeats)
    assert (report["agreements"], len(report["absent"])) == (len(ran), absent)


def test_a_gap_in_the_rows_or_a_larger_total_shows_an_absent_test(adopt, output):
    rows = in_turn(1, 2, 3)
    report = adopt(output([rows[0], rows[2]], stats={"successes": 2, "failures": 2}))
    assert named(report, "absent") == [("test-2", 1), ("test-4", 1)]
    assert "No row was found for 2 tests" in notes(report)


def test_a_test_for_some_providers_is_not_absent_from_the_others(adopt, output):
    rows = [foo_row(0, foo_test(0), column) for column in (0, 1)]
    report = adopt(output([*rows, foo_row(1, foo_test(1) | {"providers": ["provider-0"]})]))
    assert (report["planned_trials"], report["absent"]) == (3, [])


def test_json_lines_named_scores_and_structured_output_are_read(adopt, ledger, tmp_path):
    rows = [
        foo_row(0, foo_test(0), namedScores={"tone": 0.25}, response={"output": {"é": [1]}}),
        foo_row(1, foo_test(1), namedScores={"tone": 0.75}),
    ]
    path = save_lines(tmp_path / "output.jsonl", rows)
    report = adopt(path, "--score", "named.tone", "--pass-min", "0.5")
    assert (report["agreements"], report["mean_score_over_planned_trials"]) == (1, 0.5)
    assert responses(ledger, report)["test-1"] == '{"é":[1]}'.encode()
