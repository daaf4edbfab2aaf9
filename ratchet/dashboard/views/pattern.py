"""One failure pattern: the evidence for it, its episodes, and the patch that aims at it."""

from ratchet.api.workspace import Pattern, Selected
from ratchet.dashboard import url
from ratchet.dashboard.charts import count
from ratchet.dashboard.views import listing
from ratchet.dashboard.views.changes import patch_button
from ratchet.dashboard.visit import Visit
from ratchet.reporting.markup import Content, Html, button, heading, link, notice, stats, tag, ticked
from ratchet.text import plural


def among(pattern: Pattern, outcome: str | None = None, *, cause: bool = False) -> str:
    """The address of its episodes."""
    return url.filtered("episodes", pattern=pattern.id, outcome=outcome, cause=1 if cause else None)


def seen_in(pattern: Pattern) -> int:
    return pattern.failed + pattern.passed + pattern.unscored


def view(visit: Visit, selected: Selected) -> Content:
    report, found = selected.report, listing.fresh(visit, selected, url.wanted())
    pattern = next((one for one in report.patterns if one.id == url.get("pattern")), None)
    onward = bool(found.ids) and (
        button(url.narrowed("review"), "Review them"),
        button(url.narrowed("episodes", id=found.ids[0]), "Open a trace", primary=True),
    )
    back = link(url.filtered("failures", base=url.get("base")), "← All patterns")
    if pattern is None:
        leads = (
            f"`{lead.tool}` is called in {lead.unexplained:,} of them, and in {lead.passed:,} of "
            f"{report.summary.passed:,} passed episodes."
            for lead in report.leads
        )
        return (
            back,
            heading(plural(len(found.ids), "unexplained failure"), onward, level=1),
            tag("p.muted", ticked("No rule accounts for these. `ratchet audit` has a model read them.")),
            (notice("info", ticked(lead)) for lead in leads),
            listing.draw(visit, found),
        )
    last = (
        pattern.last_call
        and f" In {pattern.last_call[1]:,} of them the last call was `{pattern.last_call[0]}`."
    )
    return (
        back,
        heading(ticked(pattern.title), patch_button(visit, [pattern], selected.state), onward, level=1),
        _figures(pattern, selected),
        notice("info", tag("b", "Try: "), ticked(pattern.advice + (last or ""))),
        heading(f"{plural(len(found.ids), 'episode')} with it"),
        listing.draw(visit, found),
    )


def _figures(pattern: Pattern, selected: Selected) -> Html:
    summary = selected.report.summary
    failed = count(pattern.failed, among(pattern, "failed"))
    if summary.mostly_unscored or not pattern.failed:
        return stats(
            ("Episodes", count(seen_in(pattern), among(pattern)), f"of {summary.episodes:,}"),
            summary.failed > 0 and ("In failed episodes", failed, f"of {summary.failed:,}"),
        )
    by_peers = pattern.basis == "peers"
    if pattern.q_value is None:
        why = "no failed case has two passes" if by_peers else "no passes to check it against"
        chance = "Not tested", "it is a scorer's own verdict" if pattern.basis == "scorer" else why
    else:
        chance = (
            "Yes" if pattern.significant else "Could be chance",
            f"q = {pattern.q_value:.2g}, counting each case once",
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
