"""`gate --baseline --max-drop`."""

import pytest

from evidence_ledger import Client, LedgerError
from tests.protocols.task.tasks import EXACT, JUDGE, graded, scored, task
from tests.servers import running


@pytest.fixture
def gate(desk):
    """Runs that get 4, 3 and 2 of four cases right."""
    for run, said in (("best", "abcd"), ("good", "abcx"), ("poor", ["a", "b", "x", None])):
        scored(desk.ledger, task("abcd"), said, run)

    def against(run, baseline, most, *more, code=0):
        return desk("gate", run, "--baseline", baseline, "--max-drop", most, *more, code=code)

    return against


def test_a_drop_is_kept_up_to_the_limit_itself(gate):
    found = gate("good", "best", 0.25, "--json").json
    assert [(c["limit"], c["value"], c["met"]) for c in found["checks"]] == [
        ("max_drop", 0.25, True)
    ]
    assert found["comparison"]["difference"] == -0.25
    assert "best minus good: +0.250, with a 95% interval" in gate("good", "best", 0.24, code=4).out
    gate("best", "good", 0)


def test_a_missing_trial_counts_against_the_run_and_is_named_in_a_baseline(gate):
    gate("poor", "best", 0.49, code=4)
    assert "baseline has 1 invalid or missing trial" in gate("good", "poor", 0).out


def test_other_limits_and_a_frozen_gate_still_apply(gate, ledger):
    gate("poor", "best", 1, "--max-missing", 0, code=4)
    gate("good", "best", 1, "--metric", "accuracy", "--min-value", 0.8, code=4)
    scored(ledger, task("abcd"), "abcx", "bound", gate={"min_value": 0.9})
    gate("bound", "good", 0, code=4)


def test_where_lower_is_better_a_rise_is_the_drop(gate, ledger):
    suite = task("ab", EXACT, JUDGE | {"scale": [5, 1]}, name="faults")
    for run, scores in (("few", (1, 2)), ("many", (3, 4))):
        scored(ledger, suite, "ab", run)
        graded(ledger, [f"Score: {n}" for n in scores], run)
    on = "--metric", "quality"
    assert "many minus few, as lower is better: +2.000" in gate("many", "few", 1, *on, code=4).out
    gate("few", "many", 0, *on)
    ledger.retract("many.quality", "The judge was broken.")
    assert "in the baseline is retracted" in gate("few", "many", 0, *on, code=2).err
    gate("many", "few", 4, *on, code=4)


def test_decisions_are_held_to_their_agreement(desk):
    for run, said in (("old", b"deny"), ("new", b"hold")):
        for trial in desk.plan(run=run).values():
            desk.ledger.respond(run, trial, said)
        desk.score(run)
    found = desk("gate", "new", "--baseline", "old", "--max-drop", 0.2, "--json", code=4).json
    assert (found["checks"][0]["metric"], found["checks"][0]["value"]) == ("agreement", 0.25)
    assert "drop in agreement" in desk("gate", "old", "--baseline", "new", "--max-drop", 0).out


def test_a_baseline_that_is_withdrawn_or_on_other_cases_is_refused(gate, ledger):
    scored(ledger, task("abc", name="fewer"), "xxx", "fewer")
    scored(ledger, task("wxyz", name="relabelled"), "abcd", "relabelled")
    ledger.plan(ledger.run("best")["suite"]["id"], "left", "model")
    ledger.abandon("left", "It crashed.")
    ledger.retract("poor", "It leaked.")
    for baseline, why in (
        ("fewer", "different cases"),
        ("relabelled", "another reference for 4"),
        ("left", "is abandoned"),
        ("poor", "is retracted"),
    ):
        assert why in gate("good", baseline, 1, code=2).err
    gate("poor", "good", 1, code=4)


def test_a_limit_that_could_not_be_applied_is_refused(gate, desk):
    assert "its own baseline" in gate("good", "good", 0, code=1).err
    for most in (-0.1, "nan", "inf"):
        assert "--max-drop" in gate("good", "best", most, code=1).err
    assert "no metric" in gate("good", "best", 0, "--metric", "nope", code=1).err
    assert "go together" in desk("gate", "good", "--baseline", "best", code=1).err
    for limits in ({"max_drop": 0}, {"baseline": "best"}, {"baseline": [], "max_drop": True}):
        with pytest.raises(LedgerError, match="cannot be applied"):
            desk.ledger.gate("good", limits)


def test_a_server_gives_the_same_verdict(gate, desk):
    limits, token = {"baseline": "best", "max_drop": 0.1}, desk.ledger.create_token("reader")
    with running(desk.folder / "ledger") as server, Client(server.url, token["token"]) as client:
        assert client.gate("good", limits) == desk.ledger.gate("good", limits)
