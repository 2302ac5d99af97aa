import pytest

from evidence_ledger.protocols.shared.agreement import figures
from tests.protocols.outcomes import outcome


def decision(each):
    return each.finding.values["decision"]


def passed(each):
    return decision(each) == "pass"


def repeated(*cases, **fields):
    return [
        outcome(case, None, answer, repetition=repetition, **fields)
        for case, answers in enumerate(cases)
        for repetition, answer in enumerate(answers)
    ]


def test_an_unanswered_trial_stays_in_the_denominator():
    result = figures(repeated(["pass"], [None]), passed)
    assert result["agreement_over_planned_trials"] == 0.5
    assert result["agreement_over_valid_responses"] == 1.0
    assert result["agreement_range"] == [0.5, 1.0]


def test_an_invalid_response_never_agrees_whatever_the_predicate_says():
    result = figures(repeated(["!pass", "!pass"]), lambda _: True)
    assert result["agreements"] == result["consistency"]["any_right"] == 0
    assert result["agreement_over_valid_responses"] is None


def test_five_of_five_has_width():
    result = figures(repeated(*[["pass"]] * 5), passed)
    assert result["interval"] == [0.565518, 1.0]
    assert result["consistency"] is None


@pytest.mark.parametrize("fields", [{}, {"group": "g"}])
def test_more_repetitions_are_not_more_cases(fields):
    answers = ["pass", "pass", "fail", None, "pass"]
    once = figures(repeated(*([answer] for answer in answers), **fields), passed)
    often = figures(repeated(*([answer] * 50 for answer in answers), **fields), passed)
    assert (often["interval"], often["groups"]) == (once["interval"], once["groups"])


@pytest.mark.parametrize("repetitions", [1, 2])
def test_a_group_named_like_a_case_is_not_that_case(repetitions):
    outcomes = [
        each
        for repetition in range(repetitions)
        for each in (
            outcome("x", None, "pass", repetition=repetition),
            outcome("y", None, "fail", repetition=repetition, group="x"),
        )
    ]
    result = figures(outcomes, passed)
    assert result["groups"] == {"total": 2, "all_right": 1}
    assert {name: row["planned"] for name, row in result["by_group"].items()} == {"x": repetitions}


def test_a_tag_given_twice_counts_its_trial_once():
    result = figures(repeated(["pass"], tags=("t", "t")), passed)
    assert result["by_tag"]["t"]["planned"] == 1


CASES = (["pass", "pass"], ["fail", "fail"], ["fail", "other"], ["pass", None], [None, None])


def test_a_consistent_case_has_the_same_valid_answer_every_time():
    assert figures(repeated(*CASES), passed, decision)["consistency"] == {
        "cases": 5,
        "consistent": 2,
        "share": 0.4,
        "all_right": 1,
        "any_right": 2,
    }


def test_without_answers_consistency_is_of_the_verdict():
    assert figures(repeated(*CASES), passed)["consistency"]["consistent"] == 3


def test_the_order_of_outcomes_changes_no_figure():
    outcomes = repeated(*CASES)
    shuffled = outcomes[1::2] + outcomes[::2]
    assert figures(shuffled, passed, decision) == figures(outcomes, passed, decision)
