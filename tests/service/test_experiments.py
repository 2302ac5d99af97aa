"""Corrections, derived runs, splits, explanations and gates."""

import pytest

from evidence_ledger.records.access import Action
from evidence_ledger.service.ledger import Holder
from tests.service.kit import (
    assert_sound,
    case,
    content,
    events,
    finish,
    holder,
    plan,
    refused,
    suite,
)

FIX = {"version": "1", "reason": "Three is even here."}


def corrected(cases=None, version="2", corrects=FIX):
    cases = cases or [0, 1, 2, case(3, reference="even")]
    return suite(cases, version=version, corrects=corrects)


def answered(ledger, run="r", bodies=(b"even",) * 4, over=None, **options):
    trials = plan(ledger, run, over, **options)
    for trial, body in zip(trials, bodies, strict=False):
        ledger.respond(run, trial, body)
    finish(ledger, run)
    return trials


def test_a_correction_lists_the_runs_affected_and_leaves_their_reports(ledger):
    answered(ledger)
    stored = content(ledger, events(ledger, "run.scored")[0], "report")
    ledger.register(corrected())
    ledger.register(corrected(version="3", corrects={"version": "2", "reason": "Again."}))
    ledger.register(suite(version="unrelated"))
    listed = {each["version"]: each for each in ledger.suites()["suites"]}
    assert [listed[v]["affected_runs"] for v in ("1", "2", "3", "unrelated")] == [
        [],
        ["r"],
        ["r"],
        [],
    ]
    report = ledger.report("r")
    reasons = [(each["version"], each["reason"]) for each in report["context"]["corrections"]]
    assert reasons == [("2", FIX["reason"]), ("3", "Again.")]
    assert report["agreements"] == 2
    assert content(ledger, events(ledger, "run.scored")[0], "report") == stored


def test_two_versions_that_name_each_other_do_not_loop(ledger):
    ledger.register(suite(corrects={"version": "2", "reason": "Back."}))
    answered(ledger, over=corrected())
    assert [each["affected_runs"] for each in ledger.suites()["suites"]] == [["r"], []]


def test_rescoring_under_new_references_is_a_derived_retrospective_run(ledger):
    answered(ledger)
    report = ledger.rescore("r", "again", suite=ledger.register(corrected())["id"])
    assert (report["agreements"], report["retrospective"]) == (3, True)
    assert report["plan"]["derived_from"] == "r"
    assert report["provenance"]["by_arrival"] == {"derived": 4}
    assert ledger.report("r")["context"]["derived_runs"] == ["again"]
    assert ledger.compare("again", "r")["changed_references"] == 1
    assert_sound(ledger)


def test_rescoring_under_another_intake_keeps_retries_causes_and_flags(ledger):
    trials = plan(ledger)
    ledger.fail_attempt("r", trials[0], "provider_error")
    ledger.start_attempt("r", trials[0])
    ledger.respond("r", trials[0], b"It is even", attachments={"call": b'{"reported_model":"m"}'})
    ledger.respond("r", trials[1], b"It is odd", via="manual")
    ledger.fail_attempt("r", trials[2], "timeout")
    ledger.start_attempt("r", trials[3])
    before = finish(ledger)
    after = ledger.rescore("r", "again", intake={"pattern": r"is (\w+)", "pick": "last"})
    assert (before["agreements"], after["agreements"]) == (0, 2)
    assert after["missing_causes"] == {"timeout": 1, "interrupted": 1}
    assert after["retries"] == before["retries"]
    assert after["agreement_with_retried_as_missing"] == 0.25
    assert after["provenance"]["flags"] == ["manual_transfer"]
    assert after["provenance"]["reported_models"] == {"m": 1}
    assert ledger.rescore("again", "once-more")["agreements"] == 2
    assert ledger.report("r")["context"]["derived_runs"] == ["again", "once-more"]
    assert_sound(ledger)


def test_a_case_whose_input_changed_was_never_answered(ledger):
    answered(ledger)
    changed = corrected([0, 1, case(2, input=20), 4])
    report = ledger.rescore("r", "again", suite=ledger.register(changed)["id"])
    assert report["status_counts"] == {"valid": 2, "invalid": 0, "missing": 2}
    assert_sound(ledger)


def test_rescoring_that_is_refused_records_nothing(ledger):
    trials = answered(ledger)
    plan(ledger, "open")
    other = ledger.register(suite(version="2"))["id"]
    ledger.redact("r", "Personal data.", trial=trials[3])
    count = len(events(ledger))
    with refused("run_open"):
        ledger.rescore("open", "again")
    with refused("not_a_correction"):
        ledger.rescore("r", "again", suite=other)
    with refused("run_exists"):
        ledger.rescore("r", "open")
    with refused("not_derivable"):
        ledger.rescore("r", "again")
    assert len(events(ledger)) == count


def test_reports_count_the_uses_of_a_held_out_split_even_under_another_name(ledger):
    cases = [case(n, split="dev" if n < 2 else "test") for n in range(4)]
    over = suite(cases, held_out=["test"])
    for run, split in [("a", "dev"), ("b", "test"), ("c", None)]:
        plan(ledger, run, over, split=split)
    plan(ledger, "d", suite([3], name="renamed"))
    uses = {run: ledger.run(run)["context"]["splits"] for run in "abc"}
    assert uses["a"] == [{"split": "dev", "held_out": False, "uses": 2, "this_use": 1}]
    assert uses["b"] == [{"split": "test", "held_out": True, "uses": 3, "this_use": 1}]
    assert uses["c"] == [{"split": "test", "held_out": True, "uses": 3, "this_use": 2}]


def test_a_verdict_on_an_explanation_changes_neither_validity_nor_agreement(ledger):
    trials = answered(ledger, bodies=[b"even", b"odd", b"?"])
    before = ledger.report("r")
    first, second = holder(ledger, "reviewer", run="r"), holder(ledger, "reviewer", run="r")
    for who, trial, verdict in [
        (first, 0, "right"),
        (first, 0, "wrong"),
        (first, 1, "right"),
        (second, 1, "unclear"),
    ]:
        who.annotate("r", "explanation", {"verdict": verdict}, trial=trials[trial])
    after = ledger.report("r")
    assert before.pop("context")["explanations"] is None
    assert after.pop("context")["explanations"] == {
        "right": 0,
        "wrong": 1,
        "unclear": 0,
        "disputed": 1,
        "not_judged": 1,
    }
    assert after == before
    with refused("no_response"):
        first.annotate("r", "explanation", {"verdict": "right"}, trial=trials[3])
    with refused("invalid_field"):
        first.annotate("r", "explanation", {"verdict": ["right"]}, trial=trials[0])
    assert_sound(ledger)


def test_a_reviewer_reads_only_the_responses_of_the_run_that_it_is_tied_to(ledger):
    answered(ledger)
    tied, loose = (ledger.create_token("reviewer", run=run)["token"] for run in ("r", None))
    assert len(Holder.of(ledger, tied, Action.EXAMINE, "r").responses("r")["responses"]) == 4
    with refused("wrong_role"):
        Holder.of(ledger, loose, Action.EXAMINE, "r")


def cell(reference, decision, most):
    return {"max_cells": [{"reference": reference, "decision": decision, "max": most}]}


@pytest.mark.parametrize(
    ("limits", "met"),
    [
        ({"min_agreement": 0.25}, True),
        ({"min_agreement": 0.2500001}, False),
        ({"max_invalid": 1, "max_missing": 1}, True),
        ({"max_invalid": 0}, False),
        ({"max_missing": 0}, False),
        (cell("odd", "even", 1), True),
        (cell("odd", "even", 0), False),
        (cell("even", "invalid", 0), False),
    ],
)
def test_a_gate_is_over_planned_trials(ledger, limits, met):
    answered(ledger, bodies=[b"even", b"even", b"?"])
    assert ledger.gate("r", limits)["met"] is met


def test_a_share_is_compared_exactly(ledger):
    answered(ledger, bodies=[b"even", b"odd", b"even"], over=suite(range(10)))
    assert ledger.gate("r", {"min_agreement": 0.3})["met"]


def test_a_frozen_gate_is_in_the_report_and_cannot_be_loosened(ledger):
    answered(ledger, gate={"min_agreement": 0.75})
    assert ledger.report("r")["gate"]["met"] is False
    result = ledger.gate("r", {"min_agreement": 0.1})
    assert not result["met"]
    assert [(c["frozen"], c["met"]) for c in result["checks"]] == [(True, False), (False, True)]
    assert "gate" not in ledger.rescore("r", "again")
    assert_sound(ledger)


def test_a_retracted_or_abandoned_run_meets_no_gate(ledger):
    answered(ledger)
    ledger.retract("r", "Rehearsed.")
    plan(ledger, "dropped")
    ledger.abandon("dropped", "Wrong model.")
    assert not any(ledger.gate(run, {"max_invalid": 9})["met"] for run in ("r", "dropped"))


@pytest.mark.parametrize(
    "limits",
    [
        {"min_agreement": 90},
        {"min_agreement": float("nan")},
        {"min_agreement": True},
        {"max_invalid": -1},
        {"most_missing": 1},
        {"max_cells": [["odd", "even", 0]]},
        cell("Odd", "even", 0),
        cell("odd", [], 0),
    ],
)
def test_a_gate_that_could_never_fail_or_be_read_is_refused(ledger, limits):
    answered(ledger)
    with refused("invalid_gate"):
        ledger.gate("r", limits)
    with pytest.raises(Exception, match="gate|plan cannot be frozen"):  # noqa: RUF043
        plan(ledger, "gated", gate=limits)
    with refused("no_gate"):
        ledger.gate("r")
