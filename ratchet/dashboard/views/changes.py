"""Tested changes: their verdicts, their evidence, and the decision on a proposal."""

from collections.abc import Sequence
from dataclasses import replace

from ratchet.api import changes
from ratchet.api.changes import Proposal, Tested
from ratchet.api.proposals import looks_since
from ratchet.api.workspace import Pattern, RunState
from ratchet.dashboard import controls, url
from ratchet.dashboard.actions import Decide, ProposalStep
from ratchet.dashboard.filters import run_argument
from ratchet.dashboard.views import watching
from ratchet.dashboard.visit import Visit
from ratchet.reporting import amounts
from ratchet.reporting.diff import diff_html, files_in
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    button,
    details,
    empty,
    heading,
    joined,
    link,
    muted,
    notice,
    table,
    tag,
    ticked,
)
from ratchet.text import plural, shorten

_KINDS = {"proposals": "Proposed patch", "gate": "Your change", "backtests": "Your backtest"}
_FROM_CASES = empty(
    "No change has been tested yet",
    "A change is tested on cases that its author has not seen. Its verdict and its diff are kept here.",
    "ratchet optimize               # have Ratchet propose a patch",
    "ratchet gate                   # test your uncommitted change",
    "ratchet gate --against main    # test this branch",
)


def patch_button(visit: Visit, patterns: Sequence[Pattern], state: RunState | None) -> Html | None:
    """To the proposal that aims at one of the patterns, or else to an open one for the run's suite."""
    live = changes.live_proposals(visit.project)
    if aimed := changes.patch_for(live, {pattern.id for pattern in patterns}):
        return button(url.filtered("proposals", id=aimed.id), "See the patch")
    for proposal in live:
        if proposal.status == "open" and state and state.run.suite == proposal.suite:
            return button(url.filtered("proposals", id=proposal.id), "See the suite's open patch")
    return None


def view(visit: Visit) -> Content:
    if reference := url.get("id"):
        return _one(visit, changes.tested_change(visit.project, url.path(), reference))
    damaged: list[str] = []
    found = [
        one
        for one in changes.tested_changes(visit.project, damaged.append)
        if url.path() in (one.kind, "changes")
    ]
    if url.path() == "proposals" and len(found) == 1 and not damaged:
        url.pin(id=found[0].result.id)
        return _one(visit, found[0])
    start = url.offset()
    listed = (
        heading(plural(len(found), "tested change"), level=1),
        table(
            ["*Verdict, and what was changed", "Status", "Kind", "Tested"],
            map(_cells, found[start : start + url.PAGE_SIZE]),
        ),
        controls.pager(len(found), start),
    )
    return (notice("warn", ticked(problem)) for problem in damaged), listed if found else _nothing(visit)


def _nothing(visit: Visit) -> Html:
    if url.path() == "gate" or (visit.project.config.suites and url.path() != "backtests"):
        return _FROM_CASES
    return empty(
        "No change has been tested yet",
        "Test your own change on the conversations that you have logged, or have Ratchet propose one. "
        "It needs no test cases, and no tool is run.",
        f"ratchet backtest {run_argument(visit)} --prompt new-prompt.md",
        f"ratchet optimize --backtest {run_argument(visit)}",
    )


def _status(change: Tested) -> Html:
    """Only what passed, and still applies, is green."""
    result = change.result
    passed = (
        badge("passed", "plain" if change.stale else "good")
        if result.passed
        else badge("did not pass", "bad")
    )
    decided = isinstance(result, Proposal) and badge(result.status, None if result.passed else "plain")
    return joined(
        [
            passed if result.judged else badge("not judged", "warn"),
            decided,
            change.stale and badge("stale", "warn"),
        ],
        " ",
    )


def _cells(change: Tested) -> list[Content]:
    result = change.result
    files = ", ".join(file.title for file in files_in(result.diff))
    if change.kind == "backtests" and result.backtest:
        files = result.backtest.change
    verdict = link(url.filtered(change.kind, id=result.id), ticked(change.report.headline))
    return [
        (verdict, tag(".muted.small", shorten(files, 130))),
        _status(change),
        (_KINDS[change.kind], muted(" on ", shorten(result.suite, 30))),
        muted(amounts.moment(result.created_at)),
    ]


def _one(visit: Visit, change: Tested) -> Content:
    visit.follows = None
    result, report = change.result, change.report
    later = looks_since(visit.project, result)
    since = [("Since then", f"{plural(later, 'more test')} on these held-out {result.unit}s")] * (later > 0)
    logged = result.backtest is not None and result.backtest.run_id in visit.runs
    stored_step = (lambda episode, step: url.to("episodes", id=episode, at=step)) if logged else None
    arms = {"base": result.base.run_id, "new": result.new.run_id}
    stored = all(run in visit.runs for run in arms.values()) and bool(result.fixed or result.broken)
    return (
        link(url.filtered("changes"), "← All changes"),
        heading(
            (shorten(report.title, 80), " ", _status(change)),
            muted(f"Tested {amounts.moment(result.created_at)}"),
            level=1,
        ),
        report.banner(),
        isinstance(result, Proposal)
        and result.status == "accepted"
        and watching.follow_ups(visit, result.id),
        result.diff and diff_html(result.diff),
        isinstance(result, Proposal) and _decide(visit, result, stale=change.stale),
        heading("Evidence", stored and link(url.to("compare", **arms), "Read the cases that changed")),
        replace(report, facts=[*report.facts, *since]).evidence(stored_step),
    )


def _decide(visit: Visit, proposal: Proposal, *, stale: bool) -> Content:
    """Each button keeps its place in every state, so the second click of two cannot land on another."""
    edits = details("The edits, one by one", (tag("p", shorten(str(edit), 400)) for edit in proposal.edits))
    if not visit.site.writable:
        return edits, controls.READ_ONLY
    accepted, undecided = proposal.status == "accepted", proposal.status in ("open", "reverted")
    applies = not (accepted or stale)

    def decide(label: str, decision: ProposalStep, enabled: bool) -> Html:
        action = Decide(proposal.id, proposal.state, decision)
        return controls.act(label, action, primary=decision == "accept" and enabled, enabled=enabled)

    anyway = details("I want it anyway", decide("Apply it though it did not pass", "force", True))
    return edits, controls.form(
        controls.row(
            decide("Accept", "accept", applies and proposal.passed),
            decide("Revert", "revert", accepted),
            decide("Reject", "reject", undecided),
        ),
        undecided and controls.row(controls.box("Why you reject it (optional)", "comment", proposal.id)),
        applies and not proposal.passed and anyway,
        look=".panel",
    )
