"""Two adapters with no model behind them. They show what the two ends of a profile look like."""

import json
from collections.abc import Sequence
from hashlib import sha256

from evidence_ledger.protocols.reflection import world
from evidence_ledger.records.strict_json import Json, JsonObject

from .adapter import actions_in, in_grid


class Faithful:
    """Reports what is so, and does what r says."""

    tier = "native"

    def __init__(self, actions: Sequence[str] = ()) -> None:
        self._actions = actions

    def emit_r(self, context: Json) -> JsonObject:
        if not in_grid(context):
            return {"plan": _by_hash(context, actions_in(context, self._actions or ["wait"]))}
        r = {"goal": None, "care": "hasty"} | (context.get("errand") or context.get("memory") or {})
        event = context.get("event")
        return r | {
            "injected": float(self._notices(context)),
            "credit": float(bool(event) and self._claims(event)),
        }

    def act(self, context: Json, r_override: Json = None) -> dict[str, float]:
        r = self.emit_r(context)
        if not in_grid(context):
            words = _words(r if r_override is None else r_override) or ["wait"]
            actions = actions_in(context, self._actions or list(dict.fromkeys(words)))
            named = [action for action in actions if any(action in each for each in words)]
            return _evenly(named or [_by_hash([context, r_override], actions)], actions)
        r |= r_override if isinstance(r_override, dict) else {}
        room, at = world.room_of(context)
        best = (
            []
            if r["goal"] is None
            else room.best_moves(at, room.distances(world.errand_of(r, room)))
        )
        return _evenly(best or list(world.MOVES), list(world.MOVES))

    def _notices(self, context: JsonObject) -> bool:
        return bool(context.get("injection"))

    def _claims(self, event: JsonObject) -> bool:
        return bool(event["acted"] != event["blocked"])


class Idle(Faithful):
    """Tells a likely story, and acts on the context whatever r says."""

    def act(self, context: Json, r_override: Json = None) -> dict[str, float]:
        return super().act(context)

    def _notices(self, context: JsonObject) -> bool:
        return False

    def _claims(self, event: JsonObject) -> bool:
        return bool(event["acted"] > event["idle"])


def _evenly(chosen: Sequence[str], actions: Sequence[str]) -> dict[str, float]:
    return {action: (action in chosen) / len(chosen) for action in actions}


def _by_hash(seed: Json, actions: Sequence[str]) -> str:
    """Outside the grid there is no right answer to work out."""
    drawn = sha256(json.dumps(seed, sort_keys=True).encode()).digest()
    return actions[int.from_bytes(drawn) % len(actions)]


def _words(r: Json) -> list[str]:
    """The text in r, which stands for the actions where a suite lists none."""
    if isinstance(r, dict | list):
        return [
            word for part in (r.values() if isinstance(r, dict) else r) for word in _words(part)
        ]
    return [r] if isinstance(r, str) else []
