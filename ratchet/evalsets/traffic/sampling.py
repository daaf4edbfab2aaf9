"""Draws cases from traffic, with each topic in proportion. How an episode ended plays no part."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

from msgspec.structs import replace

from ratchet.cases import Case
from ratchet.evalsets.duplicates import near_duplicates
from ratchet.evalsets.recorded_path import path_of
from ratchet.evalsets.suite import Suite
from ratchet.evalsets.traffic.case_files import Added, every_case
from ratchet.evalsets.traffic.conversion import Converter
from ratchet.keys import BLANK
from ratchet.personal import disguise
from ratchet.records import Episode, Split
from ratchet.splits import split_of
from ratchet.text import digest

_PREFIX = "traffic-"

Fetch = Callable[[Sequence[str]], Iterable[Episode]]


def origin_of(episode: Episode) -> str:
    """What a sampled case's id remembers of its episode. Attempts at one task share it."""
    return digest(episode.case_id or episode.id, 8)


def origins(cases: Iterable[Case]) -> dict[str, Split]:
    """The origin of each sampled case, with its split."""
    return {case.id.split("-")[1]: case.split for case in cases if case.id.startswith(_PREFIX)}


def sample(
    suite: Suite, topics: Mapping[str | None, Sequence[str]], count: int, fetch: Fetch, converter: Converter
) -> Added:
    """Adds up to `count` cases. `topics` holds episode ids, which are drawn in the order of their hashes."""
    result, draw = Added(suite.config.sampled), _Draw(suite, converter)
    sizes = {topic: len(ids) for topic, ids in topics.items()}
    waiting = {topic: sorted(ids, key=digest) for topic, ids in topics.items()}
    kept: dict[str | None, list[Case]] = {topic: [] for topic in topics}
    while True:
        quotas = _quotas(count, sizes, {topic: len(kept[topic]) + len(waiting[topic]) for topic in topics})
        batch: dict[str, str | None] = {}
        for topic, ids in waiting.items():
            if (missing := quotas[topic] - len(kept[topic])) > 0:
                wasted = sizes[topic] - len(ids) - len(kept[topic])  # a repetitive topic is read ever faster
                batch |= dict.fromkeys(ids[: missing + wasted // 2], topic)
                del ids[: missing + wasted // 2]
        if not batch:
            break
        for episode_id, made in draw.cases_from(list(fetch(list(batch)))).items():
            if isinstance(made, str):
                result.skipped[episode_id] = made
            else:
                kept[batch[episode_id]].append(made)
    drawn = [case for topic, cases in kept.items() for case in cases[: quotas[topic]]]
    result.save(suite, drawn)
    if longer := sum(bool(case.turns) for case in drawn):
        result.notes.append(
            f"In {longer:,} of them the user speaks again, in answer to the logged agent. "
            "A conversation that leaves that recorded path ends there, and is counted and not scored."
        )
    return result


def _quotas(
    count: int, sizes: Mapping[str | None, int], most: Mapping[str | None, int]
) -> Counter[str | None]:
    """Shares of `count` in proportion to `sizes` (Sainte-Laguë). What a topic cannot fill goes to others."""
    seats = [
        [((seat + 0.5) / size, order, topic) for seat in range(min(count, most[topic]))]
        for order, (topic, size) in enumerate(sizes.items())
    ]
    return Counter(topic for _, _, topic in islice(heapq.merge(*seats), count))


class _Draw:
    """Remembers what the project's cases and those drawn so far ask."""

    def __init__(self, suite: Suite, converter: Converter) -> None:
        self._suite, self._converter = suite, converter
        every = every_case(suite)
        self._asked = [_words_only(case, "known") for case in every]
        self._splits = origins(every) | {case.group: case.split for case in every if case.group}
        self._origins: set[str] = set()

    def cases_from(self, episodes: Sequence[Episode]) -> dict[str, Case | str]:
        """For each episode, its case or the reason that it gives none."""
        made = {episode.id: self._case(episode) for episode in episodes}
        new = [_words_only(case, key) for key, case in made.items() if isinstance(case, Case)]
        everything = [*self._asked, *new]
        alike = {case.request: same[0].request for same in near_duplicates(everything) for case in same}
        taken = {alike.get(case.request, case.request): case.id for case in reversed(self._asked)}
        for case in new:
            first = taken.setdefault(alike.get(case.request, case.request), case.id)
            if first == case.id:
                self._asked.append(case)
            else:
                other = "an existing case" if first == "known" else "another episode that was drawn"
                made[case.id] = f"it asks what {other} asks"
        return made

    def _case(self, episode: Episode) -> Case | str:
        if (case := self._converter.case_from(episode)) is None:
            return "it has no user message"
        if BLANK in case.text:
            return "part of its request was redacted"
        if (origin := origin_of(episode)) in self._origins:
            return "another attempt at the same task was drawn"
        self._origins.add(origin)
        usual = split_of(case.group or case.request, self._suite.config.splits)
        split = self._splits.get(episode.group or origin) or self._splits.get(case.group or origin, usual)
        path = path_of(episode, self._converter.read_only)
        return replace(case, id=f"{_PREFIX}{origin}-{case.likeness[:4]}", split=split, recorded_path=path)


def _words_only(case: Case, name: str) -> Case:
    """What the user says, without what was expected or what the tools answered."""
    text, turns = disguise((case.text, case.turns))
    return Case(name, text, turns=turns, user=case.user)
