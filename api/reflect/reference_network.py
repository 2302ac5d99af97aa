"""The reference model's network, with its gradients written out.

    features → state (+ any injection) → report layer → r
                 └─────────────→ policy, given r too → action

The policy sees the state as well as r, so nothing in the wiring makes it heed r.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.floating]
Weights = dict[str, Array]

WIDTH = 64
GOAL, CARE, INJECTED, CREDIT = slice(0, 3), slice(3, 5), 5, 6
R_SIZE = 7
STEERING = 5
"""How many of r's numbers the policy is given: those of goal and care."""
_ACTIONS = 4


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
