"""How long each dashboard page takes to be ready in headless Chromium. Prints JSON.

    python benchmarks/scale.py --episodes 100000 --keep stores
    python benchmarks/dashboard.py stores/100000x25

A time runs from following a link until the whole page is drawn. `first` is the first visit to an address,
starting 5 seconds after the first page was drawn; `again` is the median of the later ones. `new_tab` opens
an episode in a new tab, so it includes starting Streamlit's JavaScript. Compare and Changes are empty
unless the folder has two runs of the same cases and a proposal. A search in every message of a large run
shows its first results while it goes on counting; `first_results` is the time until then.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path
from urllib.parse import urlencode

from ratchet.collector import without_collector
from ratchet.config import Project
from ratchet.dashboard.places import warm
from ratchet.dashboard.visit import Site
from ratchet.recorder.store.store import Store

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.dashboard.page import Page
from tests.support.browser import chromium, dashboard, drawn, move

READING_SECONDS = 5
FOLLOW = "to => { history.pushState(null, '', to); dispatchEvent(new Event('popstate')) }"


def seconds(page, action, *arguments):
    began = time.perf_counter()
    action(*arguments)
    drawn(page)
    taken = time.perf_counter() - began
    if page.locator("[role=alert]", has_text="Start again").count() or "could not draw" in page.content():
        sys.exit(f"{page.url} showed an error")
    return round(taken, 2)


def first_results(page, address):
    """Also gives the time until the search has ended."""
    move(page, "/")
    began = time.perf_counter()
    page.evaluate(FOLLOW, address)
    page.wait_for_selector(".r tbody mark", timeout=90_000)
    shown = time.perf_counter() - began
    drawn(page)
    return {"first_results": round(shown, 2), "first": round(time.perf_counter() - began, 2)}


def addresses(store, page):
    run = store.run()
    where = "FROM episodes WHERE run_id = ? AND outcome = 'failed' ORDER BY hash(id) LIMIT 1"
    [episode] = store.query(f"SELECT id, input {where}", [run.id])
    [tool] = store.query("SELECT mode(name) AS name FROM tool_calls WHERE NOT ok")
    [commonest] = store.query("SELECT mode(name) AS name FROM tool_calls")
    words = " ".join(episode["input"].split()[:3])
    return {
        "failures": "/failures",
        "pattern": page.get_by_role("link", name="See the failures").get_attribute("href"),
        "episode": "/episodes?" + urlencode({"id": episode["id"]}),
        "tools": "/tools",
        "episodes": "/episodes",
        "episodes, page 40": "/episodes?outcome=failed&page=40",
        "search": "/episodes?" + urlencode({"q": words}),
        "failures, filtered by tool": "/failures?" + urlencode({"tool": tool["name"] or ""}),
        "failures, filtered by the commonest tool": "/failures?" + urlencode({"tool": commonest["name"]}),
        "overview, filtered by tool": "/?" + urlencode({"tool": tool["name"] or ""}),
        "episodes, filtered by tool": "/episodes?" + urlencode({"tool": tool["name"] or ""}),
        "failures, filtered by date": "/failures?since=2000-01-01",
        "episodes, sorted": "/episodes?sort=request",
        "audit": "/audit",
        "review": "/review",
        "review, an episode": "/review?queue=failed",
        "compare": "/compare",
        "changes": "/changes",
        "overview": "/",
    }


def cpu_seconds(folder, pages):
    """Of each first visit, drawn in this process. Other work on the machine hardly changes it."""
    site, taken = Site(folder, writable=True), {}
    warm(site)
    with without_collector():  # as the server, which collects rarely
        for name, address in pages.items():
            began = time.process_time()
            Page(site).visit(address)
            taken[name] = round(time.process_time() - began, 2)
    return taken


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="a project whose latest run has failures")
    parser.add_argument("--visits", type=int, default=4, help="to each address")
    options = parser.parse_args()
    store = Store(Project.load(options.folder, required=False))
    with chromium() as browser:
        began = time.perf_counter()
        with dashboard(options.folder) as address:
            context = browser.new_context(viewport={"width": 1280, "height": 800})
            page = context.new_page()
            seconds(page, page.goto, address)
            started = round(time.perf_counter() - began, 2)
            pages = addresses(store, page)
            time.sleep(READING_SECONDS)
            rounds = [
                {name: seconds(page, page.evaluate, FOLLOW, to) for name, to in pages.items()}
                for _ in range(max(2, options.visits))
            ]
            deep = first_results(page, pages["search"] + "&deep=1")
            tab = context.new_page()
            new_tab = seconds(tab, tab.goto, address + pages["episode"])
    result = {
        "episodes": store.query("SELECT count(*) AS n FROM episodes")[0]["n"],
        "command_to_first_page": started,
        "new_tab": new_tab,
        "pages": {
            name: {"first": first, "again": round(statistics.median(later[name] for later in rounds[1:]), 2)}
            for name, first in rounds[0].items()
        }
        | {"search in every message": deep},
        "cpu_seconds": cpu_seconds(options.folder, pages),
    }
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
