"""The report of `ratchet analyze`, for a terminal. The first screen says what to fix first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ratchet.analyzer.patterns import scorer_for
from ratchet.analyzer.prevalence import Changes
from ratchet.analyzer.report import Failure, Pattern, Report
from ratchet.facts.fact import as_json
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, ToolCall
from ratchet.reporting.amounts import measured
from ratchet.reporting.screen import Block, Grid, Heading, Paragraph
from ratchet.reporting.summary import summary_line
from ratchet.reporting.tool_health import health_blocks, roles_blocks, tools_blocks, trend_blocks
from ratchet.text import listed, plural, shorten
from ratchet.transcript import call_text, messages

_PATTERNS = 10
_TO_REVIEW = 5


def report_blocks(
    store: Store, report: Report, name: str, again: str, base: Run | None, changes: Changes | None
) -> Iterator[Block]:
    """`again` is the command that gives the same ranks."""
    summary = report.summary
    if not summary.episodes:
        yield Paragraph(f"{name} has no episodes yet.")
        return
    yield Paragraph(f"{name}: {summary_line(summary)}")
    if first := report.headline:
        yield from _fix_first(store, report, first, again)
    if summary.unscored and not summary.has_failures_to_explain:
        yield from _to_audit(report)
    for section in (_unscored, _causes) if summary.mostly_unscored else (_causes, _unscored):
        yield from section(report)
    if report.health.alerts or report.notes:
        yield Paragraph()
    for alert in report.health.alerts:
        limit = measured(alert, alert.threshold)
        yield Paragraph(
            f"Alert: {alert.label} {measured(alert, alert.value)}, against a threshold of {limit}."
        )
    for text in report.notes:
        yield Paragraph(f"Note: {text}")
    if base and changes:
        yield from _changes(base, changes)
    yield from tools_blocks(report)
    yield from roles_blocks(report)
    yield from health_blocks(report)
    yield from trend_blocks(report, "agent", "By agent version")
    yield from trend_blocks(report, "day", "By day (UTC) started, or else stored")
    if report.quality:
        yield Heading("Data quality: episodes with")
        yield Paragraph(
            "; ".join(f"{issue.message}: {issue.episodes:,}" for issue in report.quality) + ".", 2
        )


def _to_audit(report: Report) -> Iterator[Block]:
    if not report.headline:
        yield Heading("Nothing here is a clear sign of a fault.")
    if not any(pattern.basis == "model" for pattern in report.patterns):
        yield Paragraph(
            "Rules cannot see most faults. To have a model read the conversations: ratchet audit", 2
        )


def _fix_first(store: Store, report: Report, first: Pattern, again: str) -> Iterator[Block]:
    yield Heading(f"{'Fix' if first.primary and not first.weak else 'Look at'} first: {first.title}")
    yield Paragraph(_evidence(report, first), 2)
    # One rule may do for all tools where the agent never calls any, or cannot write a call at all.
    if first.kind in ("no_call", "unknown_tool", "unparseable", "truncated", "false_success"):
        alike = [p.primary for p in report.patterns[1:] if p.kind == first.kind and p.primary]
        if alike:
            yield Paragraph(
                f"The same fault with {plural(len(alike), 'other tool')} causes {sum(alike):,} more.", 2
            )
    example = first.examples[0]
    yield Paragraph(f"Example ({_place(example)}):", 2)
    episode = store.episode(example.episode)
    if asked := [step for step in episode.steps[: example.step] if step.kind == "user"]:
        request = asked[0 if first.kind in ("missing_call", "limit") else -1]
        yield Paragraph(f"user:  {shorten(request.content, 105)}", 4)
    if example.step is not None:
        step = episode.steps[example.step]
        yield Paragraph(f"agent: {_said(step.content, step.calls, 105, first.tool)}", 4)
    if example.detail and not example.detail.startswith("called "):
        yield Paragraph(f"fault: {shorten(example.detail, 210)}", 4)
    yield Paragraph(f"Try: {first.advice}", 2)
    yield Paragraph(f"More examples: {again} --pattern 1", 2)


def _evidence(report: Report, pattern: Pattern) -> str:
    text = pattern.reach(report.summary)
    if pattern.last_call and not report.summary.mostly_unscored:
        text += f" In {pattern.last_call[1]:,} of them the last call was `{pattern.last_call[0]}`."
    if pattern.rule:
        text += f' The prompt says: "{pattern.rule}"'
    if pattern.prompts:
        text += f" {'Prompt' if len(pattern.prompts) == 1 else 'Prompts'}: {listed(pattern.prompts)}."
    return text


def _label(pattern: Pattern) -> str:
    prompts = f" [prompt: {listed(pattern.prompts, 3)}]" if pattern.prompts else ""
    return pattern.title + (" (weak clue)" if pattern.weak else "") + prompts


def _place(example: Failure) -> str:
    where = f"case {shorten(example.case, 40)}" if example.case else f"episode {example.episode}"
    return where + ("" if example.message_index is None else f", message {example.message_index}")


def _said(text: str, calls: Sequence[ToolCall], width: int, tool: str | None) -> str:
    """A message on one line; a call to `tool` comes first."""
    made = map(call_text, sorted(calls, key=lambda call: call.name != tool))
    return shorten(" ".join(made) or text, width) or "(nothing)"


def _lift(pattern: Pattern) -> str:
    if pattern.lift_interval is None:
        return ""
    low, high = pattern.lift_interval
    if pattern.lift is None or high is None:
        return f"over {low:.1f}"
    return f"{pattern.lift:.1f} ({low:.1f} to {high:.1f})"


def _unscored(report: Report) -> Iterator[Block]:
    summary = report.summary
    if seen := [(rank, p) for rank, p in enumerate(report.patterns, 1) if p.unscored]:
        yield Heading("What the episodes with no outcome show")
        yield Grid(
            ["#", "episodes", "pattern"],
            [
                (n, f"{p.unscored:,}" + (f" of {p.read:,} read" if p.read else ""), _label(p))
                for n, p in seen[:_PATTERNS]
            ],
        )
        titles = {pattern.id: pattern.title for pattern in report.patterns}
        yield Heading(
            f"Review first, of {len(report.to_review):,} with a sign of trouble (signs, not verdicts)"
        )
        for suspect in report.to_review[:_TO_REVIEW]:
            more = f" (and {len(suspect.patterns) - 1} more)" if len(suspect.patterns) > 1 else ""
            yield Paragraph(f"{suspect.episode}: {shorten(titles[suspect.patterns[0]], 75)}{more}", 2)
    elif summary.passed and not (summary.failed or summary.unscored):
        yield Heading("Nothing failed.")


def _causes(report: Report) -> Iterator[Block]:
    summary, patterns = report.summary, report.patterns
    if not summary.failed:
        return
    causes = [(rank, pattern) for rank, pattern in enumerate(patterns, 1) if pattern.primary]
    shown = [pattern for _, pattern in causes[:_PATTERNS]]
    if shown:
        yield Heading(f"Why {plural(summary.failed, 'episode')} failed")
        yield Grid(
            ["#", "main cause", "in failed", "in passed", "pattern"],
            [
                (
                    rank,
                    f"{p.primary:,}{' *' if p.significant else ''}",
                    f"{p.failed:,}",
                    f"{p.passed:,}" if p.comparable_passes or not summary.passed else "?",
                    _label(p),
                )
                for rank, p in causes[:_PATTERNS]
            ],
        )
    else:
        yield Paragraph()
    rest = [pattern.primary for _, pattern in causes[_PATTERNS:]]
    unexplained = report.unexplained
    text = f"{sum(rest):,} more in {plural(len(rest), 'smaller pattern')}. " if rest else ""
    text += f"{len(unexplained):,} unexplained."
    if any(pattern.significant for pattern in shown):
        text += " * More common in failures beyond chance (5% false-discovery rate)."
    elif any(pattern.p_value is not None for pattern in shown):
        text += " No pattern is more common in failures beyond chance; more cases would tell."
    yield Paragraph(text)
    for label, keys in (
        ("kind", [p.kind.replace("_", " ") for p in patterns]),
        ("tool", [p.tool for p in patterns]),
    ):
        totals: Counter[str] = Counter()
        for key, pattern in zip(keys, patterns, strict=True):
            if key and pattern.primary:
                totals[shorten(key, 40)] += pattern.primary
        if 0 < len(totals) < len(shown):
            yield Paragraph(f"By {label}: {listed([f'{key} {n:,}' for key, n in totals.most_common()], 4)}.")
    yield from _not_explained(report)


def _not_explained(report: Report) -> Iterator[Block]:
    summary, patterns, unexplained = report.summary, report.patterns, report.unexplained
    for pattern in [pattern for pattern in patterns if pattern.unexplained][:3]:
        yield Paragraph(f"Of the unexplained, {pattern.unexplained:,} show only this: {_label(pattern)}.")
    if unseen := len(unexplained) - sum(pattern.unexplained for pattern in patterns):
        yield Paragraph(
            f"In {plural(unseen, 'failure')} the cause is not visible: no detector finds more than in passes."
        )
    harmless = sorted((p for p in patterns if p.harmless and p.failed > 1), key=lambda p: -p.failed)[:3]
    if harmless:
        yield Paragraph("About as common in passes, and so not a cause:")
    for p in harmless:
        yield Paragraph(f"{p.title} ({p.failed:,} failed, {p.passed:,} of {p.comparable_passes:,} passed)", 2)
    for p in patterns:
        if p.question and p.failed and not p.primary and p not in harmless:
            verdict = "Borne out, but other causes come first" if p.significant else "Not shown beyond chance"
            yield Paragraph(
                f"{verdict}: {p.title} ({p.failed:,} failed, {p.passed:,} of {p.comparable_passes:,} passed)"
            )
    for lead in report.leads:
        yield Paragraph(
            f"Lead: {lead.unexplained:,} of the {len(unexplained):,} unexplained called `{lead.tool}`, "
            f"against {lead.passed:,} of {summary.passed:,} passed."
        )
    stepless = sum(issue.episodes for issue in report.quality if issue.name == "no_steps")
    if len(unexplained) > stepless and not any(pattern.basis == "model" for pattern in patterns):
        yield Paragraph("To have a model read the unexplained ones, add --explain.")


def _changes(base: Run, changes: Changes) -> Iterator[Block]:
    same = "" if changes.new or changes.vanished else ": no pattern is new or gone beyond chance."
    yield Heading(f"Since {base.title}{same}")
    for word, patterns in (("New", changes.new), ("Gone", changes.vanished)):
        for pattern in patterns[:5]:
            yield Paragraph(
                f"{word} ({plural(pattern.failed + pattern.unscored, 'episode')}): {pattern.title}", 2
            )
        if len(patterns) > 5:
            yield Paragraph(f"{word}: {len(patterns) - 5:,} more, listed by --json.", 2)


def pattern_blocks(store: Store, report: Report, pattern: Pattern) -> Iterator[Block]:
    yield Paragraph(f"{pattern.title}  [{pattern.id}]")
    yield Paragraph(_evidence(report, pattern), 2)
    if pattern.q_value is not None:
        verdict = "beyond chance" if pattern.significant else "which could be chance with this many cases"
        yield Paragraph(
            f"Lift (its share of failures over its share of passes, with a 95% interval): {_lift(pattern)}, "
            f"{verdict} (q = {pattern.q_value:.2g}).",
            2,
        )
    yield Paragraph(f"Try: {pattern.advice}", 2)
    if pattern.question:
        yield Paragraph("To score it from now on, add to a suite's scorers:", 2)
        yield Paragraph(f"- {as_json(scorer_for(pattern.question))}", 2, wrap=False)
    episodes = store.episodes([example.episode for example in pattern.examples])
    for example, episode in zip(pattern.examples, episodes, strict=True):
        held_out = " (holdout)" if episode.split == "holdout" else ""
        yield Heading(f"Episode {episode.id}{held_out}" + (f", case {example.case}" if example.case else ""))
        if example.step is not None:
            yield from excerpt(episode, example.step, pattern.tool)
        if example.detail:
            yield Paragraph(f"Fault: {shorten(example.detail, 300)}", 2)


def excerpt(episode: Episode, at: int, tool: str | None = None) -> Iterator[Block]:
    """The opening request, then the faulty step with the two messages before it and its results."""
    said = messages(episode)
    earlier = [message for message in said if message.step < at and message.role != "system"]
    opening = [message.step for message in earlier if message.role == "user"][:1]
    results = [pair.result for pair in episode.calls() if pair.step == at][:3]
    shown = {*opening, *(message.step for message in earlier[-2:]), at, *results}
    for message in (message for message in said if message.step in shown):
        mark, number = ">" if message.step == at else " ", "" if message.number is None else message.number
        yield Paragraph(
            f"{mark} {number:>3} {message.role}: {_said(message.text, message.calls, 210, tool)}", 2
        )
