"""Simulated coverage of the intervals. `python -m tests.protocols.simulation` prints the tables."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

from evidence_ledger.protocols.shared.pairing import compare
from evidence_ledger.protocols.shared.shares import share_bounds


@dataclass(frozen=True)
class Design:
    name: str
    sizes: tuple[int, ...]
    """Cases in each group."""
    correlation: float
    """Between the trials of a group."""
    repetitions: int = 1

    def chances(self, quantiles, mean):
        """Each group's chance of agreeing, from a beta distribution."""
        if self.correlation == 0:
            return np.full(len(quantiles), mean)
        if self.correlation == 1:
            return (quantiles > 1 - mean).astype(float)
        weight = 1 / self.correlation - 1
        return betaincinv(mean * weight, (1 - mean) * weight, quantiles)


DESIGNS = (
    Design("5 cases", (1,) * 5, 0),
    Design("60 cases", (1,) * 60, 0),
    Design("30 cases, 10 repetitions", (1,) * 30, 0.5, 10),
    Design("3 groups of 20", (20,) * 3, 0.3),
    Design("10 groups of 6", (6,) * 10, 0),
    Design("10 groups of 6", (6,) * 10, 0.3),
    Design("10 groups of 6", (6,) * 10, 0.8),
    Design("100 groups of 2", (2,) * 100, 0.3),
    Design("20 groups of 1 to 20", tuple(range(1, 21)), 0.3),
    Design("20 groups of 1 to 20", tuple(range(1, 21)), 1),
    Design("1 group of 30, 30 of 1", (30,) + (1,) * 30, 0.3),
    Design("1 group of 30, 30 of 1", (30,) + (1,) * 30, 1),
    Design("3 groups of 20, 60 of 1", (20,) * 3 + (1,) * 60, 0.8),
)
AGREEMENTS = (0.5, 0.8, 0.95, 0.99)
PAIRS = ((0.5, 0.5), (0.8, 0.65), (0.95, 0.5))


def of_agreement(design, truth, draws, *, ignore_groups=False):
    """The share of intervals that hold the truth, and their mean width."""
    # NumPy has frozen RandomState's stream, and not Generator's.
    random = np.random.RandomState(1)
    wholes = [size * design.repetitions for size in design.sizes]
    intervals = []
    for _ in range(draws):
        chances = design.chances(random.random_sample(len(wholes)), truth)
        parts = random.binomial(wholes, chances).tolist()
        groups = Counter(zip(parts, wholes, strict=True))
        if ignore_groups:
            groups = {(1, 1): sum(parts), (0, 1): sum(wholes) - sum(parts)}
        intervals.append(share_bounds(groups))
    return _summary(intervals, truth)


def of_difference(design, truth_a, truth_b, draws):
    """The same for A minus B. Half the time, a group is as hard for one run as for the other."""
    random = np.random.RandomState(2)
    intervals = []
    for _ in range(draws):
        first, second, coin = random.random_sample((3, len(design.sizes)))
        a = _records(design, random, design.chances(first, truth_a))
        b = _records(design, random, design.chances(np.where(coin < 0.5, first, second), truth_b))
        intervals.append(compare(a, b)["interval"])
    return _summary(intervals, round(truth_a - truth_b, 6))


def _records(design, random, chances):
    for group, (size, chance) in enumerate(zip(design.sizes, chances, strict=True)):
        for trial, draw in enumerate(random.random_sample(size * design.repetitions) < chance):
            case = f"{group}-{trial % size}"
            yield {"case": case, "group": str(group), "status": "valid", "agrees": draw}


def _summary(intervals, truth):
    low, high = np.array(intervals, dtype=float).T
    return float(np.mean((low <= truth) & (truth <= high))), float(np.mean(high - low))


def _table(headings, measure):
    print("| Design | Correlation |", " | ".join(headings), "|")
    print("|---" * (len(headings) + 2) + "|")
    for design in DESIGNS:
        cells = [f"{covered:.1%} ({width:.2f})" for covered, width in measure(design)]
        print(f"| {design.name} | {design.correlation} |", " | ".join(cells), "|")
    print()


if __name__ == "__main__":
    _table(
        [*map(str, AGREEMENTS), "0.8, groups ignored"],
        lambda design: [
            *(of_agreement(design, truth, 4000) for truth in AGREEMENTS),
            of_agreement(design, 0.8, 4000, ignore_groups=True),
        ],
    )
    _table(
        [f"{a} minus {b}" for a, b in PAIRS],
        lambda design: [of_difference(design, a, b, 1000) for a, b in PAIRS],
    )
