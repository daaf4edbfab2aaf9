"""Has the analyst read conversations or answer a pattern's question, and keeps what it says."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cache, partial
from itertools import islice

import msgspec
from msgspec.structs import replace

from ratchet.analyzer.audit.filing import file_findings, with_ids_of
from ratchet.analyzer.audit.notebook import AuditFinding, Filing, editing, journal_path, load_notebook
from ratchet.analyzer.audit.reader import IS_DATA, Reader
from ratchet.analyzer.scope import Scope, rows
from ratchet.asking import Asker, CapReached, Estimate
from ratchet.config.analyst import Analyst
from ratchet.errors import CannotJudge
from ratchet.llm.errors import ProviderError
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, ToolSchema, known_sum
from ratchet.splits import conversation_split, conversation_unit, shuffled
from ratchet.text import digest
from ratchet.transcript import messages

_REPLY_TOKENS = {"readings": 300, "groupings": 2000, "questions": 100}  # guesses, by the kind of request
_FOR_READING = 0.95  # of a cost cap; the rest is for grouping
_HOPELESS = 10  # unreadable replies before any that can be read

_QUESTION = f"""\
You answer one question about a logged conversation of an AI agent: {{question}}

{IS_DATA}

Reply with one JSON object and nothing else: {{{{"reason": "one sentence", "answer": true or false, "step": \
the number of the agent's first message that shows it, or null}}}}"""


def in_random_order(store: Store, scope: Scope) -> list[str]:
    """The ids of the conversations in scope. An episode that errored, or has no steps, is none."""
    where, parameters = scope.where()
    with store.read() as connection:
        select = f"SELECT id FROM episodes e WHERE outcome <> 'errored' AND steps > 0 AND {where}"
        found = [row[0] for row in rows(connection, select, parameters)]
    return shuffled(" ".join(scope.runs), found)


class Audit:
    """Reads these conversations in order, but not those that the same model has read as they now are."""

    def __init__(
        self,
        store: Store,
        analyst: Analyst,
        episode_ids: Sequence[str],
        *,
        max_cost: float | None = None,
        most: int | None = None,
    ) -> None:
        """`most` limits how many are read anew."""
        self._store, self._root, self._ids = store, store.project.root, episode_ids
        self._reader, self._max_cost, self._most = Reader(analyst), max_cost, most
        self._asker = _asker(store, analyst, "readings", max_cost and max_cost * _FOR_READING)
        self._known = load_notebook(self._root).findings
        self._new: list[AuditFinding] = []
        self._unreadable = 0
        self._read_before: set[str] = set()
        self._done: set[str] = set()  # those, and the others that were read or tried in vain
        self.analyst = analyst
        self.requests = 0
        self.cost: float | None = 0.0
        self.capped = False  # it ended early at the cost cap
        self.outage = ""  # why it ended early otherwise

    @property
    def covered(self) -> list[str]:
        """The conversations up to the first that was not reached, so a random order gives a random sample."""
        end = next((n for n, episode in enumerate(self._ids) if episode not in self._done), len(self._ids))
        return list(self._ids[:end])

    def estimate(self) -> Estimate:
        found = self._asker.estimate(self._reader.request(episode) for episode, _ in self._pending())
        found.answered += len(self._read_before)
        return found

    async def run(self, advance: Callable[[], object] = lambda: None) -> None:
        """Findings are stored even if it is cancelled. Raises if it asked, and nothing could be read."""
        asker = self._asker
        try:
            async with asker:
                await asker.each(self._pending(), self._read, advance)
        finally:
            if self._new:
                with editing(self._root) as notebook:
                    for finding in self._new:
                        notebook.add(finding)
        if asker.stopped and not self.capped:
            self.outage = asker.stopped
        if not (self._new or self._read_before):
            raise CannotJudge(f"{self.analyst.model} read no conversation. {self.why_unread}")
        left = self._max_cost and max(1e-12, self._max_cost - (asker.spent or 0.0))
        async with _asker(self._store, self.analyst, "groupings", left) as grouper:
            with editing(self._root) as notebook:
                filing, findings = notebook.filing, notebook.findings
                notebook.filing = await file_findings(filing, findings, self._ids, grouper, self.analyst)
        self.requests, self.cost = asker.requests + grouper.requests, known_sum([asker.spent, grouper.spent])

    @property
    def why_unread(self) -> str:
        if self.capped and not self._unreadable:
            return "--max-cost does not cover one. Raise it."
        if self._asker.errors:
            return str(self._asker.errors[0])
        if self._unreadable:
            return 'Its replies held no JSON object with "failed". Try a stronger model.'
        return "They were recorded without their messages' text."

    def _pending(self) -> Iterator[tuple[Episode, str]]:
        """Each conversation that has to be read, with the hash of its request."""

        called = cache(partial(_tools_called, self._store))

        def every() -> Iterator[tuple[Episode, str]]:
            for episode in self._store.episodes_in_turn(self._ids):
                asked = digest(msgspec.to_builtins(self._reader.request(episode)), 16)
                known = self._known.get(episode.id)
                if known and known.asked == asked:
                    self._read_before.add(episode.id)
                if episode.id in self._read_before or not _has_content(episode):
                    self._done.add(episode.id)
                else:
                    yield episode if episode.tools else replace(episode, tools=called(episode.run_id)), asked

        return islice(every(), self._most)

    async def _read(self, pending: tuple[Episode, str]) -> None:
        episode, asked = pending
        try:
            judgement, shortened = await self._reader.read(self._asker, episode)
        except CapReached:
            self.capped = True
            raise
        except ProviderError:
            self._done.add(episode.id)
            raise
        self._done.add(episode.id)
        if judgement is None:
            self._unreadable += 1
            if self._unreadable >= _HOPELESS and not (self._new or self._read_before):
                self._asker.stopped = "Stopped: no reply could be read."
            return
        self._new.append(
            AuditFinding(
                episode=episode.id,
                case=episode.case_id,
                unit=conversation_unit(episode),
                split=conversation_split(episode),
                model=self.analyst.model,
                asked=asked,
                failed=judgement.yes,
                confidence=judgement.confidence,
                step=judgement.step,
                message_index=judgement.message_index,
                reason=self._store.redact(judgement.reason),
                fault=self._store.redact(judgement.fault),
                rule=judgement.rule,
                shortened=shortened,
            )
        )


async def group_for_proposer(store: Store, episode_ids: Sequence[str], asker: Asker | None = None) -> None:
    """Groups the findings of the training conversations among these on their own, since a title can leak.

    A report `for_proposer` on the same episodes then has these patterns. It asks the model that found them,
    through `asker` if the caller has one open.
    """
    root = store.project.root
    if not (training := load_notebook(root).training_findings(episode_ids)):
        return
    analyst = store.project.analyst(training[-1].model)
    flagged = [finding.episode for finding in training]
    async with nullcontext(asker) if asker else _asker(store, analyst, "groupings", None) as asker:
        with editing(root) as notebook:
            apart = await file_findings(Filing(), notebook.findings, flagged, asker, analyst)
            notebook.training = with_ids_of(notebook.filing, apart, notebook.filing.patterns)


async def put_question(
    store: Store, analyst: Analyst, pattern: str, episode_ids: Sequence[str], *, max_cost: float | None = None
) -> tuple[dict[str, bool], float | None]:
    """Whether each conversation that got a readable answer shows the pattern, and what asking cost."""
    root = store.project.root
    notebook = load_notebook(root)
    asked = notebook.filing.find(pattern)
    reader = Reader(analyst, _QUESTION.format(question=asked.question), "answer")
    answers = notebook.answers.get(asked.id, {})
    new: dict[str, bool | int] = {}

    async def answer(episode: Episode) -> None:
        if judgement := (await reader.read(asker, episode))[0]:
            new[episode.id] = judgement.yes if judgement.step is None else judgement.step

    try:
        async with _asker(store, analyst, "questions", max_cost) as asker:
            await asker.each(store.episodes_in_turn([e for e in episode_ids if e not in answers]), answer)
    finally:
        with editing(root) as notebook:
            answers = notebook.answers.setdefault(notebook.filing.find(pattern).id, {})
            answers |= new
    if asker.errors and not new:
        raise CannotJudge(f"{analyst.model} answered for no conversation. {asker.errors[0]}")
    return {e: answers[e] is not False for e in episode_ids if e in answers}, asker.spent


def _asker(store: Store, analyst: Analyst, name: str, max_cost: float | None) -> Asker:
    project, concurrency = store.project, analyst.concurrency
    journal = journal_path(project.root, name)
    return Asker(
        project, journal, max_cost=max_cost, concurrency=concurrency, reply_tokens=_REPLY_TOKENS[name]
    )


def _tools_called(store: Store, run_id: str) -> tuple[ToolSchema, ...]:
    """For a log without schemas. A reader has to know what the agent could have tried."""
    select = """SELECT name, json_keys(arg_min(arguments, (ep, call))) AS arguments FROM tool_calls
        WHERE run_id = ? AND ok GROUP BY name ORDER BY count(*) DESC, name LIMIT 50"""
    return tuple(
        ToolSchema(
            row["name"], f"Seen in this log, with the arguments ({', '.join(row['arguments'] or ())})."
        )
        for row in store.query(select, [run_id])
    )


def _has_content(episode: Episode) -> bool:
    """False for a trace that was recorded without its texts, of which nothing can be said."""
    return any(message.text for message in messages(episode, prompt=False))
