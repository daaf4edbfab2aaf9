"""Tells which conversation a model call belongs to, where many users' calls arrive mixed.

Two people's words in one episode would be a leak. So a call joins an earlier one only if

- both name the same session, or
- its request holds all that the earlier one did, with its reply, and nothing else has followed that, or
- it holds something that only that conversation was given: an id, or a reply that nobody else got.

Any other call begins an episode, whose earlier turns are marked as given.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.metadata import EpisodeMeta
from ratchet.recorder.assembler import Assembler, Entry, changes_job
from ratchet.recorder.calls import Call, Sender
from ratchet.recorder.fingerprints import HashedRequest, fingerprint, marks_of_reply, server_ids
from ratchet.recorder.store.spool import encode
from ratchet.records import Episode, new_id

MAX_OPEN = 5_000  # conversations; past this or MAX_BYTES, the longest idle are forgotten
MAX_BYTES = 64 << 20
MAX_CALLS = 500  # in one episode; a longer conversation goes on in another
MAX_HEARD = 100_000  # replies whose fingerprints are remembered

_RETRY_SECONDS = 600
_QUICK_RETRY_SECONDS = 10  # for a short request that names no user
_LOOK_ALIKES = 20  # how many calls with the same history are compared with a new one
_DISTINCTIVE = 80  # characters that two users are unlikely to share by chance
_GREETING = 16  # characters of a first message that anyone may have sent


@dataclass(slots=True, eq=False)
class _Node:
    """What later calls can know a call by."""

    conversation_id: str  # a reference would make a cycle, which outlives a forgotten conversation
    number: int
    entry: Entry
    request: int  # a hash of it
    notes: frozenset[int]
    fingerprint: str = ""
    attempts: int = 1
    keys: list[Hashable] = field(default_factory=list)
    keys_once: list[Hashable] = field(default_factory=list)  # good only for the first call that follows it


@dataclass(slots=True, eq=False)
class Conversation:
    """The calls that make up one episode."""

    sender: Sender
    assembler: Assembler
    id: str = field(default_factory=new_id)
    nodes: list[_Node] = field(default_factory=list)
    by_reply: dict[int, _Node] = field(default_factory=dict)  # the latest with each mark
    spoken: _Node | None = None  # the latest call that brought new words from the user
    size: int = 0

    @property
    def meta(self) -> EpisodeMeta:
        meta: EpisodeMeta = {}
        if self.sender.user:
            meta["user"] = self.sender.user
        if self.sender.session:
            meta["conversation"] = self.sender.session
        return meta

    def episode(self, run_id: str = "") -> Episode:
        episode = self.assembler.episode()
        return replace(episode, id=self.id, run_id=run_id, revision=len(self.nodes), meta=self.meta)


class _Place(NamedTuple):
    parent: _Node
    known: int  # how many of the call's given steps the conversation already has


class OpenConversations:
    """The conversations that may still go on, in bounded memory."""

    def __init__(self, *, own_history: bool = False) -> None:
        self.trusts_replies = True  # false if earlier calls got replies that `hear` was not told of
        self._own_history = own_history
        self._open: OrderedDict[str, Conversation] = OrderedDict()  # the longest idle first
        self._nodes: dict[Hashable, dict[_Node, None]] = {}  # by what a later call would know them by
        self._heard: OrderedDict[int, int] = OrderedDict()  # how often each user got each reply
        self._size = 0

    def hear(self, replies: Iterable[tuple[str | None, str]]) -> None:
        """Note replies, each as its user and its fingerprint. One that comes twice identifies nobody."""
        for key in map(hash, replies):
            self._heard[key] = self._heard.pop(key, 0) + 1
            if len(self._heard) > MAX_HEARD:
                self._heard.popitem(last=False)

    def add(self, call: Call) -> Conversation:
        """The conversation that the call begins or continues."""
        hashed = HashedRequest(call)
        retry = self._retry(call, hashed)
        place = retry or self._in_session(call, hashed) or self._by_history(call, hashed)
        conversation = self._open[place.parent.conversation_id] if place else None
        if not conversation or len(conversation.nodes) >= MAX_CALLS or conversation.size > MAX_BYTES / 8:
            place, conversation = None, Conversation(call.sender, Assembler(own_history=self._own_history))
        if place:
            self._unindex(place.parent, place.parent.keys_once)
        entry = conversation.assembler.add(call, place and place.parent.entry, place.known if place else 0)
        node = _Node(conversation.id, len(conversation.nodes), entry, hashed.request, hashed.notes)
        node.attempts += retry.parent.attempts if retry else 0
        conversation.nodes.append(node)
        is_new = not conversation.spoken or conversation.spoken.request != node.request
        if is_new and not entry.is_aside and any(step.kind == "user" for step in entry.asked):
            conversation.spoken = node
        self._index(conversation, node, call)
        self._grow(conversation, _size(entry))
        return conversation

    def _retry(self, call: Call, hashed: HashedRequest) -> _Place | None:
        """The same request, which has just failed. In an outage, many users' first requests look the same."""
        sender, key = call.sender, ("failed", hashed.request)
        if sender.attempt and (node := self._latest((*key, sender.attempt))):
            return _Place(node, len(call.given))
        if sender.user or sender.session or sender.previous_id or hashed.length >= _DISTINCTIVE:
            node, seconds = self._latest(key), _RETRY_SECONDS
        else:
            node, seconds = self._only(key) if call.answered else None, _QUICK_RETRY_SECONDS
        if node and (call.reply[-1].started_at or 0) - (node.entry.reply[-1].started_at or 0) < seconds:
            return _Place(node, len(call.given))
        return None

    def _in_session(self, call: Call, hashed: HashedRequest) -> _Place | None:
        first = self._latest(("session", call.sender.user, call.sender.session))
        if first is None:
            return None
        conversation = self._open[first.conversation_id]
        if place := self._last_reply(conversation, hashed):
            return place
        last = conversation.assembler.last
        return _Place(next(n for n in reversed(conversation.nodes) if n.entry is last), call.history_length)

    def _by_history(self, call: Call, hashed: HashedRequest) -> _Place | None:
        if call.sender.previous_id:
            node = self._only(("id", call.sender.previous_id))
            place = node and _Place(node, 0)
        else:
            found = (self._holding(call, hashed, turn) for turn in reversed(hashed.turns))
            place = next(filter(None, found), None)
        return place if place and self._may_follow(place, call, hashed) else None

    def _holding(self, call: Call, hashed: HashedRequest, turn: int) -> _Place | None:
        """The call's place, if the given step at `turn` shows which conversation it is of."""
        ids = (self._only(("id", one)) for one in server_ids(call.given[turn]))
        proven = next((node for node in ids if node and self._is_unique(node, call)), None)
        if not proven:
            for request in hashed.requests_before(turn):
                alike = self._nodes.get(("exact", request, hashed.marks[turn]), {})
                for node in islice(reversed(alike), _LOOK_ALIKES):
                    if node.notes <= hashed.notes:
                        return _Place(node, turn + 1)
                if refused := self._only(("bad call", request)):  # the client wrote that turn itself
                    return _Place(refused, turn)
            proven = self._by_reply(call, hashed, turn)
        if not proven:
            return None
        later = self._last_reply(self._open[proven.conversation_id], hashed)
        return later if later and later.known > turn + 1 else _Place(proven, turn + 1)

    def _by_reply(self, call: Call, hashed: HashedRequest, turn: int) -> _Node | None:
        """For a client that trims its history, changes its prompt, or adds passages to its last message."""
        node = self._only(("reply", call.sender.user, hashed.marks[turn]))
        if not node or not self.trusts_replies or not self._is_unique(node, call):
            return None
        question, reply = hashed.question_before(turn), call.given[turn]
        if question and not any(question in step.content for step in node.entry.asked):
            return None
        if call.sender.user:
            return node
        if not node.entry.parent and len(question) < _GREETING and node.entry.system != call.system:
            return None
        return node if len(question) + len(reply.content) + len(encode(reply.calls)) >= _DISTINCTIVE else None

    def _is_unique(self, node: _Node, call: Call) -> bool:
        return self._heard.get(hash((call.sender.user, node.fingerprint))) == 1

    def _may_follow(self, place: _Place, call: Call, hashed: HashedRequest) -> bool:
        """Many users may start from one prepared history. The first to speak after it keeps the episode."""
        conversation = self._open[place.parent.conversation_id]
        spoken, user = conversation.spoken, conversation.sender.user
        if user != call.sender.user or conversation.sender.session not in (None, call.sender.session):
            return False
        if user or not spoken or place.parent.number >= spoken.number or spoken.request in hashed.prefixes:
            return True
        return changes_job(place.parent.entry, call, place.known)

    def _last_reply(self, conversation: Conversation, hashed: HashedRequest) -> _Place | None:
        """The conversation's latest reply that the request holds."""
        for turn in reversed(hashed.turns):
            if node := conversation.by_reply.get(hashed.marks[turn]):
                return _Place(node, turn + 1)
        return None

    def _latest(self, key: Hashable) -> _Node | None:
        return next(reversed(self._nodes.get(key, {})), None)

    def _only(self, key: Hashable) -> _Node | None:
        return self._latest(key) if len(self._nodes.get(key, ())) == 1 else None

    def _index(self, conversation: Conversation, node: _Node, call: Call) -> None:
        user = call.sender.user
        if call.sender.session:
            node.keys.append(("session", user, call.sender.session))
        if call.answered:
            node.fingerprint = fingerprint(call.reply)
            self.hear([(user, node.fingerprint)])
            ids = {*call.ids, *(one for step in call.reply for one in server_ids(step))}
            marks = marks_of_reply(call.reply)
            conversation.by_reply |= dict.fromkeys(marks, node)
            node.keys += [*(("id", one) for one in ids), *(("reply", user, one) for one in marks)]
            node.keys_once = [("exact", node.request, one) for one in marks]
        else:
            node.keys_once = [("failed", node.request), ("failed", node.request, node.attempts)]
            if call.error and call.error.kind == "bad_call":
                node.keys_once.append(("bad call", node.request))
        for key in (*node.keys, *node.keys_once):
            self._nodes.setdefault(key, {})[node] = None

    def _unindex(self, node: _Node, keys: Iterable[Hashable]) -> None:
        for key in keys:
            if (nodes := self._nodes.get(key)) is not None:
                nodes.pop(node, None)
                if not nodes:
                    del self._nodes[key]

    def _grow(self, conversation: Conversation, size: int) -> None:
        conversation.size += size
        self._size += size
        self._open[conversation.id] = conversation
        self._open.move_to_end(conversation.id)
        while len(self._open) > MAX_OPEN or self._size > MAX_BYTES:
            _, forgotten = self._open.popitem(last=False)
            self._size -= forgotten.size
            for node in forgotten.nodes:
                self._unindex(node, (*node.keys, *node.keys_once))


def _size(entry: Entry) -> int:
    """Roughly its bytes, without a copy of its text."""
    size = sum(len(s.content) + len(encode([s.calls, s.data])) + 100 for s in (*entry.asked, *entry.reply))
    if not entry.parent or entry.parent.system is not entry.system:
        size += len(entry.system)
    if not entry.parent or entry.parent.tools is not entry.tools:
        size += len(encode(entry.tools))
    return size
