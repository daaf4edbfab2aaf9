"""A quick, seeded run of benchmarks/gate.py. The bounds allow for the sampling error of so few trials."""

import pytest
from scipy.stats import binom

from benchmarks.gate import SCENARIOS, remembered_p_values, simulate
from ratchet.stats import bounded

TRIALS = 100
pytestmark = pytest.mark.slow
REMEMBERED = remembered_p_values()


@pytest.fixture(autouse=True)
def each_p_value_once(monkeypatch):
    monkeypatch.setattr(bounded, "_chance_not_positive", REMEMBERED)


@pytest.mark.parametrize(
    "scenario", [s for s in SCENARIOS if s.gain <= 0 or "wiped out" in s.name], ids=lambda s: s.name
)
async def test_no_true_gain_is_rarely_accepted(scenario):
    found = await simulate(scenario, TRIALS, with_bounds=False)
    assert found["accepted"] <= binom.ppf(0.95, TRIALS, 0.05) / TRIALS


async def test_ten_points_are_found_early():
    found = await simulate(next(s for s in SCENARIOS if s.gain == 0.1), TRIALS, with_bounds=False)
    assert found["accepted"] >= binom.ppf(0.05, TRIALS, 0.86) / TRIALS
    assert found["cases"] <= 145
