import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from evidence_ledger.protocols.shared.pairing import compare
from evidence_ledger.records.errors import Refused
from tests.protocols import simulation
from tests.protocols.outcomes import outcome, published, records_of

ANSWERS = st.sampled_from(["yes", "no", "!yes", None])


def run(answers, *, repetitions=1, groups=None):
    return list(
        records_of(
            outcome(n, "yes", answer, repetition=repetition, group=groups[n] if groups else None)
            for repetition in range(repetitions)
            for n, answer in enumerate(answers)
        )
    )


def llmbar(shared, *names):
    return compare(*(records_of(published(shared / "llmbar-natural", name)) for name in names))


def test_gpt_4_is_ahead_of_chatgpt_on_llmbar(shared):
    result = llmbar(shared, "gpt-4-vanilla", "chatgpt-vanilla")
    assert (result["difference"], result["cases"], result["groups"]) == (0.14, 200, 100)
    assert result["interval"][0] > 0


def test_palm2_and_chatgpt_cannot_be_told_apart_on_llmbar(shared):
    result = llmbar(shared, "palm2-vanilla", "chatgpt-vanilla")
    assert (result["difference"], result["a"]["invalid"]) == (0.015, 4)
    assert result["interval"][0] < 0 < result["interval"][1]


def test_runs_that_agree_everywhere_still_give_an_interval_with_width():
    same = run(["yes", "no"] * 5)
    result = compare(same, same)
    assert (result["difference"], result["flipped"]) == (0.0, [])
    assert result["interval"] == [-0.277533, 0.277533]  # z² / (10 + z²)


def test_with_many_cases_it_meets_the_paired_t_interval():
    pairs = [(1, 1)] * 6000 + [(1, 0)] * 1500 + [(0, 1)] * 500 + [(0, 0)] * 2000
    a, b = zip(*pairs, strict=True)
    result = compare(*(run([("no", "yes")[right] for right in side]) for side in (a, b)))
    assert result["interval"] == pytest.approx(ttest_rel(a, b).confidence_interval(), abs=3e-4)


def test_a_flipped_case_shows_both_sides_at_their_own_repetitions():
    a = run(["yes", "yes"]) + run(["yes", "no"]) + run(["yes", "!yes"])
    result = compare(a, run(["yes", None]))
    assert result["difference"] == 0.166667
    assert (result["a"]["agreement"], result["b"]["agreement"]) == (0.666667, 0.5)
    keys = ("planned", "valid", "invalid", "missing", "agreements", "agreement", "decisions")
    assert result["flipped"] == [
        {
            "case": "1",
            "a": dict(zip(keys, (3, 2, 1, 0, 1, 0.333333, {"no": 1, "yes": 1}), strict=True)),
            "b": dict(zip(keys, (1, 0, 0, 1, 0, 0.0, {}), strict=True)),
        }
    ]


@given(st.lists(st.tuples(ANSWERS, ANSWERS, st.sampled_from([None, "g", "0"])), min_size=1))
def test_swapping_the_runs_only_turns_the_sign_and_repeating_them_changes_nothing(rows):
    a, b, groups = zip(*rows, strict=True)
    forward = compare(run(a, groups=groups), run(b, groups=groups))
    back = compare(run(b, groups=groups, repetitions=3)[::-1], run(a, groups=groups, repetitions=2))
    assert forward["difference"] == pytest.approx(
        (a.count("yes") - b.count("yes")) / len(rows), abs=1e-6
    )
    assert forward["groups"] == groups.count(None) + len(set(groups) - {None})
    assert back["difference"] == -forward["difference"]
    assert back["interval"] == [-bound for bound in reversed(forward["interval"])]
    assert [row["case"] for row in back["flipped"]] == [row["case"] for row in forward["flipped"]]


def test_copies_of_a_case_in_one_group_are_not_more_evidence():
    groups = [str(n // 4) for n in range(12)]
    copied = compare(run(["yes"] * 12, groups=groups), run(["no"] * 8 + ["yes"] * 4, groups=groups))
    assert copied["interval"] == compare(run(["yes"] * 3), run(["no", "no", "yes"]))["interval"]


def test_cases_that_either_run_groups_stay_together():
    a = run(["yes"] * 5, groups=["p", "p", "q", "q", None])
    b = run(["no"] * 5, groups=[None, "r", "r", None, "p"])
    assert compare(a, b)["groups"] == compare(b, a)["groups"] == 2


def test_runs_on_different_cases_are_refused_and_a_case_is_named():
    with pytest.raises(Refused, match=r'2 only in the second \(such as "1"\)') as refusal:
        compare(run(["yes"]), run(["yes"] * 3))
    assert refusal.value.code == "different_cases"


def test_no_cases_say_nothing():
    result = compare([], [])
    assert (result["difference"], result["interval"]) == (None, [-1.0, 1.0])


@pytest.mark.parametrize("truths", [(0.5, 0.5), (0.95, 0.5)])
@pytest.mark.parametrize(("sizes", "correlation"), [((1,) * 60, 0), ((6,) * 10, 0.8)])
def test_simulated_intervals_hold_the_true_difference(sizes, correlation, truths):
    covered, _ = simulation.of_difference(simulation.Design("", sizes, correlation), *truths, 300)
    assert covered >= 0.92
