"""What each recomputed metric gives one answer."""

import random
from importlib import import_module

import pytest

from evidence_ledger.protocols import registry
from evidence_ledger.records.limits import RESPONSE_BYTES
from tests.needs import package
from tests.protocols.task.tasks import task


def judged(metric, reference, response, **manifest):
    suite = task([reference], {"name": "m", **metric}, **manifest)
    judge = registry.require("task").judge(suite.definition)
    return judge.assess(response.encode(), None, suite.cases[0])


def value(metric, reference, response, **manifest):
    return judged(metric, reference, response, **manifest).values["scores"]["m"]


@pytest.mark.parametrize(
    ("metric", "reference", "right", "wrong"),
    [
        ({"kind": "exact"}, "Paris", ["Paris"], ["paris", "Paris\n", "Paris."]),
        ({"kind": "exact"}, ["NYC", "New York", 7], ["New York", "NYC", "7"], ["York"]),
        ({"kind": "exact", "ignore": ["case"]}, "École", ["éCOLE"], ["ecole"]),
        ({"kind": "exact", "ignore": ["spaces"]}, "a b", [" a \n\u00a0b "], ["ab"]),
        ({"kind": "exact", "ignore": ["punctuation"]}, "US", ["U.S."], ["U S"]),
        ({"kind": "exact", "ignore": ["articles"]}, "cat", ["The cat", "a cat"], ["thecat"]),
        (
            {"kind": "number"},
            1000,
            ["1,000", "1000.0", "$1000", " $1,000.00.\n", "1e3", "+1000", "\\$1000", "€1000"],
            ["1,00,0", "1.000", "-1000", "1000.0000000000000001", "1000 eggs", "10 00", "."],
        ),
        ({"kind": "number"}, "-0.5", ["-.5", "\u22120.50", "-$0.5", "$-0.5"], ["0.5", "--0.5"]),
        ({"kind": "number", "tolerance": 0.1}, 0.2, ["0.3", "0.1"], ["0.30001"]),
        ({"kind": "contains", "ignore": ["case"]}, "Rome", ["It is ROME."], ["Roma"]),
        ({"kind": "contains", "ignore": ["articles"]}, "the", ["a"], ["anything"]),
        ({"kind": "pattern", "pattern": r"^\d{4}$"}, None, ["1969"], ["in 1969"]),
        ({"kind": "pattern"}, ["colou?r", "hue"], ["a color", "hue"], ["colr"]),
        ({"kind": "choice"}, "B", ["b", "(B)", "**B**.", "B) Paris"], ["A", "Both", "B or C"]),
        ({"kind": "choice"}, 2, ["C"], ["2", "B"]),
        ({"kind": "choice", "choices": ["1", "2"]}, 1, ["1."], ["2"]),
    ],
)
def test_a_metric_takes_the_right_answers_and_no_others(metric, reference, right, wrong):
    given = {answer: value(metric, reference, answer) for answer in right + wrong}
    assert given == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


def test_f1_and_exact_are_those_of_a_public_implementation_of_squad():
    package("torchmetrics")
    squad = import_module("torchmetrics.functional.text").squad
    pieces = ["the", "A", "an", "cat", "Cat's", "U.S.", "1,000", "é", "É", "the-", "“the”", "théa"]
    pieces += ["añ", "İ", "ß", "猫", "a猫", "!", "_", "\t", "\u00a0", "\x1f", "🙂a", "ΑΣΑ", *"    "]
    choose = random.Random(0)

    def text():
        return "".join(choose.choices(pieces, k=choose.randint(1, 9))) + choose.choice([".", " x"])

    pairs = [
        (said := text(), choose.choice([text(), said.upper(), f"{said} dog"])) for _ in range(1500)
    ]
    ignore = ["case", "spaces", "punctuation", "articles"]
    metrics = {"name": "f1", "kind": "f1"}, {"name": "em", "kind": "exact", "ignore": ignore}
    suite = task([reference for _, reference in pairs], *metrics)
    judge = registry.require("task").judge(suite.definition)
    seen = set()
    for (said, reference), case in zip(pairs, suite.cases, strict=True):
        scores = judge.assess(said.encode(), None, case).values["scores"]
        target = {"id": "", "answers": {"text": [reference]}}
        theirs = squad({"id": "", "prediction_text": said}, target)
        expected = theirs["f1"].item() / 100, theirs["exact_match"].item() / 100
        assert (scores["f1"], scores["em"]) == pytest.approx(expected, abs=1e-6), (said, reference)
        seen.add(expected)
    assert len(seen) > 10


@pytest.mark.parametrize("kind", ["exact", "number", "f1", "contains", "pattern", "choice"])
@pytest.mark.parametrize(
    "response",
    ["1e999999999", "9" * RESPONSE_BYTES, "1," * (RESPONSE_BYTES // 2), "é a " * 200_000, "\x00("],
    ids=["exponent", "digits", "commas", "articles", "control"],
)
def test_a_huge_or_odd_answer_is_simply_wrong(kind, response):
    assert value({"kind": kind}, "7", response) == 0


@pytest.mark.parametrize(
    ("intake", "response", "outcome"),
    [
        ({"pattern": "A: (.*)", "pick": "last"}, "A: 6\nA: 7", 1),
        ({"pattern": "A: (.*)"}, "A: 6\nA: 7", "conflicting_matches"),
        ({"pattern": "A: (.*)", "map": {"seven": "7"}}, "A: seven\nA: 7", 1),
        ({"pattern": "A:(.*)"}, "A: ", "no_match"),
        ({"pattern": "A: (.*)"}, "7", "no_match"),
        ({}, " \n", "empty"),
        ({"format": "json", "decision": "answer"}, '{"answer": 7.0}', 1),
        ({"format": "json", "decision": "answer"}, '{"answer": [7]}', "no_answer"),
    ],
)
def test_intake_finds_an_open_answer_or_says_why_not(intake, response, outcome):
    found = judged({"kind": "number"}, 7, response, intake=intake)
    assert (found.problems[0].code if found.problems else found.values["scores"]["m"]) == outcome
