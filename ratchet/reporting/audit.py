"""The result of an audit, in words. It says what to fix first, and the next command."""

import shlex
from collections.abc import Iterator

from ratchet.analyzer.audit.notebook import AuditPattern
from ratchet.analyzer.audit.shares import Audited, AuditResult, PatternShare
from ratchet.asking import Estimate
from ratchet.reporting import amounts
from ratchet.reporting.analysis import excerpt
from ratchet.reporting.screen import Block, Grid, Heading, Paragraph
from ratchet.text import listed, plural

_LOOSE_FINDINGS = 3


def estimate_sentence(estimate: Estimate) -> str:
    before = f" ({estimate.answered:,} were read before)" if estimate.answered else ""
    to_read = f"{plural(estimate.requests, 'conversation')} to read{before}"
    return f"Estimate: {to_read}, {amounts.estimated_cost(estimate)}. Grouping adds a few percent."


def rate_sentence(found: AuditResult) -> str:
    share = f"{amounts.percent(found.failure_rate)} ({amounts.interval_note(found.interval)})"
    return f"{found.flagged:,} of {plural(found.read, 'conversation')} look failed: {share}, model-labelled."


def audit_facts(found: AuditResult) -> Iterator[str]:
    """What there is to say beside the rate."""
    if fixed := found.corrected:
        yield (
            f"Corrected by your {plural(fixed.labels, 'label')}, the failure rate is "
            f"{amounts.rate(fixed.failure_rate, fixed.interval)}."
        )
    if agreed := found.agreement:
        share = amounts.rate(agreed.agreement, agreed.interval)
        yield f"The model agrees with {share} of your {plural(agreed.episodes, 'label')}."
    if found.unread:
        yield f"{found.unread:,} more are unread, which the interval allows for. {found.why_unread}".strip()
    if found.shortened:
        yield f"{plural(found.shortened, 'conversation')} had to be shortened to fit the model."
    if dismissed := sum(pattern.conversations for pattern in found.not_faults):
        yield f"Not counted: {dismissed:,} in patterns that were marked as not a fault."
    if found.capped or found.outage:
        yield f"{found.outage or 'It stopped at the cost cap.'} Run it again to go on from there."


def edit_sentence(pattern: AuditPattern) -> str:
    status = "not a fault" if pattern.status == "not_a_fault" else "counted as a fault"
    return f'{pattern.id} is "{pattern.title}", and is {status}.'


def audit_blocks(found: AuditResult) -> Iterator[Block]:
    name = found.run.title
    read = f"{listed(found.models)} read {found.read:,} of its {plural(found.conversations, 'conversation')}"
    spent = f" This cost {amounts.cost(found.cost)}." if found.cost else ""
    yield Paragraph(f"Run {name}: {read}.{spent}")
    yield Paragraph(rate_sentence(found))
    yield from map(Paragraph, audit_facts(found))
    if found.patterns:
        yield from _fix_first(found, found.patterns[0])
        yield from _patterns(found)
    loose = [finding for finding in found.findings if finding.failed and not finding.pattern]
    if loose:
        yield Heading(f"In {'none of these patterns' if found.patterns else 'no pattern'}: {len(loose):,}")
    for finding in sorted(loose, key=lambda finding: -(finding.confidence or 0))[:_LOOSE_FINDINGS]:
        yield Paragraph(f"{_place(finding)}: {finding.reason}", 2)
    yield from _next(found, shlex.quote(name))


def _place(finding: Audited) -> str:
    at = "" if finding.message_index is None else f", message {finding.message_index}"
    return f"episode {finding.episode}{at}"


def _fix_first(found: AuditResult, first: PatternShare) -> Iterator[Block]:
    yield Heading(f"Fix first: {first.title}")
    share = amounts.rate(first.share, first.interval)
    yield Paragraph(f"In {first.conversations:,} of {plural(found.read, 'conversation')}: {share}.", 2)
    if first.rule:
        yield Paragraph(f'The prompt says: "{first.rule}"', 2)
    example = first.examples[0]
    yield Paragraph(f"Example ({_place(example)}): {example.reason}", 2)
    if example.step is not None:
        yield from excerpt(found.store.episode(example.episode), example.step)
    if first.fix:
        yield Paragraph(f"Try: {first.fix}", 2)


def _patterns(found: AuditResult) -> Iterator[Block]:
    patterns = found.patterns
    columns = {
        "id": [_short_id(pattern) for pattern in patterns],
        "found in": [f"{pattern.conversations:,}" for pattern in patterns],
        "share (95% interval)": [amounts.rate(pattern.share, pattern.interval) for pattern in patterns],
    }
    if patterns[0].failed is not None:
        columns["failed"] = [f"{p.failed:,}{' *' if p.significant else ''}" for p in patterns]
        columns["passed"] = [f"{pattern.passed:,}" for pattern in patterns]
    columns["pattern (model-labelled)"] = [pattern.title for pattern in patterns]
    yield Paragraph()
    yield Grid.of(columns)
    if any(pattern.significant for pattern in patterns):
        yield Paragraph("* More common in failures beyond chance (5% false-discovery rate).")
    if any(pattern.by_wording for pattern in patterns):
        yield Paragraph("The model did not group the findings, so they are grouped by their wording.")


def _short_id(pattern: PatternShare) -> str:
    return pattern.id.rpartition("-")[2]


def _next(found: AuditResult, run: str) -> Iterator[Block]:
    steps = {}
    if found.patterns:
        steps["Read its examples"] = f"ratchet analyze {run} --pattern {_short_id(found.patterns[0])}"
    if found.flagged:
        steps["Get a patch, tested on these logs"] = f"ratchet optimize --backtest {run}"
    elif found.read + found.unread < found.conversations:
        steps["Read more"] = f"ratchet audit {run} --sample {min(found.conversations, 2 * found.read)}"
    if not found.corrected:
        steps["Check the model, by labelling a sample"] = "ratchet dashboard"
    if steps:
        yield Heading("Next")
    for purpose, command in steps.items():
        yield Paragraph(f"{purpose}: {command}", 2, wrap=False)
