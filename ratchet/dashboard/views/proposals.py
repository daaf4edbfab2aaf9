"""The optimizer's patches: the evidence, the diff, and the decision."""

from collections.abc import Callable, Sequence

import streamlit as st

from ratchet.api import proposals
from ratchet.api.proposals import WORN_AFTER, HoldoutResult, Proposal
from ratchet.dashboard import url
from ratchet.dashboard.actions import READ_ONLY, action, last_outcome
from ratchet.dashboard.charts import Mark, interval_chart
from ratchet.dashboard.data import Data
from ratchet.dashboard.drawing import show
from ratchet.reporting import amounts
from ratchet.reporting.diff import diff_html
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    details,
    empty,
    facts,
    heading,
    joined,
    link,
    muted,
    notice,
    table,
    tag,
    ticked,
)
from ratchet.reporting.verdict import VerdictReport
from ratchet.reporting.verdict_wording import decided, of_proposal, risk
from ratchet.stats.sequential import FIRST_PASS
from ratchet.text import plural, shorten

_MOST_CASES = 12


def view(data: Data) -> None:
    if reference := url.get("id"):
        _one(data, proposals.load(data.project, reference))
        return
    found = data.proposals
    show(notice("warn", ticked(problem)) for problem in data.damaged_proposals)
    if len(found) == 1 and not data.damaged_proposals:
        url.pin(id=found[0].id)
        _one(data, found[0])
    elif found:
        show(heading(plural(len(found), "proposal"), level=1), _table(data, found))
    elif not data.damaged_proposals:
        start = (
            [] if data.project.config.suites else ["ratchet init        # describe your agent and its cases"]
        )
        about = (
            "The optimizer tries patches for the commonest failures, and tests the best on held-out cases."
        )
        show(empty("No proposals yet", about, *start, "ratchet optimize"))


def _table(data: Data, found: Sequence[Proposal]) -> Content:
    start = url.offset()
    shown = found[start : start + url.PAGE_SIZE]
    stale = proposals.stale_reasons(data.project, shown)

    def cells(p: Proposal) -> list[Content]:
        address = url.filtered("proposals", id=p.id)
        edits = tag(".muted.small", shorten("; ".join(map(str, p.edits)), 130))
        return [
            link(address, tag("code", p.id)),
            shorten(p.suite, 30),
            _status(p, stale.get(p.id)),
            (link(address, of_proposal(p, stale.get(p.id)).headline), edits),
            muted(amounts.moment(p.created_at)),
        ]

    header = ["Proposal", "Suite", "Status", "*Verdict", "Tested"]
    return table(header, map(cells, shown)), url.pager(len(found), start)


def _status(proposal: Proposal, stale: str | None) -> Html:
    return joined([badge(proposal.status), stale and badge("stale", "warn", stale)], " ")


def _one(data: Data, proposal: Proposal) -> None:
    stale = proposals.stale_reasons(data.project, [proposal]).get(proposal.id)
    report = of_proposal(proposal, stale)
    show(
        len(data.proposals) + len(data.damaged_proposals) > 1
        and link(url.filtered("proposals"), "← All proposals"),
        heading(
            (f"Proposal {proposal.id} for {shorten(proposal.suite, 40)} ", _status(proposal, stale)),
            muted(f"Tested {amounts.moment(proposal.created_at)}"),
            level=1,
        ),
        report.banner(),
        heading("The patch", muted(plural(len(proposal.edits), "edit"))),
        diff_html(proposal.diff),
        details("The edits, one by one", (tag("p", shorten(str(edit), 400)) for edit in proposal.edits)),
    )
    if data.site.writable:
        _decide(data, proposal, stale=bool(stale))
    show(
        last_outcome(),
        bool(proposal.history) and notice("plain", decided(proposal)),
        not data.site.writable and READ_ONLY,
        evidence(data, proposal, report, _targets(proposal)),
    )


def evidence(data: Data, result: HoldoutResult, report: VerdictReport, targets: Content = None) -> Content:
    checks = _guardrails(result), _wear(data, result)
    return (
        tag(".pair", tag(".card", _trail(result)), tag(".card", _figures(result, report))),
        tag(".pair", targets and tag(".card", targets), tag(".card", checks)),
    )


def _decide(data: Data, proposal: Proposal, *, stale: bool) -> None:
    """Each button keeps its place in every state, so the second click of two cannot land on another."""
    project, seen, accepted = data.project, proposal.state, proposal.status == "accepted"
    reason = f"reason-{proposal.id}"

    def button(label: str, decide: Callable[[], object], *, possible: bool) -> None:
        def change() -> None:
            decide()

        st.button(
            label,
            key=f"{label}-{proposal.id}-{seen}",
            type="primary" if label == "Accept" else "secondary",
            disabled=not possible,
            on_click=action(data.site, change),
        )

    force = not proposal.passed and st.checkbox(
        "Apply it though it did not pass", key=f"force-{proposal.id}-{seen}", disabled=accepted
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        button(
            "Accept",
            lambda: proposals.accept(project, proposal.id, force=force, seen=seen),
            possible=not (accepted or stale) and (proposal.passed or force),
        )
        button("Revert", lambda: proposals.revert(project, proposal.id, seen=seen), possible=accepted)
        rejectable = proposal.status in ("open", "reverted")
        button(
            "Reject",
            lambda: proposals.reject(project, proposal.id, st.session_state[reason], seen=seen),
            possible=rejectable,
        )
        hint = "Reason for rejecting (optional)"
        st.text_input(
            hint, key=reason, placeholder=hint, label_visibility="collapsed", disabled=not rejectable
        )


def _trail(proposal: HoldoutResult) -> Content:
    title = heading("Gain in points, as the test ran")
    if not proposal.trail or proposal.verdict == "invalid":
        return title, muted("The test has no valid result.")
    marks = [
        Mark(
            plural(peek.cases, proposal.noun) if len(proposal.trail) <= 5 else f"{peek.cases:,}",
            f"+{peek.wins} −{peek.losses}",
            peek.delta,
            peek.interval,
            f"{amounts.points(peek.delta)} ({' to '.join(map(amounts.points, peek.interval))}); "
            f"{peek.wins} won, {peek.losses} lost",
            strong=peek is proposal.trail[-1],
        )
        for peek in proposal.trail
    ]
    fewest = min(FIRST_PASS, proposal.planned)
    bar = f"−{proposal.margin * 100:g}" if proposal.margin else "0"
    return (
        title,
        interval_chart(marks, amounts.points, signed=True),
        tag(
            "p.muted.small",
            f"Held-out {proposal.noun}s (+ fixed, − broken). To pass, a whole bar must be over {bar}.",
            proposal.trail[0].cases < fewest and f" Before {fewest}, every bar is drawn down to 0 at least.",
        ),
    )


def _figures(proposal: HoldoutResult, report: VerdictReport) -> Content:
    def linked(cases: Sequence[str]) -> Content:
        arms = {"base": proposal.base.run_id, "new": proposal.new.run_id}
        links = [
            link(url.to("compare", **arms, case=case), shorten(case, 40)) for case in cases[:_MOST_CASES]
        ]
        more = len(cases) > _MOST_CASES and link(url.to("compare", **arms), "all")
        return details(plural(len(cases), "case"), joined([*links, more], ", ")) if cases else "none"

    cases = {"Fixed": proposal.fixed, "Broken": proposal.broken}
    lines = (
        (label, linked(cases[label]) if label in cases else ticked(text))
        for label, text in report.lines()
        if label not in ("Pattern", "Guardrail", "Risk")
    )
    return heading("Evidence"), facts(lines)


def _targets(proposal: Proposal) -> Content:
    header = ["*Failures with", ">Train", ">Holdout before", ">After"]
    rows: list[list[Content]] = [[ticked(t.title), t.train, t.before, t.after] for t in proposal.targets]
    return heading("Patterns it aims at"), table(header, rows) if rows else muted("None in particular.")


def _guardrails(proposal: HoldoutResult) -> Content:
    lines = (
        (g.name, (badge("held", "good") if g.ok else badge("broken", "bad"), " ", g.detail))
        for g in proposal.guardrails
    )
    return heading("Guardrails"), facts(lines) if proposal.guardrails else muted(
        ticked("None is set. They go under `optimize.guardrails` in ratchet.yaml.")
    )


def _wear(data: Data, proposal: HoldoutResult) -> Content:
    wear = proposal.wear
    later = proposals.looks_since(data.project, proposal)
    used = tag(
        f".fill.{'bad' if wear.worn else 'info'}", style=f"width:{min(1, wear.looks / WORN_AFTER):.0%}"
    )
    return (
        heading("Holdout wear", muted(plural(wear.cases, "case"))),
        tag(".meter", tag(".track", used), tag("span", f"{wear.looks} of {WORN_AFTER} looks")),
        tag("p", risk(proposal)),
        later > 0 and tag("p", f"The suite's holdout has had {plural(later, 'more look')} since."),
    )
