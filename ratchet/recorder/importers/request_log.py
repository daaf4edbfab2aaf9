"""A log of one model call to a row, as gateways write it. The rows of a conversation become one episode."""

from collections.abc import Iterator

from msgspec.structs import replace

from ratchet.config.prices import Prices
from ratchet.recorder.calls import Call
from ratchet.recorder.conversations import Conversation, OpenConversations
from ratchet.records import Episode


class RequestLog:
    """For one file. A conversation is known by the key of its first row."""

    def __init__(self, prices: Prices) -> None:
        self._prices = prices
        self._conversations = OpenConversations(own_history=True)
        self._keys: dict[str, str] = {}  # by conversation
        self.continued: dict[str, Conversation] = {}  # by key: those with rows that `take` has yet to give

    def add(self, key: str, episode: Episode, call: Call) -> Episode | None:
        """The row's own episode, with its cost. None if it continues a conversation."""
        if call.answered and episode.cost is None:
            call.price(self._prices)
        conversation = self._conversations.add(call)
        if (first := self._keys.setdefault(conversation.id, key)) != key:
            self.continued[first] = conversation
            return None
        numbered = zip(call.reply, episode.steps[len(call.given) :], strict=False)
        reply = [replace(step, source_index=logged.source_index) for step, logged in numbered]
        return replace(
            episode, steps=(*episode.steps[: len(call.given)], *reply), meta=episode.meta | conversation.meta
        )

    def take(self) -> Iterator[tuple[str, Episode]]:
        """The conversations that have grown, each with its key."""
        while self.continued:
            key, conversation = self.continued.popitem()
            yield key, conversation.episode()


def described(whole: Episode, first_row: Episode) -> Episode:
    """A conversation, with what its first row says of it."""
    return replace(
        whole, case_id=first_row.case_id, repeat=first_row.repeat, tags=first_row.tags, meta=first_row.meta
    )
