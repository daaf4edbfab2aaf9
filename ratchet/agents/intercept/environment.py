"""The variables through which SDKs find their server: where they led before, and where they lead now."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from yarl import URL

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.files import read_text
from ratchet.llm.address import ANTHROPIC, AZURE_KEY_VARIABLE, AZURE_URL_VARIABLE, GEMINI, OPENAI, Provider
from ratchet.recorder.proxy.upstream import Upstream

AZURE = Provider("https://RESOURCE.openai.azure.com", AZURE_URL_VARIABLE, AZURE_KEY_VARIABLE)
PROVIDERS = {  # by each variable that some client takes their address from
    **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), OPENAI),
    **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"), ANTHROPIC),
    **dict.fromkeys(("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"), GEMINI),
    **dict.fromkeys(("AZURE_OPENAI_ENDPOINT", "AZURE_API_BASE"), AZURE),
}
_DOTENVS = ("*.env", ".env[._-]*")
_BY_API = {"messages": ANTHROPIC, "gemini": GEMINI}
_MODEL_HOSTS = (  # besides those of the providers above, and the agent's own
    *("*.openai.azure.com", "*.services.ai.azure.com", "bedrock-runtime.*.amazonaws.com", "openrouter.ai"),
    *("*aiplatform.googleapis.com", "api.mistral.ai", "api.x.ai", "ai-gateway.vercel.sh"),
    *("api.groq.com", "api.together.xyz", "api.deepseek.com", "api.fireworks.ai", "api.cohere.com"),
)


class Servers:
    """Where a client's calls would go without Ratchet. `agent.base_url` is one provider's server."""

    def __init__(self, project: Project) -> None:
        self._project, self._base_url = project, project.config.agent.base_url
        self._code = {name: read_text(project.root, name) for name in project.code_files()}
        self._dotenvs = _dotenvs(project.root, self._code)
        self._written = "\n".join(self._dotenvs.values())
        self._known: dict[str, Upstream | None] = {}
        self.owner = self._owner_of_base_url() if self._base_url else None

    def of(self, variable: str, keys: Sequence[str] = ()) -> Upstream:
        """The server of the clients that read this variable. `keys` are those that a request carries."""
        if variable not in self._known:
            self._known[variable] = self._named(variable)
        if named := self._known[variable]:
            return named
        usual = PROVIDERS[variable].usual_url
        texts = [*os.environ.values(), self._written, *self._code.values()]
        if not all(any(key in text for text in texts) for key in keys):  # its server may be named beside it
            raise RatchetError(
                f"The agent's key is from a place that Ratchet does not read, so it may be another server's. "
                f"Set {variable} to the agent's server, such as {usual}."
            )
        return Upstream(usual, "")

    def redirected(self, address: str, *, needs_key: bool) -> dict[str, str]:
        """The environment that sends a process's calls to `address`, under a path for each variable."""
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        variables = dict.fromkeys(("NO_PROXY", "no_proxy"), f"{direct},127.0.0.1" if direct else "127.0.0.1")
        for variable in self._in_use():
            variables[variable] = f"{address}/{variable.lower()}{_version(variable)}"
            if not (needs_key or os.environ.get(key := PROVIDERS[variable].key_variable)):
                variables[key] = "placeholder"  # SDKs insist on one
        return variables

    def model_hosts(self) -> list[str]:
        """Patterns for the hosts that are known to serve models."""
        urls = [self._base_url, *map(os.environ.get, PROVIDERS), *(p.usual_url for p in PROVIDERS.values())]
        hosts = (URL(url.strip()).host for url in urls if url and url.startswith("https://"))
        return [*filter(None, hosts), *_MODEL_HOSTS]

    def _in_use(self) -> list[str]:
        """Programs choose Azure when its address is set, so it is not set for one that has none."""
        if self.owner != AZURE and not any(map(self._is_set, _variables_of(AZURE))):
            return [variable for variable, provider in PROVIDERS.items() if provider != AZURE]
        # LangChain's Azure client refuses to start beside that one.
        return [variable for variable in PROVIDERS if variable != "OPENAI_API_BASE" or self._is_set(variable)]

    def _is_set(self, variable: str) -> bool:
        in_dotenv = re.search(rf"^(export )?{variable} *= *[\"']?\w", self._written, re.M)
        return bool(os.environ.get(variable) or in_dotenv)

    def _owner_of_base_url(self) -> Provider:
        """OpenAI, unless `agent.api` or the address says otherwise, or the agent is set up for one other."""
        url, api = (self._base_url or "").rstrip("/"), self._project.config.agent.api
        if named := _BY_API.get(api) or next((p for p in _BY_API.values() if p.usual_url == url), None):
            return named
        if url.endswith(".openai.azure.com"):
            return AZURE
        used = {provider for provider in PROVIDERS.values() if self._is_set(provider.key_variable)}
        if AZURE not in used and any(_search(self._code, r"\bopenai\b|OpenAI")):
            used.add(OPENAI)  # a local server needs no key
        return used.pop() if len(used) == 1 else OPENAI

    def _named(self, variable: str) -> Upstream | None:
        """None if nothing names one, so that it is the provider's own."""
        provider = PROVIDERS[variable]
        if self._base_url and provider == self.owner:
            return Upstream(self._base_url, "ratchet.yaml: agent.base_url")
        for name in (variable, *_variables_of(provider)):
            if os.environ.get(name):
                return Upstream(os.environ[name], name)
        usual = URL(provider.usual_url).origin()
        # The relay's address wins over one in .env or the code, so that server's key would go elsewhere.
        names = "|".join(_variables_of(provider))
        default = rf"^[^#\n]*\b({names})(\W|or){{1,12}}(?!{re.escape(str(usual))})https?:"
        for place, found in _search(self._dotenvs | self._code, default):
            setting = "" if self._base_url else " or in ratchet.yaml as agent.base_url"
            raise RatchetError(
                f"{place} has a URL for {found[1]}, which Ratchet replaces with its proxy's address. "
                f"Put that URL in Ratchet's environment{setting}, so that the proxy knows where to relay."
            )
        if self.owner or provider == AZURE:  # `agent.base_url` may be its gateway, and the key the gateway's
            stands = f", and agent.base_url stands for {self.owner.url_variable}" if self.owner else ""
            raise RatchetError(
                f"The agent called the server in {variable}, which is not set{stands}. "
                f"Set {variable} to the server for those calls, such as {provider.usual_url}."
            )
        return None


def _dotenvs(root: Path, code: Iterable[str]) -> dict[str, str]:
    """The text of each .env file that the agent may load. Loaders look in the folders above, too."""
    folders = {folder for name in code for folder in (root / name).parents if folder.is_relative_to(root)}
    for folder in (root, *root.parents):
        folders.add(folder)
        if (folder / ".git").exists():
            break
    found = {path for folder in folders for pattern in _DOTENVS for path in folder.glob(pattern)}
    found |= {path for pattern in _DOTENVS for path in root.glob(f"*/{pattern}")}
    return {
        os.path.relpath(path, root): path.read_text(errors="replace")
        for path in sorted(found)
        if path.is_file()
        and os.access(path, os.R_OK)
        and not re.search("example|sample|template|dist", path.name)
    }


def _search(texts: dict[str, str], pattern: str) -> Iterator[tuple[str, re.Match[str]]]:
    for name, text in texts.items():
        if found := re.search(pattern, text, re.M):
            line = text.count("\n", 0, found.start()) + 1
            yield f"{name}, line {line}", found


def _variables_of(provider: Provider) -> list[str]:
    return [variable for variable, owner in PROVIDERS.items() if owner == provider]


def _version(variable: str) -> str:
    """The end of the address, where the clients that read this variable do not add it themselves."""
    if variable == "GEMINI_API_BASE" and not os.environ.get(variable):
        return "/v1beta"
    return "/v1" if PROVIDERS[variable] == OPENAI else ""


def why_no_call(other_paths: list[str]) -> str:
    said = "No model call reached Ratchet's proxy, so nothing was recorded or patched."
    if other_paths:
        return f"{said} The agent called {other_paths[0]}, which is no API that Ratchet reads."
    return (
        f"{said} The agent's client must take its address from OPENAI_BASE_URL or its like: name the server "
        "in agent.base_url, and not in the code or in a .env that overrides the environment."
    )
