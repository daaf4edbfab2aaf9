"""The variables through which SDKs find their server: where they led before, and where they lead now."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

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
_BYPASSES = {
    r"\b(base_url|baseURL|api_base)\s*[=:]\s*f?[\"'`]http": "sets a base URL of its own",
    r"\bload_dotenv\(.*override\s*=\s*True": "lets .env override the environment",
    r"Azure\w*OpenAI|Bedrock|Vertex|\bgenai\b|ChatGoogle|ChatOllama": "uses a client that ignores them",
}


def upstream_of(provider: Provider, project: Project) -> Upstream:
    """Where the agent's calls would go without Ratchet."""
    if base_url := project.config.agent.base_url:
        return Upstream(base_url, "ratchet.yaml: agent.base_url")
    for variable in provider.variables:
        if os.environ.get(variable):
            return Upstream(os.environ[variable], variable)
    # The proxy's address wins over a default in .env or the code, so that server's key would go elsewhere.
    usual = Upstream(provider.usual_url, "")
    default = (
        rf"^[^#\n]*\b({'|'.join(provider.variables)})(\W|or){{1,12}}(?!{re.escape(usual.origin)})https?:"
    )
    dotenvs = [name for name in (".env", ".env.local") if (project.root / name).is_file()]
    for place, found in _search(project, [*dotenvs, *project.code_files()], default):
        raise RatchetError(
            f"{place} has a URL for {found[1]}, which Ratchet replaces with its proxy's address. "
            "Put that URL in ratchet.yaml as agent.base_url, so that the proxy knows where to relay."
        )
    return usual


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


def why_no_call(project: Project, other_paths: list[str]) -> str:
    said = "No model call reached Ratchet's proxy, so nothing was recorded or patched."
    if other_paths:
        read = "only chat completions, Responses and Anthropic's messages are read"
        return f"{said} The agent called {other_paths[0]}, and {read}."
    said += " The agent's client must take its address from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
    for pattern, habit in _BYPASSES.items():
        for place, _ in _search(project, project.code_files(), pattern):
            return f"{said}, but {place} {habit}. Name the server in agent.base_url instead."
    return f"{said}. If it does, check that the agent gets as far as calling its model."


def _search(project: Project, files: list[str], pattern: str) -> Iterator[tuple[str, re.Match[str]]]:
    for name in files:
        text = read_text(project.root, name)
        if found := re.search(pattern, text, re.M):
            line = text.count("\n", 0, found.start()) + 1
            yield f"{name}, line {line}", found
