"""Asks a model about many items: says the cost first, keeps to a cap, and never pays twice."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.errors import RatchetError
from ratchet.llm.errors import ProviderError
from ratchet.llm.models import LOCAL, open_model, wrap_asked
from ratchet.llm.request import CHARS_PER_TOKEN, Model, Request
from ratchet.recorder.redaction import Redactor
from ratchet.records import Step, known_sum
from ratchet.text import digest, money

_OUTAGE = 5  # items in a row whose requests failed
_Item = TypeVar("_Item")
_Kept = TypeVar("_Kept")


@dataclass
class Estimate:
    """What is still to be asked."""

    requests: int = 0
    answered: int = 0  # before, so not asked again
    input_tokens: int = 0
    cost: float | None = 0.0  # None if a model has no price


class CapReached(RatchetError):
    """The next request could take the cost over the cap. `Asker.each` ends cleanly on it."""

    exit_status = 3


class Journal:
    """Results that were paid for, appended as they come. It holds nothing that the store would redact."""

    def __init__(self, project: Project, path: Path | None) -> None:
        self._path, self._redactor = path, Redactor(project.config)
        self._kept: dict[str, msgspec.Raw] = {}
        for line in path.read_bytes().splitlines() if path and path.exists() else ():
            with suppress(ValueError):  # a line that was cut short
                self._kept |= msgspec.json.decode(line, type=dict[str, msgspec.Raw])

    def __contains__(self, key: str) -> bool:
        return key in self._kept

    def get(self, key: str, kind: type[_Kept]) -> _Kept | None:
        return msgspec.json.decode(self._kept[key], type=kind) if key in self._kept else None

    def add(self, key: str, result: object) -> None:
        self._kept[key] = msgspec.Raw(msgspec.json.encode(self._redactor.value(result)))
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode({key: self._kept[key]}))

    def delete(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)


class Asker:
    """One command's requests. Use it with `async with`; `estimate` alone needs none.

    With the same `journal`, a later command gets the same replies free. `reply_tokens` is a guess at the
    length of a reply. Under a cap, a request starts only if it fits when priced like the dearest so far.
    """

    def __init__(
        self,
        project: Project,
        journal: Path | None = None,
        *,
        max_cost: float | None = None,
        concurrency: int = 8,
        reply_tokens: int = 200,
    ) -> None:
        if max_cost is not None and not max_cost > 0:
            raise RatchetError("--max-cost should be more than 0.")
        self.journal = Journal(project, journal)
        self.requests = 0  # that were sent and answered
        self.spent: float | None = 0.0  # None if a reply's cost is unknown
        self.stopped = ""  # why `each` left items undone: the cap, or an outage
        self.errors: list[ProviderError] = []  # one for each item that `each` gave up
        self._project, self._cap = project, max_cost
        self._concurrency, self._reply_tokens = concurrency, reply_tokens
        self._committed = 0.0  # spent, and set aside for the requests under way
        self._dearest: float | None = None  # the highest ratio yet of a real cost to its guess
        self._under_way = 0
        self._changed, self._in_turn = asyncio.Condition(), asyncio.Lock()
        self._refused = False  # a request, at the cap
        self._models: dict[str, Model] = {}
        self._opening, self._opened = asyncio.Lock(), AsyncExitStack()
        self._asking: dict[str, asyncio.Lock] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._models.clear()
        await self._opened.aclose()

    def estimate(self, requests: Iterable[Request], draw: object = None) -> Estimate:
        """Asks no model. Raises if there is a cap and a model has no price."""
        estimate = Estimate()
        for request in requests:
            if _key(request, draw) in self.journal:
                estimate.answered += 1
            else:
                estimate.requests += 1
                estimate.input_tokens += request.characters() // CHARS_PER_TOKEN
                estimate.cost = known_sum([estimate.cost, self._guess(request)])
        return estimate

    async def ask(
        self,
        served: ServedModel | str,
        request: Request,
        *,
        draw: object = None,
        keep: Callable[[Step], bool] = lambda _: True,
    ) -> Step:
        """The reply, from the journal if it is there. Raises ProviderError or CapReached.

        Each `draw` of one request is asked afresh. A reply that `keep` refuses is asked again next time.
        """
        key = _key(request, draw)
        async with self._asking.setdefault(key, asyncio.Lock()):
            if kept := self.journal.get(key, Step):
                return kept
            reply = await self.send(await self._model(served), request)
            if keep(reply):
                self.journal.add(key, reply)
            return reply

    async def each(
        self,
        items: Iterable[_Item],
        work: Callable[[_Item], Awaitable[object]],
        advance: Callable[[], object] = lambda: None,
    ) -> None:
        """Work on the items in order, several at a time, until they end or `stopped` says why not.

        What `work` asks through `ratchet.llm.models.ask`, as a judge does, counts against the cap too.
        """
        waiting, failed_in_a_row = iter(items), 0

        async def worker() -> None:
            nonlocal failed_in_a_row
            self.cap_every_ask()
            for item in waiting:
                if self.stopped:
                    return
                try:
                    await work(item)
                    failed_in_a_row = 0
                except CapReached:
                    return
                except ProviderError as error:
                    self.errors.append(error)
                    failed_in_a_row += error.kind not in ("overflow", "moderated")
                    if failed_in_a_row >= _OUTAGE or error.kind in ("unreachable", "not_found"):
                        self.stopped = f"Stopped: {error}"
                advance()

        workers = [asyncio.create_task(worker()) for _ in range(self._concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for task in workers:
                task.cancel()
            await asyncio.gather(*workers, return_exceptions=True)

    def cap_every_ask(self) -> None:
        """From now on, what this task asks through `ratchet.llm.models.ask` counts against the cap."""
        wrap_asked.set(lambda model: _Capped(model, self))

    async def send(self, model: Model, request: Request) -> Step:
        """One request under the cap, with no journal."""
        guess = self._guess(request) or 0.0
        set_aside, cost = await self._admit(guess), 0.0
        try:
            reply = await model.complete(request)
            self.requests += 1
            self.spent = known_sum([self.spent, 0.0 if request.model.startswith(LOCAL) else reply.cost])
            cost = guess if reply.cost is None else reply.cost
            self._dearest = max(self._dearest or 0.0, cost / guess if guess else 1.0)
            return reply
        except ProviderError as error:
            cost = error.cost or 0.0
            self.spent = known_sum([self.spent, cost])
            raise
        finally:
            self._committed += cost - set_aside
            self._under_way -= 1
            async with self._changed:
                self._changed.notify_all()

    async def _admit(self, guess: float) -> float:
        """Waits until the request fits under the cap, and returns what is set aside for it.

        A cheaper request never goes ahead of it, so what was asked before the cap is a fair sample.
        """
        async with self._in_turn, self._changed:
            while not self._refused:
                price = guess * (1.0 if self._dearest is None else self._dearest)
                is_first_out = self._dearest is None and self._under_way  # its cost corrects the guesses
                if self._cap is None or (self._committed + price <= self._cap and not is_first_out):
                    self._committed += price
                    self._under_way += 1
                    return price
                if self._under_way:
                    await self._changed.wait()
                else:
                    self._refused = True
                    self.stopped = (
                        f"Stopped at the cost cap: {money(self._committed)} of {money(self._cap)} is spent."
                    )
            raise CapReached(self.stopped)

    def _guess(self, request: Request) -> float | None:
        if price := self._project.config.prices.get(request.model):
            return price.cost(request.characters() // CHARS_PER_TOKEN, self._reply_tokens, None)
        if request.model.startswith(LOCAL):
            return 0.0
        if self._cap is not None:
            raise RatchetError(
                f"--max-cost needs the price of {request.model}. Add it under `prices` in ratchet.yaml."
            )
        return None

    async def _model(self, served: ServedModel | str) -> Model:
        name = served if isinstance(served, str) else served.model_dump_json(exclude={"params"})
        async with self._opening:
            if name not in self._models:
                self._models[name] = await self._opened.enter_async_context(open_model(self._project, served))
        return self._models[name]


class _Capped(NamedTuple):
    model: Model
    asker: Asker

    async def complete(self, request: Request) -> Step:
        return await self.asker.send(self.model, request)


def _key(request: Request, draw: Any) -> str:
    return digest([msgspec.to_builtins(request, enc_hook=str, str_keys=True), draw], 32)
