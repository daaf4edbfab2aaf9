"""Each model's latest run of a suite, tested against one of them."""

from ratchet.api import changes
from ratchet.api.changes import Comparison, ModelRun
from ratchet.api.workspace import RunState
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import count, rate_bar
from ratchet.dashboard.filters import one_run
from ratchet.dashboard.visit import Visit
from ratchet.reporting import amounts
from ratchet.reporting.eval_wording import usage_figures
from ratchet.reporting.markup import Content, Html, badge, empty, heading, link, notice, table, tag, ticked
from ratchet.reporting.plots import plot
from ratchet.text import shorten

_ONE_MODEL = empty(
    "A comparison takes two models",
    "Run the same cases with each. This page then shows their pass rates, cost and speed, and whether a "
    "difference is beyond chance.",
    "ratchet eval --model FIRST --model SECOND",
)
_UNFAIR = (
    "These agents may differ in more than their models. For a fair test, run them together: "
    "`ratchet eval --model FIRST --model SECOND`."
)


def _latest(visit: Visit) -> tuple[str | None, dict[str, RunState]]:
    state = one_run(visit)
    suite = url.get("suite") or state.run.suite
    return suite, changes.latest_models(visit, state, suite)


def offered(visit: Visit) -> bool:
    return len(visit.runs) > 1 and len(_latest(visit)[1]) > 1


def view(visit: Visit) -> Content:
    suite, states = _latest(visit)
    suites = {
        name: name for name in sorted({s.run.suite for s in visit.runs.values() if s.run.suite and s.whole})
    }
    choose_suite = bool(suites) and controls.select("Suite", "suite", suites, suite, resets=("model", "run"))
    if len(states) < 2:
        return controls.row(choose_suite), _ONE_MODEL
    first = chosen if (chosen := url.get("model")) in states else next(iter(states))
    runs, fair = changes.compare_latest(visit, {first: states[first]} | states)
    rows = [_cells(visit, run) for run in runs]
    header = [name for name in rows[0] if any(row[name] != amounts.UNKNOWN for row in rows)]
    reports = {
        shorten(run.model, 60): changes.comparison_report(run.against_first)
        for run in runs
        if run.against_first
    }
    gains = [gain._replace(label=model) for model, report in reports.items() for gain in report.gains[-1:]]
    warnings = [
        f"{model}: {warning}"
        for model, report in reports.items()
        for warning in (*report.warnings, *[report.headline] * (not report.gains))
    ]
    return (
        controls.row(
            choose_suite,
            controls.select("Test the others against", "model", {name: name for name in states}, first),
        ),
        heading(f"{len(runs)} models" + (f" on {shorten(suite, 40)}" if suite else ""), level=1),
        table(header, ([row[name] for name in header] for row in rows)),
        tag(
            "p.muted.small", "Each model's latest finished run. Cost and tokens are the means for an episode."
        ),
        [notice("warn", ticked(warning)) for warning in (*warnings, *[_UNFAIR] * (not fair))],
        heading(f"Points against {shorten(first, 60)}"),
        plot("Differences", gains, signed=True),
        tag("p.muted.small", "On the cases that they share, with 95% intervals."),
    )


def _cells(visit: Visit, run: ModelRun) -> dict[str, Content]:
    summary, run_id = visit.select(run.state).report.summary, run.state.run.id
    when = tag(".muted.small", amounts.moment(run.state.run.created_at))
    return {
        "*Model": (link(url.to("", run=run_id), tag("b", shorten(run.model, 60))), when),
        "Pass rate, with its 95% interval": rate_bar(summary.pass_rate, summary.interval),
        ">Episodes": count(summary.episodes, url.to("episodes", run=run_id)),
        ">Errored": count(summary.errored, url.to("episodes", run=run_id, outcome="errored")),
        "Against the first": run.against_first is not None and _verdict(run.against_first),
        **{f">{name.capitalize()}": figure for name, figure in usage_figures(run.usage).items()},
    }


def _verdict(found: Comparison) -> Html:
    report = changes.comparison_report(found)
    change = bool(report.gains) and f" {amounts.points(found.delta)} points"
    address = url.to("compare", base=found.base, new=found.new)
    return tag("a", badge(found.verdict, report.tone), change, href=address, title=report.headline)
