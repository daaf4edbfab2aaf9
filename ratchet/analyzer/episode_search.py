"""Finds and sorts episodes, and says where in one the words of a search are."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ratchet.analyzer.browse import WHEN
from ratchet.analyzer.quality import episodes_with_issue
from ratchet.analyzer.scope import Scope, rows
from ratchet.analyzer.tools import FAILED_CALLS
from ratchet.facts.fact import as_json
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Outcome, Record

Sort = Literal["request", "outcome", "steps", "time", "tokens", "cost", "when"]

_SORTED_BY: dict[Sort, str] = {
    "request": "lower(input)",
    "outcome": "outcome",
    "steps": "steps",
    "time": "latency_ms",
    "tokens": "input_tokens::HUGEINT + output_tokens",
    "cost": "cost",
    "when": WHEN,
}
_MOST_WORDS = 20
_AROUND = 60  # characters on each side of a hit

_EPISODES, _CALLS, _STEPS = (
    f"data.{table} SEMI JOIN listed USING (ep)" for table in ("episodes", "tool_calls", "steps")
)
_ALWAYS_SEARCHED = f"""
SELECT ep, concat_ws(chr(10), id, case_id, input, output, error) AS text FROM {_EPISODES}
UNION ALL SELECT ep, reason FROM data.scores JOIN listed ON id = episode_id WHERE source <> 'scorer'"""
# The tables have the first 500 characters of a request or an error. The steps, slow to read, have the rest.
_REQUESTS_AND_ERRORS = f"""
SELECT ep, arg_min(content, step) FROM data.steps WHERE kind = 'user'
    AND ep IN (SELECT ep FROM {_EPISODES} WHERE length(input) >= 500) GROUP BY ep
UNION ALL SELECT ep, error_message FROM {_CALLS} WHERE NOT ok
UNION ALL SELECT ep, content FROM data.steps WHERE error IS NOT NULL
    AND ep IN (SELECT ep FROM {_CALLS} WHERE NOT ok AND length(error_message) >= 500)"""
_MESSAGES = f"""
SELECT ep, content FROM {_STEPS} UNION ALL SELECT ep, concat_ws(' ', name, arguments, raw) FROM {_CALLS}"""


class EpisodeSearch(Record, frozen=True):
    """Every condition that is set must hold."""

    outcome: Outcome | None = None
    case: str | None = None
    called: str | None = None  # a tool
    error_tool: str | None = None  # a call of it failed
    error: str | None = None  # with this error, as `ToolStats.error_templates` has it
    stopped: bool = False  # it ended with an error
    issue: str | None = None  # the name of a gap in the traces
    q: str = ""  # words, in any order and any case. "Quoted words" are one phrase.
    deep: bool = False  # look in every message and call, not only ids, request, answer, errors and comments
    sort: Sort | None = None  # the default is the order in which they were stored
    descending: bool = False

    @property
    def words(self) -> list[str]:
        """The longest first."""
        words = [phrase or word for phrase, word in re.findall(r'"([^"]+)"|(\S+)', self.q)]
        return sorted(words, key=len, reverse=True)[:_MOST_WORDS]

    @property
    def highlight(self) -> re.Pattern[str] | None:
        return re.compile(f"({'|'.join(map(re.escape, self.words))})", re.IGNORECASE) if self.words else None


class Hit(NamedTuple):
    step: int | None  # None if it is in no step
    excerpt: str


def find(store: Store, scope: Scope, search: EpisodeSearch, among_first: int | None = None) -> list[str]:
    """Episode ids. `among_first` searches only that many episodes, for an early answer."""
    where, parameters = scope.where()
    calls = "e.ep IN (SELECT ep FROM data.tool_calls WHERE NOT given AND name = ?"
    conditions = {
        "e.outcome = ?": search.outcome,
        "e.case_id = ?": search.case,
        "(e.error IS NOT NULL) = ?": search.stopped,
        f"{calls})": search.called,
        f"{calls} AND NOT ok)": None if search.error else search.error_tool,
        f"e.ep IN (SELECT ep FROM ({FAILED_CALLS}) WHERE [tool, template] = ?)": search.error
        and [search.error_tool, search.error],
    }
    for condition, value in conditions.items():
        if value:
            where += f" AND {condition}"
            parameters.append(value)
    if search.issue:
        where += f" AND e.ep IN ({episodes_with_issue(search.issue)})"
    key = _SORTED_BY[search.sort] if search.sort else "ep"
    direction = "DESC" if search.descending else "ASC"
    first = f"ORDER BY ep LIMIT {among_first}" if among_first else ""
    texts = f"{_ALWAYS_SEARCHED} UNION ALL {_MESSAGES if search.deep else _REQUESTS_AND_ERRORS}"
    with store.read() as connection:
        connection.execute(
            f"CREATE TEMP TABLE listed AS SELECT ep, id, {key} AS key FROM episodes e WHERE {where} {first}",
            parameters,
        )
        # The longest word is likely the rarest, so it leaves few episodes in which to look for the others.
        for some in filter(None, (search.words[:1], search.words[1:])):
            found = " AND ".join("bool_or(regexp_matches(text, regexp_escape(?), 'i'))" for _ in some)
            matching = f"SELECT ep FROM ({texts}) GROUP BY ep HAVING {found}"
            connection.execute(
                f"CREATE OR REPLACE TEMP TABLE listed AS FROM listed WHERE ep IN ({matching})", some
            )
        select = f"SELECT list(id ORDER BY key {direction} NULLS LAST, ep {direction}) FROM listed"
        return rows(connection, select)[0][0] or []


def hits(episode: Episode, search: EpisodeSearch) -> list[Hit]:
    """Each step, and each other text of the episode, that holds a word. Those with the most come first."""
    found = []
    for step, text in _texts(episode):
        if search.highlight and (matches := list(search.highlight.finditer(text))):
            start, end = max(0, matches[0].start() - _AROUND), matches[0].end() + _AROUND
            excerpt = "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
            found.append((len({match[0].lower() for match in matches}), Hit(step, excerpt)))
    return [hit for _, hit in sorted(found, key=lambda one: -one[0])]


def _texts(episode: Episode) -> Iterator[tuple[int | None, str]]:
    for index, step in enumerate(episode.steps):
        if step.kind != "system" or step.given:  # the agent's own prompt is not searched
            calls = (f"{call.name} {call.raw or as_json(call.arguments)}" for call in step.calls)
            yield index, "\n".join([step.content, *calls])
    others: Sequence[str | None] = [episode.output, episode.error, episode.id, episode.case_id]
    comments = [score.reason for score in episode.scores if score.source != "scorer"]
    yield from ((None, text) for text in (*others, *comments) if text)


def error_steps(store: Store, episode: Episode, search: EpisodeSearch) -> list[int]:
    """The steps whose calls met the error that was searched for."""
    if not search.error:
        calls = (one for one in episode.calls() if one.call.name == search.error_tool)
        return [one.step for one in calls if one.result is not None and episode.steps[one.result].error]
    select = f"""SELECT DISTINCT step FROM ({FAILED_CALLS}) WHERE tool = ? AND template = ?
        AND ep = (SELECT ep FROM data.episodes WHERE id = ?) ORDER BY step"""
    with store.read() as connection:
        return [row[0] for row in rows(connection, select, [search.error_tool, search.error, episode.id])]
