"""proposals/<id>/README.md: a description for a pull request, of one screen."""

from ratchet.gating.holdout_result import FixedCase
from ratchet.optimizer.proposals.proposals import Proposal
from ratchet.reporting.verdict import Fact, VerdictReport, bullets, prose
from ratchet.reporting.verdict_wording import of_proposal, risk
from ratchet.text import fenced, plural, shorten

_MOST = 2  # patterns, reasons, and slices that fell
_WHOLE_DIFF, _DIFF_START = 32, 16  # lines
_DIFF_WIDTH = 400
# Labels of the report's facts.
_EVIDENCE = ("Pass rate", "Mean score", "Wrong decisions", "Gain", "Cost", "Tokens", "Judge", "New prompt")
_RISKS = ("Errored", "New errors", "Unresolved", "Tested before")


def readme(proposal: Proposal, stale: str | None = None) -> str:
    report = of_proposal(proposal, stale)
    evidence = [fact for fact in report.facts if fact[0].startswith(_EVIDENCE)]
    reasons = list(dict.fromkeys(edit.reason for edit in proposal.edits if edit.reason))[:_MOST]
    parts = [
        f"## Ratchet: {prose(report.title)}",
        "### Problem",
        prose(_problem(proposal)),
        _example(proposal.example) if proposal.example else "",
        "### Change",
        prose(" ".join(shorten(reason, 240) for reason in reasons)),
        _diff(proposal.diff),
        "### Evidence",
        f"**{prose(report.headline)}**",
        bullets(evidence),
        "### Risk",
        bullets(_risks(proposal, report)),
        f"For every slice and pattern: `ratchet proposals show {proposal.id}`",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _problem(proposal: Proposal) -> str:
    commonest = sorted(proposal.targets, key=lambda target: -target.train)[:_MOST]
    said = [f"{target.title.rstrip('.')} ({target.train:,} in training)." for target in commonest]
    if proposal.margin:
        said.insert(0, "The agent costs more than it needs to.")
    elif proposal.metric == "pass" and proposal.base.score_by_case is not None:
        cases = plural(proposal.cases_run, f"held-out {proposal.unit}")
        said.insert(0, f"The agent fails {1 - proposal.base.score_by_case:.0%} of {cases}.")
    return " ".join(said) or f"The agent makes mistakes on {proposal.suite}."


def _example(case: FixedCase) -> str:
    lines = {"Example:": case.request, "Before:": case.before, "After:": case.after}
    return fenced("\n".join(f"{label:9}{text}" for label, text in lines.items() if text), "text")


def _diff(diff: str) -> str:
    lines = diff.splitlines()
    start = lines if len(lines) <= _WHOLE_DIFF else lines[:_DIFF_START]
    shown = [line[:_DIFF_WIDTH] + "…" * (len(line) > _DIFF_WIDTH) for line in start]
    rest = "" if shown == lines else f"\n\nAll {plural(len(lines), 'line')} are in change.patch."
    return diff and fenced("\n".join(shown), "diff") + rest


def _risks(proposal: Proposal, report: VerdictReport) -> list[Fact]:
    fell = [one for one in proposal.slices if (one.after or 0) < (one.before or 0)][:_MOST]
    changed = f"{plural(len(proposal.broken), proposal.unit)}; {len(proposal.fixed):,} got better"
    return [
        *([("Got worse", changed)] if proposal.verdict != "invalid" else []),
        *(("Fell", f"{shorten(one.name, 80)}, {one}") for one in fell),
        *(fact for fact in report.facts if fact[0] in _RISKS),
        ("Luck", risk(proposal)),
        *(("Warning", warning) for warning in report.warnings),
    ]
