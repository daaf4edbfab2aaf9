"""`ratchet proxy`: relays a running application's requests, and records them on another thread."""

import asyncio
import hmac
import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.wire.parameters import api_at
from ratchet.recorder.api import live_run
from ratchet.recorder.calls import Call
from ratchet.recorder.conversations import Conversation, OpenConversations
from ratchet.recorder.fingerprints import STORED_FINGERPRINTS
from ratchet.recorder.listening import TOKEN_VARIABLE, StopSignal, is_loopback
from ratchet.recorder.proxy.exchange import Exchange, count_unrecorded, is_model_request
from ratchet.recorder.proxy.flusher import flush_elsewhere
from ratchet.recorder.proxy.relay import Incoming, Rejected, listen
from ratchet.recorder.proxy.upstream import Upstream
from ratchet.recorder.store.spool import Batch
from ratchet.recorder.store.store import Store

MAX_WAITING = 128 << 20  # bytes of copies that the recording thread has yet to read
WRITE_SECONDS = 0.5
FLUSH_SECONDS = 10.0  # readers flush too, so this only keeps the spool small
MAX_PENDING = 1000  # background responses that their clients have yet to fetch
_LARGE = 2 << 20  # bytes of a conversation
_WARN_SECONDS = 60.0


class LiveRecorder:
    """Turns exchanges into a live run's episodes. It counts and logs its faults, and never raises them."""

    def __init__(self, project: Project, name: str) -> None:
        self.recorded = self.lost = 0  # model calls, and those that the store could not take
        self.unrecorded: Counter[str] = Counter()  # POSTs that were not read, by path
        self._store, self._prices, self._name = Store(project), project.config.prices, name
        self._conversations = OpenConversations()
        self._pending: dict[str, tuple[Call, float]] = {}  # by response id, with when each was sent
        self._earlier: Counter[str] | None = None  # what the run counted as unrecorded before this process
        self._counts_changed, self._counting = False, threading.Lock()
        self._wrote_large = False  # since the last flush
        self._waiting: list[Exchange] = []
        self._waiting_bytes = 0
        self._warned_at = -_WARN_SECONDS

    def add(self, exchange: Exchange) -> None:
        size = len(exchange.request) + exchange.reply_size + 1000
        if self._waiting and self._waiting_bytes + size > MAX_WAITING:
            self._lose(0, "recording cannot keep up")
            self.pass_unrecorded(exchange.path)
            return
        self._waiting.append(exchange)
        self._waiting_bytes += size

    def pass_unrecorded(self, path: str) -> None:
        with self._counting:
            self._counts_changed |= count_unrecorded(self.unrecorded, self._store.redact(path))

    async def write(self, most_pending: int = MAX_PENDING) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        if waiting or self._counts_changed or len(self._pending) > most_pending:
            await asyncio.to_thread(self._write, waiting, most_pending)

    async def close(self) -> None:
        await self.write(most_pending=0)

    def _write(self, exchanges: list[Exchange], most_pending: int) -> None:
        if self._earlier is None:
            self._earlier = self._recall()
        changed: list[Conversation] = []
        exchanges.sort(key=lambda exchange: exchange.started_at, reverse=True)
        while exchanges:
            path = exchanges[-1].path
            try:
                if call := self._read(exchanges.pop()):  # which frees its bytes
                    changed.append(self._conversations.add(call))
            except Exception as error:
                self._lose(0, f"a request cannot be read ({error})")
                self.pass_unrecorded(path)
        while len(self._pending) > most_pending:  # the oldest is stored without its reply
            call, _ = self._pending.pop(next(iter(self._pending)))
            changed.append(self._conversations.add(call))
        with self._counting:
            unrecorded, self._counts_changed = self._earlier + self.unrecorded, False
        run = live_run(self._name)
        if unrecorded:
            run = replace(run, meta={"unrecorded": dict(unrecorded)})
        if not changed and not unrecorded:
            return
        is_large = any(each.size > _LARGE for each in changed)
        try:
            episodes = [each.episode(run.id) for each in dict.fromkeys(changed)]
            self._store.append(Batch([run], episodes=episodes), is_plain=is_large)  # which saves a copy
            self.recorded += len(changed)
            self._wrote_large |= is_large
        except Exception as error:
            self._lose(len(changed), str(error))

    def _recall(self) -> Counter[str]:
        """Learn the replies that the run already has, since a user who got one may come back with it."""
        run_id = live_run(self._name).id
        try:
            if not self._store.exists():
                return Counter()
            with self._store.read() as connection:
                self._conversations.hear(connection.execute(STORED_FINGERPRINTS, {"run": run_id}).fetchall())
                stored = [run for run in self._store.runs() if run.id == run_id]
        except Exception as error:
            self._conversations.trusts_replies = False
            self._lose(0, str(error))
            return Counter()
        return Counter(stored[0].meta.get("unrecorded") if stored else None)

    def _read(self, exchange: Exchange) -> Call | None:
        """None until a background response has been fetched."""
        if not exchange.fetched_id:
            call = exchange.call(exchange.read_request())
        elif exchange.fetched_id in self._pending and not exchange.status_error():
            call, sent_at = self._pending.pop(exchange.fetched_id)
            exchange.continue_from(sent_at)
        else:
            return None
        exchange.answer(call, self._prices)
        if not exchange.pending_id:
            return call
        self._pending[exchange.pending_id] = call, exchange.started_at
        return None

    async def flush(self) -> None:
        try:
            if self._wrote_large:
                self._wrote_large = not await asyncio.to_thread(flush_elsewhere, self._store)
            else:
                await asyncio.to_thread(self._store.flush)
        except Exception as error:
            self._lose(0, str(error))

    def _lose(self, calls: int, why: str) -> None:
        self.lost += calls
        if time.monotonic() - self._warned_at >= _WARN_SECONDS:
            self._warned_at = time.monotonic()
            logging.getLogger("ratchet").warning(
                "Still relaying, but not recorded: %s", self._store.redact(why)
            )


class Proxy:
    """The handler of `ratchet proxy`. With a token, it must be the first segment of each path."""

    def __init__(self, upstream: Upstream, recorder: LiveRecorder, token: str = "") -> None:
        self._upstream, self._recorder, self._token = upstream, recorder, token

    async def __call__(self, incoming: Incoming) -> None:
        if self._token and not hmac.compare_digest(incoming.pop_segment().encode(), self._token.encode()):
            raise Rejected(401, f"Put {TOKEN_VARIABLE} in the base URL, as in http://HOST:PORT/TOKEN/v1.")
        exchange, is_read = incoming.exchange(), False
        if is_model_request(incoming.method, incoming.path):
            with suppress(Rejected):  # one that is too large is only relayed
                exchange, is_read = await incoming.read(), True
        # The /v1 of an OpenAI client's base URL stands for the upstream's own path, such as /v1beta/openai.
        is_others = "anthropic-version" in incoming.headers or api_at(incoming.path) in ("messages", "gemini")
        is_others = is_others or incoming.path.startswith("/v1/messages")
        if self._upstream.path and incoming.path.startswith("/v1/") and not is_others:
            incoming.pop_segment()
        try:
            await incoming.forward(self._upstream, exchange)
        finally:
            if is_read or exchange.fetched_id:
                self._recorder.add(exchange)
            elif incoming.method == "POST":
                self._recorder.pass_unrecorded(exchange.path)


async def serve(
    upstream: Upstream,
    recorder: LiveRecorder,
    *,
    host: str,
    port: int,
    token: str,
    ready: Callable[[str], None],
) -> None:
    """Run until Ctrl-C or SIGTERM. `ready` is told the address once it listens."""
    if is_loopback(host):
        token = ""
    elif not token.isascii() or not token.replace("-", "").replace("_", "").isalnum():
        raise RatchetError(
            f"Other machines could use it through {host!r}. Set {TOKEN_VARIABLE} (letters and digits)."
        )
    sys.setswitchinterval(0.0005)  # or the recording thread holds each relayed piece up for 5 ms
    async with AsyncExitStack() as stack:
        stack.push_async_callback(recorder.close)
        address = await stack.enter_async_context(listen(Proxy(upstream, recorder, token), host, port))
        stop = StopSignal()
        ready(f"{address}/${TOKEN_VARIABLE}" if token else address)
        flushed_at = time.monotonic()
        async for _ in stop.ticks(WRITE_SECONDS):
            await recorder.write()
            if time.monotonic() - flushed_at > FLUSH_SECONDS:
                await recorder.flush()
                flushed_at = time.monotonic()
