"""Where a model is served, how to speak to that server, and which key it gets."""

import os
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.errors import RatchetError
from ratchet.llm.wire.parameters import Api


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
GEMINI = Provider("https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY")
_OWN_APIS: dict[Api, Provider] = {"messages": ANTHROPIC, "gemini": GEMINI}  # the others are OpenAI's
AZURE_URL_VARIABLE, AZURE_KEY_VARIABLE = "AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY"


class Address(NamedTuple):
    url: str
    key_env: str | None  # the environment variable that holds the key
    api: Api = "chat"
    headers: tuple[tuple[str, str], ...] = ()  # with `$NAME` not yet filled in

    @property
    def needs_key(self) -> bool:
        usual = (urlsplit(provider.usual_url).hostname for provider in (OPENAI, ANTHROPIC, GEMINI))
        return urlsplit(self.url).hostname in usual

    @property
    def key_header(self) -> str | None:
        """The header for the key, unless it goes as a bearer token."""
        if self.api in _OWN_APIS:
            return "X-Api-Key" if self.api == "messages" else "X-Goog-Api-Key"
        return "Api-Key" if self.key_env == AZURE_KEY_VARIABLE or self._is_azure_resource else None

    @property
    def _base(self) -> str:
        return self.url.partition("?")[0].rstrip("/")

    @property
    def _is_azure_resource(self) -> bool:
        """Azure's SDK is given the resource's address, and adds the rest."""
        return _is_azure(self.url) and "/openai/" not in urlsplit(self._base).path

    def request_url(self, api: Api, model: str, stream: bool) -> str:
        """Where to post. It lacks the base URL's own query."""
        base = self._base
        if api == "messages":
            return f"{base.removesuffix('/v1')}/v1/messages"
        if api == "gemini":
            version = "" if "/v1" in urlsplit(base).path else "/v1beta"
            method = "streamGenerateContent?alt=sse" if stream else "generateContent"
            return f"{base}{version}/models/{quote(model.removeprefix('models/'), safe='')}:{method}"
        return self.openai_url("/responses" if api == "responses" else "/chat/completions", model)

    def openai_url(self, path: str, model: str) -> str:
        if not self._is_azure_resource:
            return self._base + path
        base, version = f"{self._base.removesuffix('/openai')}/openai", os.environ.get("OPENAI_API_VERSION")
        deployment = "" if path == "/responses" else f"/deployments/{quote(model, safe='')}"
        if "api-version=" in self.url:
            return base + deployment + path
        return f"{base}{deployment}{path}?api-version={quote(version)}" if version else f"{base}/v1{path}"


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
    if "api" not in named and not agent.base_url:
        api = api or _only_api_for(model)
    api = api or agent.api
    provider, agents_provider = _OWN_APIS.get(api, OPENAI), _OWN_APIS.get(agent.api, OPENAI)
    if not agent.base_url and provider != agents_provider:
        return Address(_url_of(provider), _key_variable(provider, _url_of(provider)), api)
    url = agent.base_url or _url_of(provider)
    if url.startswith(ANTHROPIC.usual_url):
        provider = ANTHROPIC
    elif provider != OPENAI and not provider.serves(url):
        provider = agents_provider  # the agent's own gateway, which speaks both
    key_env = agent.api_key_env if "api_key_env" in named else _key_variable(provider, url)
    return Address(url, key_env, api, tuple(agent.headers.items()))


def _url_of(provider: Provider) -> str:
    """OpenAI's APIs go to Azure if the environment is set up for that alone."""
    is_set_up = os.environ.get(OPENAI.url_variable) or os.environ.get(OPENAI.key_variable)
    return (provider == OPENAI and not is_set_up and os.environ.get(AZURE_URL_VARIABLE)) or provider.url


def _key_variable(provider: Provider, url: str) -> str:
    if _is_azure(url) and os.environ.get(AZURE_KEY_VARIABLE):
        return AZURE_KEY_VARIABLE
    return (
        "GOOGLE_API_KEY" if provider == GEMINI and os.environ.get("GOOGLE_API_KEY") else provider.key_variable
    )


def _is_azure(url: str) -> bool:
    parts = urlsplit(url)
    named = urlsplit(os.environ.get(AZURE_URL_VARIABLE, ""))
    is_named = bool(named.netloc) and parts[:2] == named[:2] and not _same(url, OPENAI.url)
    return is_named or (parts.hostname or "").endswith(".openai.azure.com")


def _only_api_for(model: str) -> Api | None:
    """Another provider's, if OpenAI's server cannot be the one that is meant."""
    if os.environ.get(OPENAI.url_variable):
        return None
    if model.startswith("gemini"):
        return "gemini"
    is_only_server = os.environ.get(ANTHROPIC.url_variable) and not os.environ.get(OPENAI.key_variable)
    return "messages" if model.startswith("claude") or is_only_server else None


def _usual_api(url: str) -> Api:
    """Anthropic and Google serve chat completions under a path. Their SDKs get the address without it."""
    return next((api for api, provider in _OWN_APIS.items() if url.rstrip("/") == provider.usual_url), "chat")


def _providers_key(url: str, api: Api) -> str | None:
    """The variable of the provider whose own server this is."""
    providers = (_OWN_APIS.get(api, OPENAI), OPENAI, ANTHROPIC, GEMINI)
    usual = AZURE_KEY_VARIABLE if _is_azure(url) else None
    return next((_key_variable(provider, url) for provider in providers if provider.serves(url)), usual)


def _same(url: str, other: str) -> bool:
    return url.rstrip("/").removesuffix("/v1") == other.rstrip("/").removesuffix("/v1")


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna")
        return parts.scheme in ("http", "https") and bool(host) and parts.port != 0 and url.isprintable()
    except ValueError:
        return False
