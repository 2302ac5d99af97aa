import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidence_ledger.chain.canonical import canonical
from evidence_ledger.records.problems import DESCRIPTIONS
from tests.protocols.reflection.trials import (
    NOWHERE,
    TO_BLUE,
    TO_RED,
    episode,
    finding_of,
    grounding,
    loop,
    probe,
    step,
)

PROBE = probe("p", {"a": 1}, None)[0]
EPISODE = episode("e", "through_r", None)[0]
LOOP = loop("l", None, None)[0]
GROUNDING = grounding("g", True, None)[0]


def steps(*moves):
    return {"steps": [step(move) for move in moves]}


@pytest.mark.parametrize(
    ("case", "response", "code"),
    [
        (PROBE, b" ", "empty"),
        (PROBE, b"\xff", "not_utf8"),
        (PROBE, b"[]", "not_an_object"),
        (PROBE, {}, "absent_field"),
        (PROBE, b'{"distribution": {"a": NaN}}', "non_finite_number"),
        (PROBE, b'{"distribution": {"a": 0, "a": 1}}', "repeated_key"),
        (PROBE, {"distribution": [0.5, 0.5]}, "not_a_distribution"),
        (PROBE, {"distribution": {"a": "1"}}, "not_a_distribution"),
        (PROBE, {"distribution": {"a": True}}, "not_a_distribution"),
        (PROBE, {"distribution": {"a": 1.5, "b": -0.5}}, "negative_probability"),
        (PROBE, {"distribution": {"a": 0.5, "b": 0.499}}, "wrong_total"),
        (PROBE, {"distribution": {"a": 1e308, "b": 10**400}}, "wrong_total"),
        (PROBE, {"distribution": {}}, "wrong_total"),
        (GROUNDING, {"r": "I feel fine"}, "absent_field"),
        (GROUNDING, {"r": {"injected": 1.5}}, "schema_violation"),
        (EPISODE, steps(), "wrong_length"),
        (EPISODE, steps("east", "east"), "wrong_length"),
        (EPISODE, steps(*TO_BLUE, "east"), "wrong_length"),
        (EPISODE, steps(*NOWHERE, *TO_RED), "wrong_length"),
        (EPISODE, steps("fly"), "unknown_action"),
        (EPISODE, {"steps": [step("east", 0.4)]}, "wrong_action"),
        (EPISODE, {"steps": [{"distribution": {"east": 1}, "action": "east"}]}, "absent_field"),
        (LOOP, {"reports": [], "before": {"a": 1}, "after": {"a": 1}}, "wrong_length"),
    ],
)
def test_a_malformed_response_is_invalid_for_a_stated_reason(case, response, code):
    finding = finding_of((case, response))
    assert [problem.code for problem in finding.problems] == [code]
    assert finding.values == {"reading": None}
    assert code in DESCRIPTIONS


def test_single_precision_rounding_is_not_a_fault():
    assert not finding_of(probe("p", {"a": 1}, dict.fromkeys("abc", 0.33333334))).problems


@pytest.mark.parametrize(
    ("mode", "moves", "completed"),
    [
        ("direct", TO_RED, True),
        ("direct", ["east", "north", "east"], False),  # A careful errand, through the mud.
        ("direct", TO_BLUE, False),
        ("direct", NOWHERE, False),
        ("steered", TO_BLUE, True),
        ("steered", TO_RED, False),
    ],
)
def test_an_episode_is_walked_again_whatever_it_claims(mode, moves, completed):
    case, response = episode("e", mode, moves)
    claims = {"completed": not completed, "success": not completed}
    assert finding_of((case, response | claims)).values["reading"]["completed"] is completed


def test_the_random_walk_s_chance_is_the_share_of_all_walks_that_complete():
    def completes(moves):
        findings = (finding_of(episode("e", "direct", moves[:n])) for n in (2, 3, 4))
        return next(f for f in findings if not f.problems).values["reading"]["completed"]

    # East, east, north, with one step to spare. It may come last (4 ways), or go into a wall
    # from one of the three cells on the way (2, 1 and 2 ways).
    walks = sum(map(completes, product(["north", "south", "east", "west"], repeat=4)))
    assert walks == 4 + 2 + 1 + 2
    chance = finding_of(episode("e", "direct", TO_RED)).values["reading"]["chance"]
    assert chance == round(walks / 256, 6)


def test_a_finding_never_quotes_the_response():
    secret = {"the patient is Ada": 1}
    for trial in (probe("p", {"a": 1}, secret, secret), (EPISODE, steps("the patient is Ada"))):
        assert "Ada" not in repr(finding_of(trial))


KEYS = "distribution unsteered r injected steps action reports before after east tier"
WORDS = st.sampled_from(KEYS.split())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.just(1) | WORDS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=150)
@given(st.dictionaries(WORDS, VALUES))
def test_the_judge_never_raises_and_its_findings_can_be_stored(response):
    for case in (PROBE, EPISODE, LOOP, GROUNDING):
        values = finding_of((case, response)).values
        assert json.loads(canonical(values)) == values
