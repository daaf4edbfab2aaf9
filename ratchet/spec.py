"""`AgentSpec`: everything tunable about an agent. Its hash is the agent's version."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ratchet.text import digest

TEMPLATE_VARIABLE = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}")
TOKEN_CEILING = 20_000_000
COST_CEILING = 100


class Section(BaseModel):
    """A block of settings: immutable, and a misspelt key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class ExampleCall(Section):
    name: str
    arguments: dict[str, Any] = {}


class Example(Section):
    """A request and the right first response, shown to the model before the real request."""

    input: str
    calls: tuple[ExampleCall, ...] = ()
    output: str | None = None


class ToolText(Section):
    """Replaces what a tool's docstring says."""

    description: str | None = None
    arguments: dict[str, str] = {}


class Limits(Section):
    """The upper bounds are hard ceilings. They also apply where a limit is not set."""

    max_steps: int = Field(15, ge=1, le=500)
    """Model calls in one episode."""
    max_tokens: int | None = Field(None, ge=1, le=TOKEN_CEILING)
    """Input and output tokens in one episode."""
    max_seconds: float = Field(300, gt=0, le=7200)
    max_cost: float | None = Field(None, gt=0, le=COST_CEILING)
    """The model's cost and the tools' declared costs in one episode."""
    max_stalled_steps: int | None = Field(3, ge=1)
    """Steps in a row with no new result before the one nudge. null turns the check off."""
    tool_seconds: float = Field(30, gt=0, le=3600)
    """For one attempt at a tool call, unless the tool sets its own timeout."""
    tool_retries: int = Field(3, ge=0, le=3)
    """After a temporary error, for idempotent tools only."""
    max_result_chars: int = Field(20_000, ge=200)
    """A longer tool result is shortened for the model, and kept whole in the trace."""


class AgentSettings(Section):
    """The settings that read the same in ratchet.yaml and in an `AgentSpec`."""

    model: str = ""
    """A model that the endpoint serves, or `local:<hub id or folder>`."""
    params: dict[str, Any] = {}
    """Sent with each model request: temperature, max_tokens and so on."""
    limits: Limits = Limits()
    examples: tuple[Example, ...] = ()
    descriptions: dict[str, ToolText] = {}
    """Tool and argument descriptions, by tool name."""
    vars: dict[str, str] = {}
    """Values for `{{name}}` in the prompt. A case's own `vars` win."""
    protocol: Literal["auto", "native", "text"] = "auto"
    """How tool calls are made. `auto` is `text` for local models and `native` otherwise."""
    stop_at_first_call: bool = False
    """End the episode when the model first calls a tool."""


class AgentSpec(AgentSettings):
    prompt: str = ""
    code: str = ""
    """A hash of the source of the tools or of the entry point."""

    def to_dict(self) -> dict[str, Any]:
        """Defaults are left out, so that a new setting changes no existing agent's version."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def hash(self) -> str:
        return digest(self.to_dict())
