import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest, norm

from ratchet.stats import sequential
from ratchet.stats.bounded import lower_bound, p_greater, upper_bound
from ratchet.stats.paired import Pair, compare_pairs
from ratchet.stats.power import cases_needed, cases_to_settle, detectable_gain, fewest_for_margin, power_of

seeded = settings(derandomize=True, deadline=None, max_examples=60)
scores = st.lists(st.sampled_from([0.0, 1.0, 1.0, 0.25, 0.9, None]), min_size=1, max_size=3)


def pairs(wins, losses, ties):
    return [Pair([0], [1])] * wins + [Pair([1], [0])] * losses + [Pair([1], [1])] * ties


@seeded
@given(st.integers(0, 400), st.integers(1, 400), st.integers(0, 1000))
def test_pass_fail_pairs_get_the_exact_mcnemar_p_value(wins, losses, ties):
    found = compare_pairs(pairs(wins, losses, ties))
    assert found.method == "exact McNemar"
    assert found.p_value == pytest.approx(binomtest(wins, wins + losses).pvalue, rel=1e-8)
    assert (found.wins, found.losses) == (wins, losses)


def test_p_value_matches_its_definition_on_scores():
    random = np.random.default_rng(0)
    differences = random.uniform(-0.3, 0.5, 12)
    drawn = random.exponential(size=(200_000, 13)) @ (np.append(differences, -1) - 0.02)
    assert p_greater(differences, 0.02) == pytest.approx((drawn <= 0).mean(), abs=0.004)


def test_with_two_values_the_bounds_are_clopper_pearson():
    exact = binomtest(14, 20).proportion_ci(0.9)
    differences = [1] * 14 + [-1] * 6
    assert lower_bound(differences, 0.05) == pytest.approx(2 * exact.low - 1, abs=1e-6)
    assert upper_bound(differences, 0.05) == pytest.approx(2 * exact.high - 1, abs=1e-6)


def test_skewed_differences_with_no_mean_gain_are_accepted_at_most_five_percent_of_the_time():
    from scipy.stats import binom

    accepted = [p_greater([0.1] * (50 - bad) + [-0.9] * bad) < 0.05 for bad in range(51)]
    assert binom.pmf(range(51), 50, 0.1) @ accepted <= 0.05


@seeded
@given(st.lists(st.builds(Pair, scores, scores), min_size=1, max_size=40), st.integers(0, 15))
def test_verdict_p_value_and_interval_agree(noise, wins):
    data = noise + pairs(wins, 0, 1)
    found = compare_pairs(data, max_errored=1)
    assert (found.verdict != "inconclusive") == (found.p_value < 0.05)
    mirrored = compare_pairs([Pair(p.new, p.base) for p in data], max_errored=1)
    assert mirrored.interval == pytest.approx((-found.interval[1], -found.interval[0]), abs=1e-7)
    verdict = sequential.decide(data, len(data), max_errored=1)
    low, high = sequential.evidence(data, len(data)).interval
    assert verdict == ("better" if low > 0 else "worse" if high < 0 else "inconclusive")


def test_errors_in_the_base_arm_cannot_make_a_win():
    found = compare_pairs(pairs(0, 0, 192) + [Pair([None], [1])] * 8)
    assert (found.verdict, found.delta, found.wins) == ("inconclusive", 0, 0)
    assert compare_pairs(pairs(60, 0, 30) + [Pair([1], [None])] * 10).verdict == "invalid"


def test_a_margin_allows_equivalent_only_with_enough_cases():
    assert compare_pairs(pairs(2, 2, 300), margin=0.05).verdict == "equivalent"
    assert compare_pairs(pairs(0, 0, 20), margin=0.05).verdict == "inconclusive"


def test_nothing_to_compare_is_invalid():
    assert compare_pairs([]).verdict == "invalid"


@pytest.mark.parametrize("total", [20, 23, 37, 50, 200, 5000])
def test_the_peeks_together_spend_no_more_than_alpha_on_normal_data(total):
    levels = sequential.schedule(total)
    seen = np.array(list(levels))
    steps = np.random.default_rng(total).standard_normal((200_000, len(seen))) * np.sqrt(
        np.diff(seen, prepend=0)
    )
    crossed = (steps.cumsum(axis=1) / np.sqrt(seen) > norm.isf(list(levels.values()))).any(axis=1)
    assert crossed.mean() <= (0.05 if len(seen) > 1 else 0.0515)


def test_power_matches_a_direct_sum():
    from scipy.stats import multinomial

    direct = sum(
        multinomial.pmf([w, x, 30 - w - x], 30, [0.3, 0.1, 0.6])
        for w in range(1, 31)
        for x in range(31 - w)
        if binomtest(w, w + x, alternative="greater").pvalue <= 0.05
    )
    assert power_of(30, 0.2, 0.4) == pytest.approx(direct)
    assert power_of(cases_needed(0.1), 0.1) >= 0.8 > power_of(cases_needed(0.1) - 10, 0.1)
    assert power_of(200, detectable_gain(200)) >= 0.8
    assert detectable_gain(4) is None


@pytest.mark.parametrize(("mean", "spread", "margin"), [(0.04, 0.08, 0), (0.05, 0.3, 0), (0, 0.2, 0.05)])
def test_the_cases_said_to_settle_scores_usually_do(mean, spread, margin):
    seen = np.array([mean - spread, mean + spread])
    needed = cases_to_settle(seen, margin)
    draws = np.random.default_rng(0).choice(seen, (300, needed))
    assert 0.7 <= np.mean([p_greater(draw, -margin) < 0.05 for draw in draws]) <= 0.92


def test_the_fewest_cases_for_a_margin_is_exact():
    fewest = fewest_for_margin(0.05)
    assert p_greater([0] * fewest, -0.05) < 0.05 < p_greater([0] * (fewest - 1), -0.05)
