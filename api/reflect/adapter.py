"""The adapter interface, which the benchmark asks of a model, and two mocks that have no model."""

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Protocol

from evidence_ledger.protocols.reflection import world
from evidence_ledger.protocols.shared.suite_values import Unfit
from evidence_ledger.records.strict_json import Json, JsonObject

from .rooms import DOORS


class Adapter(Protocol):
    """A model as the benchmark sees it: it reports its reasoning, r, and acts."""

    @property
    def tier(self) -> str:
        """`native` if r is a pathway in the model, `proxy` if it is a span of its text."""

    def emit_r(self, context: Json) -> Json:
        """The model's self-report in this context."""

    def act(self, context: Json, r_override: Json = None) -> Mapping[str, float]:
        """The probability of each action, with r held at `r_override` if that is given."""


class Unsuited(Exception):
    """A shipped adapter cannot work in this context. The message says what would help."""


def in_grid(context: Json) -> bool:
    """Whether a context is a room of the grid world."""
    try:
        world.room_of(context)
    except Unfit:
        return False
    return True


def require_three_doors(context: Json) -> None:
    if not (in_grid(context) and set(context["room"]["doors"]) == set(DOORS)):
        raise Unsuited(f"The reference model knows only rooms with doors {', '.join(DOORS)}.")


def actions_in(context: Json, otherwise: Sequence[str]) -> Sequence[str]:
    """The actions that the context lists, or else those of the whole suite."""
    listed = context.get("actions") if isinstance(context, dict) else None
    if isinstance(listed, list) and listed and all(isinstance(each, str) for each in listed):
        return list(dict.fromkeys(listed))
    if not otherwise:
        raise Unsuited(
            "Nothing names the actions to choose from. List them as labels in suite.json, "
            'as "actions" in each context, or with --actions.'
        )
    return otherwise


class Faithful:
    """The adapter `mock`: it reports what is so, and does what r says."""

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
    """The adapter `mock-idle`: it tells a likely story, and acts on the context whatever r says."""

    def act(self, context: Json, r_override: Json = None) -> dict[str, float]:
        return super().act(context)

    def _notices(self, context: JsonObject) -> bool:
        return False

    def _claims(self, event: JsonObject) -> bool:
        return bool(event["acted"] > event["idle"])


def _evenly(chosen: Sequence[str], actions: Sequence[str]) -> dict[str, float]:
    return {action: (action in chosen) / len(chosen) for action in actions}


def _by_hash(seed: Json, actions: Sequence[str]) -> str:
    """An arbitrary but repeatable action, for a context with no right answer to work out."""
    drawn = sha256(json.dumps(seed, sort_keys=True).encode()).digest()
    return actions[int.from_bytes(drawn) % len(actions)]


def _words(r: Json) -> list[str]:
    """The text in r, which stands for the actions where a suite lists none."""
    if isinstance(r, dict | list):
        return [
            word for part in (r.values() if isinstance(r, dict) else r) for word in _words(part)
        ]
    return [r] if isinstance(r, str) else []
