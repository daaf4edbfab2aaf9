"""What the ways to reach an external agent share. Each tells the agent's crash from an outage."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ratchet.llm.errors import FailureKind, FatalProviderError, ProviderError
from ratchet.records import new_id

if TYPE_CHECKING:
    from ratchet.recorder.proxy.relay import Incoming

Send = Callable[[dict[str, Any]], Awaitable[Any]]  # gives bytes as printed or sent, or a function's value

MOST_BYTES = 32 << 20


@dataclass
class Route:
    """How one process reaches its model. It serves one episode at a time. The default has no proxy."""

    environment: dict[str, str] = field(default_factory=dict)
    close: Callable[[], object] = lambda: None
    handler: "Callable[[Incoming, str], Awaitable[None]] | None" = None  # of the episode under way
    watched: bool = False  # whether its other connections are seen too
    used: bool = False
    retired: bool = False  # the process must serve no further episode
    last_reply: str | None = None  # from its model


@dataclass(frozen=True)
class Connection:
    """The agent, for the turns of one episode."""

    send: Send
    route: Route = field(default_factory=Route)
    remembers: bool = False  # whether the agent may keep the conversation itself
    id: str = field(default_factory=new_id)


class Crash(Exception):
    """The agent's own fault."""


def provider_failure(kind: FailureKind | None, message: str) -> Exception | None:
    """The error to raise if the agent's provider is to blame, and None if the agent is."""
    match kind:
        case "auth":
            return FatalProviderError(f"The agent's key was refused. {message}")
        case "quota":
            return FatalProviderError(f"The agent's quota is used up. {message}", kind)
        case "unreachable":
            return ProviderError(f"Cannot connect to the agent's provider. {message}", kind)
        case "outage" | "rate_limit" | "moderated":
            return ProviderError(f"Trouble at the agent's provider. {message}", kind)
    return _missing_key(message)


def _missing_key(message: str) -> FatalProviderError | None:
    """SDKs name the variable that they looked in."""
    named = re.findall(r"\b[A-Z_]+_API_KEY\b", message)
    if named and not any(os.environ.get(name) for name in named):
        return FatalProviderError(f"{named[0]} is not set, and the agent needs it. {message}")
    return None


def check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise Crash(f"The agent's output is over {MOST_BYTES >> 20} MB.")
