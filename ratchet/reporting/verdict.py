"""The report of a verdict, and how the terminal, Markdown and HTML draw it. It is worded elsewhere, once."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ratchet.gating.backtest.figures import Shift
from ratchet.reporting.backtest import StepAddress, shifts_html, shifts_markdown, shifts_text
from ratchet.reporting.diff import diff_html
from ratchet.reporting.markup import Content, Html, Tone, facts, notice, tag, ticked
from ratchet.reporting.plots import PlotRow, plot
from ratchet.stats.slice_drops import Slice
from ratchet.text import fenced, markdown_text, shorten

_MOST_SLICES = 8  # in the terminal
_MOST_PLOTTED = 200
_ESCAPED_CODE = re.compile(r"(?<![^ (])\\`(?:[\w .:=-]|\\_)+\\`(?![^ .,:;)])")

Fact = tuple[str, str]  # a label and its text


@dataclass(frozen=True, kw_only=True)
class VerdictReport:
    """Of a proposal, a gated change, a backtest or a comparison. All its text is plain."""

    title: str
    headline: str
    tone: Tone
    facts: Sequence[Fact] = ()
    slices: Sequence[Slice] = ()  # the likeliest drop first
    warnings: Sequence[str] = ()
    gains: Sequence[PlotRow] = ()  # to plot
    shifts: Sequence[Shift] = ()  # how a backtest's decisions changed
    diff: str = ""

    def lines(self, most_slices: int | None = _MOST_SLICES) -> list[Fact]:
        """Everything under the headline, but the shifts and the diff."""
        slices = [("Slice", _slice(one)) for one in self.slices[:most_slices]]
        if more := len(self.slices) - len(slices):
            slices.append(("Slice", f"{more:,} more are in --html and --json"))
        return [*self.facts, *slices, *(("Warning", warning) for warning in self.warnings)]

    def text(self) -> str:
        """For the terminal, without the title and the diff."""
        lines = (f"  {label}: {text}" for label, text in self.lines())
        return "\n".join([self.headline, *lines, *shifts_text(self.shifts)])

    def markdown(self) -> str:
        """For a pull request."""
        parts = [
            f"## Ratchet: {markdown_text(self.title)}",
            f"**{prose(self.headline)}**",
            bullets(self.lines(None)),
            *shifts_markdown(self.shifts),
            self.diff and fenced(self.diff, "diff"),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def banner(self) -> Html:
        return tag(f".notice.verdict.{self.tone}", ticked(self.headline))

    def html(self) -> Content:
        return self.banner(), self.evidence(), section("The change", self.diff and diff_html(self.diff))

    def evidence(self, step_address: StepAddress | None = None) -> Content:
        return (
            [notice("warn", ticked(warning)) for warning in self.warnings],
            facts((label, ticked(text)) for label, text in self.facts),
            section("What changed", shifts_html(self.shifts, step_address)),
            section("Gain in points", plot("The gain", self.gains, signed=True)),
            section("Slices, from before to after (the dot)", slice_plot(self.slices)),
        )


def prose(text: str) -> str:
    """One line of Markdown. A plain name in backticks stays code, and nothing else takes effect."""
    return _ESCAPED_CODE.sub(lambda name: name[0].replace("\\", ""), markdown_text(text))


def bullets(facts: Iterable[Fact]) -> str:
    return "\n".join(f"- **{prose(label)}:** {prose(text)}" for label, text in facts)


def section(title: str, content: Content) -> Content:
    return (tag("h2", title), content) if content else None


def _slice(found: Slice) -> str:
    fell = ", a drop that could be chance" if (found.after or 0) < (found.before or 0) else ""
    return f"{shorten(found.name, 80)}: {found}{', CLEARLY WORSE' if found.worse else fell}"


def slice_plot(slices: Sequence[Slice]) -> Content:
    rows = [
        PlotRow(
            f"{one.name}{', clearly worse' if one.worse else ''}",
            one.after,
            None if one.before is None or one.after is None else (one.before, one.after),
            str(one),
            "bad" if one.worse else "info",
        )
        for one in slices[:_MOST_PLOTTED]
    ]
    return plot("Slices", rows)
