"""Which episodes a page is about: the address's run, suite, tag, tool and dates."""

import shlex

from ratchet.api.workspace import RunState, Selected, Workspace
from ratchet.dashboard import controls, url
from ratchet.reporting.amounts import moment
from ratchet.reporting.markup import Content, Html, link, notice, tag, ticked
from ratchet.text import plural

_STAGES = {
    "validation": "The best patch was picked by these scores, so they run high and measure no gain.",
    "holdout": "These cases are held out: a fix written from reading them weakens the next test.",
}
_OF_A_RUN = ("base", "pattern", "topic", "audit")


def run_options(workspace: Workspace) -> dict[str, str]:
    """Labels by id. Whole runs come first."""
    labels: dict[str, str] = {}
    for state in sorted(workspace.runs.values(), key=lambda state: not state.whole):
        run = state.run
        name = "part of a test: " * (run.kind == "optimize") + workspace.run_name(run.id)
        label = f"{name} · {plural(state.episodes, 'episode')} · {moment(run.created_at, '%b %d %H:%M')}"
        labels[label if label not in labels else f"{label} · {run.id}"] = run.id
    return {run_id: label for label, run_id in labels.items()}


def one_run(workspace: Workspace) -> RunState:
    """For a page that cannot be about several."""
    return workspace.run(None if url.get("run") == url.EVERY_RUN else url.get("run"))


def run_argument(workspace: Workspace) -> str:
    """The page's run, as a command would name it."""
    if not workspace.runs:
        return "RUN"
    run = one_run(workspace).run
    return shlex.quote(run.name if run.name and workspace.run(run.name).run.id == run.id else run.id)


def selection(workspace: Workspace) -> Selected:
    reference, suite = url.get("run"), url.get("suite")
    state = None if reference == url.EVERY_RUN or (suite and not reference) else workspace.run(reference)
    return workspace.select(state, suite, url.get("tag"), url.get("tool"), url.day("since"), url.day("until"))


def is_filtered() -> bool:
    return any(map(url.get, url.FILTERS[1:]))


def filter_bar(workspace: Workspace, *, follow_latest: bool = False) -> tuple[Selected, Content]:
    """An address with no run gains the latest one's id, unless the page is to `follow_latest`."""
    selected = selection(workspace)
    state, facets = selected.state, selected.facets
    suites = sorted({s.run.suite for s in workspace.runs.values() if s.run.suite})
    run = state.run.id if state else url.EVERY_RUN
    (url.assume if follow_latest else url.pin)(run=run if state else None)
    runs = {url.EVERY_RUN: "All runs"} | run_options(workspace)
    others = controls.row(
        (
            controls.select(label, parameter, {name: name for name in names}, resets=resets)
            for label, parameter, names, resets in (
                ("Suite", "suite", suites, ("run", *_OF_A_RUN)),
                ("Tag", "tag", facets.tags, ("topic",)),
                ("Called the tool", "tool", facets.tools, ("topic",)),
            )
            if names or url.get(parameter)
        ),
        controls.parameter("From (UTC)", "since", "date"),
        controls.parameter("To (UTC)", "until", "date"),
        is_filtered() and tag("a.button", "Clear the filters", href=_unfiltered()),
    )
    bar = controls.row(
        controls.select("Run", "run", runs, run, resets=("suite", *_OF_A_RUN)),
        tag("details.filters", tag("summary.button", "Filter"), others, open=is_filtered()),
    )
    if state is None:
        return selected, bar
    later = not follow_latest and _later_run(workspace, state)
    return selected, (bar, experiment_note(state), _stopped_note(state), later)


def _later_run(workspace: Workspace, state: RunState) -> Html | None:
    repeats = (s.run for s in workspace.runs.values() if s.episodes and s.repeats(state))
    latest = max(repeats, key=lambda run: run.created_at, default=state.run)
    if latest.created_at <= state.run.created_at:
        return None
    address = url.here(run=latest.id, base=None, page=None)
    return tag(".muted.small", "There is a later run: ", link(address, workspace.run_name(latest.id)))


def experiment_note(state: RunState | None) -> Html | None:
    """Why a run's figures should not be taken for the agent's."""
    if state is None or state.run.kind != "optimize":
        return None
    return notice(
        "warn",
        "This run is one side of a patch's test, on part of the suite. ",
        _STAGES.get(state.run.meta.get("stage", ""), ""),
        (" The patch's gain is under ", link(url.filtered("changes"), "Changes"), "."),
    )


def _stopped_note(state: RunState) -> Html | None:
    if state.running or not (state.unfinished and state.whole):
        return None
    run = state.run
    done = f"{state.episodes:,} of {run.planned:,}" if run.planned else f"{state.episodes:,}"
    advice = f"To finish it: `ratchet eval --resume {run.id}`"
    return notice("warn", ticked(f"This run stopped after {done} episodes. {advice}"))


def _unfiltered() -> str:
    return url.here(**dict.fromkeys((*url.FILTERS[1:], "page")))


def nothing_matches() -> Html:
    if is_filtered():
        return notice("plain", "No episode matches these filters. ", link(_unfiltered(), "Clear them"), ".")
    return notice("plain", "This run has no episodes yet.")
