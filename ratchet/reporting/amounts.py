"""Numbers and times as the pages write them. What is unknown is a dash, never a zero."""

from datetime import UTC, datetime

from ratchet.analyzer.health import Measure
from ratchet.asking import Estimate
from ratchet.stats.rates import Interval
from ratchet.text import money, plural

UNKNOWN = "–"


def percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else f"{rate:.1%}"


def between(interval: Interval | None) -> str:
    return "" if interval is None else f"{interval[0]:.1%} to {interval[1]:.1%}"


def interval_note(interval: Interval | None) -> str:
    return f"95% interval {between(interval)}"


def rate(value: float | None, interval: Interval | None) -> str:
    return f"{percent(value)} ({between(interval)})" if interval else percent(value)


def points(change: float | None) -> str:
    return UNKNOWN if change is None else f"{change * 100:+.1f}"


def duration(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if ms < 1000:
        return f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms"
    return f"{ms / 1000:.1f} s" if ms < 120_000 else f"{ms / 60_000:,.1f} min"


def cost(value: float | None) -> str:
    """In the unit of the prices, whatever currency that is."""
    if value is None:
        return UNKNOWN
    return f"{value:,.2f}" if value >= 1 else money(value, 3)


def spent(episodes: int, total: float | None) -> str:
    return plural(episodes, "episode") + ("" if total is None else f", at a cost of {cost(total)}")


def estimated_cost(estimate: Estimate) -> str:
    """The end of a sentence that says what is about to be asked."""
    tokens = f"about {estimate.input_tokens:,} input tokens"
    if estimate.cost is None:
        return f"{tokens}, and an unknown cost: add the model to `prices`"
    return f"{tokens}, and a cost of about {cost(float(f'{estimate.cost:.2g}'))}, or more if the model thinks"


def moment(seconds: float | None, style: str = "%Y-%m-%d %H:%M UTC") -> str:
    try:
        return UNKNOWN if seconds is None else datetime.fromtimestamp(seconds, UTC).strftime(style)
    except (OverflowError, OSError, ValueError):
        return UNKNOWN


def measured(measure: Measure, value: float | None) -> str:
    """A value in the measure's unit."""
    if value is None or measure.unit == "share":
        return percent(value)
    if measure.unit == "seconds":
        return duration(value * 1000)
    return f"{value:,.0f}" if measure.unit == "tokens" else cost(value)
