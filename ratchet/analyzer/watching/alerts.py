"""When an alert begins and when it ends. It reads no store, so a simulation can drive it."""

import math
from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from ratchet.records import Record
from ratchet.stats.association import Share
from ratchet.stats.rises import Observations, amount_rise, share_of, share_rise

HOUR, DAY, WEEK, MONTH = 3600, 86400, 7 * 86400, 30 * 86400

_BUDGET = 0.5  # false alarms a month, shared out over all measures and looks
_LOOKS_A_WINDOW = 10  # looks at a window that slides overlap, and count as this many however many they are
_FEWEST_EVENTS = 5  # with fewer on both sides together, a share cannot alert, and takes none of the budget
_LEAST_POINTS, _MANY_POINTS = 0.02, 0.2
_LEAST_RATIO, _SURE_RATIO = 1.5, 1.3  # as measured, and at the low end of its interval
_LEAST_MS = 500
_EVENTS_TO_END = 30  # that the latest conversations would hold if a problem went on
_AMOUNTS_TO_END = 200  # the latest conversations that count for an amount
_FEWEST_TO_END = 5  # users
_CLEARLY = 2.5  # standard errors
_FEWEST_MISSED = 20  # users who usually come in the hours of a silence

AlertKind = Literal["tool", "pattern", "outage", "cost", "tokens", "latency", "stopped"]
AMOUNTS = ("cost", "tokens", "latency")
ANY_FAULT = "model_labelled"  # the name of the measure that counts every finding of the audit


class Sides(NamedTuple):
    """One measure on both sides. `now` is in the order of time."""

    kind: AlertKind
    name: str  # a tool's name, a pattern's id, or else the measure's
    title: str
    now: Observations
    before: Observations


class Alert(Record, frozen=True, omit_defaults=False):
    """A problem, with its counts when it began. For `stopped`, `before` holds the users that were missed."""

    kind: AlertKind
    name: str
    title: str
    now: Share
    before: Share
    began: float
    peak: float = 0.0  # the highest level that it has surely had since
    ended: float | None = None
    quiet_until: float | None = None  # if a person dismissed it
    example: str | None = None  # an episode's id
    proposal: str | None = None  # the id of the one that `--propose` made
    proposed: str = ""  # what came of `--propose`, in a sentence
    message: Literal["none", "failed", "sent"] = "none"

    @property
    def is_of_one_pattern(self) -> bool:
        return self.kind == "pattern" and self.name != ANY_FAULT

    def covers(self, one: Sides) -> bool:
        """One of the audit's patterns also accounts for a rise in its findings as a whole."""
        is_part = one.name == ANY_FAULT and self.name.startswith(ANY_FAULT)
        return self.kind == one.kind and (self.name == one.name or is_part)


def looks_a_month(window: float) -> float:
    return _LOOKS_A_WINDOW * MONTH / window


def decide(known: Sequence[Alert], measures: Sequence[Sides], looks: float, at: float) -> list[Alert]:
    """The known alerts, ended if they are over, and then those that begin. `looks` is for a month."""
    by_name = {(one.kind, one.name): one for one in measures}
    alerts = [_followed(alert, by_name.get((alert.kind, alert.name)), at) for alert in known]
    tested = list(_still_to_test(measures, alerts))
    level = _BUDGET / looks / max(1, len(tested))
    return alerts + [
        Alert(one.kind, one.name, one.title, share_of(one.now), share_of(one.before), at)
        for one in tested
        if _has_risen(one, level)
    ]


def _still_to_test(measures: Sequence[Sides], alerts: Sequence[Alert]) -> Iterator[Sides]:
    """Not those with an open alert. After one has ended, only later conversations can raise the next."""
    for one in measures:
        if earlier := [alert for alert in alerts if alert.covers(one)]:
            after = max(alert.quiet_until or alert.ended or math.inf for alert in earlier)
            one = one._replace(now=one.now[one.now["time"] > after])
        events = one.now["part"].sum() + one.before["part"].sum()
        if len(one.now) and len(one.before) and (one.kind in AMOUNTS or events >= _FEWEST_EVENTS):
            yield one


def _has_risen(one: Sides, level: float) -> bool:
    """Beyond chance, and by more than a drift in what users ask for would explain."""
    now, before = share_of(one.now).rate, share_of(one.before).rate
    is_amount = one.kind in AMOUNTS
    least = _LEAST_MS if one.kind == "latency" else 0 if is_amount else _LEAST_POINTS
    is_plain = not is_amount and now - before >= _MANY_POINTS  # such as from 60% to 85%
    if not is_plain and (now - before < least or now < _LEAST_RATIO * before):
        return False
    test = (amount_rise if is_amount else share_rise)(one.now, one.before)
    return test.p_value <= level and (is_plain or test.interval[0] >= _SURE_RATIO)


def _followed(alert: Alert, one: Sides | None, at: float) -> Alert:
    """It ends when the window, or its latest part, is two thirds of the way back and clearly lower."""
    if alert.ended is not None or alert.kind == "stopped":
        return alert
    if one is None:  # it is on neither side, or a person has said that it is not a fault
        return replace(alert, ended=at)
    # An alert begins while the window holds only a little of the problem, so its level is learnt later.
    high, is_amount = max(alert.peak, alert.now.rate), alert.kind in AMOUNTS
    enough = _AMOUNTS_TO_END if is_amount else int(_EVENTS_TO_END / high)
    since = one.now[one.now["time"] > alert.began]
    seen = since[-enough:] if len(since) >= enough else one.now
    rate, size = share_of(seen).rate, len(np.unique(seen["unit"]))
    if size < _FEWEST_TO_END:
        return alert
    spread = float(np.std(seen["part"] / seen["total"])) if is_amount else math.sqrt(high * (1 - high))
    margin = _CLEARLY * spread / math.sqrt(size)
    if rate <= min(high - margin, (high + 2 * alert.before.rate) / 3, alert.now.rate):
        return replace(alert, ended=at)
    return replace(alert, peak=max(high, rate - margin))


def decide_silence(known: Sequence[Alert], traffic: Observations, at: float, least: float = 0) -> list[Alert]:
    """Like `decide`, for a silence of `least` seconds or more. `traffic` is the whole run, in order."""
    last = float(traffic["time"][-1])
    alerts = [
        replace(alert, ended=last)
        if alert.kind == "stopped" and alert.ended is None and last > alert.began
        else alert
        for alert in known
    ]
    if any(alert.kind == "stopped" and alert.began == last for alert in alerts):
        return alerts
    if at - last < least or (missed := _missed(traffic, last, at)) < _FEWEST_MISSED:
        return alerts
    return [*alerts, Alert("stopped", "traffic", "Traffic has stopped", Share(0, 1), Share(missed, 1), last)]


def _missed(traffic: Observations, last: float, at: float) -> int:
    """The users who came in the same hours of earlier weeks or, in a run's first week, of earlier days."""
    times = traffic["time"]
    period = WEEK if last - times[0] >= WEEK else DAY
    start, length = last + HOUR, at - last - 2 * HOUR  # clocks change, and days start late or end early
    counts = []
    for back in range(1, max(1, min(4, int((last - times[0]) // period))) + 1):
        first, end = np.searchsorted(times, start - back * period + np.array([0, min(length, period)]))
        counts.append(len(np.unique(traffic["unit"][first:end])))
    return int(median_low(counts) * max(1, length / period))
