"""A strip that follows the work in progress, and tells an open page when it is out of date."""

from collections.abc import Hashable
from typing import NamedTuple

from ratchet.api.audited import AuditJob
from ratchet.api.changes import results_version
from ratchet.api.workspace import RunState, Workspace
from ratchet.dashboard import url
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.visit import Follows, Site
from ratchet.errors import RatchetError
from ratchet.reporting.markup import Content, Html, joined, link, muted, notice, tag
from ratchet.text import plural

POLL_SECONDS = 3


class Drawing(NamedTuple):
    """A page that was drawn, and how things stood then."""

    turn: str
    follows: Follows = None
    version: Hashable = None


def runs_version(workspace: Workspace) -> Hashable:
    """Changes when the first episode arrives, and when a run ends or is killed."""
    stored = [state for state in workspace.runs.values() if state.episodes]
    over = {(s.run.id, s.unfinished) for s in stored if not s.unfinished or (s.whole and not s.running)}
    return bool(stored), frozenset(over)


def news_version(site: Site, workspace: Workspace) -> Hashable:
    """Changes when a change is tested or decided on, an audit ends, or a watch has looked."""
    auditing = frozenset(run for run, job in site.audits.by_run.items() if job.running)
    return auditing, results_version(workspace.project)


def strip(site: Site, drawing: Drawing) -> Html:
    try:
        fresh = Workspace(site.root, site.memo)
        written = fresh.written()
        workspace = site.memo.keep("progress", None, (written,), lambda: fresh)
        running = [state for state in workspace.runs.values() if state.running]
        versions = {"writes": written, "results": (news_version(site, workspace), runs_version(workspace))}
    except (RatchetError, OSError) as error:
        return tag(".r.strip", notice("warn", str(error)))
    return tag(
        ".r.strip",
        _optimizing(workspace, running),
        (_auditing(workspace, job) for job in site.audits.by_run.values() if job.running),
        (_evaluating(workspace, state) for state in running[:3] if state.whole),
        data_of=drawing.turn,
        data_changed=drawing.follows and versions[drawing.follows] != drawing.version and "yes",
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


def _auditing(workspace: Workspace, job: AuditJob) -> Html:
    run_id, total = job.quote.run_id, job.quote.estimate.requests
    doing = f"read {job.replies:,} of {total:,}" if job.replies < total else "grouping the findings"
    return _running(
        tag("span", "Auditing ", link(url.to("audit", run=run_id), workspace.run_name(run_id)), f": {doing}"),
        share_bar(min(job.replies, total), total, "info"),
    )


def _optimizing(workspace: Workspace, running: list[RunState]) -> Html | None:
    arms = [state.run for state in running if state.run.kind == "optimize"]
    if not arms:
        return None
    session, stage = arms[0].meta.get("optimize"), arms[0].meta.get("stage")
    spent = sum(s.episodes for s in workspace.runs.values() if s.run.meta.get("optimize") == session)
    words = [f"Testing patches for {arms[0].suite}", f"{plural(spent, 'episode')} so far"]
    return _running(joined([*words, stage and f"now on the {stage} cases"]))
