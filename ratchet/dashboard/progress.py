"""A strip that follows the work in progress, and tells an open page when it is out of date."""

from collections.abc import Hashable
from typing import NamedTuple

from ratchet.api.changes import changes_version
from ratchet.api.workspace import RunState, Workspace
from ratchet.dashboard import url
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.visit import Follows, Site
from ratchet.errors import RatchetError
from ratchet.reporting.markup import Content, Html, joined, link, muted, notice, tag
from ratchet.text import plural

POLL_SECONDS = 3


class Watch(NamedTuple):
    """A page that was drawn, and how things stood then."""

    turn: str
    follows: Follows = None
    version: Hashable = None


def results_version(workspace: Workspace) -> Hashable:
    """Changes when the first episode arrives, a run ends or is killed, or a change is tested or decided."""
    stored = [state for state in workspace.runs.values() if state.episodes]
    over = {(s.run.id, s.unfinished) for s in stored if not s.unfinished or (s.whole and not s.running)}
    return bool(stored), frozenset(over), changes_version(workspace.project)


def strip(site: Site, watch: Watch) -> Html:
    try:
        fresh = Workspace(site.root, site.memo)
        written = fresh.written()
        workspace = site.memo.keep("progress", None, (written,), lambda: fresh)
        running = [state for state in workspace.runs.values() if state.running]
        now = written if watch.follows == "writes" else watch.follows and results_version(workspace)
    except (RatchetError, OSError) as error:
        return tag(".r.strip", notice("warn", str(error)))
    return tag(
        ".r.strip",
        _optimizing(workspace, running),
        (_evaluating(workspace, state) for state in running[:3] if state.whole),
        data_of=watch.turn,
        data_changed=now != watch.version and "yes",
    )


def _running(*content: Content) -> Html:
    return tag(".notice.info.progress.running", content, role="status")


def _evaluating(workspace: Workspace, state: RunState) -> Html:
    run, planned = state.run, state.run.planned
    done = f"{state.episodes:,} of {planned:,} episodes" if planned else plural(state.episodes, "episode")
    return _running(
        tag("span", "Running ", link(url.to("", run=run.id), workspace.run_name(run.id)), f": {done}"),
        share_bar(min(state.episodes, planned), planned, "info") if planned else None,
        muted("Its figures are partial. ", tag("a", "Refresh", href="#", data_refresh=True)),
    )


def _optimizing(workspace: Workspace, running: list[RunState]) -> Html | None:
    arms = [state.run for state in running if state.run.kind == "optimize"]
    if not arms:
        return None
    session, stage = arms[0].meta.get("optimize"), arms[0].meta.get("stage")
    spent = sum(s.episodes for s in workspace.runs.values() if s.run.meta.get("optimize") == session)
    words = [f"Testing patches for {arms[0].suite}", f"{plural(spent, 'episode')} so far"]
    return _running(joined([*words, stage and f"now on the {stage} cases"]))
