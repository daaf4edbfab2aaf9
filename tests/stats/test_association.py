import math
import random
from collections import Counter

import pytest
from scipy import stats

from ratchet.stats.association import Association, CaseAttempts, Population, Share, p_more_common, q_values


def associate(cases):
    return Population(Counter(cases)).associate(Counter(c for c in cases if c.failed_with or c.passed_with))


def table(a, b, c, d, repeats=1):
    """a failures and b passes show it; c failures and d passes do not."""
    r = repeats
    return (
        [CaseAttempts(r, 0, r, 0)] * a
        + [CaseAttempts(0, r, 0, r)] * b
        + [CaseAttempts(r, 0)] * c
        + [CaseAttempts(0, r)] * d
    )


@pytest.mark.parametrize("counts", [(8, 1, 4, 12), (3, 0, 10, 10), (400, 300, 5000, 5100), (5, 0, 0, 5)])
@pytest.mark.parametrize("repeats", [1, 4])
def test_identical_repeats_give_fishers_test_on_the_cases(counts, repeats):
    exact = stats.fisher_exact([counts[:2], counts[2:]], alternative="greater").pvalue
    found = associate(table(*counts, repeats))
    assert found.p_value == pytest.approx(exact)
    assert found.interval == pytest.approx(associate(table(*counts)).interval)


def test_lift_is_the_ratio_of_the_two_shares():
    found = associate(table(30, 10, 30, 90))
    assert found.lift == pytest.approx(5)
    spread = math.exp(1.96 * math.sqrt(1 / 30 - 1 / 60 + 1 / 10 - 1 / 100))  # Katz's large-sample interval
    assert found.interval == pytest.approx((5 / spread, 5 * spread), rel=0.02)
    unseen = associate(table(30, 0, 30, 90))
    assert unseen.lift is None and unseen.interval[0] > 10 and unseen.interval[1] is None
    assert p_more_common(Share(1, 10), Share(5, 10)) == 1


def test_one_huge_case_is_still_one_case():
    cases = [CaseAttempts(0, 1000), *table(5, 5, 20, 20)]
    assert associate(cases).p_value > 0.3


def test_q_values_are_benjamini_hochbergs_among_tests_that_could_succeed():
    p_values = [0.001, 0.04, 0.03, 0.5, 0.012]
    tests = [Association(None, (0, None), p, 0.0) for p in p_values] + [
        Association(None, (0, None), 0.4, 0.4)
    ]
    assert q_values(tests) == pytest.approx([*stats.false_discovery_control(p_values), 1.0])


def draw(rng, repeats, sameness, chance):
    """Attempts that copy the case's first with probability `sameness`."""
    first = rng.random() < chance
    return [first if rng.random() < sameness else rng.random() < chance for _ in range(repeats)]


@pytest.mark.parametrize("sameness", [0, 0.7, 1])
@pytest.mark.parametrize("sizes", [(4,), (1, 2, 12)])
def test_unrelated_things_are_rarely_discoveries(sameness, sizes):
    rng, alarms, sets = random.Random(1), 0, 100
    for _ in range(sets):
        rate = rng.uniform(0.15, 0.85)
        outcomes = [draw(rng, rng.choice(sizes), sameness, rate) for _ in range(40)]
        tests = []
        for chance in (0.05, 0.1, 0.2, 0.3, 0.5, 0.8):
            cases = []
            for failed in outcomes:
                shown = [
                    f for f, s in zip(failed, draw(rng, len(failed), sameness, chance), strict=True) if s
                ]
                cases.append(CaseAttempts(sum(failed), failed.count(False), sum(shown), shown.count(False)))
            tests.append(associate(cases))
        alarms += min(q_values(tests)) <= 0.05
    assert alarms <= 0.1 * sets


@pytest.mark.parametrize("sameness", [0, 0.7, 1])
def test_the_lift_interval_covers_the_truth(sameness):
    rng, covered, sets = random.Random(2), 0, 300
    for _ in range(sets):
        cases = []
        for _ in range(60):
            failed, own = draw(rng, 4, sameness, 0.5), rng.random()
            shown = [
                f
                for f in failed
                if (own if rng.random() < sameness else rng.random()) < (0.45 if f else 0.15)
            ]
            cases.append(CaseAttempts(sum(failed), failed.count(False), sum(shown), shown.count(False)))
        low, high = associate(cases).interval
        covered += low <= 3 <= (high or 3)
    assert covered >= 0.92 * sets
