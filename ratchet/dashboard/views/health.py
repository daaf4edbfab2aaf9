"""Reliability, speed and cost against their limits, and what the logs lack."""

from ratchet.api.workspace import Measure, Selected
from ratchet.dashboard import url
from ratchet.dashboard.charts import count
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, Html, badge, details, joined, link, muted, notice, table, tag

# Where to read what a measure is about.
_BEHIND: dict[str, tuple[str, dict[str, url.Value]]] = {
    "flaky": ("episodes", {"queue": "flaky"}),
    "errored": ("episodes", {"outcome": "errored"}),
    "tool_success": ("tools", {}),
    "episode_p95": ("episodes", {"sort": "time", "descending": 1}),
    "tokens_per_episode": ("episodes", {"sort": "tokens", "descending": 1}),
    "cost_per_episode": ("episodes", {"sort": "cost", "descending": 1}),
}


def _name(measure: Measure) -> Content:
    name = measure.label.replace(" p50", " time, median").replace(" p95", " time, slowest 5%")
    name = name.replace("flaky cases", "cases that both pass and fail")
    if measure.name not in _BEHIND:
        return name
    page, parameters = _BEHIND[measure.name]
    return link(url.filtered(page, **parameters), name)


def alerts(selected: Selected) -> Html | None:
    def worded(measure: Measure) -> Content:
        value, limit = (amounts.measured(measure, x) for x in (measure.value, measure.threshold))
        return _name(measure), " ", tag("b", value), muted(f" (limit {limit})")

    found = selected.report.health.alerts
    return notice("warn", tag("b", "Past a limit: "), joined(map(worded, found))) if found else None


def measures(selected: Selected) -> Content:
    report = selected.report

    def row(measure: Measure) -> list[Content]:
        limit = None if measure.threshold is None else amounts.measured(measure, measure.threshold)
        name = _name(measure), " ", measure.alert and badge("past its limit", "warn")
        return [name, amounts.measured(measure, measure.value), limit, measure.samples]

    known = [
        m for m in report.health.measures if m.value is not None and (m.name != "pass_hat_k" or m.threshold)
    ]
    rates = [f"{k} of {k} attempts: {amounts.percent(rate)}" for k, rate in report.summary.pass_hat_k.items()]
    gaps: list[list[Content]] = [
        [issue.message, count(issue.episodes, url.filtered("episodes", issue=issue.name))]
        for issue in report.quality
    ]
    return (
        details(
            "Reliability, speed and cost",
            table(["*Measure", ">Value", ">Limit", ">Measured on"], map(row, known)),
            len(rates) > 1 and tag("p", muted("Cases that pass "), joined(rates)),
        ),
        bool(gaps) and details("Gaps in the logs", table(["*Episodes with", ">Count"], gaps)),
    )
