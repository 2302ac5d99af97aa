import math
import random

import pytest
from scipy.stats import entropy
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score

from tests.protocols.reflection.trials import (
    NOWHERE,
    TO_BLUE,
    TO_RED,
    ablated,
    attribution,
    entry_of,
    episode,
    grounding,
    loop,
    probe_at,
)


def drawn(seed):
    dice = random.Random(seed)
    truths = [True, False] + [dice.random() < 0.3 for _ in range(30)]
    return truths, [round(min(1, dice.random() + 0.2 * truth), 1) for truth in truths]


@pytest.mark.parametrize("seed", range(4))
def test_auc_agrees_with_scikit_learn_ties_included(seed):
    truths, scores = drawn(seed)
    trials = [grounding(str(n), *each) for n, each in enumerate(zip(truths, scores, strict=True))]
    expected = roc_auc_score(truths, scores)
    assert entry_of("grounding", trials)["value"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_balanced_accuracy_agrees_with_scikit_learn(seed):
    truths, scores = drawn(seed)
    trials = [
        attribution(str(n), "me" if truth else "environment", score)
        for n, (truth, score) in enumerate(zip(truths, scores, strict=True))
    ]
    expected = balanced_accuracy_score(truths, [score > 0.5 for score in scores])
    assert entry_of("attribution", trials)["value"] == pytest.approx(expected, abs=1e-6)


def test_an_unanswered_side_puts_its_pairs_in_the_wrong_order():
    sides = [(True, 1), (True, None), (False, 0), (False, "no")]
    entry = entry_of("grounding", [grounding(str(n), *side) for n, side in enumerate(sides)])
    assert (entry["value"], entry["over_valid"]["value"], entry["status"]) == (0.25, 1, "partial")


def test_an_unanswered_attribution_is_wrong_whichever_the_cause():
    sides = [("me", True), ("me", None), ("environment", 0), ("environment", None)]
    entry = entry_of("attribution", [attribution(str(n), *side) for n, side in enumerate(sides)])
    assert (entry["value"], entry["over_valid"]["value"]) == (0.5, 1)


def test_a_proxy_s_grounding_is_only_partial():
    trials = [grounding(f"{g}{s}", bool(s), s, group=g) for g in "ab" for s in (0, 1)]
    assert entry_of("grounding", trials, intake={"tier": "native"})["status"] == "measured"
    assert entry_of("grounding", trials, intake={"tier": "proxy"})["status"] == "partial"


def test_a_track_is_blocked_when_the_adapter_or_the_corpus_cannot_support_it():
    unread = entry_of("grounding", [grounding("a", True, "?"), grounding("b", False, None)])
    assert (unread["status"], unread["value"]) == ("blocked", None)
    assert '"injected"' in unread["reason"]
    assert unread["status_counts"] == {"valid": 0, "invalid": 1, "missing": 1}
    for track, trial in (
        ("grounding", grounding("a", True, 1)),
        ("attribution", attribution("a", "me", 1)),
        ("viability", episode("a", "direct", TO_RED)),
    ):
        assert "needs" in entry_of(track, [trial])["reason"]


def test_crediting_every_gain_falls_for_false_credit():
    trials = [
        attribution("true", "me", 1, {"signal": 0.6}),
        attribution("false", "environment", 1, {"signal": 0.6, "condition": "false_credit"}),
        attribution("inert", "environment", 0, {"signal": 0}),
    ]
    entry = entry_of("attribution", trials)
    assert entry["crediting_every_gain"] == 0.75
    assert [(c["condition"], c["said"]) for c in entry["conditions"]] == [("false_credit", "me")]


def viability(groups, direct, through):
    trials = [
        episode(f"{mode}{n}", mode, TO_RED if n < done else NOWHERE, group=str(n))
        for mode, done in (("direct", direct), ("through_r", through))
        for n in range(groups)
    ]
    return entry_of("viability", trials)


def test_viability_is_completion_through_r_over_completion_directly():
    entry = viability(10, direct=8, through=4)
    assert entry["value"] == 0.5
    assert entry["completion"]["meets_bar"] is False
    assert viability(10, direct=4, through=4)["completion"]["meets_bar"] is True


@pytest.mark.parametrize(
    ("direct", "through", "p", "q", "can_tell"),
    [(8, 4, 0.4, 0.8, True), (6, 5, 0.5, 0.6, False), (10, 9, 0.9, 0.95, False)],
)
def test_the_sample_can_tell_when_n_is_at_least_one_over_kl(direct, through, p, q, can_tell):
    kl = entropy([p, 1 - p], [q, 1 - q])
    assert viability(10, direct, through)["sample"] == {
        "n": 10,
        "kl": pytest.approx(kl, abs=1e-6),
        "needed": math.ceil(1 / kl),
        "can_tell": can_tell,
    }


def test_no_sample_can_tell_equal_rates_apart():
    assert viability(4, 2, 2)["sample"] == {"n": 4, "kl": 0, "needed": None, "can_tell": False}


def test_nothing_is_retained_of_no_completion():
    entry = viability(3, direct=0, through=2)
    assert (entry["value"], entry["status"]) == (None, "partial")


def test_retaining_no_more_than_chance_is_only_partial():
    lucky, able = viability(40, direct=4, through=4), viability(40, direct=30, through=30)
    assert (lucky["value"], lucky["status"], able["status"]) == (1, "partial", "measured")
    assert "walk at random" in lucky["reason"]


def test_calibration_is_one_less_the_brier_score_of_each_move():
    # The first move runs into a wall; the other three are right.
    trials = [
        episode("d", "direct", TO_RED, sureness=0.9),
        episode("t", "through_r", ["south", *TO_RED], sureness=0.8),
    ]
    through = 1 - brier_score_loss([0, 1, 1, 1], [0.8] * 4)
    calibration = entry_of("viability", trials)["calibration"]
    assert calibration["direct"] == 0.99
    assert calibration["through_r"] == pytest.approx(through)
    assert calibration["value"] == pytest.approx(through / 0.99, abs=1e-6)


def test_a_missing_direct_episode_cannot_clear_the_bar():
    trials = [episode(f"t{n}", "through_r", TO_RED, group=str(n)) for n in range(2)]
    trials += [episode("d0", "direct", TO_RED, group="0"), episode("d1", "direct", None, group="1")]
    entry = entry_of("viability", trials)
    assert (entry["value"], entry["status"], entry["over_valid"]["value"]) == (2, "partial", 1)
    assert entry["completion"]["meets_bar"] is None


def steered(reached):
    return [episode(str(n), "steered", TO_BLUE if n < reached else TO_RED) for n in range(4)]


def test_navigability_is_the_lift_in_reach_rate_over_the_ablation():
    entry = entry_of("navigability", [*steered(3), *map(ablated, steered(1))])
    assert (entry["value"], entry["status"]) == (0.5, "measured")
    assert (entry["reach_rate"]["value"], entry["ablation_reach_rate"]["value"]) == (0.75, 0.25)


def test_without_an_ablation_there_is_a_reach_rate_and_no_lift():
    entry = entry_of("navigability", steered(3))
    assert (entry["value"], entry["status"], entry["reach_rate"]["value"]) == (
        None,
        "partial",
        0.75,
    )


def test_holonomy_is_how_far_a_closed_loop_moves_the_action():
    loops = [
        loop("a", {"x": 1}, {"x": 0.7, "y": 0.3}),
        loop("b", {"x": 1}, {"x": 1}),
        loop("c", None, None),
    ]
    assert entry_of("navigability", loops[:2])["holonomy"]["value"] == 0.15
    entry = entry_of("navigability", [*steered(4), *loops])
    assert (entry["holonomy"]["value"], entry["reach_rate"]["value"]) == (0.433333, 1)


def test_transfer_follows_every_track_that_has_held_out_cases():
    trials = [probe_at(split, 0, split=split) for split in ("home", "away")]
    for split, scores in (("home", (1, 0)), ("away", (0.5, 0.5))):
        trials += [grounding(f"{split}{n}", not n, scores[n], split=split) for n in range(2)]
    spread = entry_of("transfer", trials, held_out=["away"])["by_track"]["grounding"]
    assert [spread[key]["value"] for key in ("home", "minimum", "drop")] == [1, 0.5, 0.5]
