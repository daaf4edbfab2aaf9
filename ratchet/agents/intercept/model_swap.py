"""`eval --model` for an intercepted agent. It replaces the agent's own model, and no other that it uses."""

import re
from urllib.parse import quote

from ratchet.errors import RatchetError
from ratchet.llm.address import Provider
from ratchet.llm.models import LOCAL
from ratchet.values import Json


class ModelSwap:
    """The agent's model is `agent.model`, or else the first that its requests name."""

    def __init__(self, configured: str) -> None:
        self.own = "" if configured.startswith(LOCAL) else configured
        self.reached = False  # whether any request has named it
        self._provider: Provider | None = None  # of the first request, where that decided

    def model_for(self, new: str, model: str, provider: Provider) -> str:
        """`new` if the request names the agent's model, and else the one that it names."""
        if not self.own:
            self.own, self._provider = model, provider
        if model != self.own and provider == self._provider:
            raise RatchetError(
                f"The agent uses both {self.own} and {model}. To say which of them --model replaces, "
                "set agent.model in ratchet.yaml."
            )
        self.reached |= model == self.own
        return new if model == self.own else model


def renamed(path: str, body: Json, sent: Json, old: str, new: str) -> tuple[str, Json]:
    """The path and the body that ask for the model `new`. Gemini and Azure go by the name in the path."""
    if not old:
        return path, body
    body = {key: value for key, value in body.items() if key != "model" or key in sent}
    if "model" in sent:
        body["model"] = sent["model"] if new == old else new
    in_path = rf"(/deployments/|/models/){re.escape(quote(old, safe=''))}(?=[/:])"
    return re.sub(in_path, lambda found: found[1] + quote(new, safe=""), path), body
