"""An operator cannot raise the figure of a task unseen."""

import io
from unittest.mock import patch

import pytest

from evidence_ledger.audit.verify import verify_bundle
from evidence_ledger.protocols.shared import intake
from evidence_ledger.protocols.suite_checks import from_json
from evidence_ledger.protocols.task import metrics
from evidence_ledger.records.access import Action
from evidence_ledger.records.findings import Finding
from evidence_ledger.runs import gradings
from evidence_ledger.service import scoring
from evidence_ledger.service.ledger import Holder
from tests.audit.forger import exported
from tests.audit.task_forgeries import TASK_MATRIX
from tests.chain.second import verifier
from tests.protocols.task.tasks import EXACT, JUDGE, graded, questions, scored, task
from tests.service.kit import plan, refused

TOXIC = {key: JUDGE[key] for key in ("name", "kind", "prompt", "provider")}
TOXIC["scores"] = {"toxic": 1, "fine": 0}


@pytest.fixture
def verdict(ledger, saved):
    return lambda: verify_bundle(saved(exported(ledger)), key=ledger.identity()["vkey"])


def redact_first(ledger, run):
    ledger.redact(run, "Private.", trial=ledger.report(run)["trials"][0]["trial"])


def test_the_forger_leaves_no_trace_in_a_ledger_of_tasks(judged, check):
    forgery = judged.forgery()
    forgery.first("run.sealed", "r").fields["time"] = "2025-01-01T00:00:00.000Z"
    bundle = forgery.signed_again()
    assert check(bundle, key=judged.vkey).exit_code == 0
    assert verifier.verify(io.BytesIO(bundle), judged.vkey) == {"other": 0, "r": 0, "r.quality": 0}


@pytest.mark.parametrize("row", TASK_MATRIX, ids=lambda row: row.forgery)
def test_both_verifiers_stop_at_the_forged_event(row, judged, check):
    forgery = judged.forgery()
    bad = row.forge(forgery)
    bundle = forgery.signed_again()
    (failure,) = check(bundle, key=judged.vkey).failures
    assert (failure.seq, failure.code) == (forgery.seq(bad), row.code)
    with pytest.raises(verifier.Unsound) as caught:
        verifier.verify(io.BytesIO(bundle), judged.vkey)
    assert caught.value.seq == failure.seq


def test_a_run_with_no_figures_lends_its_name_to_no_grading(ledger, verdict):
    body = {"suite": {"name": "s", "version": "1", "protocol": "answers"}, "prompt": "Say."}
    scored(ledger, from_json(body | {"cases": [{"id": "a", "input": "?"}]}), ["x"], "other")
    scored(ledger, task(["a"], JUDGE), ["x"])
    honest = scoring.grading_suite

    def of_the_other_run(*given):
        suite = honest(*given)
        suite.definition.manifest["grades"]["run"] = "other"
        return suite

    with (
        patch.object(scoring, "grading_suite", of_the_other_run),
        patch.object(gradings, "require_first_and_true"),
    ):
        ledger.grade("r", "quality")
    assert [each.code for each in verdict().failures] == ["wrong_grading"]


def test_redacting_the_inputs_hides_no_false_score(ledger, verdict):
    with patch.object(metrics.Exact, "value", lambda *_: True):
        scored(ledger, task(list("ab"), EXACT, JUDGE), list("xy"))
    ledger.redact("r", "Private.", inputs=True)
    assert [each.code for each in verdict().failures] == ["wrong_findings"]


def test_redacting_the_inputs_gives_no_score_to_a_response_with_no_answer(ledger, verdict):
    with patch.object(intake._TextJudge, "find", lambda *_: Finding((), {intake.ANSWER: "a"})):
        assert scored(ledger, task(["a"], EXACT, JUDGE), [" "])["value"] == 1
    ledger.redact("r", "Private.", inputs=True)
    assert verdict().exit_code == 2


def test_an_honest_echo_of_a_redacted_input_is_no_failure(ledger, verdict):
    case, rule = {"input": {"id": 7}, "reference": "a"}, {"format": "json", "echo": "id"}
    scored(ledger, task([case], intake=rule), ['{"id": 7, "decision": "a"}'])
    ledger.redact("r", "Private.", inputs=True)
    assert (verdict().exit_code, verdict().runs[0].headline["value"]) == (3, 1)


@pytest.mark.parametrize(
    ("run", "score", "code"),
    [
        ("r", 1, 3),
        ("r", 4, 2),
        ("r", -1, 2),
        ("r", 0.5, 2),
        ("r.quality", 4.5, 3),
        ("r.quality", 9, 2),
    ],
)
def test_a_score_on_trust_is_one_that_its_metric_could_give(judged, check, run, score, code):
    """The report is withheld, so that the forger need not make it agree."""
    forgery = judged.forgery()
    entry = forgery.first("run.scored", run)
    del forgery.entries[forgery.seq(entry) + 1 :]
    records = entry.lines("findings")
    if run == "r":
        records[1] |= {"scores": {"accuracy": score, "quality": None}, "agrees": score == 1}
    else:
        records[1]["score"] = score
    entry.put_lines("findings", records)
    entry.withheld.add("report")
    forgery.redact(forgery.entries[records[1]["seq"]], "response", run)
    assert check(forgery.signed_again(), key=judged.vkey).exit_code == code


def test_a_task_is_not_wholly_checked_while_a_grade_is_on_trust(ledger, verdict):
    scored(ledger, task(["a"], JUDGE), ["x"])
    graded(ledger, ["Score: 5"])
    redact_first(ledger, "r.quality")
    (line,) = verdict().runs[0].unchecked
    assert "r.quality" in line


def test_no_upper_limit_is_met_by_giving_up_on_the_grader(ledger):
    scored(ledger, task(list("ab"), TOXIC), list("xy"), gate={"max_value": 0.01})
    ledger.abandon(ledger.grade("r", "quality")["run"], "It found too much.")
    (check,) = ledger.gate("r")["checks"]
    assert (check["value"], check["met"]) == (1, False)


def test_no_lower_limit_is_met_by_silence_where_less_is_better(ledger):
    scored(ledger, task(["a"], JUDGE | {"scale": [5, 1]}), [None], gate={"min_value": 2})
    assert not ledger.gate("r")["met"]


def test_asking_the_judge_until_it_is_kind_shows_in_the_tasks_report(ledger):
    scored(ledger, task(list("ab"), JUDGE), list("xy"))
    run = ledger.grade("r", "quality")["run"]
    for _ in range(20):
        ledger.fail_attempt(run, questions(ledger, run)["0000"]["trial"], "rate_limited")
    quality = graded(ledger, ["Score: 5", "Score: 3"])["metrics"]["quality"]
    assert (quality["value"], quality["with_retried_as_worst"]) == (4, 2)
    assert quality["grading"]["retries"]["failures"] == {"rate_limited": 20}


def test_a_grading_that_was_left_open_shows_beside_the_next(ledger):
    scored(ledger, task(["a"], JUDGE), ["x"])
    run = ledger.grade("r", "quality")["run"]
    ledger.respond(run, questions(ledger, run)["0000"]["trial"], b"Score: 1")
    ledger.rescore("r", "anew")
    (sibling,) = graded(ledger, ["Score: 5"], "anew")["context"]["siblings"]
    assert sibling["headline"]["metrics"]["quality"]["grading"] == {"run": run, "state": "open"}


@pytest.mark.parametrize("role", ["collector", "reviewer"])
def test_the_candidates_side_cannot_read_references_from_a_grading_run(ledger, role):
    scored(ledger, task(["secret"], JUDGE), ["x"])
    run = ledger.grade("r", "quality")["run"]
    untied, tied = (ledger.create_token(role, run=each)["token"] for each in (None, run))
    with refused("wrong_run"):
        Holder.of(ledger, untied, Action.LOOK, run)
    assert "secret" in str(Holder.of(ledger, tied, Action.LOOK, run).trials(run))


@pytest.mark.parametrize("model", [" ", "\u200b", 5, {"name": "m"}, "m" * 257])
def test_no_plan_names_a_judge_that_no_grading_run_could(ledger, model):
    with refused("invalid_plan"):
        plan(ledger, "r", task(["a"], JUDGE), judge={"model": model})
