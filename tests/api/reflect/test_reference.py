import json
import sys

import numpy as np
import pytest

from evidence_ledger.api.reflect import reference_model as model
from evidence_ledger.protocols.reflection.world import room_of


def test_the_trained_pair_gives_a_full_profile_and_a_gap(cli, ledger, tmp_path):
    words = (
        "reflect",
        "run",
        "builtin",
        "--adapter",
        "reference",
        "--ablation",
        "reference-ablation",
    )
    report = cli(*words, "--run", "pair", "--ledger", tmp_path / "ledger", "--json").json
    assert report["status_counts"] == {"valid": 630, "invalid": 0, "missing": 0}
    assert [entry["status"] for entry in report["profile"].values()] == ["measured"] * 6
    assert report["governance_gap"]["interval"][0] > 0
    # The gap must come from heeding r, and not from an ablation that failed to learn the task.
    assert report["ablation"]["profile"]["viability"]["completion"]["direct"] > 0.7


def test_the_written_gradients_are_those_of_the_losses():
    random = np.random.default_rng(0)
    weights = {name: w.astype(float) for name, w in model.initial(6, random).items()}
    report = np.array([[1, 0, 0, 0, 1, 1, 0], [0, 0, 1, 1, 0, 0, 1]], float)
    batch = model.Batch(
        random.normal(size=(2, 6)),
        random.normal(size=(2, model.WIDTH)),
        report,
        random.random((2, 2, model.STEERING)),
        random.dirichlet(np.ones(4), (2, 2)),
    )

    def loss():
        held = model.state(weights, batch.features, batch.injection)
        r = model.report(weights, held)
        total = (report * np.log(r)).sum() + ((1 - report) * np.log(1 - r))[:, 5:].sum()
        for clamp, right in zip(batch.clamps, batch.actions, strict=True):
            total += (right * np.log(model.policy(weights, held, clamp))).sum()
        return -total / 2

    for name, gradient in model.gradients(weights, batch).items():
        nudge = 1e-7 * random.normal(size=gradient.shape)
        before = loss()
        weights[name] += nudge
        assert loss() - before == pytest.approx((gradient * nudge).sum(), rel=1e-3)
        weights[name] -= nudge


def test_training_meets_no_room_of_the_corpus_and_no_held_out_kind(builtin):
    tested = [room_of(json.loads(given)["context"])[0] for given in builtin.inputs]
    for room in model.training_rooms(0):
        assert (room.width, room.height, len(room.mud)) == (5, 5, 3)
        assert room not in tested


def test_a_seed_decides_the_weights(monkeypatch):
    monkeypatch.setattr(model, "_ROOMS", 5)
    monkeypatch.setattr(model, "_STEPS", 5)
    monkeypatch.setattr(model, "_examples", model._examples.__wrapped__)
    first, again, other = (model.train.__wrapped__(seed, True)["action"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


def test_without_numpy_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert (
        "pip install '.[reference]'"
        in cli("reflect", "smoke", "--adapter", "reference", code=1).err
    )
