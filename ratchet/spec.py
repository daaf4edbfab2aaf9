"""`AgentSpec`: everything tunable about an agent. Its hash is the agent's version."""

import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from ratchet.keys import protect
from ratchet.text import digest

TEMPLATE_VARIABLE = re.compile(r"\{\{\s*([^\W\d]\w*(?:\.\w+|\[\d+\])*)\s*\}\}")
TOKEN_CEILING = 20_000_000
COST_CEILING = 100
KeyVariable = Annotated[str, AfterValidator(protect)]


class Section(BaseModel):
    """A block of settings: immutable, and a misspelt key is an error."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        # Reading them parses the source, which slows every start. Only docs/generate.py needs them.
        use_attribute_docstrings="_RATCHET_SCHEMA" in os.environ,
    )


class ExampleCall(Section):
    name: str
    arguments: dict[str, Any] = {}
    result: str | None = Field(None, exclude_if=lambda result: result is None)
    """What the tool answered. With results, an example shows a whole trajectory."""


class Example(Section):
    """A request and the right response, shown to the model before the real request."""

    input: str
    calls: tuple[ExampleCall, ...] = ()
    output: str | None = None


class Retrieval(Section):
    """Shows the model, before each request, the examples whose own requests are most like it."""

    file: str
    """The pool: a JSONL file with one example to a line."""
    count: int = Field(4, ge=1, le=50)
    model: str | None = Field(None, pattern="^local:.")
    """An embedding model, such as local:Xenova/all-MiniLM-L6-v2. Without one, wording is compared."""
    form: Literal["turns", "text"] = "turns"
    """Show them as earlier turns of the conversation, or as text after the prompt."""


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


class Permissions(Section):
    """Tool names may be patterns, such as `delete_*`."""

    allow: tuple[str, ...] | None = None
    """The main agent's tools. Without it, all of them."""
    deny: tuple[str, ...] = ()
    """Tools that neither it nor a subagent may use."""
    grant: tuple[str, ...] = ()
    """Permissions, for tools that declare `needs`."""
    approve: tuple[str, ...] = ()
    """Tools whose calls wait for a person."""


class CircuitBreaker(Section):
    failure_rate: float = Field(0.5, ge=0, lt=1)
    """A tool is suspended when more than this share of its last 10 calls failed."""
    min_calls: int = Field(4, ge=1, le=10)
    seconds: float = Field(300, gt=0)
    """How long, before one call is let through as a probe."""


class Context(Section):
    window: int | None = Field(None, ge=256)
    """The model's window in tokens. Old turns go at 80% of it."""
    max_messages: int = Field(50, ge=4)
    summarize: bool = True
    """Replace old turns with a summary, which takes a model call. Otherwise they are dropped."""


class Sandbox(Section):
    seconds: int = Field(20, ge=1, le=600)
    cpu_seconds: int = Field(10, ge=1, le=600)
    memory_mb: int = Field(512, ge=64, le=16384)


class Subagent(Section):
    description: str
    """What the calling agent reads."""
    prompt: str = ""
    """The text of its system prompt."""
    tools: tuple[str, ...] = ()
    """Names or patterns, of tools and of other subagents."""
    model: str | None = None
    max_seconds: float = Field(120, gt=0, le=7200)


class McpServer(Section):
    command: tuple[str, ...] | None = Field(None, min_length=1)
    """A program that speaks MCP on standard input and output, with its arguments."""
    env: tuple[str, ...] = ()
    """Names of environment variables to pass to it."""
    url: str | None = Field(None, pattern=r"^https?://[^@]+$")
    token_env: KeyVariable | None = None
    """The environment variable that holds a bearer token for `url`."""
    shared: bool = False
    """Cases share one process or session, and what they change in it. For a server that cannot run twice."""

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("set either command or url")
        return self


class Memory(Section):
    model: str
    """An embeddings model that the endpoint serves, or `local:<hub id or folder>` with ONNX weights."""
    recall: int = Field(3, ge=1, le=50)
    """The most memories to show the model for one request."""
    min_similarity: float = Field(0.25, ge=-1, le=1)


class AgentSettings(Section):
    """The settings that read the same in ratchet.yaml and in an `AgentSpec`."""

    model: str = ""
    """A model that the endpoint serves, or `local:<hub id or folder>`."""
    params: dict[str, Any] = {}
    """Sent with each model request: temperature, max_tokens and so on."""
    limits: Limits = Limits()
    examples: tuple[Example, ...] = ()
    retrieval: Retrieval | None = None
    descriptions: dict[str, ToolText] = {}
    """Tool and argument descriptions, by tool name."""
    vars: dict[str, str] = {}
    """Values for `{{name}}` in the prompt. A case's own `vars` win."""
    protocol: Literal["auto", "native", "text"] = "auto"
    """How tool calls are made. `auto` is `native`, unless a local model's template has no tools."""
    stop_at_first_call: bool = False
    """End the episode when the model first calls a tool."""
    strategy: Literal["loop", "plan"] = "loop"
    output_schema: dict[str, Any] | None = None
    """A JSON Schema that the final answer must fit."""
    may_ask: tuple[Literal["clarification", "approval"], ...] = ()
    """What the model may ask the user for."""
    cheap_model: str | None = None
    """Asked first. `model` takes over at its first unusable reply."""
    fallback_model: str | None = None
    """Takes over when `model` cannot be reached."""
    permissions: Permissions = Permissions()
    tool_cache_seconds: float = Field(0, ge=0)
    """How long to reuse the results of tools with `mutates=False`."""
    circuit_breaker: CircuitBreaker | None = None
    context: Context | None = None
    builtins: tuple[Literal["files", "todo", "python"], ...] = ()
    workspace: str = "workspace"
    """The only folder that the built-in tools can see."""
    sandbox: Sandbox = Sandbox()
    subagents: dict[str, Subagent] = {}
    mcp: dict[str, McpServer] = {}
    memory: Memory | None = None

    @field_validator("output_schema")
    @classmethod
    def _is_a_schema(cls, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        if schema is not None:
            from jsonschema import Draft202012Validator, SchemaError, validators

            try:
                validators.validator_for(schema, Draft202012Validator).check_schema(schema)
            except SchemaError as error:
                raise ValueError(f"not a JSON Schema at {error.json_path}: {error.message}") from None
        return schema


class FileEdit(Section):
    """A candidate's change to a file that is neither a prompt nor the settings."""

    of: str
    """A hash of the file before the change."""
    hunks: tuple[tuple[int, int, str], ...] | None
    """Ranges of lines, each with the text that replaces it. None deletes the file."""


class AgentSpec(AgentSettings):
    """One version of an agent: its settings, the text of its prompts and a hash of its code."""

    prompt: str = ""
    prompts: dict[str, str] = {}
    """The text of each named prompt."""
    pool: tuple[Example, ...] = ()
    """The examples in the file that `retrieval` names."""
    code: str = ""
    """A hash of the source of the tools or of the entry point, and of what they import."""
    files: dict[str, FileEdit] = {}
    """In a candidate that edits code: the edits, by file name."""
    replaces: dict[str, Any] = {}
    """In a candidate for an intercepted agent: what the source says now for each setting that is changed,
    by a path such as `params.temperature` or `descriptions.refund`."""

    def to_dict(self) -> dict[str, Any]:
        """Defaults are left out, so that a new setting changes no existing agent's version."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @property
    def hash(self) -> str:
        return digest(self.to_dict())
