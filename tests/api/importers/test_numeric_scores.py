"""Scores that are not 0 or 1, from the log to the report, the comparison and the gate."""

import pytest

from evidence_ledger.records.errors import InvalidInput
from tests.api.importers.made_up import inspect_log, sample, save, verify


@pytest.fixture
def rated(adopt, tmp_path):
    def run(name, scores, *options, absent=0):
        samples = [sample(number, score) for number, score in enumerate(scores, 1)]
        log = inspect_log(samples, ids=list(range(1, len(scores) + absent + 1)))
        return adopt(save(tmp_path / f"{name}.json", log), *options, run=name)

    return run


@pytest.fixture
def command(cli, folder):
    return lambda *words, code=0: cli(*words, "--ledger", folder, code=code)


def test_scores_beyond_one_are_numbers_and_a_one_among_them_is_no_pass(rated, command):
    report = rated("r", [1, 7, 10])
    assert report["status_counts"] == {"valid": 3, "invalid": 0, "missing": 0}
    assert (report["metric"], report["value"], report["scale_observed"]) == ("score", 6, True)
    assert report["interval"][0] < 6 < report["interval"][1]
    assert "agreements" not in report
    assert {(each["passed"], each["agrees"]) for each in report["trials"]} == {(None, None)}
    shown = command("report", "r").out
    assert "Mean score: 6.000" in shown
    assert "only observed" in shown
    assert "agree" not in (shown + command("trials", "r").out).lower()


@pytest.mark.parametrize("marks", [(), ("--pass-min", "5")])
def test_means_of_nine_and_eight_differ_by_one(rated, command, marks):
    rated("a", [8, 9, 10] * 40, *marks)
    rated("b", [7, 8, 9] * 40, *marks)
    pair = command("compare", "a", "b", "--json").json
    assert (pair["a"]["value"], pair["b"]["value"], pair["difference"]) == (9, 8, 1)
    assert 0 < pair["interval"][0] < 1 < pair["interval"][1]
    assert (pair["metric"], pair["scale_observed"]) == ("score", True)
    assert ("100.0% in a and 100.0% in b" in command("compare", "a", "b").out) == bool(marks)


def test_with_a_pass_mark_both_figures_are_shown_and_each_can_be_gated(rated, command):
    rated("r", [1, 7, 10], "--pass-min", "7")
    shown = command("report", "r").out
    assert "Agreeing: 2 of 3" in shown
    assert "Mean score: 6.000" in shown
    command("gate", "r", "--metric", "score", "--min-value", "6", "--min-agreement", "0.6")
    command("gate", "r", "--metric", "score", "--min-value", "6.01", code=4)
    command("gate", "r", "--min-agreement", "0.7", code=4)
    assert "not one of score" in command("gate", "r", "--metric=m", "--min-value=1", code=1).err


def test_without_a_pass_mark_no_limit_on_agreement_is_met(rated, command):
    rated("r", [9, 9])
    command("gate", "r", "--min-agreement", "0.5", code=4)


def test_a_declared_scale_sets_what_a_lost_sample_counts_as(rated, refusal, command, tmp_path):
    observed = rated("seen", [4, 4, 4], absent=1)
    declared = rated("said", [4, 4, 4], "--scale", "1", "5", absent=1)
    assert (observed["value"], declared["value"]) == (12 / 4, 13 / 4)
    assert observed["interval"][1] <= 4 < declared["interval"][1]
    assert "only observed" not in command("report", "said").out
    assert "runs from 4 to 4" in refusal(tmp_path / "said.json", "--scale", "0", "3")
    for faulty in (("4", "4"), ("0", "nan")):
        assert "two different numbers" in refusal(tmp_path / "said.json", "--scale", *faulty)


def test_a_score_off_a_declared_scale_is_invalid(rated, ledger):
    suite = rated("r", [4])["suite"]["id"]
    ledger.plan(suite, "live", "m", intake={"scale": [1, 5]})
    (trial,) = ledger.trials("live")["trials"]
    receipt = ledger.respond("live", trial["trial"], b"", attachments={"scores": b'{"s": 6}'})
    assert receipt["problems"] == [{"code": "off_scale"}]
    with pytest.raises(InvalidInput):
        ledger.plan(suite, "odd", "m", intake={"lower_is_better": "yes"})


def test_every_format_writes_a_run_of_numbers_and_the_ledger_verifies(
    rated, command, cli, ledger, folder, tmp_path
):
    rated("huge", [1e15] * 30 + [-0.1234567])
    report = rated("r", [1, 7, None], absent=1)
    for kind in ("csv", "md", "html", "junit"):
        assert command("report", "r", "--format", kind).out
    assert 'failures="0"' in command("report", "huge", "--format", "junit").out
    verify(cli, ledger, folder, tmp_path)
    ledger.redact("r", "personal data", trial=report["trials"][0]["trial"])
    ledger.rebuild()
    assert command("verify", code=3).out.count("INCOMPLETE") == 1
