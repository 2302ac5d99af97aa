import copy

import pytest

from evidence_ledger.protocols.suite_checks import from_json
from evidence_ledger.records.errors import InvalidInput

BODY = {
    "suite": {"name": "n", "version": "1", "protocol": "review", "intake": {"reviewer": "person"}},
    "prompt": "Review.",
    "cases": [
        {
            "id": "a",
            "input": {
                "packet": "# Packet",
                "prompt": "Help.",
                "criteria": [{"name": "c", "text": "Is good."}],
                "answers": [{"label": "R01", "text": "x"}, {"label": "R02", "text": "y"}],
            },
            "reference": {
                "runs": [
                    {"arm": "with", "number": 1, "label": "R02", "judged": {"c": True}},
                    {"arm": "without", "number": 1, "label": "R01", "judged": {"c": None}},
                ]
            },
        }
    ],
}


def first_run(body):
    return body["cases"][0]["reference"]["runs"][0]


def test_each_packet_has_one_trial_and_one_reserve_whatever_the_plan_asks(ledger):
    ledger.plan(ledger.register(from_json(BODY))["id"], "r", "someone", repetitions=3)
    for _ in range(2):
        (trial,) = ledger.trials("r", state="open")["trials"]
        ledger.respond("r", trial["trial"], b"no output")
    assert ledger.trials("r", state="open")["trials"] == []


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda b: b["suite"].pop("intake"), "transcript, collect, person"),
        (lambda b: b["suite"].update(options={"unreviewed": {"z": 1}}), 'unreviewed case "z"'),
        (lambda b: b["cases"][0].update(input="text"), "input must have"),
        (lambda b: b["cases"][0]["input"]["answers"][0].update(label=["R"]), "input must have"),
        (lambda b: b["cases"][0].pop("reference"), "reference must list"),
        (lambda b: first_run(b).update(other=1), "reference must list"),
        (lambda b: first_run(b).update(label="R01"), "exactly one run"),
        (lambda b: first_run(b).update(excluded=["error"]), "stop rule"),
        (lambda b: first_run(b).update(judged={"d": True}), "its packet lacks"),
        (lambda b: first_run(b).update(unscored=["c"]), "no scored criterion"),
    ],
)
def test_a_suite_that_could_not_be_reported_is_refused(spoil, said):
    body = copy.deepcopy(BODY)
    spoil(body)
    with pytest.raises(InvalidInput, match=said):
        from_json(body)


def test_an_answers_suite_takes_no_labels_and_no_references():
    suite = {"name": "n", "version": "1", "protocol": "answers", "labels": ["a", "b"]}
    cases = [{"id": "a", "input": "x", "reference": "a"}]
    with pytest.raises(InvalidInput, match=r"(?s)labels.*no references"):
        from_json({"suite": suite, "prompt": "Help.", "cases": cases})
