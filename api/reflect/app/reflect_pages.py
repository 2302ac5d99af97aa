"""The Reflect page."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from flask import Blueprint, Response, request

from evidence_ledger.protocols.discipline.statement import SLOTS
from evidence_ledger.protocols.shared.characters import is_blank
from evidence_ledger.records.errors import InvalidInput, NotFound, Refused

from .conversation import Conversation
from .models import Model
from .recorder import Recorder
from .shell import page, see

_CHARACTERS = 20_000


class ReflectPages(Blueprint):
    """The conversation is held in memory. All that was asked and answered is in the ledger."""

    def __init__(self, recorder: Recorder, models: Sequence[Model]) -> None:
        super().__init__("reflect", __name__)
        self._models = models
        self._talk = Conversation(recorder, models[0])
        self.get("/")(self._show)
        self.post("/turns")(self._say)
        self.post("/turns/<int:number>")(self._run_again)
        self.post("/new")(self._start_over)

    def _show(self) -> Response:
        return page(
            "app_reflect.html", talk=self._talk, models=self._models, slots=SLOTS, most=_CHARACTERS
        )

    def _say(self) -> Response:
        ask = _text("ask")
        if is_blank(ask):
            raise InvalidInput("invalid_field", "Write a message first. Nothing was asked.")
        with self._my_turn() as talk:
            talk.say(ask)
        return see(f"/#turn-{len(talk.turns)}")

    def _run_again(self, number: int) -> Response:
        r = {slot: " ".join(_text(slot).split()) for slot in SLOTS}
        for slot, choices in SLOTS.items():
            if choices and r[slot] not in ("", *choices):
                raise InvalidInput("invalid_field", f"{slot}: choose {' or '.join(choices)}.")
        with self._my_turn() as talk:
            if not 0 < number <= len(talk.turns):
                raise NotFound("unknown_turn", "This conversation has no such turn.")
            talk.run_again(talk.turns[number - 1], {s: text for s, text in r.items() if text})
        return see(f"/#turn-{number}")

    def _start_over(self) -> Response:
        self._talk = Conversation(self._talk.recorder, self._talk.model, self._talk.live)
        return see("/")

    @contextmanager
    def _my_turn(self) -> Iterator[Conversation]:
        talk = self._talk
        with talk.busy:
            if request.form.get("position") != talk.position:
                message = "The conversation has moved on since this form was made."
                raise Refused("stale_form", f"{message} Nothing more was asked.")
            models = {str(place): model for place, model in enumerate(self._models)}
            if (chosen := request.form.get("model", "")) not in models:
                raise InvalidInput("invalid_field", "model: choose one of those listed.")
            talk.model, talk.live = models[chosen], bool(request.form.get("live"))
            yield talk


def _text(field: str) -> str:
    text = request.form.get(field, "").replace("\r\n", "\n")
    if len(text) > _CHARACTERS:
        raise InvalidInput("invalid_field", f"{field}: write at most {_CHARACTERS:,} characters.")
    return text
