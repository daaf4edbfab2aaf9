"""Short, seeded runs of benchmarks/watch.py, and silence under daily and weekly rhythms."""

import numpy as np
import pytest

from benchmarks.watch import arrivals, false_alarms, lasting, observed, power
from ratchet.analyzer.watching.alerts import DAY, HOUR, WEEK, decide_silence


@pytest.mark.parametrize(("window", "every", "months"), [(DAY, HOUR, 2), (WEEK, HOUR, 2), (DAY, DAY, 10)])
def test_calm_months_have_few_alerts(window, every, months):
    assert sum(map(len, false_alarms(5, months, 200, window, every))) <= months / 2


def test_a_tool_that_goes_from_2_to_10_percent_is_found():
    assert power(5, 20, 1000, DAY, returning=0.5) >= 0.9
    assert power(5, 40, 200, WEEK, returning=0) >= 0.4


def test_a_lasting_fault_is_one_alert_that_ends_after_the_repair():
    for ((began, ended),) in lasting(5, 4, 6 * HOUR):
        assert 5 < began < 12 and 20 < ended < 28


def first_silence(times, start, end):
    traffic = observed(times, np.arange(len(times)), 0, 1)
    looks = range(start, end, HOUR)
    return next((at for at in looks if decide_silence([], traffic[: times.searchsorted(at)], at)), None)


@pytest.mark.parametrize("per_day", [20, 5000])
@pytest.mark.parametrize("clock_change", [0, HOUR, -HOUR])
def test_nights_and_weekends_are_no_stop(per_day, clock_change):
    times = arrivals(np.random.default_rng(0), 35, per_day, office=True)
    times = np.where(times > 20 * DAY, times + clock_change, times)
    assert first_silence(times, DAY // 2, 5 * DAY) is first_silence(times, WEEK + DAY // 2, 35 * DAY) is None


def test_an_office_that_stays_silent_on_monday_is_told_that_morning():
    times = arrivals(np.random.default_rng(0), 21, 500, office=True)
    assert 21 * DAY + 8 * HOUR < first_silence(times, 2 * WEEK, 30 * DAY) <= 21 * DAY + 11 * HOUR
