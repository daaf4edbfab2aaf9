import numpy as np
import pytest
from scipy.stats import binomtest

from ratchet.stats.rates import clustered_wilson, pass_hat_k, wilson
from ratchet.stats.summary import CaseCounts, summarise


@pytest.mark.parametrize(("k", "n"), [(0, 5), (5, 5), (3, 10), (84, 200)])
def test_wilson_matches_scipy_and_single_trials_need_no_correction(k, n):
    assert wilson(k, n) == pytest.approx(tuple(binomtest(k, n).proportion_ci(method="wilson")))
    assert clustered_wilson([(1, 1)] * k + [(0, 1)] * (n - k)) == pytest.approx(wilson(k, n))


def test_identical_repeats_add_no_certainty():
    assert clustered_wilson([(10, 10)] * 6 + [(0, 10)] * 4) == pytest.approx(wilson(6, 10))


@pytest.mark.parametrize(("cases", "shape"), [(8, 0.3), (30, 0.3), (30, 5), (100, 1)])
def test_the_interval_covers_the_true_rate_with_correlated_repeats(cases, shape):
    random = np.random.default_rng(cases)
    passes = random.binomial(4, random.beta(shape * 3, shape, (1500, cases)))
    intervals = [clustered_wilson([(k, 4) for k in row]) for row in passes.tolist()]
    assert np.mean([low <= 0.75 <= high for low, high in intervals]) >= 0.93


def test_pass_hat_k_covers_the_same_cases_at_every_k():
    assert pass_hat_k([(2, 4), (2, 2)]) == pytest.approx({1: 0.75, 2: (1 / 6 + 1) / 2})


def test_errored_episodes_stay_in_the_denominator():
    summary = summarise([CaseCounts("a", 24, 1, 15, 3)])
    assert (summary.episodes, summary.pass_rate) == (43, 0.6)
    assert not summary.can_be_judged(0.05)
    assert summarise([CaseCounts("a", 0, 0, 1, 2)]).pass_rate is None
    assert summarise([CaseCounts("a", 0, 0, 0, 2)]).pass_rate is None
