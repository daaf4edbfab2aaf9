"""The `analyst` block of ratchet.yaml."""

from typing import Any

from pydantic import Field

from ratchet.config.agent import Api
from ratchet.spec import KeyVariable, Section


class ServedModel(Section):
    """A model, and where it is served if that is not the agent's server."""

    model: str = ""
    base_url: str | None = None
    api_key_env: KeyVariable | None = None
    """The environment variable that holds the key for `base_url`."""
    api: Api | None = None
    """Chat completions, Responses, Anthropic's messages, or Gemini's."""
    params: dict[str, Any] = {}
    """Sent with each request. Without a token limit, a model that thinks has room to."""


class Analyst(ServedModel):
    """The model that reads traces and writes patches. It defaults to the agent's model and server."""

    window: int | None = Field(None, ge=1000)
    """The tokens that it can read in one request. Known models need no setting."""
    concurrency: int = Field(8, ge=1, le=256)
    """Requests at a time."""
