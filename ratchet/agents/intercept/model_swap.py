"""`eval --model` for an intercepted agent. It replaces the agent's own model, and no other that it uses."""

from ratchet.errors import RatchetError
from ratchet.llm.models import LOCAL


class ModelSwap:
    """The agent's model is `agent.model`, or else the first that its requests name."""

    def __init__(self, configured: str) -> None:
        self.own = "" if configured.startswith(LOCAL) else configured
        self.reached = False  # whether any request has named it
        self._provider: str | None = None  # of the first request, where that decided

    def replaces(self, model: str, provider: str) -> bool:
        if not self.own:
            self.own, self._provider = model, provider
        if model != self.own and provider == self._provider:
            raise RatchetError(
                f"The agent uses both {self.own} and {model}. To say which of them --model replaces, "
                "set agent.model in ratchet.yaml."
            )
        self.reached |= model == self.own
        return model == self.own
