"""The parts of `ratchet analyze`'s report that are about tools, health and trends."""

from collections import defaultdict
from collections.abc import Iterator

from ratchet.analyzer.report import Report
from ratchet.analyzer.roles import NO_SUCH_TOOL, UNKNOWN, Role
from ratchet.analyzer.trends import By
from ratchet.reporting.amounts import duration, measured, percent, rate
from ratchet.reporting.screen import Block, Grid, Heading, Paragraph
from ratchet.text import listed, plural, shorten

_TOOLS = 15


def tools_blocks(report: Report) -> Iterator[Block]:
    real = [tool for tool in report.tools if report.roles[tool.name] != NO_SUCH_TOOL]
    if invented := [tool for tool in report.tools if report.roles[tool.name] == NO_SUCH_TOOL]:
        yield Paragraph()
        calls, names = sum(tool.calls for tool in invented), [shorten(tool.name, 40) for tool in invented]
        yield Paragraph(f"{plural(calls, 'call')} to tools that do not exist: {listed(names, 5)}.")
    if not (tools := real[:_TOOLS]):
        return
    columns = {
        "tool": [shorten(t.name, 50) for t in tools],
        "calls": [f"{t.calls:,}" for t in tools],
        "errors": [f"{t.errors:,}" for t in tools],
        "success (95% interval)": [rate(t.success_rate, t.interval) for t in tools],
        "recovered": [f"{t.recovered:,}" if t.errors else "" for t in tools],
        "retries": [f"{t.retries:,}" if t.retries else "" for t in tools],
        "p50": ["" if t.p50_ms is None else duration(t.p50_ms) for t in tools],
        "p95": ["" if t.p95_ms is None else duration(t.p95_ms) for t in tools],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    yield Paragraph()
    yield Grid.of(columns)
    if len(real) > _TOOLS:
        yield Paragraph(f"{plural(len(real) - _TOOLS, 'more tool')}, listed by --json.")
    for tool in [tool for tool in tools if tool.error_templates][:5]:
        yield Heading(f"Errors of `{shorten(tool.name, 50)}`")
        for error in tool.error_templates[:3]:
            yield Paragraph(f"{error.calls:4,}  {error.template}", 2)
        for telling in tool.telling_arguments:
            yield Paragraph(
                f"`{telling.argument}` is {telling.value} in {telling.failing:,} of "
                f"{telling.of_failing:,} failing calls and {telling.good:,} of {telling.of_good:,} good ones"
                + ("." if telling.significant else " (this could be chance)."),
                2,
            )


def _role_label(role: Role) -> str:
    if role == UNKNOWN:
        return "May change state (unknown)"
    known = "your setting" if role.source == "setting" else role.source
    return f"{'Change state' if role.mutates else 'Read only'} ({known})"


def roles_blocks(report: Report) -> Iterator[Block]:
    groups = defaultdict(list)
    for name, role in report.roles.items():
        if role != NO_SUCH_TOOL:
            groups[_role_label(role)].append(shorten(name, 50))
    if groups:
        yield Paragraph()
    for label, names in sorted(groups.items()):
        yield Paragraph(f"{label}: {listed(names, 20)}.")
    if any(role.source == "inferred" and role != NO_SUCH_TOOL for role in report.roles.values()):
        yield Paragraph(
            "To correct an inference, add --mutates TOOL or --read-only TOOL, or set analysis.mutates."
        )


def health_blocks(report: Report) -> Iterator[Block]:
    summary, health = report.summary, report.health
    parts = []
    for measure in health.measures:
        if measure.value is not None and measure.name not in ("pass_hat_k", "errored"):
            partial = measure.unit in ("tokens", "cost") and measure.samples < summary.episodes
            known = f" (known for {plural(measure.samples, 'episode')})" if partial else ""
            parts.append(f"{measure.label} {measured(measure, measure.value)}{known}")
    parts += [f"{cause.replace('_', ' ')}s {count:,}" for cause, count in health.errored.items()]
    if not parts:
        return
    yield Heading("Health")
    if len(summary.pass_hat_k) > 1:
        rates = ", ".join(f"pass^{k} {percent(chance)}" for k, chance in summary.pass_hat_k.items())
        yield Paragraph(f"{rates} (the chance that k attempts at a case all pass).", 2)
    yield Paragraph("; ".join(parts) + ".", 2)
    if health.flaky_cases:
        yield Paragraph(f"Both passed and failed: {listed(health.flaky_cases)}.", 2)


def trend_blocks(report: Report, by: By, label: str) -> Iterator[Block]:
    points = report.trend(by)[-14:]
    if len(points) > 1:
        yield Paragraph()
        yield Grid(
            [label, "episodes", "pass rate (95% interval)", "tool success"],
            [
                (
                    p.key,
                    f"{p.summary.episodes:,}",
                    rate(p.summary.pass_rate, p.summary.interval),
                    percent(p.tool_success),
                )
                for p in points
            ],
        )
