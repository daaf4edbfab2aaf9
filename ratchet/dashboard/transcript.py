"""An episode's steps as a conversation and as a timing waterfall."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ratchet.dashboard import controls, url
from ratchet.records import Episode, Step, message_indexes
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, Html, details, muted, tag
from ratchet.reporting.steps import ROLES, DrawnStep, error_badge
from ratchet.text import shorten

_DEEPEST = 8


@dataclass(frozen=True)
class Marks:
    """What to point out in a conversation."""

    faults: Mapping[int, Sequence[str]] = field(default_factory=dict)  # remarks, by step
    focus: int | None = None  # where it opens; the default is the first fault
    highlight: re.Pattern[str] | None = None
    controls: Mapping[int, Content] = field(default_factory=dict)  # by step


def _depths(steps: Sequence[Step]) -> list[int]:
    depths: list[int] = []
    for step in steps:
        nested = step.parent is not None and 0 <= step.parent < len(depths)
        depths.append(min(_DEEPEST, depths[step.parent or 0] + 1) if nested else 0)
    return depths


class Transcript:
    """`side` tells two on a page apart, and is the parameter with the number of its page."""

    WINDOW = 100  # steps shown at a time
    UNFOLDED: tuple[str, ...] = ()  # kinds of step

    def __init__(self, episode: Episode, side: str, marks: Marks) -> None:
        self._episode = episode
        self._side = side
        self._marks = marks
        self._focus = next(iter(marks.faults), None) if marks.focus is None else marks.focus
        self._depths = _depths(episode.steps)
        self._positions = list(message_indexes(episode.steps))
        size = self.WINDOW
        self._first = url.offset(side, size) if url.get(side) else (self._focus or 0) // size * size
        self._window = range(len(episode.steps))[self._first : self._first + size]

    def address(self, index: int) -> str:
        return f"#{self._side}-{index}" if index in self._window else url.here(**{self._side: None}, at=index)

    def label(self, index: int) -> str:
        """A step as `ratchet analyze` counts it: by its place among the messages, if it is one."""
        position = self._positions[index]
        return f"step {index}" if position is None or position < 0 else f"message {position}"

    def conversation(self) -> Content:
        steps = self._episode.steps
        if not steps:
            return tag(".pane", muted("This episode has an outcome, but no steps were recorded."))
        return self._pane(), controls.pager(len(steps), self._first, self.WINDOW, self._side)

    def _pane(self) -> Content:
        return tag(".pane", map(self._step, self._window), tabindex="0")

    def _step(self, index: int) -> Html:
        step, marks = self._episode.steps[index], self._marks
        remarks, unfolded = marks.faults.get(index, ()), step.kind in self.UNFOLDED
        return DrawnStep(
            step, self.label(index), self._whole(index), remarks, marks.highlight, unfolded
        ).html(
            marks.controls.get(index),
            focus=index == self._focus,
            id=f"{self._side}-{index}",
            style=f"--depth:{self._depths[index]}",
        )

    def _whole(self, index: int) -> str:
        if url.get("id") == self._episode.id:  # on its own page, so keep the way back
            return url.here(step=index, page=None)
        return url.to("episodes", run=self._episode.run_id, id=self._episode.id, step=index)

    def waterfall(self) -> Html | None:
        """A step with a duration and no start time is drawn after the one before it."""
        steps = self._episode.steps
        origin = min((step.started_at for step in steps if step.started_at is not None), default=0.0)
        spans: dict[int, tuple[float, float]] = {}
        clock = 0.0
        for index, step in enumerate(steps):
            if step.started_at is not None:
                clock = (step.started_at - origin) * 1000
            if step.latency_ms is not None:
                if index in self._window:
                    spans[index] = (clock, max(0.0, step.latency_ms))
                clock += step.latency_ms
        if not spans:
            return None
        first = min(start for start, _ in spans.values())
        total = max(start + length for start, length in spans.values()) - first or 1.0

        def row(index: int, start: float, length: float) -> Html:
            step = steps[index]
            usual = {"assistant": "info", "tool": "good"}.get(step.kind, "plain")
            tone = "bad" if index in self._marks.faults else "warn" if step.error else usual
            place = f"left:{(start - first) / total:.2%};width:{length / total:.2%}"
            name = step.name or step.model or ROLES[step.kind].lower()
            return tag(
                "a",
                tag(".name", muted(self.label(index)), " ", shorten(name, 80), " ", error_badge(step)),
                tag(".track", tag(f".fill.{tone}", style=place)),
                tag(".number", amounts.duration(length)),
                href=self.address(index),
                style=f"--depth:{self._depths[index]}",
            )

        guessed = any(steps[index].started_at is None for index in spans)
        return details(
            "Where the time went",
            tag(".waterfall", (row(index, *span) for index, span in spans.items())),
            guessed and tag("p.muted.small", "Steps with no start time are laid end to end."),
            opened=True,
        )
