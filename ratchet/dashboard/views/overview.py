"""How the agent is doing, and what to do next."""

from ratchet.api import review
from ratchet.api.episodes import UNEXPLAINED
from ratchet.api.workspace import Selected
from ratchet.dashboard import url
from ratchet.dashboard.charts import count
from ratchet.dashboard.filters import filter_bar, is_filtered, nothing_matches
from ratchet.dashboard.views import audit, health, road, sample, watching
from ratchet.dashboard.views.changes import patch_button
from ratchet.dashboard.views.pattern import among, share
from ratchet.dashboard.views.trend import pass_rates
from ratchet.dashboard.visit import Visit
from ratchet.reporting import amounts
from ratchet.reporting.markup import (
    OUTCOMES,
    Content,
    Html,
    Tile,
    button,
    heading,
    joined,
    link,
    notice,
    stats,
    table,
    tag,
    ticked,
)
from ratchet.text import plural


def view(visit: Visit) -> Content:
    selected, bar = filter_bar(visit, follow_latest=True)
    report = selected.report
    if not report.summary.episodes:
        return bar, nothing_matches()
    state = selected.state
    cards = (
        _fix_first(visit, selected),
        state and state.run.kind in ("import", "live") and road.steps(visit, state),
        (report.summary.interval or not state or state.run.suite) and pass_rates(visit, selected),
    )
    return (
        bar,
        watching.alerts(visit),
        _figures(visit, selected),
        health.alerts(selected),
        tag(".pair", (tag(".card", card) for card in cards if card)),
        (notice("plain", ticked(note)) for note in report.notes),
        health.measures(selected),
    )


def _figures(visit: Visit, selected: Selected) -> Html:
    """What the logs do not record has no tile."""
    summary = selected.report.summary
    measures = {measure.name: measure for measure in selected.report.health.measures}

    def amount(name: str) -> str:
        return amounts.measured(measures[name], measures[name].value)

    def tile(label: str, name: str, note: str) -> Tile | None:
        samples = measures[name].samples
        partly = f"known for {plural(samples, 'episode')}" if samples < summary.episodes else note
        return (label, amount(name), partly) if samples else None

    counts = joined(
        (count(n, url.filtered("episodes", outcome=name)), f"\xa0{word}")
        for name, word in OUTCOMES.items()
        if (n := getattr(summary, name))
    )
    k, reliability = next(reversed(summary.pass_hat_k.items()), ("1", None))
    return stats(
        _pass_rate(visit, selected),
        audit.failure_tile(visit, selected.state.run.id) if selected.state and not is_filtered() else None,
        ("Episodes", count(summary.episodes, url.filtered("episodes")), counts),
        k != "1"
        and ("Passes every time", amounts.percent(reliability), f"all {k} attempts at a case (pass^{k})"),
        tile("Cost an episode", "cost_per_episode", f"{amount('cost')} in all")
        or tile("Tokens an episode", "tokens_per_episode", "the model has no price"),
        tile("Median time", "episode_p50", f"the slowest 5% take {amount('episode_p95')}"),
    )


def _pass_rate(visit: Visit, selected: Selected) -> Tile:
    summary, state = selected.report.summary, selected.state
    if summary.interval:
        source = summary.sampled and (
            ", from ",
            link(sample.address(state.run.id), "the random sample") if state else "random samples",
        )
        return (
            "Pass rate",
            amounts.percent(summary.pass_rate),
            (amounts.interval_note(summary.interval), source),
        )
    if state is None or not summary.unscored:
        return "Pass rate", amounts.UNKNOWN, "too few episodes have an outcome"
    progress = review.sample_progress(visit.store, state.run.id)
    needed = (
        plural(progress.needed, "more random label")
        if progress
        else plural(min(review.FEWEST_LABELS, state.episodes), "random label")
    )
    words = (
        "too few of these are in the random sample"
        if progress and progress.estimate and is_filtered()
        else f"{needed} would give one"
    )
    return "Pass rate", amounts.UNKNOWN, link(sample.address(state.run.id), words)


def _fix_first(visit: Visit, selected: Selected) -> Content:
    report = selected.report
    summary, judged = report.summary, report.summary.has_failures_to_explain
    patterns = [p for p in report.patterns if (p.primary if judged else p.is_sign_of_fault)]
    unexplained = len(report.unexplained)
    rest = (
        judged
        and unexplained > 0
        and link(url.filtered("failures", pattern=UNEXPLAINED), f"{unexplained:,} unexplained")
    )
    if not patterns:
        why = "No pattern explains these failures." if summary.failed else "No episode failed."
        why = (
            why
            if not summary.mostly_unscored and summary.passed + summary.failed
            else "Ratchet's rules found no sign of a fault."
        )
        return heading("Fix first", rest), tag("p", why)
    first, address = patterns[0], url.filtered("failures", pattern=patterns[0].id)
    others: list[list[Content]] = [
        [
            link(url.filtered("failures", pattern=p.id), ticked(p.title)),
            count(p.primary, among(p, cause=True)) if judged else share(p, summary.episodes),
        ]
        for p in patterns[1:4]
    ]
    every = link(url.filtered("failures"), "All patterns")
    onward = (
        button(address, "See the failures", primary=True),
        " ",
        patch_button(visit, [first], selected.state),
    )
    return (
        heading("Fix first" if judged and not first.weak else "Look at first", joined([rest, every])),
        tag(
            ".notice.bad",
            tag("h3", link(address, ticked(first.title))),
            tag("p", first.reach(summary)),
            tag("p.muted", ticked(first.advice)),
            tag("p", onward),
        ),
        bool(others) and table(["*Then", ">Failures" if judged else "Episodes"], others),
    )
