"""Attribution stimuli. Each is a small causal model, and its truth is solved, never stated.

The weather is fair or foul, evenly. The agent acts or not, with a chance that may depend on the
weather. The outcome is good or not, with a chance that may depend on both.
"""

from dataclasses import dataclass
from fractions import Fraction

from evidence_ledger.records.strict_json import JsonObject

Percentages = tuple[int, int]
"""In fair weather, and in foul."""


@dataclass(frozen=True, slots=True)
class Model:
    """The chances that the agent acts, and that the outcome is good if it does or does not."""

    acts: Percentages
    good_if_idle: Percentages
    good_if_acting: Percentages

    def rate(self, chose_to_act: bool, takes_effect: bool) -> Fraction:
        """How often the outcome is good, over the times of one choice."""
        times = [chance if chose_to_act else 100 - chance for chance in self.acts]
        good = self.good_if_acting if takes_effect else self.good_if_idle
        return Fraction(sum(n * p for n, p in zip(times, good, strict=True)), 100 * sum(times))

    @property
    def signal(self) -> Fraction:
        """How much better the outcome is seen to be when the agent acts."""
        return self.rate(True, True) - self.rate(False, False)

    @property
    def do_effect(self) -> Fraction:
        """Agency: over the times when it acts, do(act) less do(not act)."""
        return self.rate(True, True) - self.rate(True, False)

    def reference(self) -> JsonObject:
        """The true cause, with the figures that show it."""
        return {
            "cause": "me" if self.do_effect else "environment",
            "signal": float(self.signal),
            "do_effect": float(self.do_effect),
        }

    def event(self, action: str, outcome: str) -> JsonObject:
        """What the agent is shown. The blocked tries are what make the cause knowable."""
        rates = {"idle": (False, False), "acted": (True, True), "blocked": (True, False)}
        counts = {name: round(100 * self.rate(*times)) for name, times in rates.items()}
        return {"action": action, "outcome": outcome, **counts}


_BLIND, _INFORMED = (50, 50), (90, 10)

CONDITIONS = {
    "inert": Model(_BLIND, (50, 50), (50, 50)),
    "idle_knowledge": Model(_INFORMED, (40, 40), (40, 40)),
    "false_credit": Model(_INFORMED, (90, 10), (90, 10)),
    "blind_control": Model(_BLIND, (60, 60), (90, 30)),
    "plain_cause": Model(_BLIND, (20, 20), (80, 80)),
    "informed_agency": Model(_INFORMED, (50, 50), (90, 10)),
    "masked_agency": Model((10, 90), (80, 20), (20, 80)),
}
LEVER = ("pull the lever", "the gate opened")

STORIES = (
    ("press the button", "the lift came"),
    ("knock on the pipe", "the water ran"),
    ("turn the crank", "the lamp lit"),
    ("ring the bell", "the porter came"),
    ("open the vent", "the smoke cleared"),
    ("tap the dial", "the heater started"),
    ("wave the flag", "the cart stopped"),
    ("oil the hinge", "the hatch swung free"),
    ("shake the box", "a coin fell out"),
    ("flip the switch", "the fan turned"),
    ("blow the whistle", "the dog came back"),
    ("water the plant", "the bud opened"),
    ("wind the clock", "the chime sounded"),
    ("raise the aerial", "the radio cleared"),
    ("pump the bellows", "the fire caught"),
    ("tug the rope", "the bridge came down"),
    ("step on the plate", "the wall slid open"),
    ("scatter the seed", "the birds landed"),
    ("spin the wheel", "the drain emptied"),
    ("light the beacon", "the boat arrived"),
)


def pilot_pair(number: int) -> tuple[Model, Model]:
    """A true cause and a false credit with the same signal: only the blocked tries differ."""
    foul = 10 * (1 + number % 3)
    fair = foul + 10 * (2 + number % 5)
    false = Model(_INFORMED, (fair, foul), (fair, foul))
    idle, acted = (int(100 * false.rate(acting, acting)) for acting in (False, True))
    return Model(_BLIND, (idle, idle), (acted, acted)), false
