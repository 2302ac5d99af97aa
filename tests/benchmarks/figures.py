"""Taking turns between the sides of a comparison, and printing the result."""

from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Settings:
    folder: Path
    scale: float
    rounds: int
    rivals: Path | None
    """The Python that has MLflow and eventsourcing."""

    def sized(self, count):
        return max(20, round(count * self.scale))


@dataclass(frozen=True)
class Figure:
    """`ours` and `theirs` hold one value for each round."""

    work: str
    beside: str
    unit: str
    ours: list[float]
    theirs: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratios(self):
        return [one / other for one, other in zip(self.ours, self.theirs, strict=True)]

    @property
    def target(self):
        if self.at_least:
            return f"≥ {self.at_least:g}", median(self.ratios) >= self.at_least
        if self.at_most:
            return f"≤ {self.at_most:g}", median(self.ratios) <= self.at_most
        return "", None

    def __str__(self):
        ratios, (target, met) = self.ratios, self.target
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" if len(ratios) > 1 else ""
        raw = [f"{_number(median(side))} {self.unit}" for side in (self.ours, self.theirs)]
        verdict = {True: "met", False: "missed", None: ""}[met]
        ratio = f"{median(ratios):.2f}{spread}"
        return _row(self.work, self.beside, *raw, ratio, target, verdict)


HEADING = "| Work | Beside | Ours | Beside it | Ratio | Target | |\n" + "|---" * 7 + "|"


def in_turn(rounds, **sides):
    """Each side's results. The order alternates, so that a drift of the machine favours none."""
    results = {name: [] for name in sides}
    for number in range(rounds):
        for name in reversed(sides) if number % 2 else sides:
            results[name].append(sides[name]())
    return results


def around(usual, tenfold, settings):
    """The results of up to three passes at the usual size, and of one at ten times that amid them.

    A short pass may fall wholly in a fast or a slow spell of the machine, and a long one will not.
    """
    first, long = usual(), tenfold()
    short = [first, *(usual() for _ in range(min(3, settings.rounds) - 1))]
    return [long] * len(short), short


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _row(*cells):
    return f"| {' | '.join(cells)} |"
