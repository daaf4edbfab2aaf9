"""One failure pattern: the evidence for it, its episodes, and the patch that aims at it."""

from ratchet.api import audited
from ratchet.api.audited import AuditPattern
from ratchet.api.workspace import Pattern, Selected
from ratchet.dashboard import url
from ratchet.dashboard.charts import count, share_bar
from ratchet.dashboard.views import findings, listing
from ratchet.dashboard.views.changes import patch_button
from ratchet.dashboard.visit import Visit
from ratchet.reporting.markup import Content, Html, button, heading, link, notice, stats, tag, ticked
from ratchet.text import plural


def among(pattern: Pattern, outcome: str | None = None, *, cause: bool = False) -> str:
    """The address of its episodes."""
    return url.filtered("episodes", pattern=pattern.id, outcome=outcome, cause=1 if cause else None)


def seen_in(pattern: Pattern) -> int:
    return pattern.failed + pattern.passed + pattern.unscored


def share(pattern: Pattern, episodes: int) -> Content:
    """Of the `episodes` or, for the audit's patterns, of those that the model read."""
    bar = share_bar(seen_in(pattern), pattern.read or episodes, "warn", among(pattern))
    return bar, pattern.read is not None and tag(".muted.small.number", f"of {pattern.read:,} read")


def view(visit: Visit, selected: Selected) -> Content:
    filed = audited.patterns(visit).get(url.get("pattern") or "")
    if filed:  # it may have been merged into another
        url.override(pattern=filed.id)
    pattern = next((one for one in selected.report.patterns if one.id == url.get("pattern")), None)
    back = link(url.filtered("failures", base=url.get("base")), "← All patterns")
    if filed and not pattern:
        return back, _uncounted(visit, selected, filed)
    found = listing.fresh(visit, selected, url.wanted())
    onward = bool(found.ids) and (
        button(url.narrowed("review"), "Review them"),
        button(url.narrowed("episodes", id=found.ids[0]), "Open the first", primary=True),
    )
    if pattern is None:
        return back, _unexplained(selected, len(found.ids), onward), listing.draw(visit, found)
    last = (
        pattern.last_call
        and f" In {pattern.last_call[1]:,} of them the last call was `{pattern.last_call[0]}`."
    )
    return (
        back,
        heading(ticked(pattern.title), patch_button(visit, [pattern], selected.state), onward, level=1),
        _figures(pattern, selected),
        pattern.rule and notice("plain", tag("b", "The prompt says: "), pattern.rule),
        notice("info", tag("b", "Try: "), ticked(pattern.advice + (last or ""))),
        findings.editing(visit, filed) if filed else None,
        heading(f"{plural(len(found.ids), 'episode')} with it"),
        listing.draw(visit, found),
    )


def _uncounted(visit: Visit, selected: Selected, filed: AuditPattern) -> Content:
    why = "None of these episodes has it, but for any that passed."
    if filed.status != "open":
        why = "It is marked as not a fault, so it is counted nowhere."
    state = selected.state
    sampled = state is not None and audited.findings_of(visit, state.run.id) is not None
    examples = sampled and link(url.filtered("episodes", audit=filed.id), "See where the audit found it")
    return (
        heading(f"Model-labelled: {filed.title}", level=1),
        notice("plain", why, " ", examples),
        findings.editing(visit, filed),
    )


def _unexplained(selected: Selected, failures: int, onward: Content) -> Content:
    report = selected.report
    leads = (
        f"`{lead.tool}` is called in {lead.unexplained:,} of them, and in {lead.passed:,} of "
        f"{report.summary.passed:,} passed episodes."
        for lead in report.leads
    )
    return (
        heading(plural(failures, "unexplained failure"), onward, level=1),
        tag(
            "p.muted",
            ticked("No rule accounts for these. `ratchet analyze --explain` has a model read them."),
        ),
        (notice("info", ticked(lead)) for lead in leads),
    )


def _figures(pattern: Pattern, selected: Selected) -> Html:
    summary = selected.report.summary
    failed = count(pattern.failed, among(pattern, "failed"))
    if summary.mostly_unscored or not pattern.failed:
        whole = f"{pattern.read:,} that the model read" if pattern.read else f"{summary.episodes:,}"
        return stats(
            ("Episodes", count(seen_in(pattern), among(pattern)), f"of {whole}"),
            pattern.failed > 0 and ("Of them, failed", failed, "by a label, a scorer or a crash"),
            pattern.passed > 0 and ("Of them, passed", count(pattern.passed, among(pattern, "passed")), None),
        )
    by_peers = pattern.basis == "peers"
    if pattern.q_value is None:
        why = "no failed case has two passes" if by_peers else "no passes to check it against"
        chance = "Not tested", "it is a scorer's own verdict" if pattern.basis == "scorer" else why
    else:
        chance = (
            "Yes" if pattern.significant else "Could be chance",
            f"q = {pattern.q_value:.2g}; up to 0.05 is beyond chance",
        )
    lift = "" if pattern.lift is None else f"; {pattern.lift:.1f}× as common in failures"
    lift += " within cases that passed twice or more" * bool(lift and by_peers)
    passes = (
        count(pattern.passed, among(pattern, "passed")),
        f"of {pattern.comparable_passes:,}{' that could show it' * by_peers}{lift}",
    )
    return stats(
        (
            "Best clue to" if pattern.weak else "Main cause of",
            count(pattern.primary, among(pattern, cause=True)),
            f"of {plural(summary.failed, 'failure')}",
        ),
        ("In failed episodes", failed, f"of {summary.failed:,}, in {plural(pattern.cases, 'case')}"),
        ("In passed episodes", *(passes if pattern.comparable_passes else ("Not checked", ""))),
        ("More common in failures?", *chance),
    )
