"""A strip that follows the runs in progress, and redraws the page when one ends."""

from contextlib import suppress

import streamlit as st

from ratchet.analyzer.browse import RunState
from ratchet.dashboard import url
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.data import Data, Site
from ratchet.dashboard.drawing import show
from ratchet.errors import RatchetError
from ratchet.gating.ledger import FOLDER
from ratchet.reporting.markup import Html, joined, link, muted, notice, tag
from ratchet.text import plural

POLL_SECONDS = 3


def _settled(data: Data) -> object:
    """Changes when the first episode arrives, a run ends or is killed, or a proposal is made."""
    stored = [state for state in data.runs.values() if state.episodes]
    over = {(s.run.id, s.unfinished) for s in stored if not s.unfinished or (s.whole and not s.running)}
    made = set((data.project.root / FOLDER).glob("*/proposal.json"))
    return bool(stored), over, made


def _files(data: Data) -> tuple[tuple[str, int, int], ...]:
    """Changes with every write, and costs no connection."""
    stamps = []
    with suppress(OSError):
        for path in sorted(data.store.folder.glob("*")):
            status = path.stat()
            stamps.append((path.name, status.st_mtime_ns, status.st_size))
    return tuple(stamps)


def follow(page: Data) -> None:
    _follow(page.site, _settled(page), [page])


@st.fragment(run_every=POLL_SECONDS)
def _follow(site: Site, drawn: object, unused: list[Data]) -> None:
    """Its first run is part of the page's, and takes what the page read out of `unused`."""
    try:
        if unused:
            data = unused.pop()
        else:
            fresh = Data(site)
            data = site.keep("progress", None, _files(fresh), lambda: fresh)
        if _settled(data) != drawn:
            st.rerun()
    except (RatchetError, OSError) as error:
        show(notice("warn", str(error)))
        return
    running = [state for state in data.runs.values() if state.running]
    show(_optimizing(data, running), (_evaluating(data, state) for state in running[:5] if state.whole))


def _evaluating(data: Data, state: RunState) -> Html:
    run = state.run
    done = (
        f"{state.episodes:,} of {run.planned:,} episodes"
        if run.planned
        else plural(state.episodes, "episode")
    )
    return tag(
        ".notice.info.running",
        tag("span", "Running ", link(url.to("", run=run.id), data.run_name(run.id)), f": {done}"),
        (run.planned and share_bar(min(state.episodes, run.planned), run.planned, "info")) or None,
        muted("Its figures are partial. ", tag("a", "Refresh", href="#", data_refresh=True)),
        role="status",
    )


def _optimizing(data: Data, running: list[RunState]) -> Html | None:
    arms = [state.run for state in running if state.run.kind == "optimize"]
    if not arms:
        return None
    session = arms[0].meta.get("optimize")
    spent = sum(s.episodes for s in data.runs.values() if s.run.meta.get("optimize") == session)
    stage = arms[0].meta.get("stage")
    words = [f"Optimizing {arms[0].suite}", f"{plural(spent, 'episode')} so far", stage and f"now on {stage}"]
    return tag(".notice.info.running", joined(words), role="status")
