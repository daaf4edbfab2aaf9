"""Lists of episodes. Whatever figure counts some episodes, a `Wanted` names the same ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, get_args

from ratchet.analyzer import browse, episode_search
from ratchet.analyzer.browse import EpisodeRow, case_attempts, episode_rows, totals
from ratchet.analyzer.episode_search import EpisodeSearch, Hit, Sort, hits
from ratchet.analyzer.patterns import Failure
from ratchet.analyzer.review import PICKED_ONLY, suspects
from ratchet.api import audited, groups, judges
from ratchet.api.workspace import Selected, Workspace
from ratchet.errors import RatchetError
from ratchet.evalsets.judges.labels import score_of
from ratchet.evalsets.judges.reviewing import disputed
from ratchet.evalsets.judges.sample import sample_progress
from ratchet.records import Episode, Outcome
from ratchet.reporting.judges import CELLS
from ratchet.text import shorten

__all__ = [
    "CHOICES",
    "UNEXPLAINED",
    "EpisodeRow",
    "Hit",
    "Listing",
    "Queue",
    "Wanted",
    "case_attempts",
    "episode_rows",
    "hits",
    "totals",
]

UNEXPLAINED = "unexplained"  # stands in for a pattern's id
READ, FLAGGED, UNFILED = "read", "flagged", "unfiled"  # parts of an audit's sample, besides its patterns
_MOST_REASONS = 200  # episodes
_EARLY = 5000  # episodes that a slow search looks in first

Queue = Literal["random", "counted", "likeliest", "failed", "disputed", "flaky", "all"]
CHOICES: dict[str, tuple[str, ...]] = {
    "queue": get_args(Queue),
    "outcome": get_args(Outcome),
    "sort": get_args(Sort),
    "cell": tuple(CELLS),
}


class Wanted(EpisodeSearch, frozen=True):
    """A search, within at most one group of episodes."""

    queue: Queue | None = None
    pattern: str | None = None
    cause: bool = False  # only the failures that the pattern is the main cause of
    audit: str | None = None  # a part of the run's audited sample, or the id of a pattern in it
    topic: str | None = None
    expected: str | None = None  # a classifier's label
    answer: str | None = None  # what it gave instead
    scorer: str | None = None
    cell: str | None = None  # of the scorer's verdicts against the labels

    @property
    def search(self) -> EpisodeSearch:
        return EpisodeSearch(*(getattr(self, name) for name in EpisodeSearch.__struct_fields__))


@dataclass(frozen=True)
class Listing:
    ids: Sequence[str]
    group: str = ""  # its name, with `backticks` around code
    marks: Mapping[str, Failure] = field(default_factory=dict)  # where the group's fault is, by id


def list_episodes(
    selected: Selected, wanted: Wanted, meanwhile: Callable[[Listing], None] | None = None
) -> Listing:
    """Reading every message of a large run takes a while, so `meanwhile` gets what its start holds."""
    workspace, narrowing = selected.workspace, wanted.search
    group = _group(selected, wanted)
    if group and narrowing == EpisodeSearch():
        return group

    def within(found: list[str]) -> Listing:
        if group is None:
            return Listing(found)
        order, members = (found, set(group.ids)) if wanted.sort else (group.ids, set(found))
        return Listing([name for name in order if name in members], group.group, group.marks)

    def find(*arguments: object) -> list[str]:
        size = sum(workspace.runs[run].episodes for run in selected.scope.runs)
        if meanwhile and wanted.q and wanted.deep and size > 2 * _EARLY:
            meanwhile(within(episode_search.find(workspace.store, selected.scope, narrowing, _EARLY)))
        return episode_search.find(workspace.store, selected.scope, narrowing)

    comments = sum(state.comments for state in workspace.runs.values())
    return within(selected.keep("episodes", (narrowing, wanted.q and comments), find))


def _group(selected: Selected, wanted: Wanted) -> Listing | None:
    if wanted.pattern:
        compute = partial(_of_pattern, selected, wanted.pattern, wanted.cause)
        return selected.keep("episodes", (wanted.pattern, wanted.cause), lambda *_: compute())
    if wanted.audit:
        return _of_audit(selected, wanted.audit)
    if wanted.topic:
        return _of_topic(selected, wanted.topic)
    if wanted.expected:
        return _of_label(selected, wanted.expected, wanted.answer)
    if wanted.scorer and wanted.cell:
        found = judges.run_agreement(selected.workspace, _one_run(selected), wanted.scorer)
        about = f"`{shorten(wanted.scorer, 40)}` {CELLS[wanted.cell]}"
        return Listing(found.by_cell[wanted.cell] if found else [], about)
    return _of_queue(selected, wanted.queue) if wanted.queue else None


def _of_pattern(selected: Selected, pattern_id: str, cause: bool) -> Listing:
    report = selected.report
    if pattern_id == UNEXPLAINED:
        title, found = "Unexplained failures", report.unexplained
    elif pattern := next((one for one in report.patterns if one.id == pattern_id), None):
        title, found = pattern.title, report.episodes_with(pattern_id)
        found = found[: pattern.primary] if cause else found
    else:
        raise RatchetError("None of these episodes fails with that pattern.")
    marks = {one.episode: one for one in found}
    return Listing(list(marks), title, marks)


def _of_audit(selected: Selected, which: str) -> Listing:
    """In the sample's random order, so that checking the first few says how good the rest are."""
    found = audited.findings_of(selected.workspace, _one_run(selected))
    if found is None:
        raise RatchetError("This run has had no audit.")
    read = found.findings
    parts = {
        READ: ("Read by the audit", read),
        FLAGGED: ("Model-labelled as failed", [one for one in read if one.failed]),
        UNFILED: ("Model-labelled, in no pattern", [one for one in read if one.failed and not one.pattern]),
    }
    for pattern in (*found.patterns, *found.not_faults):
        parts[pattern.id] = (
            f"Model-labelled: {pattern.title}",
            [one for one in read if one.pattern == pattern.id],
        )
    title, members = parts.get(which, ("A pattern that is not in the audit's sample", []))
    in_scope = set(list_episodes(selected, Wanted()).ids)
    marks = {
        one.episode: Failure(one.episode, one.case, one.pattern, one.step, one.message_index, one.reason)
        for one in members
        if one.episode in in_scope
    }
    return Listing(list(marks), title, marks)


def _of_topic(selected: Selected, topic_id: str) -> Listing:
    found = groups.by_topic(selected)
    for topic in found.topics:
        if topic.id == topic_id:
            ids = [one.episode for one in found.assignments if one.topic == topic_id]
            return Listing(ids, f"Topic: {topic.title}")
    raise RatchetError("These episodes have no such topic. Topics change as a run grows: choose it again.")


def _of_label(selected: Selected, label: str, answer: str | None) -> Listing:
    found = next((one for one in groups.by_label(selected) if one.label == label), None)
    about = f"Expected `{shorten(label, 60)}`" + (f", answered `{shorten(answer, 60)}`" if answer else "")
    if found is None:
        return Listing([], about)
    return Listing(found.instead.get(answer, []) if answer else found.episodes, about)


def _of_queue(selected: Selected, queue: Queue) -> Listing:
    store = selected.workspace.store

    def among(wanted: Wanted, ids: set[str] | None = None) -> list[str]:
        return [name for name in list_episodes(selected, wanted).ids if ids is None or name in ids]

    match queue:
        case "random" | "counted":  # of the whole run, whatever the filters
            progress = sample_progress(store, _one_run(selected))
            sample = progress.sample[: progress.labels if queue == "counted" else None] if progress else []
            return Listing(sample, "Random sample")
        case "likeliest":
            return selected.keep("episodes", queue, lambda *_: _likeliest(selected))
        case "failed":
            return Listing(among(Wanted(outcome="failed")), "Failures")
        case "disputed":
            ids = disputed(store)
            return Listing(among(Wanted(), ids) if ids else [], "Reviewers disagree")
        case "flaky":
            ids = selected.keep("flaky", None, browse.flaky_attempts)
            return Listing(among(Wanted(), ids), "Cases that both passed and failed")
        case "all":
            return Listing(among(Wanted()), "Every episode")


def _likeliest(selected: Selected) -> Listing:
    report = selected.report
    reviewed = [row["episode_id"] for row in selected.workspace.store.query(PICKED_ONLY)]
    marks = {
        one.episode: Failure(one.episode, one.case, one.patterns[0], one.step, None, None)
        for one in suspects(report.diagnosis.marks, report.patterns, reviewed)
    }
    return Listing(list(marks), "Likeliest failures", marks)


def _one_run(selected: Selected) -> str:
    if selected.state is None:
        raise RatchetError(
            "A random sample is of one run, as are an audit and a judge's agreement. Choose a run."
        )
    return selected.state.run.id


def disagreements(workspace: Workspace, found: judges.Agreement) -> Listing:
    """Each with the scorer's reason and the label's."""

    def reasons(episode: Episode) -> Failure:
        given = {"It said": score_of(episode, found.scorer), "The label says": episode.label()}
        detail = " ".join(
            f"{who}: {shorten(one.reason, 80)}" for who, one in given.items() if one and one.reason
        )
        return Failure(episode.id, episode.case_id, None, None, None, detail)

    marks = {one.id: reasons(one) for one in workspace.store.episodes(found.disagreements[:_MOST_REASONS])}
    return Listing(found.disagreements, marks=marks)


def error_steps(workspace: Workspace, episode: Episode, wanted: Wanted) -> list[int]:
    return episode_search.error_steps(workspace.store, episode, wanted) if wanted.error_tool else []


def passing_attempt(workspace: Workspace, episode: Episode) -> Episode | None:
    """Another attempt at the same case, to set beside one that did not pass."""
    found = episode.outcome != "passed" and browse.passing_attempt(workspace.store, episode)
    return workspace.store.episode(found) if found else None
