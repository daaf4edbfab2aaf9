"""A list of episodes: the one table that every figure opens."""

from typing import cast

from ratchet.api import episodes
from ratchet.api.episodes import EpisodeRow, Listing, Wanted
from ratchet.api.workspace import Selected
from ratchet.dashboard import controls, url
from ratchet.dashboard.visit import Visit
from ratchet.records import Episode
from ratchet.reporting import amounts
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    joined,
    link,
    marked,
    muted,
    outcome_badge,
    split_badge,
    table,
    tag,
)
from ratchet.text import shorten

_KEPT = "listing"
_SORTS = {
    "*Request": "request",
    "Outcome": "outcome",
    ">Steps": "steps",
    ">Time": "time",
    ">Tokens": "tokens",
    ">Cost": "cost",
    "When (UTC)": "when",
}


def fresh(visit: Visit, selected: Selected, wanted: Wanted) -> Listing:
    """The list as it is now. The tab keeps it, for going through it."""

    def so_far(early: Listing) -> None:
        visit.meanwhile((tag("p", f"Still searching. So far: {len(early.ids):,}"), draw(visit, early)))

    listing = episodes.list_episodes(selected, wanted, so_far)
    visit.tab[_KEPT] = (selected.scope, wanted), listing
    return listing


def kept(visit: Visit, selected: Selected, wanted: Wanted) -> Listing:
    """Labels and new episodes change a list, so it holds still for someone who is at one of its episodes."""
    key, listing = visit.tab.get(_KEPT, (None, None))
    if listing and key == (selected.scope, wanted) and url.get("id") in listing.ids:
        return cast(Listing, listing)
    return fresh(visit, selected, wanted)


def name_of(episode: Episode | EpisodeRow, width: int) -> str:
    """Its request, since an id tells a person nothing."""
    return shorten(episode.input or episode.case_id or episode.id, width)


def draw(visit: Visit, listing: Listing) -> Content:
    start, wanted = url.offset(), url.wanted()
    ids = listing.ids[start : start + url.PAGE_SIZE]
    whole = visit.store.episodes(ids) if wanted.q else []
    best_hits = {one.id: next(iter(episodes.hits(one, wanted)), None) for one in whole}

    def cells(row: EpisodeRow) -> dict[str, Content]:
        hit, mark = best_hits.get(row.id), listing.marks.get(row.id)
        name = name_of(row, 130)
        under = (mark and mark.detail) or row.error or row.output or ""
        if hit and not (wanted.highlight and wanted.highlight.search(name)):
            under = hit.excerpt
        return {
            "*Request": (
                link(url.narrowed("episodes", id=row.id), marked(name, wanted.highlight)),
                row.repeat > 0 and muted(f" (attempt {row.repeat + 1})"),
                tag(
                    ".muted.small",
                    row.error and (badge("error", "warn"), " "),
                    marked(shorten(under, 170), wanted.highlight),
                ),
            ),
            "Outcome": joined([outcome_badge(row.outcome), split_badge(row.split)], " "),
            "Run": shorten(visit.run_name(row.run_id), 24)
            if url.get("run") in (None, url.EVERY_RUN)
            else amounts.UNKNOWN,
            ">Steps": row.steps,
            ">Time": amounts.duration(row.latency_ms),
            ">Tokens": amounts.UNKNOWN if row.tokens is None else row.tokens,
            ">Cost": amounts.cost(row.cost),
            "When (UTC)": muted(amounts.moment(row.when, "%b %d %H:%M")),
        }

    lines = [cells(row) for row in episodes.episode_rows(visit.store, ids)]
    header = [name for name in (lines or [{}])[0] if any(line[name] != amounts.UNKNOWN for line in lines)]
    titles = {name: _sorting(name, wanted) for name in header if name in _SORTS}
    shown = bool(lines) and table(header, ([line[name] for name in header] for line in lines), titles)
    return shown, controls.pager(len(listing.ids), start)


def _sorting(column: str, wanted: Wanted) -> Html:
    """Text goes from A, and figures from the largest. A second click turns it round."""
    sort, name = _SORTS[column], column.lstrip(">*")
    chosen = wanted.sort == sort
    descending = not wanted.descending if chosen else sort not in ("request", "outcome")
    address = url.here(sort=sort, descending=1 if descending else None, page=None)
    order = "descending" if wanted.descending else "ascending"
    return tag(
        "a", name, chosen and (" ↓" if wanted.descending else " ↑"), href=address, aria_sort=chosen and order
    )
