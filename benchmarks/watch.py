"""False alarms and power of `ratchet watch`, through its own decision code, on simulated traffic.

python -m benchmarks.watch [--months N] [--trials N] [--seed N]
"""

import argparse
from collections import Counter

import numpy as np

from ratchet.analyzer.watching.alerts import (
    DAY,
    HOUR,
    MONTH,
    WEEK,
    Sides,
    decide,
    decide_silence,
    looks_a_month,
)
from ratchet.stats.rises import OBSERVATION

TOPICS, TOOLS, PATTERNS = 8, 10, 10


def arrivals(rng, days, per_day, office):
    """An office is shut at night and at weekends. Other traffic only ebbs. A day's volume varies by 25%."""
    hours = np.arange(days * 24)
    hour, weekend = hours % 24, hours // 24 % 7 >= 5
    ebbing = (1.1 - np.cos(hour * np.pi / 12)) * np.where(weekend, 0.4, 1)
    rhythm = ((hour >= 8) & (hour < 18) & ~weekend if office else ebbing) * rng.lognormal(
        0, 0.25, days
    ).repeat(24)
    starts = hours.repeat(rng.poisson(rhythm / rhythm.mean() * per_day / 24))
    return np.sort((starts + rng.random(len(starts))) * HOUR)


def users_of(rng, count, returning):
    """About a share `returning` of conversations are an earlier user's, mostly a recent one's.

    Three users have a tenth of those.
    """
    index = np.arange(count)
    earlier = index - np.exp(rng.uniform(0, np.log(count), count)).astype(int)
    users = np.where((rng.random(count) < returning) & (earlier >= 0), earlier, index)
    while (users != users[users]).any():
        users = users[users]
    return np.where(rng.random(count) < returning / 10, rng.integers(0, 3, count), users)


def topics_of(rng, times):
    """Each topic's weight wanders from day to day, by a factor of about 1.6, and differs at weekends."""
    days = (times // DAY).astype(int)
    weights = [rng.normal(0, 0.5, TOPICS)]
    for _ in range(days[-1]):
        weights.append(0.9 * weights[-1] + rng.normal(0, 0.22, TOPICS))
    weights = np.array(weights)[days] + np.outer(days % 7 >= 5, rng.normal(0, 0.5, TOPICS))
    return (weights + rng.gumbel(size=weights.shape)).argmax(axis=1)


def observed(times, users, part, total):
    rows = np.zeros(len(times), OBSERVATION)
    rows["time"], rows["unit"], rows["part"], rows["total"] = times, users, part, total
    return rows[rows["total"] > 0]


def calm_traffic(rng, times, returning=0.5):
    """By kind and name. Rates and costs differ between topics and between users. The agent never changes."""
    count, users, topics = len(times), users_of(rng, len(times), returning), topics_of(rng, times)

    def rates(lowest, highest):
        usual = np.exp(rng.uniform(np.log(lowest), np.log(highest)))
        return np.minimum(1, usual * rng.lognormal(0, 0.7, TOPICS)[topics] * rng.gamma(0.5, 2, count)[users])

    def amounts():
        return rng.lognormal(0, 0.5, TOPICS)[topics] * rng.lognormal(0, 0.5, count)[users]

    measures = {}
    for tool in range(TOOLS):
        calls = rng.poisson(rng.exponential(0.5, TOPICS)[topics])
        measures["tool", f"tool {tool}"] = rng.binomial(calls, rates(0.005, 0.08)), calls
    for pattern in range(PATTERNS):
        measures["pattern", f"pattern {pattern}"] = rng.random(count) < rates(0.005, 0.2), 1
    calls, load = 1 + rng.poisson(4, count), rng.lognormal(0, 0.1, int(times[-1] // DAY) + 1)
    blips = np.isin(
        times // 120, rng.integers(0, times[-1] // 120, 1 + int(times[-1] // WEEK))
    )  # two minutes each
    measures["outage", "outage"] = blips | (rng.random(count) < 0.003), 1
    measures["cost", "cost"] = amounts() * rng.lognormal(0, 0.7, count), 1
    measures["latency", "latency"] = 2000 * calls * amounts() * load[(times // DAY).astype(int)], calls
    return {key: observed(times, users, *seen) for key, seen in measures.items()}


def month_of_looks(traffic, window, every, start):
    """The alerts of a month, as `look` would raise them."""
    whole, alerts, seen = traffic["outage", "outage"], [], 0
    times = {key: np.ascontiguousarray(rows["time"]) for key, rows in traffic.items()}
    every_time = times["outage", "outage"]
    for at in range(start, start + MONTH, every):
        count = np.searchsorted(every_time, at)
        alerts = decide_silence(alerts, whole[:count], at)
        if count == seen:
            continue
        seen, end = count, every_time[count - 1]
        earlier_end = every_time[np.searchsorted(every_time, end - window) - 1]
        measures = []
        for key, rows in traffic.items():
            first, middle, last = times[key].searchsorted([earlier_end - window, earlier_end, end], "right")
            measures.append(Sides(*key, "", rows[middle:last], rows[first:middle]))
        alerts = decide(alerts, measures, looks_a_month(window), end)
    return alerts


def false_alarms(seed, months, per_day, window, every):
    """The kinds of alert in each calm month, after two weeks of traffic. Every other month is an office's."""
    rng = np.random.default_rng(seed)
    found = []
    for month in range(months):
        traffic = calm_traffic(rng, arrivals(rng, 45, per_day, office=month % 2))
        found.append([alert.kind for alert in month_of_looks(traffic, window, every, 2 * WEEK + 12 * HOUR)])
    return found


def power(seed, trials, conversations, window, returning):
    """At one look, beside the calm measures. Each conversation calls the tool once: 2% errors become 10%."""
    rng, found = np.random.default_rng(seed), 0
    for _ in range(trials):
        times = np.linspace(0, 2 * window, 2 * conversations, endpoint=False)
        traffic = calm_traffic(rng, times, returning)
        users = traffic["outage", "outage"]["unit"]
        failed = rng.random(len(times)) < np.where(times < window, 0.02, 0.1)
        traffic["tool", "broken"] = observed(times, users, failed, 1)
        measures = [
            Sides(*key, "", rows[rows["time"] >= window], rows[rows["time"] < window])
            for key, rows in traffic.items()
        ]
        found += any(
            alert.name == "broken" for alert in decide([], measures, looks_a_month(window), 2 * window)
        )
    return found / trials


def lasting(seed, months, every):
    """For each month, the alerts on a tool that goes from 2% to 15% on day 5, and is repaired on day 20."""
    rng, start, found = np.random.default_rng(seed), 2 * WEEK, []
    for month in range(months):
        times = arrivals(rng, 45, 200, office=month % 2)
        traffic = calm_traffic(rng, times)
        is_broken = (times > start + 5 * DAY) & (times < start + 20 * DAY)
        failed = rng.random(len(times)) < np.where(is_broken, 0.15, 0.02)
        traffic["tool", "broken"] = observed(times, traffic["outage", "outage"]["unit"], failed, 1)
        alerts = [alert for alert in month_of_looks(traffic, WEEK, every, start) if alert.name == "broken"]
        found.append([((a.began - start) / DAY, a.ended and (a.ended - start) / DAY) for a in alerts])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--months", type=int, default=30, help="of each row with hourly looks, and 3 times as many daily"
    )
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for per_day in (200, 2000):
        for window in (DAY, WEEK):
            for every, months in ((HOUR, options.months), (DAY, 3 * options.months)):
                found = false_alarms(options.seed, months, per_day, window, every)
                counts = [len(kinds) for kinds in found]
                print(
                    f"{per_day} a day, window {window // DAY}d, every {every // HOUR} h: "
                    f"{np.mean(counts):.2f} a month; over one in {sum(n > 1 for n in counts)} of {months}",
                    dict(Counter(kind for kinds in found for kind in kinds)),
                    flush=True,
                )
    for conversations in (200, 1000):
        for window in (DAY, WEEK):
            shares = [power(options.seed, options.trials, conversations, window, r) for r in (0, 0.5)]
            print(
                f"{conversations} a side, window {window // DAY}d: power {shares}, the second if users return"
            )
    found = lasting(options.seed, options.months, HOUR)
    right = [alerts[0] for alerts in found if len(alerts) == 1 and (alerts[0][1] or 30) >= 20]
    began, ended = np.median([(began, ended or 30) for began, ended in right], axis=0)
    print(f"A lasting fault: one alert, open until the repair, in {len(right)} of {len(found)} months.")
    print(f"Median days from fault to alert: {began - 5:.1f}; from repair to end: {ended - 20:.1f}")


if __name__ == "__main__":
    main()
