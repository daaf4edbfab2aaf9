"""What an agent can decide to do next, and how an episode can end."""

from typing import NamedTuple

from ratchet.records import Step, StopReason, ToolCall


class Respond(NamedTuple):
    text: str


class CallTools(NamedTuple):
    calls: tuple[ToolCall, ...]


class Clarify(NamedTuple):
    question: str


class RequestApproval(NamedTuple):
    question: str


class Correct(NamedTuple):
    """The reply was unusable. The model is told why, and tries again."""

    problem: str


class Stop(NamedTuple):
    reason: StopReason
    output: str | None = None
    error: str | None = None


Decision = Respond | CallTools | Clarify | RequestApproval | Correct | Stop


class Halt(Exception):
    """Ends the whole episode from any depth, as when a subagent spends the last of the budget."""

    def __init__(self, reason: StopReason, error: str | None = None, output: str | None = None) -> None:
        self.stop = Stop(reason, output, error)


def decide(reply: Step) -> Decision:
    if reply.calls:
        return CallTools(reply.calls)
    if "problem" in reply.data:
        return Correct(reply.data["problem"])
    if reply.data.get("clarify"):
        return Clarify(reply.content)
    return Respond(reply.content)
