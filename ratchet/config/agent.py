"""The `agent` block of ratchet.yaml."""

import re
from string import Template
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from ratchet import usercode
from ratchet.errors import RatchetError
from ratchet.keys import protect
from ratchet.spec import AgentSettings, KeyVariable, Section

Api = Literal["chat", "responses", "messages", "gemini"]
_DOTTED = r"\w[\w.]*"


def _checked_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise ValueError(f"{name!r} is not a header's name. Use letters, digits and -")
        for variable in Template(value).get_identifiers():
            protect(variable)
    return headers


Headers = Annotated[
    dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]], AfterValidator(_checked_headers)
]


class EndpointConfig(Section):
    base_url: str
    api_key_env: KeyVariable | None = None
    """The environment variable that holds its key. Without it, only a provider's own server gets one."""
    api: Api | None = None
    """Defaults to `chat`, or to `agent.api` if this is the agent's server."""
    headers: Headers = {}


class ConversationsConfig(Section):
    ttl_hours: float = Field(24, gt=0, le=1_000_000)
    """A conversation is forgotten this long after its last turn."""
    redis_url: str | None = None
    """Keep them in Redis and not on disk. `$NAME` is read from the environment."""


class AgentConfig(AgentSettings):
    """The tunable settings, and where the agent's parts are."""

    base_url: str | None = None
    """An OpenAI-compatible endpoint. Defaults to OPENAI_BASE_URL, then to OpenAI's."""
    api_key_env: KeyVariable = "OPENAI_API_KEY"
    """The environment variable that holds the key. For Anthropic, it defaults to ANTHROPIC_API_KEY."""
    endpoints: dict[str, EndpointConfig] = {}
    """By model name, for models that are served somewhere other than `base_url`."""
    api: Api = "chat"
    """Which API to use at `base_url`: chat completions, Responses, Anthropic's messages, or Gemini's."""
    headers: Headers = {}
    """Sent with each model request to `base_url`. `$NAME` is read from the environment, and kept secret."""
    stream: bool = False
    """Stream replies, which also records the time to the first token."""
    request_seconds: float = Field(120, gt=0, le=3600)
    """How long one attempt at a model request may take."""
    request_retries: int = Field(4, ge=0, le=10)
    """After a failed model request. Rate limits get twice as many."""
    conversations: ConversationsConfig = ConversationsConfig()
    prompt: str | None = None
    """The file that holds the system prompt."""
    prompts: dict[str, str] = {}
    """Named prompts, instead of `prompt`. Each is a file, or a string in source such as `app.py:ROUTER`."""
    tools: tuple[str, ...] = ()
    """Python files whose `@ratchet.tool` functions the agent may call."""
    entry: str | None = None
    """`module:function` or `file.py:function` of an agent that does not use Ratchet's runtime."""
    python: str | None = None
    """The interpreter that runs `entry`, such as .venv/bin/python. Ratchet need not be installed in it."""
    command: tuple[str, ...] | None = None
    """A program to run for each case, with its arguments. `{{input}}` in one stands for the request."""
    url: str | None = None
    """An HTTP endpoint to post each case to."""
    intercept: bool = False
    """Send the model calls of `entry` or `command` through Ratchet, to record them and to try patches."""
    tool_hosts: tuple[str, ...] = ()
    """Hosts, or patterns, that serve no model, for when an intercepted agent's calls are watched."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        kinds = [name for name in ("entry", "command", "url") if getattr(self, name)]
        if len(kinds) > 1:
            raise ValueError(f"it has both {kinds[0]} and {kinds[1]}; keep one")
        if self.prompt and self.prompts:
            raise ValueError("it has both prompt and prompts; give that file a name under prompts")
        if self.python and not self.entry:
            raise ValueError("python is the interpreter for entry; set entry too, or put it in command")
        if self.intercept and not (self.entry or self.command):
            raise ValueError(
                "intercept needs entry or command; for an application that is already running, "
                "use `ratchet proxy`"
            )
        rules = self.permissions
        if self.external and not self.intercept and (rules.deny or rules.approve or rules.allow is not None):
            raise ValueError(
                "permissions cannot be enforced, as Ratchet does not see this agent's tool calls; "
                "set intercept: true for an entry or a command, or else take permissions out"
            )
        if self.retrieval and self.external:
            raise ValueError(
                "retrieval needs Ratchet's runtime; an entry, command or url agent would ignore it"
            )
        return self

    @property
    def external(self) -> bool:
        """Whether the agent does not use Ratchet's runtime."""
        return bool(self.entry or self.command or self.url)

    @field_validator("entry")
    @classmethod
    def _module_and_function(cls, entry: str | None) -> str | None:
        if entry is None:
            return None
        entry = entry.removeprefix("./")
        try:
            target, name = usercode.split(entry if ".py:" in entry else entry.replace("/", "."))
        except RatchetError:
            raise ValueError("write it as module:function or file.py:function") from None
        module = target.removesuffix(".py").replace("/", ".")  # both spellings give one agent hash
        return f"{module if re.fullmatch(_DOTTED, module) else target}:{name}"
