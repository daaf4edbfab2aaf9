"""Charts drawn with CSS, so that they follow the theme, hold links and need no script to load."""

from collections.abc import Sequence
from typing import NamedTuple

from ratchet.reporting.amounts import between, percent
from ratchet.reporting.markup import Content, Html, Tone, muted, tag
from ratchet.reporting.plots import Interval, along, track


class Mark(NamedTuple):
    """A rate with its interval."""

    label: str
    note: str
    rate: float | None
    interval: Interval | None
    title: str
    href: str | None
    strong: bool


class Event(NamedTuple):
    before: int  # the index of the mark that follows it
    label: str
    href: str
    tone: Tone


def rate_chart(marks: Sequence[Mark], events: Sequence[Event]) -> Html:
    def column(mark: Mark) -> Html:
        low, high = mark.interval or (0, 0)
        band = tag(".band", style=f"bottom:{along(low)};height:{along(high - low)}")
        dot = mark.rate is not None and tag(
            ".dot", tag("span", percent(mark.rate)), style=f"bottom:{along(mark.rate)}"
        )
        return tag(
            ("a" if mark.href else "div") + ".column" + ".strong" * mark.strong,
            tag(".plot", band, dot),
            tag(".name", mark.label),
            tag(".name.muted", mark.note),
            href=mark.href,
            title=mark.title,
        )

    rules = (tag(".rule", tag("span", f"{n}%"), style=f"bottom:{n}%") for n in range(0, 101, 25))
    flags = (
        tag(
            ".flags.last" if before > len(marks) / 2 else ".flags",
            (tag(f"a.badge.{e.tone}", e.label, href=e.href) for e in events if e.before == before),
            style=f"left:{along(before / len(marks))}",
        )
        for before in sorted({event.before for event in events})
    )
    return tag(".chart", tag(".grid", rules, flags), tag(".columns", map(column, marks)))


def count(number: int, href: str) -> Html:
    """A figure that opens the episodes that it counts."""
    return tag("a.count", number, href=href) if number else muted(0)


def share_bar(part: int, whole: int, tone: Tone, href: str | None = None) -> Html:
    """With `href`, it also gives the count, which opens its episodes."""
    if not whole:
        return muted("–")
    filled = tag(f".fill.{tone}", style=f"width:{along(part / whole)}")
    shown = "<1%" if 0 < part < whole / 200 else f"{part / whole:.0%}"
    figures = href and count(part, href), tag(".track", filled), tag("span", shown)
    return tag(".meter", figures, title=f"{part:,} of {whole:,}")


def rate_bar(rate: float | None, interval: Interval | None) -> Content:
    if rate is None or interval is None:
        return muted("no result recorded")
    return tag(".meter.long", track(rate, interval), tag("span", percent(rate)), muted(between(interval)))


def sparkline(bars: Sequence[tuple[str, int, int]]) -> Html:
    """Each bar is a label, a count, and the whole that it is a share of."""
    shares = [part / whole if whole else 0 for _, part, whole in bars]
    top = max(shares, default=0) or 1
    return tag(
        ".spark",
        (
            tag("i", style=f"height:{along(share / top)}", title=f"{label}: {part:,} of {whole:,} episodes")
            for (label, part, whole), share in zip(bars, shares, strict=True)
        ),
    )
