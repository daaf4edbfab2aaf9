"""A proposal in words, the same for the terminal, a pull request and the dashboard."""

from collections.abc import Callable, Sequence
from typing import Any

from ratchet.gating.ledger import WORN_AFTER
from ratchet.optimizer.proposals.proposals import UNDONE, Proposal
from ratchet.stats.slices import Slice
from ratchet.text import fenced, listed, markdown_text, plural, shorten

_MOST_CASES = 5  # that are quoted on one line
_MOST_SLICES = 8
_FEW_LOST = 3  # cases of a slice that fell to nothing, for the verdict to say so


def summary(proposal: Proposal) -> dict[str, Any]:
    """What --json says of every proposal."""
    keys = (
        "id",
        "suite",
        "status",
        "verdict",
        "passed",
        "delta",
        "interval",
        "cases_needed",
        "cases",
        "wins",
    )
    more = ("losses", "interval_level", "cumulative_risk", "slices", "whole_suite", "judges")
    return {key: getattr(proposal, key) for key in (*keys, *more)}


def decided(proposal: Proposal) -> str:
    """What the last decision did."""
    last = proposal.history[-1]
    if last.status == "accepted":
        return f"Accepted {proposal.id} and changed {', '.join(last.files)}."
    if last.status == "rejected":
        return f"Rejected {proposal.id}. Its edits will not be proposed again."
    files = UNDONE.capitalize() if last.reason == UNDONE else "The files are as they were before"
    return f"Reverted {proposal.id}. {files}. Unless you reject it, its edits may be proposed again."


def headline(proposal: Proposal, escape: Callable[[str], str] = str) -> str:
    """The verdict. It leads with the lower bound, since the gains that pass a test tend to run high."""
    if proposal.unreached:
        return "Invalid: the change was in none of the requests that the agent sent to its model."
    if proposal.verdict == "invalid":
        return (
            f"Invalid: {proposal.base.errored} of the current agent's episodes errored and "
            f"{proposal.new.errored} of the patched agent's. Fix the cause and run again."
        )
    if proposal.delta is None or proposal.interval is None:
        return "Inconclusive: the budget ran out before the test had a result."
    low, high = (f"{end * 100:+.1f}" for end in proposal.interval)
    seen = f"{proposal.delta * 100:+.1f} points on {plural(proposal.cases, f'held-out {proposal.noun}')}"
    if proposal.verdict == "inconclusive":
        needed = proposal.cases_needed
        settle = f" About {needed:,} held-out {proposal.noun}s would settle it." if needed else ""
        if proposal.too_few:
            settle += f" So few {proposal.noun}s can hide even a large gain or loss: add different cases."
        bound = f"With 95% confidence, the change is no worse than {low} points."
        return f"Inconclusive: {seen}, which could be noise. {bound}{settle}"
    if proposal.verdict == "worse":
        return f"Worse by at least {high[1:]} points, with 95% confidence. Measured: {seen}."
    claim = f"Better by at least {low} points"
    if proposal.verdict == "equivalent":
        claim = f"No worse than {low} points"
    elif low == "+0.0":
        claim = "Better, though perhaps only just"
    broken = listed([guardrail.name for guardrail in proposal.guardrails if not guardrail.ok], 3)
    blocked = f" It did not pass, because it broke a guardrail: {escape(broken)}." if broken else ""
    wiped_out = [one for one in proposal.slices if one.before and one.after == 0 and one.cases >= _FEW_LOST]
    if wiped_out and not broken:
        blocked += f" Check {escape(wiped_out[0].name)}: it fell from {wiped_out[0]}."
    if proposal.noun == "group" and (proposal.new.score_by_case or 0) < (proposal.base.score_by_case or 0):
        blocked += " Counted by case, it did worse: it loses on the larger groups."
    return f"{claim}, with 95% confidence. Measured: {seen}.{blocked}"


def evidence(proposal: Proposal, most_slices: int | None = _MOST_SLICES) -> list[tuple[str, str]]:
    """Labelled lines of plain text."""
    base, new = proposal.base, proposal.new
    lines = []
    if proposal.verdict == "invalid":
        return _caveats(proposal)
    label = "Pass rate" if proposal.metric == "pass" else "Mean score"
    if base.score is not None and new.score is not None:
        rates = f"{base.score:.1%} before, {new.score:.1%} after"
        if proposal.noun == "group":
            lines.append((f"{label} over groups", f"{rates}; each group weighs the same, whatever its size"))
            rates = f"{base.score_by_case:.1%} before, {new.score_by_case:.1%} after"
            rates += f", on {proposal.cases_run:,} cases"
        lines.append((label, rates))
    for label, cases in (("Fixed", proposal.fixed), ("Broken", proposal.broken)):
        lines.append((label, f"{plural(len(cases), 'case')}{': ' if cases else ''}{_asked(proposal, cases)}"))
    lines += _slices(proposal.slices, most_slices)
    for target in proposal.targets:
        trend = "shrank" if target.after < target.before else "did not shrink"
        counts = f"{trend} on the holdout, {target.before} to {target.after}"
        if not (target.before or target.after):
            counts = "not seen on the holdout"
        lines.append(("Pattern", f"{target.title} ({target.train} in training): {counts}"))
    lines.append(("Cost an episode", _change(base.cost, new.cost, ".3g")))
    lines.append(("Tokens an episode", _change(base.tokens, new.tokens, ",.0f")))
    lines.append(("Median ms an episode", _change(base.latency_ms, new.latency_ms, ",.0f")))
    for guard in proposal.guardrails:
        lines.append(("Guardrail", f"{guard.name} {'held' if guard.ok else 'BROKEN'}: {guard.detail}"))
    if proposal.trail and (seen := proposal.trail[-1].cases) < proposal.planned:
        why = "more cases were unlikely to change the verdict"
        if proposal.out_of_budget:
            why = "the budget ran out"
        lines.append(("Stopped early", f"at {seen} of {proposal.planned} {proposal.noun}s, as {why}"))
    return lines + _caveats(proposal)


def _asked(proposal: Proposal, cases: Sequence[str]) -> str:
    """Cases by what they ask. Older proposals have only their ids."""
    quoted = [f'"{shorten(proposal.asks[c], 60)}"' if c in proposal.asks else shorten(c, 60) for c in cases]
    more = f" and {len(cases) - _MOST_CASES:,} more" if len(cases) > _MOST_CASES else ""
    return ", ".join(quoted[:_MOST_CASES]) + more


def _slices(slices: Sequence[Slice], most: int | None) -> list[tuple[str, str]]:
    lines = []
    for found in slices[:most]:
        fell = ", a drop that could be chance" if (found.after or 0) < (found.before or 0) else ""
        lines.append(("Slice", f"{found.name}: {found}{', CLEARLY WORSE' if found.worse else fell}"))
    if len(slices) > len(lines):
        lines.append(("Slice", f"{len(slices) - len(lines):,} more are in --markdown and --json"))
    return lines


def _caveats(proposal: Proposal) -> list[tuple[str, str]]:
    base, new, wear = proposal.base, proposal.new, proposal.wear
    lines = []
    if base.errored or new.errored:
        counts = f"{base.errored} before, {new.errored} after"
        why = f". The first before: {proposal.base_error}" if proposal.base_error else ""
        lines.append(("Errored", f"{counts}; all are scored against the patch{why}"))
    if errors := proposal.new_errors:
        cases = f"{plural(len(errors), 'case')} errored only with the patch: {_asked(proposal, list(errors))}"
        lines.append(("New errors", f"{cases}. The first: {next(iter(errors.values()))}"))
    lines += [("Warning", warning) for warning in proposal.warnings]
    lines += [("Judge", sentence) for sentence in proposal.judges]
    if proposal.whole_suite:
        repeats = base.episodes // max(1, proposal.cases_run)
        each = f", each case {repeats} times" if repeats > 1 else ""
        lines.append(("Whole suite", f"every split was tested{each}; the change was learnt elsewhere"))
    if base.retried or new.retried:
        lines.append(("Run again after an outage", f"{base.retried} before, {new.retried} after"))
    if proposal.earlier:
        lines.append(("Tested before", f"this same patch was {', then '.join(proposal.earlier)}"))
    use = f"look {wear.looks}; at most a {wear.risk:.0%} chance that any look so far passed a patch"
    use += " with no gain"
    if wear.worn:
        use += f"; {wear.worn} of {wear.cases} cases have had {WORN_AFTER} looks: add fresh ones"
    if proposal.worn_override:
        use += "; worn cases were used by override"
    lines.append(("Holdout", use))
    for decision in proposal.history:
        how = "by force, though it did not pass" if decision.forced else decision.reason or "by a person"
        lines.append((decision.status.title(), how))
    return lines


def _change(before: float | None, after: float | None, style: str) -> str:
    if before is None or after is None:
        return "unknown"
    return f"{before:{style}} before, {after:{style}} after" + (
        f" ({after / before - 1:+.0%})" if before else ""
    )


def markdown(proposal: Proposal) -> str:
    """For a pull request."""
    title = f"gate against {proposal.against[:8]}" if proposal.against else f"proposal {proposal.id}"
    edits = [f"- {markdown_text(str(edit))}" for edit in proposal.edits]
    lines = [
        f"## Ratchet {title} for {markdown_text(proposal.suite)}",
        "",
        f"**{headline(proposal, markdown_text)}**",
        "",
        *(f"- **{label}:** {markdown_text(text)}" for label, text in evidence(proposal, None)),
        "",
        *(["### Edits", "", *edits, ""] if edits else []),
        fenced(proposal.diff, "diff"),
    ]
    return "\n".join(lines) + "\n"
