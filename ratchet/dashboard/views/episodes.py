"""Episodes to search and sort, and live traffic as it comes."""

from collections.abc import Iterator

from ratchet.api import episodes
from ratchet.api.episodes import CHOICES, Listing, Wanted
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import count
from ratchet.dashboard.filters import filter_bar, one_run, run_options, selection
from ratchet.dashboard.progress import POLL_SECONDS
from ratchet.dashboard.views import episode, listing
from ratchet.dashboard.visit import Visit
from ratchet.reporting import amounts
from ratchet.reporting.markup import (
    OUTCOMES,
    Content,
    button,
    empty,
    heading,
    link,
    muted,
    notice,
    stats,
    tag,
    ticked,
)
from ratchet.text import plural, shorten

_NO_TRAFFIC = empty(
    "No live traffic yet",
    "Start the proxy in this folder, and set your application's base URL to the address that it prints. "
    "Conversations then appear here as they happen.",
    "ratchet proxy --upstream https://api.openai.com/v1",
)


def view(visit: Visit) -> Content:
    if episode_id := url.get("id"):
        return episode.view(visit, episode_id)
    selected, bar = filter_bar(visit)
    wanted = url.wanted()
    found = listing.fresh(visit, selected, wanted)
    search = controls.row(
        controls.parameter(
            "Search", "q", "search", "Words of the request, answer, errors or comments, or an id"
        ),
        controls.select("Outcome", "outcome", {name: OUTCOMES[name] for name in CHOICES["outcome"]}),
        controls.parameter("Search every message and call too", "deep", "checkbox"),
    )
    narrowing = " · ".join(_narrowing(wanted, found))
    everything = link(url.filtered("episodes"), "Show all episodes")
    review = button(url.narrowed("review", queue=wanted.queue or "all"), "Review them")
    cleared = link(url.to("episodes", run=url.get("run")), "Clear the search and filters")
    return (
        bar,
        search,
        heading(plural(len(found.ids), "episode"), bool(found.ids) and review, level=1),
        narrowing and tag("p", ticked(narrowing), " · ", everything),
        listing.draw(visit, found),
        not found.ids and notice("plain", "No episode matches. ", cleared, "."),
    )


def _narrowing(wanted: Wanted, found: Listing) -> Iterator[str]:
    """What narrows the list and has no control that shows it."""
    if found.group:
        yield found.group + " (as the main cause)" * wanted.cause
    if wanted.case:
        yield "The attempts at one case"
    if wanted.called:
        yield f"Called `{shorten(wanted.called, 60)}`"
    if wanted.error_tool:
        yield f"`{shorten(wanted.error_tool, 60)}` failed" + (
            f": {shorten(wanted.error, 200)}" if wanted.error else ""
        )
    if wanted.stopped:
        yield "Ended in an error"
    if wanted.issue:
        yield f"With a gap in the log: {wanted.issue.replace('_', ' ')}"


def traffic(visit: Visit) -> Content:
    live = [state.run for state in visit.runs.values() if state.run.kind == "live"]
    if not live:
        return _NO_TRAFFIC
    visit.follows = "writes"
    run = one_run(visit).run
    if not url.get("run") or run not in live:
        run = max(live, key=lambda run: run.finished_at or 0)  # which each write moves on
    url.override(run=run.id)
    if not url.get("sort"):
        url.assume(sort="when", descending="1")
    options, totals = run_options(visit), episodes.totals(visit.store, run.id)

    def known_for(number: int, otherwise: str) -> str:
        partly = f"known for {plural(number, 'conversation')}"
        return "in all" if number == totals.episodes else partly if number else otherwise

    tokens = amounts.UNKNOWN if totals.tokens is None else totals.tokens
    onward = muted(f"Updates every {POLL_SECONDS} seconds"), button(url.to("review", run=run.id), "Review it")
    return (
        len(live) > 1
        and controls.row(controls.select("Run", "run", {one.id: options[one.id] for one in live}, run.id)),
        heading(f"Traffic of {visit.run_name(run.id)}", onward, level=1),
        stats(
            ("Conversations", count(totals.episodes, url.to("episodes", run=run.id)), None),
            ("Ended in an error", count(totals.errors, url.to("episodes", run=run.id, stopped=1)), None),
            ("Tokens", tokens, known_for(totals.with_tokens, "not recorded")),
            ("Cost", amounts.cost(totals.cost), known_for(totals.with_cost, "the model has no price")),
            (
                "Last recorded",
                amounts.moment(totals.stored_at, "%H:%M:%S"),
                amounts.moment(totals.stored_at, "%Y-%m-%d UTC"),
            ),
        ),
        listing.draw(visit, listing.fresh(visit, selection(visit), url.wanted())),
    )
