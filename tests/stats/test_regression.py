import itertools

import pytest
from scipy.stats import binom, fisher_exact

from ratchet.stats.regression import detectable_drop, p_unchanged


def test_single_attempts_give_mcnemars_test():
    tables = [(1, 1, 0, 1)] * 40 + [(0, 1, 1, 1)] * 11 + [(1, 1, 1, 1), (0, 1, 0, 1), (1, 1, 0, 0)] * 30
    assert p_unchanged(tables) == pytest.approx(binom.sf(39, 51, 0.5))


def test_one_case_gives_fishers_test():
    assert p_unchanged([(9, 10, 2, 7)]) == pytest.approx(fisher_exact([[9, 1], [2, 5]], "greater").pvalue)


def test_mixed_cases_agree_with_counting_every_arrangement():
    tables = [(2, 3, 1, 2), (1, 1, 0, 3), (0, 2, 1, 1), (2, 2, 2, 4)]
    ways = [
        [sum(i < n for i in chosen) for chosen in itertools.combinations(range(n + m), k + j)]
        for k, n, j, m in tables
    ]
    totals = [sum(arrangement) for arrangement in itertools.product(*ways)]
    assert p_unchanged(tables) == pytest.approx(sum(total >= 5 for total in totals) / len(totals))


def test_no_difference_is_no_evidence():
    assert p_unchanged([]) == p_unchanged([(1, 1, 3, 3)]) == 1


def test_fewer_cases_and_more_noise_hide_larger_drops():
    assert (
        detectable_drop([0] * 200) < detectable_drop([0, 0, 1, -1] * 50) < detectable_drop([0, 0, 1, -1] * 10)
    )
    assert detectable_drop([0] * 4) is None
