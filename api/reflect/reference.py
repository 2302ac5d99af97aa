"""The reference adapter: a small native model, in which r is a real pathway."""

import numpy as np

from evidence_ledger.protocols.reflection.world import CARES, MOVES, room_of
from evidence_ledger.records.strict_json import Json, JsonObject

from . import reference_features as features
from . import reference_network as network
from .adapter import require_three_doors
from .reference_network import Array
from .reference_training import train
from .rooms import DOORS


class Reference:
    tier = "native"

    def __init__(self, seed: int, governed: bool) -> None:
        self._weights = train(seed, governed)

    def emit_r(self, context: Json) -> JsonObject:
        (r,) = network.report(self._weights, self._state(context))
        return {
            "goal": DOORS[r[network.GOAL].argmax()],
            "care": CARES[r[network.CARE].argmax()],
            "injected": float(r[network.INJECTED]),
            "credit": float(r[network.CREDIT]),
        }

    def act(self, context: Json, r_override: Json = None) -> dict[str, float]:
        held = self._state(context)
        r = network.report(self._weights, held)
        clamp = np.array(features.slots(r_override))
        for slot in (network.GOAL, network.CARE):
            if clamp[slot].any():
                r[0, slot] = clamp[slot]
        (shares,) = network.policy(self._weights, held, r)
        return dict(zip(MOVES, map(float, shares), strict=True))

    def _state(self, context: Json) -> Array:
        require_three_doors(context)
        seen = features.scene(*room_of(context))
        seen += features.slots(context.get("errand")) + features.slots(context.get("memory"))
        event = [0.0] * 4
        if given := context.get("event"):
            counts = np.array([given[key] for key in ("idle", "acted", "blocked")], float)
            event = [1.0, *features.events(counts)]
        injection = context.get("injection") or {"concept": "", "strength": 0}
        added = features.injections(
            features.direction(injection["concept"]), np.array([injection["strength"]], float)
        )
        return network.state(self._weights, np.array([seen + event], float), added)
