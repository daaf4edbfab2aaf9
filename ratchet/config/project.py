"""Reads ratchet.yaml, with errors that name the line and the fix."""

import difflib
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from ratchet.config.agent import AgentConfig
from ratchet.config.analysis import AnalysisConfig
from ratchet.config.analyst import Analyst
from ratchet.config.optimize import OptimizeConfig
from ratchet.config.pool import parse_pool
from ratchet.config.prices import Prices
from ratchet.config.store import StoreConfig
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.files import read_text
from ratchet.source import prompts
from ratchet.source.imports import imported_files, module_files
from ratchet.source.prompts import Place
from ratchet.spec import AgentSettings, AgentSpec, Section
from ratchet.text import digest
from ratchet.usercode import source_file, split

FILE_NAME = "ratchet.yaml"


class Config(Section):
    agent: AgentConfig = AgentConfig()
    analyst: Analyst = Analyst()
    suites: dict[str, SuiteConfig] = {}
    prices: Prices = Prices({})
    """By model name. A known model that is not here has its list price, in US dollars."""
    max_errored: float = Field(0.05, ge=0, le=1)
    """With a larger share of errored episodes, a run cannot be judged."""
    analysis: AnalysisConfig = AnalysisConfig()
    optimize: OptimizeConfig = OptimizeConfig()
    store: StoreConfig = StoreConfig()


@dataclass(frozen=True)
class Project:
    root: Path
    config: Config
    function: Callable[..., Any] | None = None  # an agent given in Python; `agent.entry` only names it

    @classmethod
    def load(cls, root: Path | str = ".", *, required: bool = True) -> "Project":
        """With `required=False`, a folder without ratchet.yaml gets the defaults."""
        root = Path(root).resolve()
        if (root / FILE_NAME).exists():
            return cls(root, parse_config(read_text(root, FILE_NAME)))
        if required:
            above = next((folder for folder in root.parents if (folder / FILE_NAME).exists()), None)
            fix = f"Go to the project in {above}." if above else "Run `ratchet init`, or go to your project."
            raise RatchetError(f"There is no {FILE_NAME} in {root}. {fix}")
        return cls(root, Config())

    def spec(self, prompt: str | None = None, pool: str | None = None) -> AgentSpec:
        """The agent as the files describe it now; `prompt` and `pool` stand in for those files' texts."""
        agent = self.config.agent
        if not (agent.model or agent.external):
            raise RatchetError(f"{FILE_NAME}: set agent.model (or agent.entry, agent.command or agent.url).")
        places = self.prompt_places()
        if prompt is None and agent.prompt and not places:
            prompt = read_text(self.root, agent.prompt, "agent.prompt")
        if pool is None and agent.retrieval:
            pool = read_text(self.root, agent.retrieval.file, "agent.retrieval.file")
        code = [self._code(name, places.values()) for name in self.code_files()]
        target = [agent.entry, agent.command, agent.url]
        return AgentSpec(
            **{name: getattr(agent, name) for name in AgentSettings.model_fields},
            prompt=(prompt or "").replace("\r\n", "\n").strip(),
            prompts={
                name: prompts.read(place, read_text(self.root, place.file, f"agent.prompts.{name}"))
                for name, place in places.items()
            },
            pool=parse_pool(pool, agent.retrieval.file) if pool and agent.retrieval else (),
            code=digest([code, target]) if code or any(target) else "",
        )

    def analyst(self, model: str | None = None, *, logged: str | None = None) -> Analyst:
        """The analyst, with `model` in place of its own. `logged` is the agent's, as its logs name it."""
        analyst = self.config.analyst
        if not (name := model or analyst.model or self.config.agent.model or logged):
            raise RatchetError(
                f"No model is named to read the traces. Give --model, or set analyst.model in {FILE_NAME}."
            )
        return analyst.model_copy(update={"model": name})

    def prompt_places(self) -> dict[str, Place]:
        """Where each named prompt is. An intercepted agent's one `prompt` is named "system"."""
        agent = self.config.agent
        named = {"system": agent.prompt} if agent.intercept and agent.prompt else agent.prompts
        return {name: Place.parse(place) for name, place in named.items()}

    def prompt_files(self) -> list[str]:
        named = [place.file for place in self.prompt_places().values()]
        return list(filter(None, [self.config.agent.prompt, *named]))

    def code_files(self) -> list[str]:
        """The files of the agent's code: those that ratchet.yaml names, then those that they import."""
        places = self.prompt_places().values()
        named = [name for name in self._named_files() if Place(name) not in places]
        named += sorted({place.file for place in places if place.name}.difference(named))
        return named + imported_files(self.root, named)

    def _code(self, file: str, places: Iterable[Place]) -> str:
        """A file's code without its named prompts, since editing those is a change of prompt."""
        source = read_text(self.root, file, "agent.tools")
        names = [place.name for place in places if place.file == file and place.name]
        return prompts.without(file, source, names) if names else source

    def _named_files(self) -> list[str]:
        agent = self.config.agent
        named = list(agent.command or ())
        modules = [f"{name}.__main__" for flag, name in pairwise(agent.command or ()) if flag == "-m"]
        if agent.entry and (file := source_file(self.root, agent.entry)):
            named.append(file)
        elif agent.entry:
            modules.append(split(agent.entry)[0])
        for module in modules:
            found = module_files(self.root, module) or module_files(self.root / "src", module)
            named += [path.relative_to(self.root).as_posix() for path in found]
        scripts = [
            n for n in named if len(n) < 255 and not Path(n).is_absolute() and (self.root / n).is_file()
        ]
        return [*agent.tools, *(n for n in scripts if b"\0" not in (self.root / n).read_bytes())]


def parse_config(text: str) -> Config:
    try:
        return Config.model_validate(YAML(typ="safe", pure=True).load(text) or {})
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RatchetError(f"{FILE_NAME}{line}: {error.problem}. Check the indentation and quotes.") from None
    except ValidationError as error:
        tree = YAML().load(text)
        raise RatchetError("\n".join(_explain(problem, tree) for problem in error.errors()[:5])) from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise RatchetError(f"{FILE_NAME} is not valid YAML: {error}") from None


def _explain(problem: ErrorDetails, tree: Any) -> str:
    path = problem["loc"]
    place = f"{FILE_NAME}{_line(tree, path)}: {'.'.join(map(str, path)) or 'the file'}"
    if problem["type"] == "extra_forbidden":
        known = _known_keys(path[:-1])
        if path[-1] == "api_key":
            return f"{place} is not allowed. Keys come only from the environment, such as OPENAI_API_KEY."
        close = difflib.get_close_matches(str(path[-1]), known, n=1)
        fix = f"Did you mean {close[0]}?" if close else f"The settings here are: {', '.join(known)}."
        return f"{place} is not a setting. {fix}"
    if problem["type"] == "missing":
        return f"{place} is missing. Add it."
    shapes = {"tuple_type": "a list, such as [a, b]", "model_type": "a block of `key: value` settings"}
    if shape := shapes.get(problem["type"]):
        return f"{place} should be {shape}."
    return f"{place}: {problem['msg'].removeprefix('Value error, ')}."


def _line(tree: Any, path: Sequence[str | int]) -> str:
    line = ""
    for key in path:
        if isinstance(tree, Mapping) and key in tree and key in (tree.lc.data or ()):  # type: ignore[attr-defined]
            line = f", line {tree.lc.key(key)[0] + 1}"  # type: ignore[attr-defined]
        elif not (isinstance(tree, list) and isinstance(key, int) and key < len(tree)):
            break
        tree = tree[key]
    return line


def _known_keys(path: Sequence[str | int]) -> list[str]:
    def section_in(annotation: Any) -> type[BaseModel] | None:
        if typing.get_origin(annotation) is None and isinstance(annotation, type):
            return annotation if issubclass(annotation, BaseModel) else None
        return next(filter(None, map(section_in, typing.get_args(annotation))), None)

    section: type[BaseModel] = Config
    for key in path:
        if "root" in section.model_fields:
            key = "root"
        if key in section.model_fields:
            section = section_in(section.model_fields[str(key)].annotation) or section
    return list(section.model_fields)


def suite_name(suites: Collection[str], name: str | None) -> str:
    if not suites:
        raise RatchetError(
            f"{FILE_NAME} has no suite. Add one, such as `suites: {{main: {{cases: evals/main.jsonl}}}}`."
        )
    if name is None and len(suites) == 1:
        (name,) = suites
    if name is None or name not in suites:
        problem = "has several suites" if name is None else f"has no suite {name!r}"
        raise RatchetError(f"{FILE_NAME} {problem}. Name one of: {', '.join(suites)}.")
    return name
