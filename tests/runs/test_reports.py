import json

import pytest

from evidence_ledger import Submission
from evidence_ledger.records.interface import every
from evidence_ledger.service import scoring
from tests.service.kit import answer, case, content, events, finish, plan, refused, suite


def test_a_sealed_empty_plan_of_the_starter_is_sixty_missing(ledger, starter):
    plan(ledger, over=starter)
    report = finish(ledger)
    assert report["status_counts"] == {"valid": 0, "invalid": 0, "missing": 60}
    assert report["missing_causes"] == {"not_started": 60}
    assert repr(report["agreement_over_planned_trials"]) == "0.0"
    assert report["agreement_over_valid_responses"] is None
    assert (len(report["trials"]), report["production_authorization"]) == (60, "not_assessed")


def test_each_constant_answer_to_the_starter_is_twenty_of_sixty(ledger, starter):
    for label in ("permit", "deny", "hold"):
        plan(ledger, label, starter)
        trials = ledger.trials(label)["trials"]
        batch = [Submission(answer(t["input"], label), t["trial"]) for t in trials]
        ledger.respond_many(label, batch, via="synthetic")
        report = finish(ledger, label)
        assert (report["agreements"], report["status_counts"]["valid"]) == (20, 60)
        assert [row[label] for row in report["matrix"].values()] == [20, 20, 20]
        assert report["permits_on_deny_cases"] == 20 * (label == "permit")
        assert report["provenance"]["flags"] == ["synthetic_control"]


def test_ratios_are_floats_in_every_view_and_counts_are_not(ledger):
    # These names are also those of ratios.
    cases = [case(n, group="agreement", tags=["interval"], reference="kappa") for n in (1, 2)]
    over = suite(cases, labels=["kappa", "recall"])
    for trial in plan(ledger, over=over, repetitions=2):
        ledger.respond("r", trial, b"kappa")
    report = finish(ledger)
    plan(ledger, "later", over)
    (sibling,) = ledger.run("later")["context"]["siblings"]
    ratios = [
        *(report[key] for key in report if key.startswith(("agreement_over", "agreement_with"))),
        *report["agreement_range"],
        report["interval"][1],
        report["by_group"]["agreement"]["agreement"],
        report["by_tag"]["interval"]["agreement"],
        report["by_label"]["kappa"]["recall"],
        report["by_label"]["kappa"]["precision"],
        report["best_constant"]["agreement"],
        report["consistency"]["share"],
        ledger.runs()["runs"][0]["headline"]["agreement_over_planned_trials"],
        sibling["agreement_over_planned_trials"],
        sibling["headline"]["interval"][1],
    ]
    assert list(map(repr, ratios)) == ["1.0"] * 15
    counts = [report["matrix"]["kappa"]["kappa"], report["by_group"]["agreement"]["valid"]]
    assert list(map(repr, [*counts, sibling["agreements"]])) == ["4"] * 3
    stored = content(ledger, events(ledger, "run.scored")[0], "report")
    assert b'"agreement_over_planned_trials":1,' in stored


def test_several_models_and_a_repeated_response_id_are_flagged(ledger):
    calls = [{"reported_model": m, "response_id": "x"} for m in ("m1", "m2")] + [
        [],
        {"stop_reason": 1},
    ]
    for trial, call in zip(plan(ledger), calls, strict=True):
        ledger.respond("r", trial, b"odd", attachments={"call": json.dumps(call).encode()})
    provenance = finish(ledger)["provenance"]
    assert provenance["reported_models"] == {"m1": 1, "m2": 1}
    assert provenance["flags"] == ["repeated_response_id", "several_models"]


def test_an_annotation_joins_the_context_and_changes_no_finding(ledger):
    trial = plan(ledger)[0]
    ledger.respond("r", trial, b"even")
    before = finish(ledger)
    ledger.annotate("r", "explanation", {"verdict": "wrong"}, trial=trial)
    after = ledger.report("r")
    (note,) = after["context"]["annotations"]
    assert note.items() >= {"trial": trial, "content": {"verdict": "wrong"}}.items()
    assert after | {"context": None} == before | {"context": None}


def test_findings_page_across_blobs_in_the_suites_order(ledger):
    tags = [f"{number:0256}" for number in range(40)]
    plan(ledger, over=suite([case(n, tags=tags) for n in range(110, 0, -1)]))
    report = finish(ledger)
    assert len(events(ledger, "run.scored")[0]["blobs"]["findings"]) == 2
    assert [record["case"] for record in report["trials"]] == [f"n{n}" for n in range(110, 0, -1)]
    assert list(every("findings", ledger.findings, "r", limit=25)) == report["trials"]
    for cursor in (-1, 1, 2**40):
        with refused("invalid_field"):
            ledger.findings("r", after=cursor)


@pytest.mark.parametrize("command", ["score", "abandon"])
def test_writes_go_on_while_a_report_is_computed_and_none_is_missed(ledger, monkeypatch, command):
    trial, elsewhere = plan(ledger)[0], plan(ledger, "other")[0]
    waiting = [("other", elsewhere), ("r", trial)]
    results = scoring.results

    def slowly(snapshot, run):
        while waiting:
            name, to = waiting.pop()
            ledger.respond_many(name, [Submission(b"even", to)])
        return results(snapshot, run)

    monkeypatch.setattr(scoring, "results", slowly)
    if command == "score":
        finish(ledger)
    else:
        ledger.abandon("r", "Enough.")
    assert ledger.report("r")["agreements"] == (command == "abandon")
    assert ledger.run("other")["status_counts"]["valid"] == 1
