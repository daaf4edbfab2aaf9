"""The five places, their views, and the frame around a page."""

import logging
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from ratchet.dashboard import progress, url
from ratchet.dashboard.filters import selection
from ratchet.dashboard.progress import Drawing
from ratchet.dashboard.views import (
    audit,
    blind,
    changes,
    compare,
    episodes,
    failures,
    groups,
    judges,
    models,
    overview,
    queue,
    tools,
    watching,
)
from ratchet.dashboard.visit import Site, Visit
from ratchet.errors import RatchetError
from ratchet.records import new_id
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    empty,
    link,
    muted,
    notice,
    render,
    tabs,
    tag,
    ticked,
)


class View(NamedTuple):
    place: str
    draw: Callable[[Visit], Content]
    tab: str | None = None
    offered: Callable[[Visit], object] = lambda visit: True  # whether its tab has anything to show
    needs_runs: bool = True
    slow: bool = False  # it runs the project's own code or a model, during which it must not hold the store


def _two_runs(visit: Visit) -> bool:
    return sum(state.whole and bool(state.run.suite or state.cases) for state in visit.runs.values()) > 1


def _live(visit: Visit) -> bool:
    return any(state.run.kind == "live" for state in visit.runs.values())


def _scored(visit: Visit) -> bool:
    return any(map(visit.scorers, selection(visit).scope.runs))


# By path. A place opens at its first view.
VIEWS = {
    "": View("Overview", overview.view),
    "failures": View("Failures", failures.view, "Patterns"),
    "audit": View("Failures", audit.view, "Audit", slow=True),
    "tools": View("Failures", tools.view, "Tools", lambda visit: selection(visit).facets.tools),
    "topics": View("Failures", groups.topics, "Topics", slow=True),
    "confusions": View("Failures", groups.answers, "Wrong labels", lambda v: selection(v).facets.expected),
    "episodes": View("Episodes", episodes.view, "Search"),
    "traffic": View("Episodes", episodes.traffic, "Live traffic", _live, needs_runs=False),
    "review": View("Review", queue.view, "Label episodes"),
    "judges": View("Review", judges.view, "Check a judge", _scored),
    "blind": View("Review", blind.view, "Compare two runs blind", lambda v: _two_runs(v) and _scored(v)),
    "changes": View("Changes", changes.view, "Tested changes", needs_runs=False, slow=True),
    "compare": View("Changes", compare.view, "Compare runs", _two_runs),
    "models": View("Changes", models.view, "Compare models", models.offered),
    "watch": View("Changes", watching.view, "Watching", needs_runs=False),
    "backtests": View("Changes", changes.view, needs_runs=False, slow=True),
    "proposals": View("Changes", changes.view, needs_runs=False, slow=True),
    "gate": View("Changes", changes.view, needs_runs=False, slow=True),
}
_PLACES = {view.place: path for path, view in reversed(VIEWS.items())}

_NO_RUNS = empty(
    "No conversations here yet",
    "Run one of these in this folder. The page follows by itself.",
    "ratchet import FILE    # read the logs that you already have",
    "ratchet proxy          # record your agent's live traffic",
    "ratchet eval           # run your agent on test cases (start with: ratchet init)",
    "ratchet demo           # try the whole loop on a small project",
)
_UNREACHABLE = notice(
    "bad", "Not saved: the dashboard cannot be reached. What you typed stays in this browser."
)


def draw(
    site: Site, address: url.PageAddress, tab: dict[str, Any], show: Callable[[Html], object]
) -> Drawing:
    """`show` gets the whole page. Before that, a slow page may give it what there is so far."""
    view, drawing = VIEWS[address.path], Drawing(new_id())
    asked = dict(address.values)
    if "id" not in asked:
        tab.clear()  # of the list that was being gone through
    with url.at(address):
        try:
            visit = Visit(site, tab, lambda content: show(tag(".r", _frame(site, content))))
            # Taken first, so that what ends while the page is drawn still counts as news.
            versions = {"writes": visit.written(), "results": progress.news_version(site, visit)}
            # One connection, so that all of a page's figures agree.
            with nullcontext() if view.slow else visit.store.read():
                versions["results"] = versions["results"], progress.runs_version(visit)
                content = render(view.draw(visit) if visit.runs or not view.needs_runs else _NO_RUNS)
                body: Content = _tabs(visit), Html(content)
            drawing = Drawing(drawing.turn, visit.follows, visit.follows and versions[visit.follows])
        except (RatchetError, OSError) as error:
            body = notice("bad", ticked(str(error)), " ", link(url.to(address.path), "Start again"))
        except Exception:
            logging.getLogger("ratchet").exception("The page /%s failed.", address.path)
            body = notice("bad", "Ratchet could not draw this page. Its terminal has the details.")
        drawn = url.to(address.path, **asked | address.pinned)
        unreachable = tag("", _UNREACHABLE, hidden=True, data_unreachable=True)
        page = _frame(site, body), unreachable
        show(tag(".r", page, data_drawn=drawn, data_turn=drawing.turn, data_token=site.token))
    return drawing


def _frame(site: Site, body: Content) -> Content:
    current = VIEWS[url.path()].place
    entries = (
        tag("a", place, href=url.filtered(path), aria_current=place == current and "page")
        for place, path in reversed(_PLACES.items())
    )
    about = tag(".beside", muted(site.root.name), not site.writable and badge("read-only"))
    return tag("nav", tag("a.brand", "Ratchet", href="/"), entries, about), tag("main", body)


def _tabs(visit: Visit) -> Html | None:
    """The other views of this place, if it has any with something to show. One item has none."""
    if not visit.runs or url.get("id"):
        return None
    current = VIEWS[url.path()]
    choices = [
        (view.tab, url.filtered(path), view.draw is current.draw)
        for path, view in VIEWS.items()
        if view.place == current.place and view.tab and (view is current or view.offered(visit))
    ]
    return tabs(choices) if len(choices) > 1 else None


def warm(site: Site) -> None:
    """Compute what each place shows at first, while the browser starts."""
    for path in ("", "failures", "episodes", "review", "tools", "audit", "compare"):
        draw(site, url.PageAddress(path, {}), {}, lambda page: None)
