"""What the benchmark asks of a model."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from evidence_ledger.protocols.reflection.world import room_of
from evidence_ledger.protocols.shared.suite_values import Unfit
from evidence_ledger.records.strict_json import Json

from .rooms import DOORS


class Adapter(Protocol):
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
    try:
        room_of(context)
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
