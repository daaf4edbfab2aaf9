"""A project, with the agent, cases and scorers that a caller gave in Python in place of its own."""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from ratchet.callables import fingerprint, name_of
from ratchet.config import Project
from ratchet.config.project import suite_name
from ratchet.config.suites import GivenSuite, SuiteConfig
from ratchet.errors import RatchetError
from ratchet.plain import unpadded
from ratchet.results import PathLike

Cases = PathLike | Iterable[Mapping[str, Any]]


def open_project(
    folder: PathLike,
    suite: str | None,
    *,
    agent: Callable[..., Any] | None,
    cases: Cases | None,
    scorers: Sequence[Any] | None,
) -> tuple[Project, str | None]:
    """The project, and the name of the suite to run in it."""
    project = Project.load(Path(folder), required=agent is None or cases is None)
    config = project.config
    if agent is not None:
        if not callable(agent):
            raise RatchetError(f"`agent` should be a function, not {type(agent).__name__}.")
        target = {"entry": f"{fingerprint(agent)}:{name_of(agent)}", "command": None, "url": None}
        config = config.model_copy(update={"agent": config.agent.model_copy(update=target)})
    if cases is not None:
        suite = suite or (Path(cases).stem if isinstance(cases, str | os.PathLike) else "cases")
        chosen = _with_cases(config.suites.get(suite, SuiteConfig(cases="")), cases)
        config = config.model_copy(update={"suites": {suite: chosen}})
    if scorers is not None:
        suite = suite_name(config.suites, suite)
        listed = tuple(scorers) if isinstance(scorers, list | tuple) else (scorers,)
        chosen = config.suites[suite].model_copy(update={"scorers": listed})
        config = config.model_copy(update={"suites": {suite: chosen}})
    project.root.mkdir(parents=True, exist_ok=True)
    return Project(project.root, config, agent), suite


def _with_cases(suite: SuiteConfig, cases: Cases) -> SuiteConfig:
    if isinstance(cases, str | os.PathLike):
        return suite.model_copy(update={"cases": str(Path(cases).absolute())})
    return GivenSuite(**dict(suite) | {"cases": "`cases`", "text": _as_json(cases)})


def _as_json(cases: Iterable[Mapping[str, Any]]) -> str:
    if hasattr(cases, "iterrows") and hasattr(cases, "to_dict"):  # a DataFrame
        cases = cases.to_dict("records")
    try:
        rows = [cases] if isinstance(cases, Mapping) else list(cases)
        return json.dumps(msgspec.to_builtins(list(map(_cells, rows)), enc_hook=_plain))
    except (TypeError, RecursionError) as error:
        raise RatchetError(f"`cases` should be a file, or dicts of JSON values: {error}.") from None


def _cells(row: Any) -> Any:
    return {name: _cell(value) for name, value in row.items()} if isinstance(row, Mapping) else row


def _cell(value: Any) -> Any:
    """As it was before pandas read it: a gap makes a column's 12 into 12.0, and a date gets a time."""
    if type(value).__name__ in ("NAType", "NaTType") or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return int(value)
    return unpadded(value.isoformat()) if isinstance(value, datetime) else value


def _plain(value: Any) -> Any:
    if isinstance(value, datetime):  # pandas' own kind
        return value.isoformat()
    if not hasattr(value, "tolist"):  # numpy's arrays and numbers
        raise TypeError(f"a case holds a {type(value).__name__}")
    return value.tolist()
