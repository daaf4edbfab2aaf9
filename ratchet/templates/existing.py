"""Writes the settings for an agent that already exists, from what it does with a request."""

import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from ratchet.agents import Task
from ratchet.agents.intercept.interceptor import InterceptedAgent, Observation
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.project import FILE_NAME, parse_config
from ratchet.errors import CannotJudge, RatchetError
from ratchet.files import read_text, write
from ratchet.llm import patching
from ratchet.records import Episode
from ratchet.source.discovery import Found, find_prompts
from ratchet.source.prompts import SOURCE_SUFFIXES

CASES = "evals/cases.jsonl"


@dataclass(frozen=True, kw_only=True)
class Adopted:
    """What was learnt of an agent, and the files written for it."""

    episodes: Sequence[Episode]
    prompts: dict[str, Found]
    unplaced: list[str]  # system prompts that were sent, but are written nowhere that could be found
    tools: dict[str, str | None]  # the file and line of each, if found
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
    project = Project(root, parse_config(json.dumps({"agent": agent})))
    runs = [await observe(project, request) for request in requests]
    episodes = [run.episode for run in runs]
    if failed := next((episode for episode in episodes if episode.outcome == "errored"), None):
        raise CannotJudge(f"Nothing was written, because the agent could not answer. {failed.error}")
    sent = {holder[key] for run in runs for body in run.requests for holder, key in patching.texts(body)}
    code = project.code_files()
    prompts = find_prompts(root, code, sent.difference(requests))
    files = {}
    if prompts:
        agent["prompts"] = {name: str(found.place) for name, found in prompts.items()}
    if not cases and not (root / CASES).exists():
        files[CASES] = "".join(json.dumps({"input": text}, ensure_ascii=False) + "\n" for text in requests)
    cases = cases or CASES
    files[FILE_NAME] = _yaml({"agent": agent, "suites": {Path(cases).stem: {"cases": cases}}})
    for name, text in files.items():
        write(root / name, text.encode())
    systems = {step.content for episode in episodes for step in episode.steps if step.kind == "system"}
    return Adopted(
        episodes=episodes,
        prompts=prompts,
        unplaced=sorted(text for text in systems if not any(found.is_in(text) for found in prompts.values())),
        tools={tool.name: _line_of(root, code, tool.name) for episode in episodes for tool in episode.tools},
        cases=cases,
        written=list(files),
    )


async def observe(project: Project, request: str) -> Observation:
    """Run an intercepted agent once. Raises RatchetError, with the reason, if it makes no model call."""
    async with InterceptedAgent(project) as agent:
        seen = await agent.observe(Task(Case("task", request), agent.base))
    if not seen.requests:
        crashed = "The agent failed before it called a model. " if seen.episode.stop == "crashed" else ""
        raise RatchetError(f"{crashed}{seen.episode.error}")
    return seen


def _line_of(root: Path, code: Sequence[str], tool: str) -> str | None:
    """Where a function has the tool's name or, failing that, a string does."""
    texts = {file: read_text(root, file) for file in code if file.endswith(SOURCE_SUFFIXES)}
    for wanted in (f"def {tool}(", f"function {tool}(", f'"{tool}"', f"'{tool}'"):
        for file, text in texts.items():
            before, found, _ = text.partition(wanted)
            if found:
                return f"{file}, line {len((before + found).splitlines())}"
    return None


def _yaml(settings: dict[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(settings, text)
    return text.getvalue()
