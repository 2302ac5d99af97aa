from collections import Counter

import pytest

from evidence_ledger.records.errors import TooLarge
from evidence_ledger.records.interface import every
from tests.service.kit import case, content, events, finish, holder, plan, refused, suite


def test_a_name_and_version_stand_for_one_content(ledger):
    first = ledger.register(suite())
    assert ledger.register(suite()) == first
    assert [event["hash"] for event in events(ledger, "suite.registered")] == [first["id"]]
    for other in ([0, 1, 2], [0, 1, 2, case(3, reference="even")], [0, 1, 2, case(3, input=5)]):
        with refused("suite_version_taken"):
            ledger.register(suite(other))


def test_inputs_and_references_never_share_a_blob(ledger):
    ledger.register(suite([case(1, input="the question")]))
    (event,) = events(ledger, "suite.registered")
    assert content(ledger, event, "inputs") == b'"the question"\n'
    assert b"question" not in content(ledger, event, "cases")


def test_trials_are_one_for_each_case_and_repetition_in_an_order_of_their_own(ledger):
    orders = []
    for run in ("a", "b"):
        plan(ledger, run, suite(range(20)), repetitions=2)
        trials = list(every("trials", ledger.trials, run, limit=7))
        orders.append([(trial["input"], trial["repetition"]) for trial in trials])
        assert Counter(orders[-1]) == {(n, r): 1 for n in range(20) for r in (1, 2)}
    assert sorted(orders[0]) != orders[0] != orders[1]
    theirs = holder(ledger).trials("a")["trials"][0]
    assert theirs.keys() == {"trial", "input", "state", "attempts"}


def test_a_faulty_plan_is_refused_with_all_its_faults(ledger):
    known = ledger.register(suite())["id"]
    with refused("invalid_plan") as caught:
        ledger.plan(known, "../r", " ", repetitions=0, max_attempts=101, timeout_seconds=-1)
    named = ["run", "repetitions", "max_attempts", "timeout_seconds", "candidate"]
    assert [fault.where for fault in caught.value.faults] == named
    for options in ({"split": "dev"}, {"intake": {"pattern": "("}}, {"attachments": {"plan": b""}}):
        with refused("invalid_plan"):
            ledger.plan(known, "r", "model", **options)
    with refused("unknown_suite"):
        ledger.plan("parity", "r", "model")
    with refused("too_many_trials", TooLarge):
        plan(ledger, over=suite(range(201), version="2"), repetitions=10_000)
    assert ledger.runs()["runs"] == []


def test_a_plan_may_freeze_another_intake_rule_if_the_cases_fit_it(ledger):
    with refused("invalid_plan") as caught:
        plan(ledger, intake={"format": "json", "echo": "id"})
    assert 'case "n0": input has no "id"' in str(caught.value)
    strict, lenient = plan(ledger, "strict")[0], plan(ledger, intake={"strip": True})[0]
    assert ledger.respond("strict", strict, b"even\n")["status"] == "invalid"
    assert ledger.respond("r", lenient, b"even\n")["status"] == "valid"
    assert finish(ledger)["plan"]["intake"] == {"strip": True}


@pytest.mark.parametrize("items", ["runs", "events", "tokens", "responses"])
def test_small_pages_add_up_to_the_whole_list(ledger, items):
    for number, trial in enumerate(plan(ledger)):
        ledger.respond("r", trial, b"odd")
        ledger.create_token("reader")
        plan(ledger, f"r{number}")
    ledger.seal("r")
    fetch, arguments = getattr(ledger, items), ["r"] * (items == "responses")
    whole = fetch(*arguments)
    assert (len(whole[items]) >= 4, whole["next"]) == (True, None)
    assert list(every(items, fetch, *arguments, limit=2)) == whole[items]
