"""Where a model is served, how to speak to that server, and which key it gets."""

import os
from typing import NamedTuple
from urllib.parse import urlsplit

from ratchet.config import Project
from ratchet.config.agent import Api
from ratchet.config.analyst import ServedModel
from ratchet.errors import RatchetError


class Provider(NamedTuple):
    usual_url: str
    url_variable: str
    key_variable: str

    @property
    def url(self) -> str:
        return os.environ.get(self.url_variable) or self.usual_url

    def serves(self, url: str) -> bool:
        return _same(url, self.url) or urlsplit(url)[:2] == urlsplit(self.usual_url)[:2]


OPENAI = Provider("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
ANTHROPIC = Provider("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


class Address(NamedTuple):
    url: str
    key_env: str | None  # the environment variable that holds the key
    api: Api = "chat"
    headers: tuple[tuple[str, str], ...] = ()  # with `$NAME` not yet filled in

    @property
    def needs_key(self) -> bool:
        return urlsplit(self.url).hostname in (urlsplit(p.usual_url).hostname for p in (OPENAI, ANTHROPIC))


def locate(project: Project, served: ServedModel) -> Address:
    """A key and headers belong to one server, so a model on another does not get the agent's."""
    agents = _agents_server(project, served.model, served.api)
    own = project.config.agent.endpoints.get(served.model)
    url = served.base_url or (own.base_url if own else agents.url)
    if not _is_url(url):
        raise RatchetError(
            f"The base_url for {served.model} is not a URL. Write it like http://127.0.0.1:8080/v1."
        )
    is_agents = _same(url, agents.url)
    if own and _same(url, own.base_url):
        api = served.api or own.api or (agents.api if is_agents else _usual_api(url))
        address = Address(url, own.api_key_env or _providers_key(url, api), api, tuple(own.headers.items()))
    elif is_agents:
        address = agents
    else:
        api = served.api or _usual_api(url)
        address = Address(url, _providers_key(url, api), api)
    return address._replace(key_env=served.api_key_env or address.key_env)


def _agents_server(project: Project, model: str, api: Api | None) -> Address:
    agent = project.config.agent
    named = agent.model_fields_set
    if "api" not in named and not api and not agent.base_url and _only_anthropic_fits(model):
        api = "messages"
    api = api or agent.api
    provider = ANTHROPIC if api == "messages" else OPENAI
    if not agent.base_url and (api == "messages") != (agent.api == "messages"):
        return Address(provider.url, provider.key_variable, api)  # the agent uses the other provider
    url = agent.base_url or provider.url
    if url.startswith(ANTHROPIC.usual_url):
        provider = ANTHROPIC
    elif agent.base_url and api == "messages" and agent.api != "messages" and not ANTHROPIC.serves(url):
        provider = OPENAI  # the agent's own gateway, which speaks both
    key_env = agent.api_key_env if "api_key_env" in named else provider.key_variable
    return Address(url, key_env, api, tuple(agent.headers.items()))


def _only_anthropic_fits(model: str) -> bool:
    if os.environ.get(OPENAI.url_variable):
        return False
    is_only_server = os.environ.get(ANTHROPIC.url_variable) and not os.environ.get(OPENAI.key_variable)
    return model.startswith("claude") or bool(is_only_server)


def _usual_api(url: str) -> Api:
    """Anthropic serves chat completions under /v1, and its SDK is given the address without that."""
    return "messages" if url.rstrip("/") == ANTHROPIC.usual_url else "chat"


def _providers_key(url: str, api: Api) -> str | None:
    """The variable of the provider whose own server this is."""
    providers = (ANTHROPIC, OPENAI) if api == "messages" else (OPENAI, ANTHROPIC)
    return next((provider.key_variable for provider in providers if provider.serves(url)), None)


def _same(url: str, other: str) -> bool:
    return url.rstrip("/").removesuffix("/v1") == other.rstrip("/").removesuffix("/v1")


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        return parts.scheme in ("http", "https") and bool(host) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
