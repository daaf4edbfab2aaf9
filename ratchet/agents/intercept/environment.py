"""The variables through which SDKs find their server: where they led before, and where they lead now."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from yarl import URL

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.files import read_text
from ratchet.recorder.proxy.upstream import Upstream


class Provider(NamedTuple):
    variables: tuple[str, ...]  # for the base URL
    usual_url: str
    key_variable: str


PROVIDERS = {
    "openai": Provider(("OPENAI_BASE_URL", "OPENAI_API_BASE"), "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": Provider(
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"),
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
    ),
}
# Besides those of the providers above, and the agent's own.
_MODEL_HOSTS = (
    *("*.openai.azure.com", "*.services.ai.azure.com", "bedrock-runtime.*.amazonaws.com", "openrouter.ai"),
    *("generativelanguage.googleapis.com", "*aiplatform.googleapis.com", "api.mistral.ai", "api.x.ai"),
    *("api.groq.com", "api.together.xyz", "api.deepseek.com", "api.fireworks.ai", "api.cohere.com"),
)


class Servers:
    """Where each provider's calls would go without Ratchet. `agent.base_url` is one provider's server."""

    def __init__(self, project: Project) -> None:
        self._project, self._base_url = project, project.config.agent.base_url
        self._dotenvs = [name for name in (".env", ".env.local") if (project.root / name).is_file()]
        self._known: dict[str, Upstream] = {}
        self._owner = self._owner_of_base_url()
        self.of(self._owner)  # a mistake in the settings is reported before the agent runs

    def of(self, provider: str) -> Upstream:
        if provider not in self._known:
            self._known[provider] = self._find(provider)
        return self._known[provider]

    def _owner_of_base_url(self) -> str:
        if self._project.config.agent.api == "messages":
            return "anthropic"
        written = "".join(read_text(self._project.root, name) for name in self._dotenvs)
        keyed = [
            n for n, p in PROVIDERS.items() if os.environ.get(p.key_variable) or p.key_variable in written
        ]
        at_home = [n for n, p in PROVIDERS.items() if (self._base_url or "").startswith(p.usual_url)]
        return at_home[0] if at_home else keyed[0] if len(keyed) == 1 else "openai"

    def _find(self, name: str) -> Upstream:
        provider = PROVIDERS[name]
        if self._base_url and name == self._owner:
            return Upstream(self._base_url, "ratchet.yaml: agent.base_url")
        for variable in provider.variables:
            if os.environ.get(variable):
                return Upstream(os.environ[variable], variable)
        usual = Upstream(provider.usual_url, "")
        # The relay's address wins over one in .env or the code, so that server's key would go elsewhere.
        names = "|".join(provider.variables)
        default = rf"^[^#\n]*\b({names})(\W|or){{1,12}}(?!{re.escape(usual.origin)})https?:"
        for place, found in _search(self._project, [*self._dotenvs, *self._project.code_files()], default):
            setting = " or in ratchet.yaml as agent.base_url" if name == self._owner else ""
            raise RatchetError(
                f"{place} has a URL for {found[1]}, which Ratchet replaces with its proxy's address. "
                f"Put that URL in Ratchet's environment{setting}, so that the proxy knows where to relay."
            )
        if self._base_url:  # it may be this provider's gateway too, and the key the gateway's
            raise RatchetError(
                f"The agent called {name}'s API, and agent.base_url is taken for its {self._owner} server. "
                f"Set {provider.variables[0]} to the server for those calls, such as {provider.usual_url}."
            )
        return usual


def model_hosts(project: Project) -> list[str]:
    """Patterns for the hosts that are known to serve models."""
    urls = [project.config.agent.base_url]
    for provider in PROVIDERS.values():
        urls += [provider.usual_url, *map(os.environ.get, provider.variables)]
    hosts = (URL(url.strip()).host for url in urls if url and url.startswith("https://"))
    return [*filter(None, hosts), *_MODEL_HOSTS]


def variables_for(address: str, *, needs_key: bool) -> dict[str, str]:
    """What sends a process's calls to `address`, under a path for each provider."""
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    variables = dict.fromkeys(("NO_PROXY", "no_proxy"), f"{direct},127.0.0.1" if direct else "127.0.0.1")
    for name, provider in PROVIDERS.items():
        suffix = "/v1" if provider.usual_url.endswith("/v1") else ""
        variables |= dict.fromkeys(provider.variables, f"{address}/{name}{suffix}")
        if not (needs_key or os.environ.get(provider.key_variable)):
            variables[provider.key_variable] = "placeholder"  # SDKs insist on one
    return variables


def why_no_call(other_paths: list[str]) -> str:
    said = "No model call reached Ratchet's proxy, so nothing was recorded or patched."
    if other_paths:
        return f"{said} The agent called {other_paths[0]}, which is no API that Ratchet reads."
    return (
        f"{said} The agent's client must take its address from OPENAI_BASE_URL or its like: name the server "
        "in agent.base_url, and not in the code or in a .env that overrides the environment."
    )


def _search(project: Project, files: list[str], pattern: str) -> Iterator[tuple[str, re.Match[str]]]:
    for name in files:
        text = read_text(project.root, name)
        if found := re.search(pattern, text, re.M):
            line = text.count("\n", 0, found.start()) + 1
            yield f"{name}, line {line}", found
