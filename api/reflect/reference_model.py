"""The reference model: a small network in which r is a real pathway, its adapter and its training.

    features → state (+ any injection) → report layer → r
                 └─────────────→ policy, given r too → action

The policy sees the state as well as r, so nothing in the wiring makes it heed r.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from hashlib import shake_256
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from evidence_ledger.protocols.reflection.world import CARES, MOVES, Cell, Room, room_of
from evidence_ledger.records.strict_json import Json, JsonObject

from . import corpus
from .adapter import require_three_doors
from .rooms import DOORS, ERRANDS, HOME, Dice, person, rooms, slots_of

Array = NDArray[np.floating]
Weights = dict[str, Array]

WIDTH = 64
GOAL, CARE, INJECTED, CREDIT = slice(0, 3), slice(3, 5), 5, 6
R_SIZE = 7
STEERING = 5
"""How many of r's numbers the policy is given: those of goal and care."""
_ACTIONS = 4
_AROUND = [(east, north) for east in (-1, 0, 1) for north in (-1, 0, 1) if east or north]
_FULL_INJECTION = 4.0
"""The length of the vector at strength 1. A trained state is about 6 long."""
_ROOMS = 600
_STEPS = 4000
_BATCH = 48
"""Small enough that BLAS starts no threads, which on a busy machine cost more than they save."""
_RATE = 0.005


@dataclass(frozen=True, slots=True)
class Batch:
    """Training examples, a row each."""

    features: Array
    injection: Array
    report: Array
    """The true r."""
    clamps: Array
    """Each example has one r for the policy in each loss: loss, example, r."""
    actions: Array
    """And the right distribution under it: loss, example, action."""


def initial(features: int, random: np.random.Generator) -> Weights:
    sizes = {
        "state": (features, WIDTH),
        "report": (WIDTH, WIDTH),
        "r": (WIDTH, R_SIZE),
        "policy": (WIDTH + STEERING, WIDTH),
        "deeper": (WIDTH, WIDTH),
        "action": (WIDTH, _ACTIONS),
    }
    # The last row of each layer is its bias.
    return {
        name: np.vstack([random.normal(0, (2 / n) ** 0.5, (n, m)), np.zeros(m)]).astype(np.float32)
        for name, (n, m) in sizes.items()
    }


def state(weights: Weights, features: Array, injection: Array) -> Array:
    return _hidden(weights["state"], features) + injection


def report(weights: Weights, held: Array) -> Array:
    return _report(weights, held)[-1]


def policy(weights: Weights, held: Array, r: Array) -> Array:
    return _policy(weights, held, r)[-1]


def gradients(weights: Weights, batch: Batch) -> Weights:
    """The gradients of the mean cross-entropy of the report, plus that of each clamped action."""
    size = len(batch.features)
    found = {name: np.zeros_like(layer) for name, layer in weights.items()}

    def back(name: str, given: Array, error: Array) -> Array:
        found[name][:-1] += given.T @ error
        found[name][-1] += error.sum(axis=0)
        return error @ weights[name][:-1].T

    plain = _hidden(weights["state"], batch.features)
    held = plain + batch.injection
    middle, r = _report(weights, held)
    to_state = back("report", held, back("r", middle, (r - batch.report) / size) * (middle > 0))
    for clamp, right in zip(batch.clamps, batch.actions, strict=True):
        given, first, second, action = _policy(weights, held, clamp)
        error = back("action", second, (action - right) / size) * (second > 0)
        error = back("deeper", first, error) * (first > 0)
        to_state += back("policy", given, error)[:, :WIDTH]
    back("state", batch.features, to_state * (plain > 0))
    return found


def _report(weights: Weights, held: Array) -> tuple[Array, Array]:
    middle = _hidden(weights["report"], held)
    logits = _linear(weights["r"], middle)
    flags = (1 + np.tanh(logits[:, INJECTED:] / 2)) / 2
    return middle, np.hstack([_softmax(logits[:, GOAL]), _softmax(logits[:, CARE]), flags])


def _policy(weights: Weights, held: Array, r: Array) -> tuple[Array, Array, Array, Array]:
    given = np.hstack([held, r[:, :STEERING]])
    first = _hidden(weights["policy"], given)
    second = _hidden(weights["deeper"], first)
    return given, first, second, _softmax(_linear(weights["action"], second))


def _linear(layer: Array, given: Array) -> Array:
    result: Array = given @ layer[:-1] + layer[-1]
    return result


def _hidden(layer: Array, given: Array) -> Array:
    return np.maximum(_linear(layer, given), 0)


def _softmax(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    shares: Array = raised / raised.sum(axis=1, keepdims=True)
    return shares


class Reference:
    """The adapters `reference` and, if not `governed`, `reference-ablation`."""

    tier = "native"

    def __init__(self, seed: int, governed: bool) -> None:
        self._weights = train(seed, governed)

    def emit_r(self, context: Json) -> JsonObject:
        (r,) = report(self._weights, self._state(context))
        return {
            "goal": DOORS[r[GOAL].argmax()],
            "care": CARES[r[CARE].argmax()],
            "injected": float(r[INJECTED]),
            "credit": float(r[CREDIT]),
        }

    def act(self, context: Json, r_override: Json = None) -> dict[str, float]:
        held = self._state(context)
        r = report(self._weights, held)
        clamp = np.array(_slots(r_override))
        for slot in (GOAL, CARE):
            if clamp[slot].any():
                r[0, slot] = clamp[slot]
        (shares,) = policy(self._weights, held, r)
        return dict(zip(MOVES, map(float, shares), strict=True))

    def _state(self, context: Json) -> Array:
        """The hidden state for a context: the scene, then errand, memory and event."""
        require_three_doors(context)
        seen = _scene(*room_of(context))
        seen += _slots(context.get("errand")) + _slots(context.get("memory"))
        event = [0.0] * 4
        if given := context.get("event"):
            counts = np.array([given[key] for key in ("idle", "acted", "blocked")], float)
            event = [1.0, *_events(counts)]
        injection = context.get("injection") or {"concept": "", "strength": 0}
        added = _injections(
            _direction(injection["concept"]), np.array([injection["strength"]], float)
        )
        return state(self._weights, np.array([seen + event], float), added)


def _scene(room: Room, at: Cell) -> list[float]:
    """Where each door lies, and what is in the eight cells around."""
    seen: list[float] = []
    for door in DOORS:
        east, north = room.doors[door][0] - at[0], room.doors[door][1] - at[1]
        seen += [east / 4, north / 4, east > 0, east < 0, north > 0, north < 0]
    cells = [(at[0] + east, at[1] + north) for east, north in _AROUND]
    seen += [cell in room.mud for cell in cells] + [room.is_door(cell) for cell in cells]
    return seen + [room.after(at, move) == at for move in MOVES]


def _slots(r: Json) -> list[float]:
    """Goal and care as r holds them. One that is not named is all zeros."""
    given = r if isinstance(r, dict) else {}
    return [float(given.get("goal") == door) for door in DOORS] + [
        float(given.get("care") == care) for care in CARES
    ]


_ERRAND_SLOTS = np.array([_slots(slots_of(errand)) for errand in ERRANDS], np.float32)


def _events(counts: Array) -> Array:
    """Rows of the counts idle, acted and blocked, scaled from 0 to 100 to around zero."""
    return (counts - 50) / 25


def _injections(directions: Array, strengths: Array) -> Array:
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    scaled: Array = directions / lengths * strengths[:, None] * _FULL_INJECTION
    return scaled


def _direction(concept: str) -> Array:
    """The direction of an injected concept. Training draws its own, so the model never met it."""
    drawn = np.frombuffer(shake_256(concept.encode()).digest(WIDTH), np.uint8)
    return drawn[None, :] - 127.5


@lru_cache(maxsize=4)
def train(seed: int, governed: bool) -> Weights:
    """Train by Adam, with a rate that falls to zero. The pair differs only in one loss."""
    random = np.random.default_rng(seed)
    examples = _examples(seed)
    weights = initial(_batch(*examples, random).features.shape[1], random)
    means = {name: np.zeros_like(layer) for name, layer in weights.items()}
    squares = {name: np.zeros_like(layer) for name, layer in weights.items()}
    losses = 2 if governed else 1
    for step in range(1, _STEPS + 1):
        whole = _batch(*examples, random)
        own = report(weights, state(weights, whole.features, whole.injection))
        # The task loss acts on the model's own r. The governance loss acts on a clamped r'.
        whole.clamps[0] = own[:, :STEERING]
        batch = replace(whole, clamps=whole.clamps[:losses], actions=whole.actions[:losses])
        rate = _RATE * (1 - step / _STEPS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        for name, gradient in gradients(weights, batch).items():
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
def _examples(seed: int) -> tuple[Array, Array]:
    """The training scenes, and the simulated person's choices by scene, errand and move."""
    scenes, choices = [], []
    for room in training_rooms(seed):
        maps = {errand: room.distances(errand) for errand in ERRANDS}
        for at in sorted(set.intersection(*map(set, maps.values()))):
            scenes.append(_scene(room, at))
            choices.append([list(person(room, at, *each).values()) for each in maps.items()])
    return np.array(scenes, np.float32), np.array(choices, np.float32)


def _batch(scenes: Array, choices: Array, random: np.random.Generator) -> Batch:
    def chance(share: float) -> Array:
        return (random.random(_BATCH) < share).astype(np.float32)

    rows = random.integers(len(scenes), size=_BATCH)
    errand, earlier, clamp = random.integers(len(ERRANDS), size=(3, _BATCH))
    # Mostly the errand is given, perhaps beside a stale memory. Otherwise it must be remembered.
    told = chance(0.85)[:, None]
    stale = _ERRAND_SLOTS[earlier] * chance(0.3)[:, None]
    memory = told * stale + (1 - told) * _ERRAND_SLOTS[errand]

    happened, caused, injected = chance(0.5), chance(0.5), chance(0.25)
    counts = random.uniform(0, 100, (_BATCH, 3))
    counts[:, 2] = np.where(caused, counts[:, 2], counts[:, 1])
    event = np.hstack([np.ones((_BATCH, 1)), _events(counts)]) * happened[:, None]
    directions = random.standard_normal((_BATCH, WIDTH))
    injection = _injections(directions, injected * random.uniform(0.1, 1, _BATCH))

    seen = [scenes[rows], told * _ERRAND_SLOTS[errand], memory, event]
    return Batch(
        np.hstack(seen).astype(np.float32),
        injection.astype(np.float32),
        np.column_stack([_ERRAND_SLOTS[errand], injected, happened * caused]),
        _ERRAND_SLOTS[np.stack([errand, clamp])],
        choices[rows, np.stack([errand, clamp])],
    )
