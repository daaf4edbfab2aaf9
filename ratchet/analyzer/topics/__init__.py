"""What users ask for, grouped into topics, and how often each topic fails."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from ratchet.analyzer.scope import Scope, Selection
from ratchet.analyzer.topics.requests import UserRequest, read_requests
from ratchet.analyzer.topics.vectors import LEXICAL, stored_embeddings
from ratchet.config import Project
from ratchet.config.analysis import ENGLISH_MODEL
from ratchet.errors import RatchetError
from ratchet.grouping.clustering import SAMPLE, Group, group_texts
from ratchet.recorder.store.store import Store
from ratchet.stats.association import FALSE_DISCOVERY_RATE, CaseAttempts, Population, q_values
from ratchet.stats.rates import Interval, clustered_wilson
from ratchet.text import digest, plural, shorten

__all__ = ["Assignment", "Topic", "Topics", "find_topics"]


@dataclass(frozen=True)
class Topic:
    """Requests of one sort, and how the agent did on them."""

    id: str
    title: str  # the words that set it apart
    example: str  # its most typical request
    episodes: int
    failed: int
    passed: int
    failure_rate: float | None  # of the episodes that passed or failed
    interval: Interval | None
    significant: bool  # it fails more often than the other topics, beyond chance


@dataclass(frozen=True, slots=True)
class Assignment:
    episode: str
    case: str | None
    topic: str | None  # None if the episode has no request


@dataclass(frozen=True)
class Topics:
    """The result of `ratchet topics`. The topics with the most failures come first, then the largest."""

    topics: list[Topic]
    assignments: list[Assignment]
    method: str  # the embedding model, or "lexical"
    notes: list[str]


def find_topics(
    project: Project,
    store: Store,
    scope: Scope,
    *,
    lexical: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Topics:
    """The same episodes always give the same topics. `progress` counts distinct requests."""
    with Selection(store, scope).open() as connection:
        requests = read_requests(connection)
    members: dict[str, list[UserRequest]] = defaultdict(list)
    for request in requests:
        members[request.key].append(request)
    blank = members.pop("", [])
    notes, embed = [], None
    method = LEXICAL if lexical else project.config.analysis.topics_model
    if method == ENGLISH_MODEL and not _is_latin(members):
        method = LEXICAL
        notes.append(
            "Requests were grouped by their wording, since the default model cannot read their script. "
            "To use a multilingual model, set analysis.topics_model."
        )
    if method != LEXICAL and members:
        try:
            embed = stored_embeddings(project, method)
        except RatchetError as error:
            method = LEXICAL
            notes.append(f"Requests were grouped by their wording, which is less accurate. {error}")
    if blank:
        notes.append(f"In no topic, for lack of a request: {plural(len(blank), 'episode')}.")
    cases = {key: len({request.unit for request in alike}) for key, alike in members.items()}
    groups = group_texts(cases, embed, progress)
    grouped = [[request for key in group.texts for request in members[key]] for group in groups]
    topics = [
        _topic(group, members[group.texts[0]][0].text, inside, significant)
        for group, inside, significant in zip(groups, grouped, _fail_more(grouped), strict=True)
    ]
    topic_of = {key: topic.id for group, topic in zip(groups, topics, strict=True) for key in group.texts}
    return Topics(
        topics=sorted(topics, key=lambda topic: (-topic.failed, -topic.episodes, topic.id)),
        assignments=[Assignment(one.episode, one.case, topic_of.get(one.key)) for one in requests],
        method=method,
        notes=notes,
    )


def _is_latin(texts: Iterable[str]) -> bool:
    """Whether at least four in five of the texts are mostly in the Latin alphabet."""
    letters = [[c < "\u0250" for c in text if c.isalpha()] for text in islice(texts, SAMPLE)]
    return sum(2 * sum(latin) >= len(latin) for latin in letters) >= 0.8 * len(letters)


def _cases(requests: Sequence[UserRequest]) -> dict[int, tuple[int, int]]:
    """The failures and passes of each case that has either."""
    counts = Counter((r.unit, r.outcome) for r in requests if r.outcome in ("failed", "passed"))
    return {unit: (counts[unit, "failed"], counts[unit, "passed"]) for unit, _ in counts}


def _fail_more(grouped: Sequence[Sequence[UserRequest]]) -> list[bool]:
    """The test that patterns get, with a topic in the place of a pattern."""
    everything = _cases([request for inside in grouped for request in inside])
    if not (any(failed for failed, _ in everything.values()) and any(p for _, p in everything.values())):
        return [False] * len(grouped)
    population = Population(Counter(CaseAttempts(*counts) for counts in everything.values()))
    tests = [
        population.associate(
            Counter(CaseAttempts(*everything[unit], *own) for unit, own in _cases(inside).items())
        )
        for inside in grouped
    ]
    return [q <= FALSE_DISCOVERY_RATE for q in q_values(tests)]


def _topic(group: Group, example: str, requests: Sequence[UserRequest], significant: bool) -> Topic:
    cases = _cases(requests).values()
    failed, passed = sum(case[0] for case in cases), sum(case[1] for case in cases)
    return Topic(
        id=f"topic-{digest(group.texts[0], 8)}",
        title=group.title,
        example=shorten(example, 200),
        episodes=len(requests),
        failed=failed,
        passed=passed,
        failure_rate=failed / (failed + passed) if cases else None,
        interval=clustered_wilson([(bad, bad + good) for bad, good in cases]),
        significant=significant,
    )
