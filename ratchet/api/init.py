"""What `ratchet init` does."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ratchet.api.waiting import wait
from ratchet.errors import RatchetError
from ratchet.templates.existing import Adopted as Adopted
from ratchet.templates.existing import adopt
from ratchet.templates.scaffold import write_project as write_project


def init_own_agent(
    folder: Path,
    requests: Sequence[str],
    *,
    command: str | None,
    variables: Sequence[str],
    cases: str | None,
    github: bool,
    **settings: str | None,
) -> Adopted:
    """Write ratchet.yaml for an agent that exists. `settings` are those of its `agent` block."""
    if bool(command) == bool(settings.get("entry")) or not requests:
        raise RatchetError(
            "To set up your own agent, give either --command or --entry, and a request to try it on: "
            "ratchet init --command 'python app.py {{input}}' --input 'Where is my order?'"
        )
    if unnamed := next((one for one in variables if "=" not in one[1:]), None):
        raise RatchetError(f"Write --var as NAME=VALUE, not {unnamed!r}.")
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise RatchetError(f"--command cannot be split into words: {error}.") from None
    agent: dict[str, Any] = {"command": words, **settings, "vars": dict(v.split("=", 1) for v in variables)}
    found = wait(adopt(folder, {key: value for key, value in agent.items() if value}, requests, cases))
    if github:
        return replace(found, written=found.written + write_project(folder, github=True)[0])
    return found
