"""Opens a model by its name, whether it runs in this process or behind an endpoint."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Any

from msgspec.structs import replace

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.llm.request import Model, Request, Token, listener
from ratchet.records import Step

LOCAL = "local:"
# Applied to the model in `ask`, so that an eval's cache and cost cap cover its judges too.
wrap_asked: ContextVar[Callable[[Model], Model] | None] = ContextVar("wrap_asked", default=None)


def local_source(project: Project, name: str) -> str:
    """The hub id or the folder that `local:...` stands for."""
    source = name.removeprefix(LOCAL)
    return str(project.root / source) if (project.root / source).is_dir() else source


def uses_text_protocol(project: Project, name: str, protocol: str) -> bool:
    """Whether the model is told of its tools, and calls them, in plain text."""
    if protocol == "text" or not name.startswith(LOCAL):
        return protocol == "text"
    from ratchet.llm.local.model import makes_native_calls

    return not makes_native_calls(local_source(project, name))


class LocalModel:
    def __init__(self, project: Project, source: str) -> None:
        self._project, self._source = project, source

    async def complete(self, request: Request) -> Step:
        from ratchet.llm.local import model as local

        started_at, began = time.time(), time.perf_counter()
        reply = await local.generate(
            self._source, request.messages, request.params, request.shared, request.tools
        )
        if self._project.config.agent.stream:
            listener.get()(Token(reply.content))
        price = self._project.config.prices.get(request.model)
        return replace(
            reply,
            model=request.model,
            started_at=reply.started_at or started_at,
            latency_ms=reply.latency_ms or (time.perf_counter() - began) * 1000,
            cost=price.cost(reply.input_tokens, reply.output_tokens, None) if price else reply.cost,
        )


def _served(model: ServedModel | str) -> ServedModel:
    return ServedModel(model=model) if isinstance(model, str) else model


@asynccontextmanager
async def open_model(project: Project, model: ServedModel | str) -> AsyncIterator[Model]:
    """Models that are open on one endpoint at the same time share its connections and its back-off."""
    served = _served(model)
    if served.model.startswith(LOCAL):
        from ratchet.llm.local import model as local

        await local.load(source := local_source(project, served.model))
        yield LocalModel(project, source)
        return
    from ratchet.llm.endpoint import open_endpoint
    from ratchet.llm.remote import RemoteModel

    async with open_endpoint(project, served) as endpoint:
        yield RemoteModel(project, endpoint)


def question(model: ServedModel | str, system: str, user: str, **params: Any) -> Request:
    """A request with no tools. The system prompt is marked as shared, for providers' prompt caches."""
    served = _served(model)
    messages = [{"role": "system", "content": system}] if system else []
    asked = [*messages, {"role": "user", "content": user}]
    return Request(served.model, asked, (), served.params | params, len(messages))


async def ask(project: Project, model: ServedModel | str, system: str, user: str, **params: Any) -> Step:
    """One question with no tools. Hold `open_model` around many of them to keep the connections."""
    request = question(model, system, user, **params)
    async with open_model(project, model) as opened:
        wrap = wrap_asked.get()
        return await (wrap(opened) if wrap else opened).complete(request)
