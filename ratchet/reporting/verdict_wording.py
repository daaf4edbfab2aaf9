"""A holdout test and a proposal in words, the same for the terminal, a pull request and the dashboard."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ratchet.gating.holdout_result import Guardrail, HoldoutResult
from ratchet.gating.ledger import FOLDER, WORN_AFTER
from ratchet.optimizer.proposals.proposals import UNDONE, Proposal, Target
from ratchet.reporting.amounts import cost, points
from ratchet.reporting.backtest import backtest_facts, backtest_notes, backtest_warnings
from ratchet.reporting.markup import TONES
from ratchet.reporting.plots import PlotRow
from ratchet.reporting.verdict import Fact, VerdictReport
from ratchet.text import listed, plural, shorten

PROPOSAL_COLUMNS = ["id", "suite", "status", "verdict", "gain in points", "at least (95%)", "patch"]
_MOST_CASES = 5  # that are quoted on one line
_FEW_LOST = 3  # cases of a slice that fell to nothing, for the verdict to say so
_MUCH_LONGER = 0.5  # growth in an episode's tokens, for the verdict to say so
_SUMMARY = (
    *("id", "suite", "status", "verdict", "passed", "delta", "interval", "cases_needed", "cases", "wins"),
    *("losses", "interval_level", "cumulative_risk", "slices", "whole_suite", "judges"),
)


def of_holdout(result: HoldoutResult) -> VerdictReport:
    valid = result.verdict != "invalid" and bool(result.trail)
    gains = [
        PlotRow(f"After {plural(peek.cases, result.noun)}", peek.delta, peek.interval, points(peek.delta))
        for peek in result.trail
    ]
    report = VerdictReport(
        title=f"Gate against {(result.against or '')[:8]} for {result.suite}",
        headline=headline(result),
        tone="bad" if result.blocked else TONES[result.verdict],
        facts=[*(_figures(result) if valid else ()), *_conditions(result)],
        slices=result.slices,
        warnings=result.warnings,
        gains=gains if valid else (),
        diff=result.diff,
    )
    if not (found := result.backtest):
        return report
    finished = not result.out_of_budget
    return replace(
        report,
        title=f"Backtest of {found.change} on {result.suite}",
        facts=[*(backtest_facts(found) if finished else ()), *report.facts, *backtest_notes(found)],
        warnings=[*result.warnings, *(backtest_warnings(found) if finished else ())],
        shifts=found.shifts if finished else (),
    )


def closing(exit_status: int) -> str:
    """The last line of a gate or a backtest."""
    return {0: "The change passed.", 1: "The change did not pass."}.get(
        exit_status, "There is no verdict on the change."
    )


def of_proposal(proposal: Proposal, stale: str | None = None) -> VerdictReport:
    """`stale` says why the verdict no longer applies to the project's files."""
    report = of_holdout(proposal)
    facts = list(report.facts)
    if proposal.verdict != "invalid":
        facts += [("Pattern", _target(target)) for target in proposal.targets]
    if proposal.new_prompts:
        facts.append(
            ("New prompt", f"{new_prompt_files(proposal)}; any {{value_N}} is a value that you fill in")
        )
    for decision in proposal.history:
        how = "by force, though it did not pass" if decision.forced else decision.reason or "by a person"
        facts.append((decision.status.title(), how))
    report = replace(report, title=f"Proposal {proposal.id} for {proposal.suite}", facts=facts)
    if not stale:
        return report
    said = f"Stale: {stale}. Run `ratchet optimize` again. Its verdict was: {report.headline}"
    return replace(report, headline=said, tone="warn")


def summary(proposal: Proposal) -> dict[str, Any]:
    """What --json says of every proposal."""
    return {key: getattr(proposal, key) for key in _SUMMARY}


def proposal_row(proposal: Proposal, stale: str | None) -> list[str]:
    """Under `PROPOSAL_COLUMNS`."""
    gain = least = ""
    if proposal.interval and proposal.verdict != "invalid":
        gain, least = points(proposal.delta), points(proposal.interval[0])
    status = f"{proposal.status}, stale" if stale else proposal.status
    verdict = "blocked" if proposal.blocked else proposal.verdict
    return [proposal.id, proposal.suite, status, verdict, gain, least, plural(len(proposal.edits), "edit")]


def decided(proposal: Proposal) -> str:
    """What the last decision did."""
    last = proposal.history[-1]
    if proposal.new_prompts and last.status == "accepted":
        step = f"Now make the edit in {FOLDER}/{proposal.id}/change.patch to your own prompt."
        whole = f"For reference, {new_prompt_files(proposal)} has the logged prompt with that edit."
        return " ".join([f"Accepted {proposal.id}.", step, whole, *proposal.warnings])
    if proposal.new_prompts and last.status == "reverted":
        return f"Reverted {proposal.id}. Now take the edit out of your own prompt."
    if last.status == "accepted":
        return f"Accepted {proposal.id} and changed {', '.join(last.files)}."
    if last.status == "rejected":
        return f"Rejected {proposal.id}. Its edits will not be proposed again."
    files = UNDONE.capitalize() if last.reason == UNDONE else "The files are as they were before"
    return f"Reverted {proposal.id}. {files}. Unless you reject it, its edits may be proposed again."


def new_prompt_files(proposal: Proposal) -> str:
    return listed([f"{FOLDER}/{proposal.id}/{name}" for name in proposal.new_prompts], 6, str)


def headline(result: HoldoutResult) -> str:
    """The verdict, and what a reader of it should not miss."""
    before, after = result.base.tokens, result.new.tokens
    if result.verdict == "invalid" or not (before and after) or after <= before * (1 + _MUCH_LONGER):
        return _verdict(result)
    growth = f"{after / before - 1:.0%} more tokens ({before:,.0f} to {after:,.0f})"
    return f"{_verdict(result)} An episode takes {growth}."


def _verdict(result: HoldoutResult) -> str:
    """It leads with the lower bound, since the gains that pass a test tend to run high."""
    if result.verdict == "invalid":
        return f"{'Unfinished' if result.out_of_budget else 'Invalid'}: {_why_invalid(result)}"
    if result.delta is None or result.interval is None:
        return "Inconclusive: the budget ran out before the test had a result."
    low, high = map(points, result.interval)
    noun = result.noun
    seen = f"{points(result.delta)} points on {plural(result.cases, f'held-out {noun}')}"
    if broken := [_breach(result, guardrail) for guardrail in result.guardrails if not guardrail.ok]:
        overall = "no worse than the margin" if result.verdict == "equivalent" else result.verdict
        return f"Blocked: {listed(broken, 3, str)}. Overall it was {overall}: {seen}."
    if result.verdict == "inconclusive":
        needed = result.cases_needed
        settle = f" About {needed:,} held-out {noun}s would settle it." if needed else ""
        if result.too_few:
            settle += f" So few {noun}s can hide even a large gain or loss: add different {result.unit}s."
        bound = f"With 95% confidence, the change is no worse than {low} points."
        return f"Inconclusive: {seen}, which could be noise. {bound}{settle}"
    if result.verdict == "worse":
        return f"Worse by at least {high[1:]} points, with 95% confidence. Measured: {seen}."
    claim = f"Better by at least {low} points"
    if result.verdict == "equivalent":
        claim = f"No worse than {low} points"
    elif low == "+0.0":
        claim = "Better, though perhaps only just"
    return " ".join([f"{claim}, with 95% confidence. Measured: {seen}.", *_doubts(result)])


def _why_invalid(result: HoldoutResult) -> str:
    if result.unsound:
        return result.unsound
    if result.unreached:
        return "the change was in none of the requests that the agent sent to its model."
    return (
        f"{result.base.errored} of the current agent's episodes errored and {result.new.errored} of the "
        "patched agent's. Fix the cause and run again."
    )


def _breach(result: HoldoutResult, guardrail: Guardrail) -> str:
    for one in result.slices:
        if guardrail.name == f"slice {one.name}" and one.before is not None and one.after is not None:
            return f"{shorten(one.name, 80)} fell from {one}"
    name, detail = shorten(guardrail.name, 80), shorten(guardrail.detail, 160)
    if name.startswith("good "):
        return f"it drops {name} ({detail})"
    return f"the {name} guardrail failed ({detail})"


def _doubts(result: HoldoutResult) -> Iterator[str]:
    """What a reader of a passing verdict should still check."""
    wiped_out = [one for one in result.slices if one.before and one.after == 0 and one.cases >= _FEW_LOST]
    if wiped_out:
        yield f"Check {wiped_out[0].name}: it fell from {wiped_out[0]}."
    if result.noun == "group" and (result.new.score_by_case or 0) < (result.base.score_by_case or 0):
        yield f"Counted by {result.unit}, it did worse: it loses on the larger groups."


def _figures(result: HoldoutResult) -> Iterator[Fact]:
    base, new = result.base, result.new
    if result.metric != "decisions" and base.score is not None and new.score is not None:
        label = "Pass rate" if result.metric == "pass" else "Mean score"
        rates = f"{base.score:.1%} before, {new.score:.1%} after"
        if result.noun == "group":
            yield f"{label} over groups", f"{rates}; each group weighs the same, whatever its size"
            rates = f"{base.score_by_case:.1%} before, {new.score_by_case:.1%} after"
            rates += f", on {plural(result.cases_run, result.unit)}"
        yield label, rates
    if result.backtest:
        fewer = f"{plural(len(result.fixed), result.unit)} with fewer wrong decisions"
        weights = "; each group weighs the same" if result.noun == "group" else ""
        share = f"as a share of {result.cases_run:,}{weights}"
        yield "Gain", f"{fewer}, less {len(result.broken):,} with more, {share}"
    else:
        for label, cases in (("Fixed", result.fixed), ("Broken", result.broken)):
            yield label, f"{plural(len(cases), result.unit)}{': ' if cases else ''}{_asked(result, cases)}"
    for label, before, after, shown in (
        ("Cost an episode", base.cost, new.cost, cost),
        ("Tokens an episode", base.tokens, new.tokens, "{:,.0f}".format),
        ("Median ms an episode", base.latency_ms, new.latency_ms, "{:,.0f}".format),
    ):
        if before is not None and after is not None:
            change = f" ({after / before - 1:+.0%})" if before else ""
            yield label, f"{shown(before)} before, {shown(after)} after{change}"
    for guard in result.guardrails:
        subject = "saving money" if guard.name == "cheaper" else guard.name
        yield "Guardrail", f"{'passed' if guard.ok else 'FAILED'} the check on {subject}: {guard.detail}"
    if result.trail and result.cases < result.planned:
        why = "the budget ran out" if result.out_of_budget else "more were unlikely to change the verdict"
        yield "Stopped early", f"at {result.cases} of {result.planned} {result.noun}s, as {why}"


def _asked(result: HoldoutResult, cases: Sequence[str]) -> str:
    """Cases by what they ask."""
    asks = [result.asks[case] for case in cases]
    return listed(asks, _MOST_CASES, lambda ask: f'"{shorten(ask, 60)}"')


def _target(target: Target) -> str:
    trend = "shrank" if target.after < target.before else "did not shrink"
    counts = f"{trend} on the holdout, {target.before} to {target.after}"
    if not (target.before or target.after):
        counts = "not seen on the holdout"
    return f"{target.title} ({target.train} in training): {counts}"


def _conditions(result: HoldoutResult) -> Iterator[Fact]:
    """How the test was made, which holds whatever its verdict."""
    base, new = result.base, result.new
    if base.errored or new.errored:
        why = f". The first before: {result.base_error}" if result.base_error else ""
        yield "Errored", f"{base.errored} before, {new.errored} after; all are scored against the patch{why}"
    if errors := result.new_errors:
        cases = f"{plural(len(errors), result.unit)} errored only with the patch"
        yield (
            "New errors",
            f"{cases}: {_asked(result, list(errors))}. The first: {next(iter(errors.values()))}",
        )
    for sentence in result.judges:
        yield "Judge", sentence
    if result.whole_suite:
        repeats = base.episodes // max(1, result.cases_run)
        each = f", each case {repeats} times" if repeats > 1 else ""
        yield "Whole suite", f"every split was tested{each}; the change was learnt elsewhere"
    if base.retried or new.retried:
        yield "Run again after an outage", f"{base.retried} before, {new.retried} after"
    if result.earlier:
        yield "Tested before", f"this same patch was {', then '.join(result.earlier)}"
    yield "Risk", risk(result)


def risk(result: HoldoutResult) -> str:
    wear, held_out = result.wear, "these logs" if result.backtest else f"these held-out {result.unit}s"
    said = f"Test {wear.looks} on {held_out}. Chance of a false pass in any of them: at most {wear.risk:.0%}."
    if wear.looks <= 1:
        said = f"First test on {held_out}. Chance of a false pass: at most {wear.risk:.0%}."
    if wear.worn:
        said += f" {wear.worn} of {wear.cases} have had {WORN_AFTER} tests: add fresh ones."
    return said + (" Worn ones were used by override." if result.worn_override else "")
