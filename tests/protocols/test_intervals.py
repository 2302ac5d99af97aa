from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.stats import norm
from statsmodels.api import OLS
from statsmodels.stats.proportion import proportion_confint

from evidence_ledger.protocols.shared.shares import share_bounds
from tests.protocols import simulation

Z = norm.ppf(0.975)
GROUPS = st.lists(
    st.integers(1, 30).flatmap(lambda whole: st.tuples(st.integers(0, whole), st.just(whole))),
    min_size=1,
    max_size=30,
)


def bounds(groups):
    return [float(bound) for bound in share_bounds(Counter(groups))]


@pytest.mark.parametrize("cases", [1, 2, 5, 60])
@pytest.mark.parametrize("size", [1, 6])
def test_groups_that_are_all_or_nothing_give_wilsons_interval_over_groups(cases, size):
    for right in range(cases + 1):
        groups = [(size, size)] * right + [(0, size)] * (cases - right)
        wilson = proportion_confint(right, cases, method="wilson")
        assert bounds(groups) == pytest.approx(wilson, abs=1e-12)


@given(GROUPS)
def test_each_bound_is_where_the_score_test_starts_to_reject(groups):
    parts, wholes = np.array(groups).T
    share = parts.sum() / wholes.sum()
    size = wholes.sum() ** 2 / (wholes**2).sum()
    spread = np.average((parts / wholes - share) ** 2, weights=wholes**2)

    def bound(end):
        def excess(mixed):
            variance = (1 - mixed) * spread + mixed * (1 - mixed) * (share - end) ** 2
            return size * (mixed * (share - end)) ** 2 - Z**2 * variance

        return end if share == end else share + brentq(excess, 1e-12, 1) * (end - share)

    assert bounds(groups) == pytest.approx([bound(0), bound(1)], abs=1e-9)


def test_with_many_groups_it_meets_the_cluster_robust_interval():
    random = np.random.RandomState(0)
    wholes = random.randint(1, 9, 20_000)
    parts = random.binomial(wholes, random.beta(2, 1, len(wholes)))
    groups = list(zip(parts.tolist(), wholes.tolist(), strict=True))
    trials = [float(trial < part) for part, whole in groups for trial in range(whole)]
    members = np.repeat(np.arange(len(wholes)), wholes)
    fit = OLS(trials, np.ones(len(trials))).fit(cov_type="cluster", cov_kwds={"groups": members})
    assert bounds(groups) == pytest.approx(fit.conf_int()[0], abs=1e-4)


@given(GROUPS)
def test_the_interval_holds_the_estimate_stays_on_the_scale_and_has_width(groups):
    low, high = share_bounds(Counter(groups))
    share = Fraction(sum(part for part, _ in groups), sum(whole for _, whole in groups))
    assert 0 <= low <= share <= high <= 1
    assert high - low > Z**2 / (len(groups) + Z**2) - 1e-12


@given(GROUPS, st.integers(2, 1000))
def test_identical_repetitions_change_nothing(groups, times):
    assert bounds((part * times, whole * times) for part, whole in groups) == bounds(groups)


def test_one_wrong_trial_does_not_raise_the_lower_bound_of_a_perfect_run():
    assert bounds([(6, 6)] * 9 + [(5, 6)])[0] < bounds([(6, 6)] * 10)[0]


def test_no_groups_say_nothing():
    assert bounds([]) == [0, 1]


@pytest.mark.parametrize("truth", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("design", simulation.DESIGNS[:10], ids=lambda design: design.name)
def test_simulated_intervals_hold_the_true_agreement(design, truth):
    covered, _ = simulation.of_agreement(design, truth, 400)
    assert covered >= 0.91


def test_the_simulation_exposes_an_interval_that_ignores_groups():
    design = simulation.Design("", (6,) * 10, 0.8)
    covered, _ = simulation.of_agreement(design, 0.8, 400, ignore_groups=True)
    assert covered < 0.8
