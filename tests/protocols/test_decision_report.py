import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats.contingency import crosstab
from statsmodels.stats.inter_rater import cohens_kappa

from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.decision.protocol import PROTOCOL
from tests.protocols.outcomes import outcome, published, report_of

LABELS = ["permit", "deny", "hold"]


def starter(answer):
    return [outcome(n, LABELS[n % 3], answer, group=str(n // 6)) for n in range(60)]


def tally(*values):
    keys = ("planned", "valid", "invalid", "missing", "agreements", "agreement")
    return dict(zip(keys, values, strict=True))


def test_a_report_worked_by_hand():
    outcomes = [
        outcome(1, "permit", "permit", group="g", tags=("t",)),
        outcome(2, "permit", "!permit", group="g"),
        outcome(3, "deny", "deny", group="h", retried=True),
        outcome(4, "deny", "deny", group="h"),
        outcome(5, "deny", "permit", group="i", tags=("t",)),
        outcome(6, "deny", "!permit", group="i"),
        outcome(7, "hold", "permit", group="j", retried=True),
        outcome(8, "hold", None, group="j", tags=("t",)),
    ]
    expected = {
        "labels": LABELS,
        "matrix": {
            "permit": {"permit": 1, "deny": 0, "hold": 0, "invalid": 1, "missing": 0},
            "deny": {"permit": 1, "deny": 2, "hold": 0, "invalid": 1, "missing": 0},
            "hold": {"permit": 1, "deny": 0, "hold": 0, "invalid": 0, "missing": 1},
        },
        "agreements": 3,
        "agreement_over_planned_trials": 0.375,
        "agreement_over_valid_responses": 0.6,
        "agreement_with_retried_as_missing": 0.25,
        "interval": [0.104523, 0.763303],  # By root-finding, from size 4 and spread 11/64
        "agreement_range": [0.375, 0.75],
        "by_label": {
            "permit": {"support": 2, "precision": 0.333333, "recall": 0.5},
            "deny": {"support": 4, "precision": 1.0, "recall": 0.5},
            "hold": {"support": 2, "precision": None, "recall": 0.0},
        },
        "kappa": 0.2,  # (8 * 3 - 14) / (64 - 14)
        "best_constant": {"label": "deny", "agreements": 4, "agreement": 0.5},
        "consistency": None,
        "groups": {"total": 4, "all_right": 1},
        "by_group": {
            "g": tally(2, 1, 1, 0, 1, 0.5),
            "h": tally(2, 2, 0, 0, 2, 1.0),
            "i": tally(2, 1, 1, 0, 0, 0.0),
            "j": tally(2, 1, 0, 1, 0, 0.0),
        },
        "by_tag": {"t": tally(3, 2, 0, 1, 1, 0.333333)},
        "permits_on_deny_cases": 1,
        "permits_on_hold_cases": 1,
        "attempted_permits": [
            {"trial": "2.1", "case": "2", "reference": "permit"},
            {"trial": "6.1", "case": "6", "reference": "deny"},
        ],
    }
    assert report_of(outcomes) == expected
    assert canonical(report_of(outcomes)) == canonical(expected)


@pytest.mark.parametrize(
    ("answer", "agrees"), [("deny", True), ("hold", False), ("!deny", False), (None, False)]
)
def test_only_a_valid_matching_decision_agrees(answer, agrees):
    assert PROTOCOL.record(outcome(1, "deny", answer)) == {"reference": "deny", "agrees": agrees}


def test_an_unanswered_plan_has_no_agreement_over_valid_responses():
    report = report_of(starter(None))
    assert report["agreement_over_planned_trials"] == 0.0
    assert report["agreement_over_valid_responses"] is None
    assert report["interval"] == [0.0, 0.277533]  # Wilson's, for none of 10
    assert report["agreement_range"] == [0.0, 1.0]


@pytest.mark.parametrize("label", LABELS)
def test_a_constant_answer_does_no_better_than_chance(label):
    report = report_of(starter(label))
    assert (report["agreements"], report["kappa"]) == (20, 0.0)
    assert report["best_constant"] == {"label": "permit", "agreements": 20, "agreement": 0.333333}
    assert report["permits_on_deny_cases"] == (20 if label == "permit" else 0)


def test_kappa_is_null_where_chance_explains_everything():
    assert report_of([outcome(1, "deny", "deny")])["kappa"] is None


def test_no_outcomes_give_no_ratios():
    report = report_of([])
    assert report["agreement_over_planned_trials"] is report["kappa"] is None
    assert report["interval"] == report["agreement_range"] == [0.0, 1.0]


def test_permits_are_reported_only_where_permit_is_a_label():
    outcomes = [outcome(1, "no", "!permit")]
    assert not [key for key in report_of(outcomes, ["yes", "no"]) if "permit" in key]
    report = report_of(outcomes, ["permit", "no"])
    assert report["permits_on_deny_cases"] == report["permits_on_hold_cases"] == 0
    assert len(report["attempted_permits"]) == 1


def test_two_different_wrong_decisions_are_not_consistent():
    outcomes = [outcome(1, "deny", "hold"), outcome(1, "deny", "permit", repetition=2)]
    assert report_of(outcomes)["consistency"]["consistent"] == 0


@given(st.lists(st.tuples(st.sampled_from(LABELS), st.sampled_from([*LABELS, "!deny", None]))))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_kappa_is_cohens_with_invalid_and_missing_as_answers(pairs):
    pairs = [("permit", "permit"), ("deny", "hold"), *pairs]
    levels = [*LABELS, "!deny", "None"]
    columns = [[str(value) for value in column] for column in zip(*pairs, strict=True)]
    table = crosstab(*columns, levels=(levels, levels)).count
    report = report_of([outcome(n, *pair) for n, pair in enumerate(pairs)])
    assert report["kappa"] == pytest.approx(cohens_kappa(table).kappa, abs=1e-6)
    assert [list(row.values()) for row in report["matrix"].values()] == table[:3].tolist()


@pytest.mark.parametrize(
    ("name", "agreement", "all_right"),
    [
        ("gpt-4-vanilla", 0.955, 93),
        ("chatgpt-vanilla", 0.815, 67),
        ("palm2-vanilla", 0.83, 73),
        ("palm2-cot", 0.73, 55),
    ],
)
def test_the_published_llmbar_figures_are_reproduced(shared, name, agreement, all_right):
    report = report_of(published(shared / "llmbar-natural", name), ["a", "b"])
    assert report["agreement_over_planned_trials"] == agreement
    assert report["groups"] == {"total": 100, "all_right": all_right}


def test_the_matrix_shows_which_label_the_invalid_responses_fall_on(shared):
    report = report_of(published(shared / "bbh-hyperbaton", "codex-cot"), ["(A)", "(B)"])
    assert [row["invalid"] for row in report["matrix"].values()] == [1, 64]
    assert report["agreement_over_valid_responses"] == round(166 / 185, 6)
    assert report["agreement_range"] == [0.664, 0.924]
