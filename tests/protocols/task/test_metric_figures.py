"""A metric's figures over a run, against computations that share no code with ours."""

import random
from itertools import combinations
from statistics import mean

import pytest
from statsmodels.stats.proportion import proportion_confint

from evidence_ledger.protocols.shared import summary
from evidence_ledger.protocols.task import metrics
from evidence_ledger.records.suites import Case
from tests.protocols.task.tasks import EXACT, scored, task
from tests.service.kit import assert_sound, refused

F1 = {"name": "f1", "kind": "f1"}


def test_invalid_and_missing_trials_count_as_the_worst_in_every_breakdown(ledger):
    cases = [
        {"reference": "red fox", "tags": ["animal"], "group": "g"},
        {"reference": "blue whale", "tags": ["animal"], "group": "g"},
        {"reference": "oak", "tags": ["plant"]},
        {"reference": "elm", "tags": ["plant"]},
    ]
    report = scored(ledger, task(cases, F1, EXACT), ["red fox", "whale", " ", None])
    f1, exact = report["metrics"]["f1"], report["metrics"]["accuracy"]
    assert (report["metric"], report["value"]) == ("f1", pytest.approx((1 + 2 / 3) / 4, abs=1e-6))
    assert f1["over_valid"] == pytest.approx((1 + 2 / 3) / 2, abs=1e-6)
    assert (exact["value"], exact["total"], exact["groups"]) == (0.25, 1, 3)
    assert (exact["ungraded"], exact["checked"]) == (0, "recomputed")
    assert {tag: each["value"] for tag, each in exact["by_tag"].items()} == {
        "animal": 0.5,
        "plant": 0,
    }
    assert exact["by_group"]["g"]["planned"] == 2
    shown = [(each["answer"], each["agrees"]) for each in report["trials"]]
    assert shown == [("red fox", True), ("whale", False), (None, False), (None, False)]
    assert ledger.run("r")["headline"]["value"] == report["value"]
    assert_sound(ledger)


def test_the_interval_of_independent_right_or_wrong_answers_is_wilsons(ledger):
    report = scored(ledger, task(["a"] * 20), ["a"] * 13 + ["b"] * 7)
    assert report["interval"] == pytest.approx(
        proportion_confint(13, 20, method="wilson"), abs=1e-6
    )


def test_pass_at_k_is_the_share_of_all_draws_of_k_that_hold_a_pass(ledger):
    choose = random.Random(1)
    tries = [choose.choices(["a", "b", None], [n, 6, 1], k=6) for n in range(8)]
    suite = task(["a"] * 8, EXACT | {"pass_at": [1, 3, 6, 7]})
    report = scored(ledger, suite, [said for case in tries for said in case], repetitions=6)
    expected = {
        str(k): mean(mean("a" in draw for draw in combinations(case, k)) for case in tries)
        for k in (1, 3, 6)
    }
    assert report["metrics"]["accuracy"]["pass_at"] == pytest.approx(
        expected | {"7": None}, abs=1e-6
    )


@pytest.mark.parametrize(("groups", "size"), [(15, 4), (60, 1), (300, 2)])
@pytest.mark.parametrize("shape", [(2, 2), (8, 1), (0.3, 0.3)])
def test_the_interval_of_clustered_scores_holds_the_truth_without_being_idle(groups, size, shape):
    metric = metrics.Program({"name": "m", "kind": "program", "scale": [10, 1]}, {})
    choose, truth = random.Random(2), 1 + 9 * shape[0] / sum(shape)
    held, widths = 0, []
    for _ in range(150):
        levels = [choose.betavariate(*shape) for _ in range(groups)]
        trials = [
            summary.Valued(Case(f"{g}-{n}", None, "", str(g)), "valid", round(1 + 9 * level, 6))
            for g, level in enumerate(levels)
            for n in range(size)
        ]
        low, high = summary.figures(metric, trials)["interval"]
        held += low <= truth <= high
        widths.append(high - low)
    assert held >= 0.92 * 150
    assert mean(widths) < 9 * 1.96 / groups**0.5


def test_runs_are_compared_on_any_metric(ledger):
    suite = task(["red fox", "blue whale"], EXACT, F1)
    scored(ledger, suite, ["red fox", "whale"], "a")
    scored(ledger, suite, ["fox", None], "b")
    assert ledger.compare("a", "b")["difference"] == 0.5
    on_f1 = ledger.compare("a", "b", metric="f1")
    assert on_f1["difference"] == pytest.approx((1 + 2 / 3 - 2 / 3) / 2, abs=1e-6)
    assert on_f1["interval"][0] < on_f1["difference"] < on_f1["interval"][1]
    assert [each["b"]["value"] for each in on_f1["flipped"]] == [0.666667, 0]
    with refused("unknown_metric"):
        ledger.compare("a", "b", metric="bleu")


def test_a_gate_limits_any_metric_and_a_frozen_one_always_applies(ledger):
    suite = task(["a b", "c", "d"], EXACT, F1)
    report = scored(ledger, suite, ["b b", "c", "d"], gate={"metric": "f1", "min_value": 0.8})
    assert report["gate"]["met"]
    checks = ledger.gate("r", {"min_agreement": 0.666667})["checks"]
    assert [(c["metric"], c["met"]) for c in checks] == [("f1", True), ("accuracy", False)]
    with refused("invalid_gate"):
        ledger.gate("r", {"metric": "bleu", "min_value": 0})


def test_a_redacted_answer_is_nowhere_and_its_score_stands(ledger, tmp_path):
    trial = scored(ledger, task(["a", "b"]), ["private words", "b"])["trials"][0]["trial"]
    ledger.redact("r", "Private.", trial=trial)
    report = ledger.report("r")
    assert (report["value"], report["trials"][0]["answer"]) == (0.5, None)
    assert not any(b"private words" in f.read_bytes() for f in (tmp_path / "ledger").iterdir())
    assert_sound(ledger, exit_code=3)
