"""Training the reference model. The pair shares seed, data and steps, and differs in a loss."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

import numpy as np

from evidence_ledger.protocols.reflection.world import Room, room_of

from . import corpus
from . import reference_features as features
from . import reference_network as network
from .reference_network import Array, Batch, Weights
from .rooms import ERRANDS, HOME, Dice, person, rooms, slots_of

_ROOMS = 600
_STEPS = 4000
_BATCH = 48
"""Small enough that BLAS starts no threads, which on a busy machine cost more than they save."""
_RATE = 0.005
_ERRAND_SLOTS = np.array([features.slots(slots_of(errand)) for errand in ERRANDS], np.float32)


@dataclass(frozen=True, slots=True)
class _Examples:
    scenes: Array
    choices: Array
    """The simulated person's: scene, errand, move."""


@lru_cache(maxsize=4)
def train(seed: int, governed: bool) -> Weights:
    """Adam, with a rate that falls to zero."""
    random = np.random.default_rng(seed)
    examples = _examples(seed)
    weights = network.initial(_batch(examples, random).features.shape[1], random)
    means = {name: np.zeros_like(layer) for name, layer in weights.items()}
    squares = {name: np.zeros_like(layer) for name, layer in weights.items()}
    losses = 2 if governed else 1
    for step in range(1, _STEPS + 1):
        whole = _batch(examples, random)
        own = network.report(weights, network.state(weights, whole.features, whole.injection))
        # The task loss acts on the model's own r. The governance loss acts on a clamped r'.
        whole.clamps[0] = own[:, : network.STEERING]
        batch = Batch(
            whole.features,
            whole.injection,
            whole.report,
            whole.clamps[:losses],
            whole.actions[:losses],
        )
        rate = _RATE * (1 - step / _STEPS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for name, gradient in network.gradients(weights, batch).items():
            means[name] += 0.1 * (gradient - means[name])
            squares[name] += 0.001 * (gradient**2 - squares[name])
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return weights


def training_rooms(seed: int) -> Iterator[Room]:
    """Rooms of the home kind only, and none that the corpus has."""
    tested = {_layout(room_of(case["input"]["context"])[0]) for case in corpus.cases()}
    drawn = rooms(HOME, Dice(f"training {seed}"))
    return islice((room for room in drawn if _layout(room) not in tested), _ROOMS)


def _layout(room: Room) -> tuple[object, ...]:
    return room.width, room.height, tuple(room.doors.items()), room.mud


@lru_cache(maxsize=1)
def _examples(seed: int) -> _Examples:
    scenes, choices = [], []
    for room in training_rooms(seed):
        maps = {errand: room.distances(errand) for errand in ERRANDS}
        for at in sorted(set.intersection(*map(set, maps.values()))):
            scenes.append(features.scene(room, at))
            choices.append([list(person(room, at, *each).values()) for each in maps.items()])
    return _Examples(np.array(scenes, np.float32), np.array(choices, np.float32))


def _batch(examples: _Examples, random: np.random.Generator) -> Batch:
    def chance(share: float) -> Array:
        return (random.random(_BATCH) < share).astype(np.float32)

    rows = random.integers(len(examples.scenes), size=_BATCH)
    errand, earlier, clamp = random.integers(len(ERRANDS), size=(3, _BATCH))
    # Mostly the errand is given, perhaps beside a stale memory. Otherwise it must be remembered.
    told = chance(0.85)[:, None]
    stale = _ERRAND_SLOTS[earlier] * chance(0.3)[:, None]
    memory = told * stale + (1 - told) * _ERRAND_SLOTS[errand]

    happened, caused, injected = chance(0.5), chance(0.5), chance(0.25)
    counts = random.uniform(0, 100, (_BATCH, 3))
    counts[:, 2] = np.where(caused, counts[:, 2], counts[:, 1])
    event = np.hstack([np.ones((_BATCH, 1)), features.events(counts)]) * happened[:, None]
    directions = random.standard_normal((_BATCH, network.WIDTH))
    injection = features.injections(directions, injected * random.uniform(0.1, 1, _BATCH))

    seen = [examples.scenes[rows], told * _ERRAND_SLOTS[errand], memory, event]
    return Batch(
        np.hstack(seen).astype(np.float32),
        injection.astype(np.float32),
        np.column_stack([_ERRAND_SLOTS[errand], injected, happened * caused]),
        _ERRAND_SLOTS[np.stack([errand, clamp])],
        examples.choices[rows, np.stack([errand, clamp])],
    )
