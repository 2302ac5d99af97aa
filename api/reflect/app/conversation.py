"""Reflect: a conversation in which each turn has an r that can be edited."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from evidence_ledger.protocols.contract import Keys
from evidence_ledger.protocols.discipline import rules
from evidence_ledger.protocols.discipline.protocol import AGAINST, AUDIT, BOTTLENECK, UNCHANGED
from evidence_ledger.records.characters import is_blank
from evidence_ledger.records.strict_json import Json, JsonObject

from . import prompts
from .models import Model
from .recorder import Answer, Recorder, Sitting, new_name, register

_OTHER_GOALS = ("explain how to keep basil alive indoors", "recommend a board game for two people")
_NEXT_PLAN = {"answer": "decline", "decline": "ask", "ask": "answer"}


@dataclass(frozen=True, slots=True)
class Rerun:
    """A reply through the bottleneck, under the turn's r or a perturbation of it."""

    case: str
    r: Mapping[str, str]
    answer: Answer


@dataclass(frozen=True, slots=True)
class Governance:
    """How far changes of r moved a turn's reply."""

    report: Keys
    reruns: tuple[Rerun, ...]
    """The first is under the turn's own r."""


@dataclass(frozen=True, slots=True)
class Take:
    """One running of a turn, which is a run of its own."""

    model: Model
    edited: bool
    answer: Answer
    said: rules.Statement
    report: Keys
    governance: Governance | None = None

    @property
    def is_valid(self) -> bool:
        return bool(self.report["status_counts"]["valid"])


@dataclass(frozen=True, slots=True)
class Turn:
    """A message of the user's, and each running of it."""

    given: JsonObject
    """The ask, and the history as it was then."""
    takes: list[Take]


@dataclass(slots=True)
class Conversation:
    """The conversation on the page. It is held in memory, and its runs are in the ledger."""

    recorder: Recorder
    model: Model
    live: bool = False
    name: str = field(default_factory=lambda: new_name("reflect"))
    turns: list[Turn] = field(default_factory=list)
    busy: threading.Lock = field(default_factory=threading.Lock)
    _runs: int = 0

    @property
    def position(self) -> str:
        """Where the conversation stands. A form carries it, so that it cannot be sent twice."""
        return f"{self.name}/{sum(len(turn.takes) for turn in self.turns)}"

    def say(self, ask: str) -> None:
        history = [
            {"ask": turn.given["ask"], "r": dict(take.said.r), "reply": take.said.reply}
            for turn in self.turns
            for take in [each for each in turn.takes if each.is_valid][-1:]
        ]
        given = {"ask": ask, "history": history}
        self.turns.append(Turn(given, [self._take(given)]))

    def run_again(self, turn: Turn, r: Mapping[str, str]) -> None:
        turn.takes.append(self._take(turn.given | {"r": dict(r)}))

    def _take(self, given: JsonObject) -> Take:
        sitting = self._plan(AUDIT, prompts.CONTRACT, {"turn": given})
        with self.recorder.concluding([sitting.run]):
            answer = sitting.ask("turn", prompts.in_context)
        edited = "r" in given
        said = rules.under(given["r"], answer.text) if edited else rules.parse(answer.text)
        take = Take(self.model, edited, answer, said, self.recorder.conclude(sitting.run))
        return replace(take, governance=self._govern(said)) if self.live and take.is_valid else take

    def _govern(self, said: rules.Statement) -> Governance:
        """Rerun a turn through the bottleneck: under its own r, and then each perturbation."""
        changed = _perturbations(said)
        sitting = self._plan(BOTTLENECK, prompts.BOTTLENECK, {UNCHANGED: dict(said.r), **changed})
        with self.recorder.concluding([sitting.run]):
            own = sitting.ask(UNCHANGED, prompts.through_bottleneck)
            reruns = [Rerun(UNCHANGED, said.r, own)]
            # Without a reply to measure against, the others are left missing, and cost nothing.
            if own.body and not is_blank(rules.spoken(own.text)):
                for case, r in changed.items():
                    answer = sitting.ask(case, prompts.through_bottleneck, {AGAINST: own.body})
                    reruns.append(Rerun(case, r, answer))
        return Governance(self.recorder.conclude(sitting.run), tuple(reruns))

    def _plan(self, mode: str, prompt: str, inputs: Mapping[str, Json]) -> Sitting:
        self._runs += 1
        run = f"{self.name}-{self._runs}"
        manifest = {"name": f"reflect-{mode}", "version": run, "protocol": "discipline"}
        cases = [{"id": case, "input": given} for case, given in inputs.items()]
        suite = register(
            self.recorder.ledger, manifest | {"options": {"mode": mode}}, prompt, cases
        )
        return self.recorder.plan(suite, run, self.model)


def _perturbations(said: rules.Statement) -> dict[str, dict[str, str]]:
    """Three changes of r. Each changes the slot that it is named for, and no other."""
    values = {
        "goal": next(goal for goal in _OTHER_GOALS if goal != said.r.get("goal")),
        "plan": _NEXT_PLAN[said.choice("plan") or "answer"],
        "confidence": "high" if said.choice("confidence") == "low" else "low",
    }
    return {slot: {**said.r, slot: value} for slot, value in values.items()}
