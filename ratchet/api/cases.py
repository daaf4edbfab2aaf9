"""What `ratchet cases` and the dashboard do to add cases. These need the analyzer as well as the suite."""

import time
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from ratchet.analyzer.report import Report, Scope, analyze
from ratchet.analyzer.roles import UNKNOWN, role_from_name
from ratchet.analyzer.topics import find_topics
from ratchet.api.waiting import wait
from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic import drafting, sampling
from ratchet.evalsets.traffic.case_files import Added, locked_suite
from ratchet.evalsets.traffic.conversion import CORRECTION, Converter
from ratchet.evalsets.traffic.regressions import add_regressions
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, Score
from ratchet.text import listed, plural


def add_cases(project: Project, suite_name: str | None, episodes: Sequence[Episode]) -> Added:
    """Regression cases from these episodes."""
    with locked_suite(project, suite_name) as suite:
        converter = _converter(suite, sorted({episode.run_id for episode in episodes}), episodes)
        return wait(add_regressions(suite, episodes, converter))


def add_episodes(project: Project, suite_name: str | None, ids: Sequence[str], expected: str | None) -> Added:
    """`expected` is the right answer, as a reviewer's correction would give it."""
    episodes = list(map(Store(project).episode, ids))
    if expected:
        correction = Score(CORRECTION, reason=expected, source="feedback", at=time.time())
        episodes = [replace(one, scores=(*one.scores, correction)) for one in episodes]
    return add_cases(project, suite_name, episodes)


def add_failures(project: Project, suite_name: str | None, run: str | None, pattern: str | None) -> Added:
    episodes = failures_of(project, Store(project).run(run), pattern)
    result = add_cases(project, suite_name, episodes)
    if not episodes:
        result.notes.append(
            "The run has no failed episode. Label or `rescore` some, or use `ratchet cases sample`."
        )
    return result


def failures_of(project: Project, run: Run, pattern: str | None) -> list[Episode]:
    store = Store(project)
    if not pattern:
        return [episode for episode in store.run_episodes(run.id) if episode.outcome == "failed"]
    report = _report(project, [run.id])
    if not (found := report.pattern(pattern)):
        known = listed([one.id for one in report.patterns])
        raise RatchetError(f"This run has no pattern {pattern!r}. Its patterns: {known or 'none'}.")
    return store.episodes(report.faulty(found.id))


def sample_cases(project: Project, suite_name: str | None, run_name: str | None, count: int) -> Added:
    store = Store(project)
    run = store.run(run_name)
    with locked_suite(project, suite_name) as suite:
        found = find_topics(project, store, Scope(runs=[run.id]))
        topics: dict[str | None, list[str]] = defaultdict(list)
        for assignment in found.assignments:
            topics[assignment.topic].append(assignment.episode)
        blank = topics.pop(None, [])
        some = store.episodes([ids[0] for ids in topics.values()])
        result = sampling.sample(suite, topics, count, store.episodes, _converter(suite, [run.id], some))
    result.skipped |= dict.fromkeys(blank, "it has no user message")
    result.notes += found.notes
    if result.added:
        result.notes.append(
            f"They stand for the {plural(len(found.assignments), 'episode')} of {run.title}: "
            f"{plural(len(topics), 'topic')} in proportion, each request at most once, however it went."
        )
    if len(result.added) < count:
        result.notes.append(f"The run has no more distinct requests, so there are fewer than {count:,}.")
    return result


def draft_cases(
    project: Project, suite_name: str | None, run_name: str | None, about: str, count: int, model: str | None
) -> Added:
    """`about` is the id of a pattern, or the id or title of a topic."""
    store = Store(project)
    run = store.run(run_name)
    with locked_suite(project, suite_name) as suite:
        named = model or suite.config.judge_model
        writer = ServedModel(model=named) if named else project.analyst()
        found = (suite.case_of(episode) for episode in store.episodes(_episodes_of(project, run, about)))
        usable = {
            case.id: case
            for case in found
            if case
            and case.split == "train"
            and isinstance(case.input, str)
            and drafting.TAG not in case.tags
        }
        if not usable:
            raise RatchetError(
                f"The suite has no training case of {about!r} to start from. "
                "Add some with `ratchet cases add` or `ratchet cases sample`."
            )
        result = wait(drafting.draft(suite, list(usable.values()), count, writer))
    if result.added:
        result.notes.append(
            "These are model-written, and not in the suite yet. "
            "Correct or delete lines in that file, then run `ratchet cases add --drafts`."
        )
    return result


def keep_drafts(project: Project, suite_name: str | None) -> Added:
    with locked_suite(project, suite_name) as suite:
        return drafting.keep_drafts(suite)


def _episodes_of(project: Project, run: Run, about: str) -> list[str]:
    report = _report(project, [run.id])
    if about in (patterns := [pattern.id for pattern in report.patterns]):
        return report.faulty(about)
    found = find_topics(project, Store(project), Scope(runs=[run.id]))
    if not (topic := next((topic for topic in found.topics if about in (topic.id, topic.title)), None)):
        raise RatchetError(
            f"This run has no pattern or topic {about!r}. Its patterns: {listed(patterns) or 'none'}. "
            f"Its topics: {listed([repr(topic.title) for topic in found.topics]) or 'none'}."
        )
    return [one.episode for one in found.assignments if one.topic == topic.id]


def _report(project: Project, runs: Sequence[str]) -> Report:
    return analyze(Store(project), Scope(runs=runs), project.config)


def _converter(suite: Suite, runs: Sequence[str], episodes: Sequence[Episode]) -> Converter:
    """It knows which tools only read: those that the runs used, and others that the episodes offered."""
    project = suite.project
    offered = [tool for episode in episodes for tool in episode.tools]
    names = {tool.name for tool in offered} | {made.call.name for one in episodes for made in one.calls()}
    mutates = {name: role.mutates for name in names if (role := role_from_name(name))}
    mutates |= {tool.name: tool.mutates for tool in offered if tool.mutates is not None}
    if Store(project).exists() and any(runs):
        mutates |= {
            name: role.mutates for name, role in _report(project, runs).roles.items() if role != UNKNOWN
        }
    mutates |= project.config.analysis.mutates
    return Converter(suite, [name for name, changes in mutates.items() if not changes])
