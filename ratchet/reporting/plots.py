"""Estimates with their intervals, one to a row. They are drawn with CSS, so they fit any width."""

from collections.abc import Sequence
from typing import NamedTuple

from ratchet.reporting.markup import Html, Tone, tag
from ratchet.stats.rates import Interval as Interval
from ratchet.text import shorten_middle


class PlotRow(NamedTuple):
    label: str
    value: float | None
    span: Interval | None  # an interval, or a bar from where the value began
    figure: str
    tone: Tone = "info"


def along(fraction: float) -> str:
    """As a length in CSS."""
    return f"{max(0.0, min(1.0, fraction)):.2%}"


def track(value: float | None, span: Interval | None, tone: Tone = "info", *, signed: bool = False) -> Html:
    """A dot and a bar, at fractions of its width. A `signed` one has a line in the middle."""
    low, high = sorted(span or (0, 0))
    return tag(
        f".track.{tone}" + ".signed" * signed,
        span and tag(".fill.span", style=f"left:{along(low)};width:{along(high - low)}"),
        value is not None and tag(".pin", style=f"left:{along(value)}"),
    )


def plot(title: str, rows: Sequence[PlotRow], *, signed: bool = False) -> Html | None:
    """Rates from 0 to 1, or `signed` differences in points around a line at 0."""
    if not rows:
        return None
    low, high, ticks = 0.0, 1.0, ["0%", "50%", "100%"]
    if signed:
        widest = max((abs(end) for row in rows for end in row.span or ()), default=1)
        high = next((limit for limit in (0.1, 0.2, 0.5) if widest <= limit), 1.0)
        low, ticks = -high, [f"-{high * 100:.0f}", "0", f"+{high * 100:.0f}"]

    def placed(value: float) -> float:
        return (value - low) / (high - low)

    def draw(row: PlotRow) -> Html:
        span = row.span and (placed(row.span[0]), placed(row.span[1]))
        drawn = track(None if row.value is None else placed(row.value), span, row.tone, signed=signed)
        return tag("", tag("", shorten_middle(row.label, 90), title=row.label), drawn, tag("", row.figure))

    axis = tag("", tag(""), tag(".axis.muted", (tag("span", tick) for tick in ticks)), tag(""))
    return tag(".estimates", map(draw, rows), axis, role="figure", aria_label=title)
