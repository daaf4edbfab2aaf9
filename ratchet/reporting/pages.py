"""The HTML report of each kind of result: the verdict first, then plots, patterns and example traces."""

from collections.abc import Sequence

from ratchet.analyzer.compare import Comparison
from ratchet.analyzer.report import Report, Scope
from ratchet.config import Config
from ratchet.evalsets.running.classification import Classification
from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.run_checks import STATUS
from ratchet.gating.holdout_result import HoldoutResult
from ratchet.recorder.store.store import Store
from ratchet.reporting import amounts, comparison, eval_wording, example_episodes
from ratchet.reporting.markup import Content, Html, Tone, facts, table, tag, ticked
from ratchet.reporting.model_comparison import ModelComparison
from ratchet.reporting.page import page
from ratchet.reporting.plots import PlotRow, plot
from ratchet.reporting.summary import summary_line
from ratchet.reporting.verdict import VerdictReport, section
from ratchet.stats.rates import Interval

_PATTERNS = 8
_EXAMPLES = 2  # of each pattern
_ROWS = 200  # of a plot
_STATUS_TONES: dict[int, Tone] = {0: "good", 1: "bad", 3: "warn"}


def of_eval(result: EvalResult, config: Config) -> str:
    store = result.store
    gated = result.exit_status or len(result.checks) > 1  # or else nothing was asked of the pass rate
    verdict = f"The run {STATUS[result.exit_status]}. " if gated else ""
    rates = [_rate("All cases", result.pass_rate, result.interval)]
    rates += [_rate(f"{s.name} ({s.cases:,})", s.pass_rate, s.interval) for s in result.slices[:_ROWS]]
    errored = store.episodes([row.episode for row in result.examples["errored"][:_EXAMPLES]])
    return page(
        f"Eval of {result.suite}: {result.name or result.run_id}",
        _verdict(_STATUS_TONES[result.exit_status] if gated else "info", verdict + summary_line(result)),
        facts((f"{check.name}: {check.status}", check.message) for check in result.checks),
        _lines([*eval_wording.eval_facts(result), *result.notes]),
        section("Pass rates, with 95% intervals", plot("Pass rates", rates)),
        _confusions(result.classification) if result.classification else None,
        _patterns(Report(store, Scope(runs=[result.run_id]), config), store),
        section("Errored episodes", [example_episodes.example(episode) for episode in errored]),
    )


def of_analysis(title: str, report: Report, store: Store) -> str:
    summary = report.summary
    tools = [
        _rate(f"{tool.name} ({tool.calls:,})", tool.success_rate, tool.interval) for tool in report.tools
    ]
    return page(
        f"{title}: analysis",
        _verdict("info", summary_line(summary)),
        plot("Pass rate", [_rate("Pass rate, 95% interval", summary.pass_rate, summary.interval)]),
        _lines(report.notes),
        _patterns(report, store),
        section("Tool calls that succeeded", plot("Tool success", tools[:_ROWS])),
    )


def of_comparison(found: Comparison, store: Store, config: Config) -> str:
    base, new = (store.run(run_id).title for run_id in (found.base, found.new))
    report = comparison.of_comparison(found, base, new)
    return page(
        report.title,
        report.html(),
        example_episodes.changed_cases(store, found.base, found.new, found.fixed, found.broken),
        _patterns(Report(store, Scope(runs=[found.new]), config), store, f"What fails in {new}"),
    )


def of_models(found: ModelComparison) -> str:
    rates = [_rate(run.model or "", run.pass_rate, run.interval) for run in found.runs]
    others = list(zip(found.models[1:], found.comparisons, strict=True))
    changes = [comparison.gain(model, one) for model, one in others]
    return page(
        f"Models on {found.runs[0].suite}",
        table(*found.table()),
        _lines(found.notes()),
        section("Pass rates, with 95% intervals", plot("Pass rates", rates)),
        section(f"Points against {found.models[0]}", plot("Differences", changes, signed=True)),
        [
            (
                tag("h2", f"{model} against {found.models[0]}"),
                comparison.of_comparison(one).banner(),
                example_episodes.changed_cases(found.runs[0].store, one.base, one.new, one.fixed, one.broken),
            )
            for model, one in others
        ],
    )


def of_verdict(report: VerdictReport, store: Store, result: HoldoutResult | None) -> str:
    """With `result`, some of the cases that changed are shown side by side."""
    if result is None:
        return page(report.title, report.html())
    cases = example_episodes.changed_cases(
        store, result.base.run_id, result.new.run_id, result.fixed, result.broken
    )
    return page(report.title, report.html(), cases)


def _verdict(tone: Tone, text: str) -> Html:
    return tag(f".notice.verdict.{tone}", ticked(text))


def _lines(lines: Sequence[str]) -> Content:
    return [tag("p", ticked(line)) for line in lines]


def _rate(label: str, rate: float | None, interval: Interval | None) -> PlotRow:
    return PlotRow(label, rate, interval, amounts.rate(rate, interval))


def _confusions(found: Classification) -> Content:
    rows = [(one.expected, one.predicted or "(no label)", one.episodes) for one in found.confused[:20]]
    return section("Confused labels", rows and table(["Expected", "Answered", ">Episodes"], rows))


def _patterns(report: Report, store: Store, title: str = "Failure patterns") -> Content:
    summary, patterns = report.summary, report.patterns[:_PATTERNS]
    by_cause = summary.has_failures_to_explain
    bars = []
    parts: list[Content] = []
    for pattern in patterns:
        if count := pattern.primary if by_cause else pattern.failed + pattern.unscored:
            whole = summary.failed if by_cause else pattern.read or summary.episodes
            figure = (
                f"{count:,} of {whole:,} {'failures' if by_cause else 'read' if pattern.read else 'episodes'}"
            )
            bars.append(
                PlotRow(pattern.title.replace("`", ""), count / whole, (0, count / whole), figure, "bad")
            )
        examples = [
            example_episodes.example(
                store.episode(one.episode), one.step, one.detail, opened=not parts and not index
            )
            for index, one in enumerate(pattern.examples[:_EXAMPLES])
        ]
        words = _lines([pattern.reach(summary), f"Try: {pattern.advice}"])
        parts.append((tag("h3", ticked(pattern.title)), words, examples))
    unexplained = store.episodes([failure.episode for failure in report.unexplained[:_EXAMPLES]])
    return (
        section(title, parts and (plot(title, bars), parts)),
        section(
            f"Unexplained failures: {len(report.unexplained):,}",
            [example_episodes.example(e) for e in unexplained],
        ),
    )
