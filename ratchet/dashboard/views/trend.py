"""The pass rate over runs, agent versions or days, with the patches that were accepted meanwhile."""

from ratchet.api.changes import all_proposals
from ratchet.api.workspace import HISTORY, By, Point, Selected
from ratchet.dashboard import url
from ratchet.dashboard.charts import Event, Mark, rate_chart
from ratchet.dashboard.visit import Visit
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, heading, link, tabs, tag
from ratchet.text import shorten

_GROUPINGS: dict[By, str] = {"run": "By run", "agent": "By agent version", "day": "By day"}
_MOST_EVENTS = 6


def pass_rates(visit: Visit, selected: Selected) -> Content:
    state = selected.state
    by: By = next((key for key in _GROUPINGS if key == url.get("by")), "run")
    report = selected.over(visit.history(state, later=True)) if state else selected.report

    def began(point: Point) -> float:
        return visit.runs[point.key].run.created_at if by == "run" else point.started_at

    points = sorted(report.trend(by), key=began)
    if by == "run":
        points = [p for p in points if state or visit.runs[p.key].whole] or points
    points = points[-HISTORY:]
    events = [
        Event(
            sum(began(point) <= decision.at for point in points),
            f"patch {decision.status}",
            url.filtered("proposals", id=proposal.id),
            "good" if decision.status == "accepted" else "plain",
        )
        for proposal in reversed(all_proposals(visit.project))
        for decision in proposal.history
        if decision.status in ("accepted", "reverted") and decision.at >= began(points[0])
    ]
    own = any(visit.runs[run].run.kind != "import" for run in selected.scope.runs)
    comparing = (
        " Runs may cover different cases; ",
        link(url.filtered("compare"), "compare two"),
        " on those they share.",
    )
    return (
        heading("Pass rate", tabs((label, url.here(by=key), key == by) for key, label in _GROUPINGS.items())),
        rate_chart(
            [_mark(visit, selected, by, point) for point in points], events[-_MOST_EVENTS:] if own else ()
        ),
        tag("p.muted.small", "Bars are 95% intervals.", len(report.sizes("run")) > 1 and comparing),
    )


def _mark(visit: Visit, selected: Selected, by: By, point: Point) -> Mark:
    summary, state = point.summary, selected.state
    name = visit.run_name(point.key) if by == "run" else shorten(point.key, 40)
    title = (
        f"{name}: {amounts.percent(summary.pass_rate)} ({amounts.between(summary.interval) or 'no rate'}); "
        f"{summary.passed:,} passed, {summary.failed:,} failed, {summary.errored:,} errored. "
        f"Cost an episode {amounts.cost(point.cost)}; the slowest 5% take {amounts.duration(point.p95_ms)}."
    )
    note = f"of {summary.episodes - summary.unscored:,}" + f", {summary.errored:,} errored" * bool(
        summary.errored
    )
    if by == "run" and visit.runs[point.key].unfinished:
        note = "unfinished"
    elif summary.pass_rate is None:
        note = "no rate"
    elif summary.sampled:
        note = "a sample"
    return Mark(
        name[5:] if by == "day" and name[0].isdigit() else name,
        note,
        summary.pass_rate,
        summary.interval,
        title,
        url.filtered("", run=point.key, suite=None) if by == "run" else None,
        strong=state is not None and point.key in (state.run.id, state.run.agent_hash),
    )
