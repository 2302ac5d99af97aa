import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evidence_ledger.api.render import run_report, terminal
from evidence_ledger.chain.canonical import canonical
from evidence_ledger.protocols.graded.protocol import PROTOCOL
from evidence_ledger.protocols.suite_checks import build_suite
from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.findings import Outcome
from evidence_ledger.records.suites import Case, Definition


def definition(**rule):
    return Definition({"name": "s", "version": "1", "protocol": "graded", "intake": rule}, "Ask.")


def find(scores, **rule):
    attachment = scores if isinstance(scores, bytes) else json.dumps(scores).encode()
    return PROTOCOL.judge(definition(**rule)).find(b"", None, {"scores": attachment})


def report(grades, causes=(), **rule):
    findings = [(find({"s": grade}, **rule), None) for grade in grades]
    findings += [(None, cause) for cause in causes]
    outcomes = [
        Outcome(f"t{n}", Case(f"c{n}", None, ""), 1, finding, cause=cause)
        for n, (finding, cause) in enumerate(findings)
    ]
    return PROTOCOL.report(definition(**rule), outcomes)


@pytest.mark.parametrize(
    ("grade", "score"),
    [
        *(("C", 1), ("P", 0.5), ("I", 0), ("N", 0), ("Yes", 1), ("no", 0), ("TRUE", 1)),
        *((True, 1), (False, 0), (0.25, 0.25), ("0.75", 0.75), ("1e0", 1), (0.9999999, 0.9999999)),
    ],
)
def test_a_grade_is_worth_what_the_harness_makes_it_and_only_a_full_one_passes(grade, score):
    finding = find({"s": grade})
    assert (finding.problems, finding.values) == ((), {"score": score, "passed": score == 1})


@pytest.mark.parametrize(
    ("scores", "code"),
    [
        *((each, "unscored") for each in (b"", b"[1]", b'{"s":NaN}', {}, {"s": None})),
        *(({"s": each}, "not_a_number") for each in ("c", "", "nan", "1e999", [1], {}, 10**400)),
        *(({"s": each}, "off_scale") for each in (-0.5, 7)),
    ],
)
def test_a_grade_that_cannot_be_read_is_invalid_and_never_a_zero(scores, code):
    assert [problem.code for problem in find(scores).problems] == [code]


def test_the_rule_picks_a_score_by_name_by_scorer_or_by_position():
    scores = {"first": 0.1, "judge.tone": 0.2, "judge.style": 0.3}
    picked = [find(scores, score=name).values["score"] for name in (None, "judge", "judge.style")]
    assert picked == [0.1, 0.2, 0.3]
    assert find(scores, score="jud").problems


def test_pass_marks_include_their_ends():
    passed = [find({"s": n}, pass_min=2, pass_max=4).values["passed"] for n in range(1, 6)]
    assert passed == [False, True, True, True, False]


@given(st.binary() | st.builds(dict, s=st.floats() | st.integers() | st.text()))
def test_any_attachment_gives_a_finding_that_survives_storage(scores):
    values = find(scores, pass_min=0).values
    assert json.loads(canonical(json.loads(canonical(values)))) == values


def test_every_planned_trial_is_counted_and_those_without_a_score_are_named():
    made = report(["C", "P", "I", None], ["timeout", "not_started"])
    assert (made["agreements"], made["agreement_over_planned_trials"]) == (1, 0.166667)
    assert made["agreement_over_valid_responses"] == 0.333333
    assert (made["mean_score_over_planned_trials"], made["partial_scores"]) == (0.25, 1)
    assert made["mean_score_over_valid_responses"] == 0.5
    assert made["unscored"] == [{"case": "c3", "repetition": 1, "problem": "unscored"}]
    assert made["errored"] == [{"case": "c4", "repetition": 1, "cause": "timeout"}]
    assert made["absent"] == [{"case": "c5", "repetition": 1}]


@pytest.mark.parametrize(
    ("grades", "rule", "mean"),
    [([2, 8], {"pass_min": 5}, 5), ([0.25, 0.75], {"pass_max": 0.5}, 0.5), ([1, 9], {}, 1)],
)
def test_a_missing_trial_is_no_zero_unless_zero_is_the_worst(grades, rule, mean):
    made = report(grades, ["not_started"], **rule)
    assert made["mean_score_over_planned_trials"] is None
    assert made["mean_score_over_valid_responses"] == mean
    assert made["score_range"] == grades


@pytest.mark.parametrize(
    ("rule", "case", "fault"),
    [
        ({"pattern": "x"}, {}, '"pattern" is not one of'),
        ({"score": 7}, {}, "score must be a string"),
        ({"pass_min": True}, {}, "pass_min must be a number"),
        ({}, {"reference": "a"}, "has no reference"),
    ],
)
def test_a_faulty_suite_is_refused(rule, case, fault):
    with pytest.raises(InvalidInput) as refused:
        build_suite(definition(**rule), [("case", {"id": "1", "input": "x", **case})])
    assert fault in str(refused.value)


@pytest.mark.parametrize(
    "stated", [None, {"headline": 7, "notes": 7, "scores": [[]], "status": {}}]
)
def test_a_run_with_no_usable_statement_is_still_shown(ledger, capsys, stated):
    suite = build_suite(definition(), [("case", {"id": "1", "input": "x"})])
    ledger.plan(ledger.register(suite)["id"], "run", "m")
    if stated:
        ledger.annotate("run", "harness_result", stated)
    ledger.seal("run")
    terminal.show(run_report.of(ledger, ledger.score("run")))
    assert "The harness's headline none" in " ".join(capsys.readouterr().out.split())
