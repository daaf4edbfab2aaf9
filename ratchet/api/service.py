"""A project's agent in real use: recorded, checkpointed, and with conversations that last."""

import asyncio
import copy
import inspect
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.errors import FatalProviderError
from ratchet.llm.jsontext import decode, encode
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Record, Run, Step, StopReason, new_id
from ratchet.runtime import agent as runtime
from ratchet.runtime.decisions import Stop
from ratchet.runtime.durable.conversations import ConversationStore
from ratchet.runtime.durable.journal import Answer, EpisodeJournal
from ratchet.runtime.history import is_event
from ratchet.runtime.session import Event, Session

OnEvent = Callable[[Event], object]


class _Task(Record, frozen=True):
    """A journal's first line: all that is needed to run the episode again."""

    run: Run
    text: str
    history: list[Step]
    vars: dict[str, str]
    state: dict[str, Any]
    user: str | None
    conversation: str | None
    turns: list[str]  # the episodes that `history` is made of


class Agent:
    """The agent that a project's ratchet.yaml describes. Open it with `async with`.

    Episodes may run concurrently. They share the workspace, the tool cache and the circuit breakers.
    """

    def __init__(self, folder: Path | str = ".") -> None:
        self._project = Project.load(folder)
        self._spec = self._project.spec()
        self._runtime = runtime.Runtime(self._project, self._spec)
        self._store = Store(self._project)
        self._conversations = ConversationStore(self._project)
        self._tool_health: dict[str, Any] = {}

    async def __aenter__(self) -> Self:
        await self._runtime.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runtime.__aexit__()

    async def run(
        self,
        task: str,
        *,
        conversation: str | None = None,
        user: str | None = None,
        vars: Mapping[str, str] | None = None,
        state: dict[str, Any] | None = None,
        on_event: OnEvent | None = None,
    ) -> Episode:
        """Do one task, or take one turn of a conversation. `Episode.stop` says how it ended.

        Args:
            conversation: An id of your choosing. Earlier turns with this id and user are the history.
            user: Whose conversation and memories these are.
            vars: Values for `{{name}}` in the prompt.
            state: JSON for tools to start from, as `ToolContext.state`. It ends in `Episode.meta["state"]`.
            on_event: Called with each `Step`, and with each `Token` if `agent.stream` is on.
        """
        if not task.strip():
            raise RatchetError("The task is empty. Say what the agent should do.")
        runtime.filled_prompt(self._spec, vars)
        _check_callback(on_event)
        user, conversation = (None if name is None else str(name) for name in (user, conversation))
        values = {name: str(value) for name, value in (vars or {}).items()}
        turns = await asyncio.to_thread(self._conversations.load, user, conversation) if conversation else {}
        history = [step for steps in turns.values() for step in steps]
        run = Run(kind="run", agent_hash=self._spec.hash, planned=1)
        await asyncio.to_thread(self._store.write, runs=[run], specs=[self._spec])
        journal = EpisodeJournal(self._project.root, new_id(), new=True)
        try:
            journal.write(
                "task", _Task(run, task, history, values, state or {}, user, conversation, [*turns])
            )
            return await self._execute(journal, on_event)
        finally:
            journal.close()

    async def resume(
        self, episode: str, answer: Answer | None = None, *, on_event: OnEvent | None = None
    ) -> Episode:
        """Go on with an episode that died, lost its provider or is `awaiting_approval`.

        Args:
            answer: To the question in the episode's `output`: True, False, or the result that an
                interrupted call turned out to have.
        """
        _check_callback(on_event)
        journal = EpisodeJournal(self._project.root, episode, new=False)
        try:
            if "task" not in journal:
                journal.close(delete=True)
                raise RatchetError(f"Episode {episode} died before it began. Run the task again.")
            if journal["task"]["run"]["agent_hash"] != self._spec.hash:
                raise RatchetError(
                    f"The agent has changed since episode {episode} began. "
                    f"Restore its settings, prompt and tools to resume, or delete {journal.path}."
                )
            if answer is not None:
                journal.reply(answer)
            journal.write("resumes", journal.get("resumes", 0) + 1)
            return await self._execute(journal, on_event)
        finally:
            journal.close()

    async def _execute(self, journal: EpisodeJournal, on_event: OnEvent | None) -> Episode:
        task, saved = msgspec.convert(journal["task"], _Task), copy.deepcopy(journal.snapshot)
        ongoing = self._runtime.new_episode(journal.path.stem, saved.get("state", task.state), on_event)
        ongoing.journal, ongoing.user, ongoing.started_at = journal, task.user, task.run.created_at
        ongoing.isolated, ongoing.tool_health = False, self._tool_health
        ongoing.notes, ongoing.budget.seconds = saved.get("notes", {}), saved.get("seconds", 0.0)
        self._store.note_start(ongoing.id, task.run.id)
        session = self._runtime.begin(ongoing, task.history, task.vars)
        earlier = len(session.history)
        session.add(Step("user", task.text))
        try:
            episode = await self._runtime.finish(session)
        except RatchetError as error:
            reason: StopReason = (
                "provider_error" if isinstance(error, FatalProviderError) else "harness_error"
            )
            await self._save(
                self._runtime.record(session, Stop(reason, error=str(error))), task, session, earlier
            )
            raise
        return await self._save(episode, task, session, earlier)

    async def _save(self, episode: Episode, task: _Task, session: Session, earlier: int) -> Episode:
        """The checkpoints are deleted last, so a death at any point here can still be resumed."""
        journal = session.episode.journal
        assert journal
        broke = episode.stop in ("provider_error", "harness_error")
        resumable = episode.stop == "awaiting_approval" or (broke and bool(journal.snapshot))
        about = {"conversation": task.conversation, "user": task.user, "state": session.episode.state}
        meta = episode.meta | {
            key: value for key, value in (about | {"resumable": resumable}).items() if value
        }
        episode = replace(
            episode, run_id=task.run.id, revision=journal.get("resumes", 0), meta=decode(encode(meta))
        )
        if episode.stop == "awaiting_approval":
            journal.wait_for(episode.output or "")
        run = replace(task.run, finished_at=None if resumable else time.time())
        await asyncio.to_thread(self._store.write, episodes=[episode], runs=[run])
        if task.conversation and not (resumable or broke):
            compacted = any(is_event(step, "summary") and not step.given for step in session.added)
            steps = [s for s in session.history[0 if compacted else earlier :] if not is_event(s, "memory")]
            await asyncio.to_thread(
                self._conversations.append,
                task.user,
                task.conversation,
                episode.id,
                steps,
                replaces=task.turns if compacted else (),
            )
        journal.close(delete=not resumable)
        return episode


def _check_callback(on_event: OnEvent | None) -> None:
    if inspect.iscoroutinefunction(on_event):
        raise RatchetError("on_event is not awaited. Pass a plain function, such as a queue's put_nowait.")
