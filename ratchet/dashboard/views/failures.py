"""Failure patterns, ranked by how many failures a fix could remove."""

from collections.abc import Callable, Collection, Sequence

from ratchet.api.changes import live_proposals, patch_for
from ratchet.api.episodes import UNEXPLAINED
from ratchet.api.workspace import HISTORY, Pattern, RunState, Selected
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import count, share_bar, sparkline
from ratchet.dashboard.filters import filter_bar, nothing_matches, run_options
from ratchet.dashboard.views import audit
from ratchet.dashboard.views import pattern as pattern_view
from ratchet.dashboard.views.pattern import among, share
from ratchet.dashboard.visit import Visit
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

_Spark = Callable[[Pattern], Html]


def view(visit: Visit) -> Content:
    selected, bar = filter_bar(visit)
    report, state = selected.report, selected.state
    summary = report.summary
    if not summary.episodes:
        return bar, nothing_matches()
    if url.get("pattern"):
        return bar, pattern_view.view(visit, selected)
    base = None
    if state:
        base = visit.run(url.get("base")) if url.get("base") else visit.previous(state)
    changes = report.changes(selected.over([base])) if base else None
    by_frequency = not summary.has_failures_to_explain
    main = [p for p in report.patterns if p.primary or by_frequency]
    secondary = [p for p in report.patterns if not (p.primary or by_frequency)]
    # Episodes that errored or have yet to run may be the very ones that would show a pattern.
    whole = summary.errored <= visit.project.config.max_errored * summary.episodes and not (
        state and state.unfinished
    )
    judged = f"Why {plural(summary.failed, 'episode')} failed" if summary.failed else "No episode failed"
    unjudged = summary.mostly_unscored or not summary.passed + summary.failed
    start, spark, new = url.offset(), _trend(visit, selected), {p.id for p in changes.new} if changes else ()
    unexplained = link(
        url.filtered("failures", pattern=UNEXPLAINED), plural(len(report.unexplained), "failure")
    )
    return (
        bar,
        heading(
            "Signs of trouble" if unjudged else judged, _since(visit, state, base) if state else None, level=1
        ),
        audit.summary(visit, state) if state else None,
        (notice("plain", ticked(note)) for note in report.notes),
        bool(main) and _table(selected, main[start : start + url.PAGE_SIZE], new, spark),
        controls.pager(len(main), start),
        bool(report.unexplained and not by_frequency)
        and notice("plain", "Unexplained: no pattern accounts for ", unexplained, "."),
        bool(secondary)
        and details(
            f"{plural(len(secondary), 'more pattern')}, never the main cause of a failure",
            _table(selected, secondary[:_MOST_SECONDARY], new, spark),
        ),
        _gone(visit, state, base, changes.vanished)
        if state and base and changes and changes.vanished and whole
        else None,
    )


def _since(visit: Visit, state: RunState, base: RunState | None) -> Content:
    others = {run: name for run, name in run_options(visit).items() if run != state.run.id}
    usual = f"{visit.run_name(base.run.id)} (the previous run)" if base else "Choose a run"
    return bool(others) and controls.select("Mark what is new or gone since", "base", others, unset=usual)


def _trend(visit: Visit, selected: Selected) -> _Spark | None:
    """Over the suite's runs up to this one; where there is only one, over its days."""
    report = selected.over(visit.history(selected.state)) if selected.state else selected.report
    by_run = len(report.sizes("run")) > 1
    points = list(report.sizes("run" if by_run else "day").items())[-HISTORY:]
    if len(points) < 2:
        return None
    counts = report.pattern_trend("run" if by_run else "day")
    return lambda pattern: sparkline(
        [
            (visit.run_name(key) if by_run else key, counts.get(pattern.id, {}).get(key, 0), size)
            for key, size in points
        ]
    )


def _table(
    selected: Selected, patterns: Sequence[Pattern], new: Collection[str], spark: _Spark | None
) -> Html:
    summary, proposals = selected.report.summary, live_proposals(selected.workspace.project)
    judged = summary.has_failures_to_explain

    def cells(p: Pattern) -> list[Content]:
        patch = patch_for(proposals, [p.id])
        marks = [
            p.id in new and badge("new", "bad"),
            p.weak and badge("weak clue", title="It is often harmless, and nothing stronger was found."),
            p.significant
            and badge("beyond chance", title="It is more common in failures than chance would make it."),
            patch is not None
            and tag("a.badge.info", "has a patch", href=url.filtered("proposals", id=patch.id)),
        ]
        address = url.filtered("failures", base=url.get("base"), pattern=p.id)
        figures: list[Content] = [share(p, summary.episodes)]
        if judged:
            passes = share_bar(p.passed, p.comparable_passes, "good", among(p, "passed"))
            figures = [
                count(p.primary, among(p, cause=True)),
                share_bar(p.failed, summary.failed, "bad", among(p, "failed")),
                passes if p.comparable_passes else muted("not checked"),
                *([count(p.unscored, among(p, "unscored"))] if summary.unscored else []),
            ]
        return [
            joined([link(address, ticked(p.title)), *marks], " "),
            *figures,
            *([spark(p)] if spark else []),
        ]

    header = [">Main cause of", "In failures", "In passes", *[">Not judged"] * bool(summary.unscored)]
    header = header if judged else ["Episodes"]
    return table(["*Pattern", *header, *["Trend"] * bool(spark)], map(cells, patterns))


def _gone(visit: Visit, state: RunState, base: RunState, patterns: Sequence[Pattern]) -> Content:
    def cells(p: Pattern) -> list[Content]:
        name = link(url.filtered("failures", run=base.run.id, pattern=p.id), ticked(p.title))
        then = url.filtered("episodes", run=base.run.id, pattern=p.id, outcome="failed")
        return [(name, " ", badge("gone", "good")), count(p.failed, then)]

    other_cases = "That run had other cases, so a pattern may be new or gone for that reason alone."
    return (
        heading(f"Gone since run {visit.run_name(base.run.id)}"),
        state.cases != base.cases and notice("warn", other_cases),
        table(["*Pattern", ">Failures then"], map(cells, patterns[: url.PAGE_SIZE])),
    )
