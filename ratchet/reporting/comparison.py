"""Two stored runs side by side, in words."""

from collections.abc import Iterator

from ratchet.analyzer.compare import Comparison
from ratchet.reporting.amounts import UNKNOWN, percent, points
from ratchet.reporting.eval_wording import replies, usage_figures
from ratchet.reporting.markup import TONES
from ratchet.reporting.plots import PlotRow
from ratchet.reporting.verdict import Fact, VerdictReport
from ratchet.text import listed, plural, quoted_request

_MOST_CASES = 5
_LEFT_OUT = {
    "only_in_base": "only in the base run",
    "only_in_new": "only in the new run",
    "changed": "changed between the runs",
    "unscored": "unscored in a run",
}


def of_comparison(found: Comparison, base: str = "base", new: str = "new") -> VerdictReport:
    """`base` and `new` are what to call the runs."""
    return VerdictReport(
        title=f"{new} against {base}",
        headline=_headline(found),
        tone=TONES[found.verdict],
        facts=[*_figures(found, base, new), *_conditions(found)],
        slices=found.slices,
        warnings=found.warnings,
        gains=[gain("On the shared cases", found)] if found.verdict != "invalid" else [],
    )


def gain(label: str, found: Comparison) -> PlotRow:
    if found.verdict == "invalid" or found.interval is None:
        return PlotRow(label, None, None, "no verdict")
    low, high = map(points, found.interval)
    figure = f"{points(found.delta)} points ({low} to {high})"
    return PlotRow(label, found.delta, found.interval, figure, TONES[found.verdict])


def _headline(found: Comparison) -> str:
    if found.verdict == "invalid" or found.interval is None:
        return f"Invalid: {found.cannot_judge}"
    low, high = map(points, found.interval)
    figures = (
        f"{points(found.delta)} points on {plural(found.cases, found.noun)} (95% interval {low} to {high})"
    )
    if found.cannot_judge:
        return f"Inconclusive: {figures}, but {found.cannot_judge}"
    settle = f" About {found.cases_needed:,} {found.noun}s would settle it." if found.cases_needed else ""
    return {
        "better": f"Better: {figures}.",
        "worse": f"Worse: {figures}.",
        "equivalent": f"Equivalent: no worse than the margin, at {figures}.",
        "inconclusive": f"Inconclusive: {figures}, which could be noise.{settle}",
    }[found.verdict]


def _figures(found: Comparison, base: str, new: str) -> Iterator[Fact]:
    if found.p_value is not None:
        label = "Mean over groups" if found.noun == "group" else "On the shared cases"
        yield label, f"{base} {percent(found.base_rate)}, {new} {percent(found.new_rate)}"
        test = f"two-sided p = {found.p_value:.4g} ({found.method})"
        yield "Test", f"{found.wins:,} won and {found.losses:,} lost; {test}"
    for label, cases in (("Fixed", found.fixed), ("Broken", found.broken)):
        if cases:
            asked = listed(cases, _MOST_CASES, lambda case: quoted_request(case, found.requests[case]))
            yield label, f"{plural(len(cases), 'case')}: {asked}"
    before, after = map(usage_figures, found.usage.values())
    if known := [label for label in before if UNKNOWN not in (before[label], after[label])]:
        yield "For an episode", "; ".join(f"{label} {before[label]} to {after[label]}" for label in known)


def _conditions(found: Comparison) -> Iterator[Fact]:
    if found.p_value is not None and (errored := sum(found.errored.values())):
        yield (
            "Errored",
            f"{plural(errored, 'episode')}; the interval and the p-value allow for their worst outcome",
        )
    for side, count in found.cached.items():
        if count:
            yield "Cached", f"{replies(count)} in the {side} run came from the cache, not from a fresh call"
    for reason, cases in found.left_out.items():
        if cases:
            yield "Left out", f"{len(cases):,} {_LEFT_OUT[reason]}: {listed(cases, 20)}"
