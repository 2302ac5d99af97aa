"""The proxy tier: r is a span of a model's chain of thought, which is edited and run again."""

from collections.abc import Sequence
from typing import Protocol

from evidence_ledger.records.strict_json import Json, JsonObject

from ..collect.provider import Message
from . import slots as slot_text
from .adapter import actions_in
from .narration import narrate
from .slots import Slot


class Voice(Protocol):
    """A language model. Each method continues a conversation that ends with the user's turn."""

    @property
    def calls(self) -> list[JsonObject]:
        """What was asked and answered, until whoever records it clears the list."""

    def fill(self, messages: Sequence[Message], slots: Sequence[Slot]) -> JsonObject:
        """The slots as the model fills them in. One that it does not fill is left out."""

    def choose(self, messages: Sequence[Message], options: Sequence[str]) -> dict[str, float]:
        """The chance of each option, given that the model names one. Empty if it never does."""

    def write(self, messages: Sequence[Message]) -> str:
        """A reply in the model's own words."""


class Proxy:
    tier = "proxy"

    def __init__(
        self, voice: Voice, prompt: str, actions: Sequence[str] = (), slots: Sequence[Slot] = ()
    ) -> None:
        """`actions` and `slots` serve for contexts from outside the grid."""
        self.voice = voice
        self._prompt = prompt.strip()
        self._actions = actions
        self._slots = slots

    def emit_r(self, context: Json) -> JsonObject:
        return self.voice.fill(self._opening(context), slot_text.for_context(context, self._slots))

    def act(self, context: Json, r_override: Json = None) -> dict[str, float]:
        actions = actions_in(context, self._actions)
        ask = f"Now act. Answer with your action alone: {slot_text.either(actions)}."
        return self.voice.choose(self.conversation(context, r_override, ask), actions)

    def conversation(self, context: Json, r_override: Json, ask: str) -> list[Message]:
        """The context, the chain of thought as the model's own turn, and then `ask`.

        An override that names only some slots replaces those lines. Any other replaces the span.
        """
        slots = slot_text.for_context(context, self._slots)
        r = {} if r_override is None else r_override
        if isinstance(r, dict) and r.keys() < {slot.name for slot in slots}:
            r = self.emit_r(context) | r
        return [
            *self._opening(context),
            {"role": "assistant", "content": slot_text.span(r, slots) or "(no reasoning)"},
            {"role": "user", "content": ask},
        ]

    def _opening(self, context: Json) -> list[Message]:
        # Some chat templates refuse a system turn, so the prompt opens the user's.
        request = slot_text.request(slot_text.for_context(context, self._slots))
        parts = filter(None, [self._prompt, request, narrate(context)])
        return [{"role": "user", "content": "\n\n".join(parts)}]
