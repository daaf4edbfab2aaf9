"""Writes the settings for an agent that already exists, from what it does with a request."""

import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ratchet.agents import Task
from ratchet.agents.intercept.guard import only_steers
from ratchet.agents.intercept.interceptor import InterceptedAgent, Observation
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.project import FILE_NAME, parse_config
from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import read_text, write
from ratchet.llm import patching
from ratchet.records import Episode, ToolSchema
from ratchet.source.discovery import SentPrompt, find_prompts
from ratchet.source.prompts import SOURCE_SUFFIXES
from ratchet.spec import Limits
from ratchet.templates.wrapper import Wrapper, wrapper_for

CASES = "evals/cases.jsonl"
_TRIAL_STEPS = 50
_SPEAKERS = ("user", "assistant", "tool")


@dataclass(frozen=True, kw_only=True)
class Adopted:
    """What was learnt of an agent, and the files written for it."""

    episodes: Sequence[Episode]
    prompts: dict[str, SentPrompt]
    repeated: list[list[SentPrompt]]  # prompts that are written in several places
    unplaced: list[str]  # system prompts that were sent, but are written nowhere that could be found
    tools: dict[str, str | None]  # the file and line of each, if found
    wrapper: Wrapper | None
    cases: str
    written: list[str]


async def adopt(folder: Path, agent: dict[str, Any], requests: Sequence[str], cases: str | None) -> Adopted:
    """Runs the agent once for each request. `agent` holds its settings, such as `command`."""
    root = folder.resolve()
    if (root / FILE_NAME).exists():
        raise RatchetError(f"{FILE_NAME} exists already. Move it away to have a new one written.")
    if cases and not (root / cases).is_file():
        raise RatchetError(f"There is no file {cases} in {root}. Correct --cases, or leave it out.")
    agent = agent | {"intercept": True}
    entry = _project(root, agent).config.agent.entry
    if wrapper := wrapper_for(root, entry) if entry else None:
        agent["entry"] = wrapper.entry
    project = _project(root, agent)
    with _trying(root, wrapper):
        seen = await observe(project, requests)
    episodes, code = [one.episode for one in seen], project.code_files()
    found = find_prompts(root, code, _instructions(seen, requests))
    agent |= _settings_seen(seen, agent)
    if found.prompts:
        agent["prompts"] = {name: str(prompt.place) for name, prompt in found.prompts.items()}
    files = {}
    if not cases and not (root / CASES).exists():
        files[CASES] = "".join(json.dumps({"input": text}, ensure_ascii=False) + "\n" for text in requests)
    cases = cases or CASES
    files[FILE_NAME] = _yaml({"agent": agent, "suites": {Path(cases).stem: {"cases": cases}}})
    for name, text in files.items():
        write(root / name, text.encode())
    systems = {step.content for episode in episodes for step in episode.steps if step.kind == "system"}
    placed = [*found.prompts.values(), *(same[0] for same in found.repeated)]
    tools = {tool.name: tool for episode in episodes for tool in episode.tools}
    sources = {file: read_text(root, file) for file in code if file.endswith(SOURCE_SUFFIXES)}
    return Adopted(
        episodes=episodes,
        prompts=found.prompts,
        repeated=found.repeated,
        unplaced=sorted(text for text in systems if not any(prompt.is_in(text) for prompt in placed)),
        tools={name: _line_of(sources, tool) for name, tool in tools.items() if not only_steers(tool)},
        wrapper=wrapper,
        cases=cases,
        written=[*([wrapper.file] if wrapper else []), *files],
    )


def _project(root: Path, agent: dict[str, Any]) -> Project:
    """With room for a long conversation, since nothing is known of its length yet."""
    return Project(root, parse_config(json.dumps({"agent": agent | {"limits": {"max_steps": _TRIAL_STEPS}}})))


@contextmanager
def _trying(root: Path, wrapper: Wrapper | None) -> Iterator[None]:
    """Writes the wrapper. It stays if it fails, for the user to correct."""
    if not wrapper:
        yield
        return
    if (root / wrapper.file).exists():
        raise RatchetError(f"{wrapper.file} exists already. Give --entry {wrapper.entry}, or move it away.")
    write(root / wrapper.file, wrapper.source.encode())
    try:
        yield
    except RatchetError as error:
        raise type(error)(
            f"{error}\nRatchet wrote {wrapper.file} to call the agent. Correct it if need be, and run init "
            f"again with --entry {wrapper.entry}."
        ) from None


async def observe(project: Project, requests: Sequence[str]) -> list[Observation]:
    """Raises RatchetError, with the reason, if the agent makes no model call or its provider fails."""
    async with InterceptedAgent(project) as agent:
        seen = [await agent.observe(Task(Case("task", request), agent.base)) for request in requests]
    if not any(one.requests for one in seen):
        crashed = "The agent failed before it called a model. " if seen[0].episode.stop == "crashed" else ""
        raise RatchetError(f"{crashed}{seen[0].episode.error}")
    if failed := next(
        (one.episode for one in seen if one.requests and one.episode.outcome == "errored"), None
    ):
        raise CannotJudge(f"No settings were written, because the agent could not answer. {failed.error}")
    return seen


def _instructions(seen: Sequence[Observation], requests: Sequence[str]) -> set[str]:
    """What the agent told its model, less what a user or a model said. A simulated user is not the agent."""
    said = {text.strip() for text in requests}
    said |= {step.content.strip() for one in seen for step in one.episode.steps if step.kind in _SPEAKERS}
    bodies = (body for one in seen for role, body in one.requests if role != "simulated user")
    texts = {holder[key] for body in bodies for holder, key in patching.texts(body)}
    return {text for text in texts if text.strip() not in said}


def _settings_seen(seen: Sequence[Observation], given: dict[str, Any]) -> dict[str, Any]:
    """Those that the defaults would get wrong for this agent."""
    settings: dict[str, Any] = {}
    requests = [(role, body) for one in seen for role, body in one.requests]
    own = [body.get("model") for role, body in requests if role == "agent"]
    if "model" not in given and own and len({body.get("model") for _, body in requests}) > 1:
        settings["model"] = Counter(reversed(own)).most_common(1)[0][0]  # the one that --model replaces
    if (steps := 3 * max(len(one.requests) for one in seen)) > Limits().max_steps:
        settings["limits"] = {"max_steps": steps}
    return settings


def _line_of(sources: dict[str, str], tool: ToolSchema) -> str | None:
    """Where a function or else a string has the tool's name. A file with its description comes first."""
    files = sorted(sources, key=lambda file: tool.description[:30] not in sources[file])
    for wanted in (f"def {tool.name}(", f"function {tool.name}(", f'"{tool.name}"', f"'{tool.name}'"):
        for file in files:
            before, found, _ = sources[file].partition(wanted)
            if found:
                return f"{file}, line {len((before + found).splitlines())}"
    return None


def _yaml(settings: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(settings, text)
    return text.getvalue()
