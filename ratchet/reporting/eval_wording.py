"""An evaluation in words, for the terminal and the HTML report."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ratchet.evalsets.running.result import EvalResult
from ratchet.evalsets.running.tally import SliceRate
from ratchet.reporting import amounts
from ratchet.reporting.summary import summary_line
from ratchet.stats.spending import Usage
from ratchet.text import listed, plural, quoted_request, shorten

_SLICES = 8


class Said(NamedTuple):
    text: str
    is_problem: bool = False  # and so belongs on standard error


def replies(count: int) -> str:
    return f"{count:,} {'reply' if count == 1 else 'replies'}"


def usage_figures(usage: Usage) -> dict[str, str]:
    """By label, what an episode takes."""
    return {
        "cost": amounts.cost(usage.cost),
        "tokens": amounts.UNKNOWN if usage.tokens is None else f"{usage.tokens:,.0f}",
        "median latency": amounts.duration(usage.latency_ms),
        "p95 latency": amounts.duration(usage.latency_p95_ms),
    }


def eval_facts(result: EvalResult) -> Iterator[str]:
    """What there is to say beside the pass rate."""
    if len(result.pass_hat_k) > 1:
        yield "  ".join(f"pass^{k} {rate:.1%}" for k, rate in result.pass_hat_k.items())
    if result.mean_score is not None and round(result.mean_score - (result.pass_rate or 0), 9):
        yield f"Mean score {result.mean_score:.3f}."
    if len(result.scorers) > 1:
        rates = [f"{name} {s.pass_rate:.1%} of {s.episodes:,}" for name, s in sorted(result.scorers.items())]
        yield f"Passed by scorer: {listed(rates, 20)}."
    if labels := result.classification:
        yield f"Accuracy {labels.accuracy:.1%} and macro F1 {labels.macro_f1:.3f}, by the label given."
        pairs = [f"{c.expected} as {c.predicted or 'no label'} ({c.episodes:,})" for c in labels.confused]
        if pairs:
            yield f"Confused: {listed(pairs, 5)}."
    if result.cached:
        yield f"{replies(result.cached)} came from the cache, not from a fresh call."


def eval_lines(result: EvalResult) -> Iterator[Said]:
    """The terminal's report."""
    for row in result.examples["failed"][:5]:
        yield Said(f"failed  {quoted_request(row.case, row.input, 40)}: {shorten(row.reason, 140)}")
    for row in list({row.reason: row for row in reversed(result.examples["errored"])}.values())[-3:]:
        yield Said(f"errored {quoted_request(row.case, row.input, 40)}: {shorten(row.reason, 400)}", True)
    yield Said(f"Run {result.name or result.run_id}: {summary_line(result)}")
    yield from map(Said, eval_facts(result))
    if result.failed and len(result.slices) > 1:
        yield from map(Said, _weakest(result.slices))
    for check in result.checks:
        if check.status != "passed":
            word = "FAILED" if check.status == "failed" else "Cannot judge"
            yield Said(f"{word} ({check.name}): {check.message}", True)
        elif check.name != "errors":
            yield Said(f"Passed ({check.name}): {check.message}")
    yield from map(Said, result.notes)
    if result.failed:
        yield Said(f"See why cases fail: ratchet analyze {result.run_id}")


def _weakest(slices: Sequence[SliceRate]) -> Iterator[str]:
    yield "Slices, the weakest first:"
    for one in slices[:_SLICES]:
        rate = amounts.rate(one.pass_rate, one.interval)
        yield f"  {shorten(one.name, 60)}: {rate} of {plural(one.cases, 'case')}"
    if len(slices) > _SLICES:
        yield f"  and {plural(len(slices) - _SLICES, 'more slice')}, listed by --json"
