"""Conversations by user and id, on disk or in Redis. Turns are appended, so two at once lose nothing."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec

from ratchet.config import Project
from ratchet.errors import CannotJudge, RatchetError
from ratchet.llm.jsontext import encode
from ratchet.records import Record, Step
from ratchet.runtime.durable.database import transaction
from ratchet.text import digest


class _Turn(Record, frozen=True):
    episode: str
    steps: Sequence[Step]
    replaces: Sequence[str]  # the episodes of the earlier turns that these steps summarise


class ConversationStore:
    """Its methods block."""

    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._url = project.config.agent.conversations.redis_url
        self._seconds = project.config.agent.conversations.ttl_hours * 3600

    def load(self, user: str | None, conversation: str) -> dict[str, Sequence[Step]]:
        """The turns in order, by episode."""
        key = _key(user, conversation)
        if self._url:
            with self._redis() as redis:
                stored = redis.lrange(key, 0, -1)
        else:
            with transaction(self._root) as database:
                database.execute("DELETE FROM turns WHERE expires <= ?", [time.time()])
                rows = database.execute("SELECT turn FROM turns WHERE conversation = ? ORDER BY rowid", [key])
                stored = [turn for (turn,) in rows]
        turns = [msgspec.json.decode(data, type=_Turn) for data in stored]
        replaced = {episode for turn in turns for episode in turn.replaces}
        # A resumed episode may have saved its turn twice.
        return {turn.episode: turn.steps for turn in turns if turn.episode not in replaced}

    def append(
        self,
        user: str | None,
        conversation: str,
        episode: str,
        steps: Sequence[Step],
        *,
        replaces: Sequence[str] = (),
    ) -> None:
        key, turn = _key(user, conversation), encode(_Turn(episode, steps, replaces))
        if self._url:
            with self._redis() as redis:
                redis.pipeline().rpush(key, turn).pexpire(key, max(1, round(self._seconds * 1000))).execute()
        else:
            with transaction(self._root) as database:
                database.execute("INSERT OR IGNORE INTO turns VALUES (?, ?, ?, 0)", [key, episode, turn])
                expires = time.time() + self._seconds
                database.execute("UPDATE turns SET expires = ? WHERE conversation = ?", [expires, key])

    @contextmanager
    def _redis(self) -> Iterator[Any]:
        setting = "agent.conversations.redis_url"
        try:
            import redis
        except ImportError:
            raise RatchetError(
                f"{setting} needs the `redis` extra: pip install 'agent-ratchet[redis]'"
            ) from None
        try:
            client = redis.Redis.from_url(os.path.expandvars(self._url or ""), socket_timeout=10)
        except ValueError:
            raise RatchetError(f"ratchet.yaml: write {setting} like redis://host:6379/0.") from None
        try:
            with client:
                yield client
        except redis.RedisError as error:
            raise CannotJudge(f"Cannot use Redis: {error} Start it, or correct {setting}.") from None


def _key(user: str | None, conversation: str) -> str:
    return f"ratchet:conversation:{digest([user, conversation], 32)}"
