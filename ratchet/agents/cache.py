"""Recorded responses, one small JSON file each, so that the folder can be committed and merged."""

import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, TypeVar

import msgspec

from ratchet.files import write
from ratchet.llm.errors import FailureKind, ProviderError
from ratchet.llm.request import Model, Request
from ratchet.recorder.store.spool import encode
from ratchet.records import Step
from ratchet.text import digest


class Cache(NamedTuple):
    """`use` reads and writes, `replay` only reads, and `refresh` only writes."""

    folder: Path
    mode: Literal["use", "replay", "refresh"] = "use"


class _Priced(Protocol):
    @property
    def cost(self) -> float | None: ...


_Response = TypeVar("_Response", bound=_Priced)


@dataclass
class Meter:
    """Every request of one episode goes through here: to the cache, or else onto the bill."""

    case_id: str = ""
    repeat: int = 0  # part of the key, or repeats would be copies of one answer
    cache: Cache | None = None
    holds_secret: Callable[[object], bool] = lambda _: False
    costs: list[float | None] = field(default_factory=list)
    cached: int = 0  # responses
    failure: FailureKind | None = None  # of the latest request
    _files: list[Path] = field(default_factory=list)  # of the cache, used since the last `settle`

    def wrap(self, model: Model) -> Model:
        return _Metered(model, self)

    def settle(self, spoilt: bool = False) -> None:
        """A judge's unreadable reply must leave the cache, or it would come back at every retry."""
        for file in self._files if spoilt else ():
            file.unlink(missing_ok=True)
        self._files.clear()

    def path(self, cache: Cache, request: object) -> Path:
        key = digest([msgspec.to_builtins(request, enc_hook=str, str_keys=True), self.repeat], 32)
        return cache.folder / f"{key}.json"

    async def fetch(
        self,
        request: object,
        kind: type[_Response],
        ask: Callable[[], Awaitable[_Response]],
        *,
        contents: Callable[[], object] | None = None,  # of a fresh response that is kept as raw text
    ) -> tuple[_Response, bool]:
        """The response, and whether it came from the cache."""
        path = None
        if cache := self.cache:
            path = self.path(cache, request)
            try:
                if cache.mode != "refresh":
                    recorded = msgspec.json.decode(path.read_bytes(), type=kind)
                    if cache.mode == "use":  # a replay deletes nothing
                        self._files.append(path)
                    self.cached += 1
                    return recorded, True
            except (FileNotFoundError, ValueError):
                if cache.mode == "replay":
                    raise ProviderError(
                        f"Case {self.case_id} made a request that is not in the cache. "
                        "To record it, run the same command without --replay."
                    ) from None
        try:
            response, self.failure = await ask(), None
        except ProviderError as error:
            self.failure = error.kind
            self.costs.append(error.cost or 0)
            raise
        self.costs.append(response.cost)
        if not (cache and path):
            return response, False
        if self.holds_secret(
            contents() if contents else response
        ):  # blanking it would change what the agent does next
            logging.getLogger("ratchet").warning(
                "A response in case %s holds something that the store redacts, so it was not cached.",
                self.case_id,
            )
            return response, False
        self._files.append(path)
        return _record(path, response, kind, cache.mode == "refresh"), False


def _record(path: Path, response: _Response, kind: type[_Response], overwrite: bool) -> _Response:
    """If another episode recorded this request meanwhile, its answer is used, so that both replay."""
    try:
        if not overwrite:
            return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, ValueError):
        pass
    write(path, encode(response) + b"\n")
    return response


class _Metered(NamedTuple):
    model: Model
    meter: Meter

    async def complete(self, request: Request) -> Step:
        reply, cached = await self.meter.fetch(request, Step, partial(self.model.complete, request))
        if not cached:
            return reply
        data = reply.data | {"cached": True}
        return msgspec.structs.replace(reply, started_at=time.time(), retries=0, data=data)
