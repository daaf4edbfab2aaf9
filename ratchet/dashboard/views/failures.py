"""Failure patterns, ranked by how many failures a fix could remove."""

from collections.abc import Callable, Iterable, Sequence

import streamlit as st

from ratchet.analyzer.browse import RunState
from ratchet.analyzer.compare import previous_run
from ratchet.analyzer.new_patterns import Changes
from ratchet.analyzer.report import Pattern
from ratchet.analyzer.trends import By
from ratchet.dashboard import url
from ratchet.dashboard.charts import share_bar, sparkline
from ratchet.dashboard.data import HISTORY, Data
from ratchet.dashboard.drawing import show
from ratchet.dashboard.filters import Selected, filter_bar, nothing_matches, run_options
from ratchet.dashboard.views import pattern as pattern_view
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    details,
    heading,
    joined,
    link,
    muted,
    notice,
    table,
    tag,
    ticked,
)
from ratchet.text import plural

_MOST_SECONDARY = 50


def view(data: Data) -> None:
    selected = filter_bar(data)
    report = selected.report
    summary = report.summary
    if not summary.episodes:
        show(nothing_matches(selected))
        return
    if pattern_id := url.get("pattern"):
        pattern_view.view(selected, pattern_id)
        return
    base = _base(selected)
    changes = report.changes(selected.over([base])) if base else Changes([], [])
    title, against = st.columns([2, 1], vertical_alignment="bottom")
    with title:
        judged = f"Why {plural(summary.failed, 'episode')} failed" if summary.failed else "No episode failed"
        unjudged = summary.mostly_unscored or not summary.passed + summary.failed
        show(heading("Faults in unjudged episodes" if unjudged else judged, level=1))
    if selected.state and len(data.runs) > 1:
        with against:
            others = {run: name for run, name in run_options(data).items() if run != selected.state.run.id}
            usual = f"{data.run_name(base.run.id)} (the previous run)" if base else "Choose a run"
            url.select("New or gone since", "base", others, placeholder=usual)
    by_frequency = not summary.has_failures_to_explain
    main = [p for p in report.patterns if p.primary or by_frequency]
    secondary = [p for p in report.patterns if not (p.primary or by_frequency)]
    # Episodes that errored or have yet to run may be the very ones that would show a pattern.
    whole = summary.errored <= data.project.config.max_errored * summary.episodes
    whole = whole and not (selected.state and selected.state.unfinished)
    start, spark = url.offset(), trend(selected)
    unexplained = link(
        _address(selected, pattern_view.UNEXPLAINED), plural(len(report.unexplained), "failure")
    )
    show(
        (notice("warn", ticked(note)) for note in report.notes),
        bool(main) and _table(selected, main[start : start + url.PAGE_SIZE], changes, spark),
        url.pager(len(main), start),
        bool(report.unexplained)
        and notice("plain", "Unexplained: no detector accounts for ", unexplained, "."),
        summary.failed > 0
        and not report.unexplained
        and tag("p.muted", "Every failure has a main cause above."),
        bool(secondary)
        and details(
            f"{plural(len(secondary), 'more pattern')}, never the main cause of a failure",
            _table(selected, secondary[:_MOST_SECONDARY], changes, spark),
        ),
        _gone(selected, base, changes.vanished) if base and whole else None,
    )


def _address(selected: Selected, pattern_id: str) -> str:
    return selected.to("failures", base=url.get("base"), pattern=pattern_id)


def _base(selected: Selected) -> RunState | None:
    if selected.state is None:
        return None
    if reference := url.get("base"):
        return selected.data.run(reference)
    return previous_run(selected.data.runs.values(), selected.state.run.id)


def trend(selected: Selected) -> Callable[[Pattern], Html] | None:
    """Over the suite's runs up to this one; where there is only one, over its days."""
    data = selected.data
    report = selected.over(data.history(selected.state)) if selected.state else selected.report
    by: By = "run" if len(report.sizes("run")) > 1 else "day"
    points = list(report.sizes(by).items())[-HISTORY:]
    if len(points) < 2:
        return None
    counts = report.pattern_trend(by)
    return lambda pattern: sparkline(
        [
            (data.run_name(key) if by == "run" else key, counts.get(pattern.id, {}).get(key, 0), episodes)
            for key, episodes in points
        ]
    )


def _table(
    selected: Selected, patterns: Sequence[Pattern], changes: Changes, spark: Callable[[Pattern], Html] | None
) -> Html:
    summary = selected.report.summary
    judged = summary.has_failures_to_explain
    new = {pattern.id for pattern in changes.new}
    patched = {
        t.id: p.id for p in reversed(selected.data.proposals) if p.status != "rejected" for t in p.targets
    }

    def cells(p: Pattern) -> list[Content]:
        marks = [
            p.id in new and badge("new", "bad"),
            p.weak and badge("weak clue", title="It is often harmless, and nothing stronger was found."),
            p.significant and badge("significant", title="More common in failures, beyond chance."),
            p.id in patched
            and tag("a.badge.info", "patch", href=url.filtered("proposals", id=patched[p.id])),
        ]
        name = joined([link(_address(selected, p.id), ticked(p.title)), *marks], " ")
        figures: list[Content] = [
            p.unscored + p.failed,
            share_bar(p.unscored + p.failed, summary.episodes, "warn"),
        ]
        if judged:
            passes = (
                share_bar(p.passed, p.comparable_passes, "good") if p.comparable_passes else "not checked"
            )
            figures = [p.primary, p.cases, share_bar(p.failed, summary.failed, "bad"), passes]
        return [name, *figures, *([spark(p)] if spark else [])]

    all_comparable = all(p.comparable_passes in (0, summary.passed) for p in patterns)
    header = [">Episodes", "Share of all"]
    if judged:
        header = [
            ">Main cause of",
            ">Cases",
            f"In {summary.failed:,} failed",
            f"In {summary.passed:,} passed" if all_comparable else "In comparable passes",
        ]
    return table(["*Pattern", *header, *["Trend"] * bool(spark)], map(cells, patterns))


def _gone(selected: Selected, base: RunState, patterns: Sequence[Pattern]) -> Content:
    rows: Iterable[list[Content]] = (
        [
            (
                link(selected.to("failures", run=base.run.id, pattern=p.id), ticked(p.title)),
                " ",
                badge("gone", "good"),
            ),
            p.failed,
        ]
        for p in patterns[: url.PAGE_SIZE]
    )
    return (
        heading(f"Gone since run {selected.data.run_name(base.run.id)}"),
        bool(selected.state and selected.state.cases != base.cases)
        and notice(
            "warn", "That run had other cases, so a pattern may be new or gone for that reason alone."
        ),
        table(["*Pattern", ">Failures then"], rows) if patterns else muted("No pattern has gone."),
    )
