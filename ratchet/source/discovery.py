"""Finds where in a project the text that an agent sent to its model is written."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ratchet.errors import RatchetError
from ratchet.files import read_text
from ratchet.source import data, prompts, templates
from ratchet.source.prompts import Place

_TEXT_SUFFIXES = (".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".tmpl")
_NOT_THE_PROJECTS = {"node_modules", "site-packages", "__pycache__", "venv", "proposals"}
_LARGEST = 200_000  # bytes in a file that could be a prompt
_PROMPT_NAME = re.compile("prompt|instruction|system", re.IGNORECASE)
_FILLER = {"prompt", "prompts", "instructions", "system", "template", "messages", "content", "self", "text"}


class Found(NamedTuple):
    place: Place
    text: str
    seen: bool  # False for a string that is named like a prompt, but was in no request

    def is_in(self, text: str) -> bool:
        return templates.find(self.text, text) is not None


def find_prompts(root: Path, code: Sequence[str], sent: Collection[str]) -> dict[str, Found]:
    """The prompts in the texts that were `sent`, by a name made up for each. `code` is the agent's files."""
    candidates = sorted(_candidates(root, code), key=lambda candidate: -len(candidate[1]))
    unexplained, found = list(sent), []
    for place, text in candidates:  # longest first, so that no part of a prompt is taken for another
        matches = [templates.find(text, whole) for whole in unexplained]
        if any(matches):
            found.append(Found(place, text, True))
            unexplained = [_blanked(*pair) for pair in zip(unexplained, matches, strict=True)]
        elif (
            place.file in code
            and _PROMPT_NAME.search((place.name or "").rpartition(".")[2])
            and len(text.split()) > 3
        ):
            found.append(Found(place, text, False))
    named: dict[str, Found] = {}
    for prompt in sorted(found, key=lambda prompt: (not prompt.seen, str(prompt.place))):
        name = _name(prompt.place)
        named[f"{name}_{len(named) + 1}" if name in named else name] = prompt
    return named


def _candidates(root: Path, code: Sequence[str]) -> Iterator[tuple[Place, str]]:
    for file in code:
        if file.endswith(prompts.SOURCE_SUFFIXES):
            for literal in prompts.literals(file, read_text(root, file)):
                yield Place(file, literal.name), literal.text.strip()
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in _NOT_THE_PROJECTS and not name.startswith(".")]
        for path in (Path(folder, name) for name in files if name.endswith(_TEXT_SUFFIXES + data.SUFFIXES)):
            with suppress(RatchetError, OSError):
                if path.stat().st_size <= _LARGEST:
                    yield from _texts_in(root, path.relative_to(root).as_posix())


def _texts_in(root: Path, file: str) -> Iterator[tuple[Place, str]]:
    if not file.endswith(data.SUFFIXES):
        yield Place(file), read_text(root, file).strip()
        return
    for name, text in prompts.strings(file, read_text(root, file)).items():
        if len(text.split()) > 1:  # the rest are ids and settings
            yield Place(file, name), text.strip()


def _blanked(text: str, match: templates.Match | None) -> str:
    return templates.blanked(text, match.spans if match else ())


def _name(place: Place) -> str:
    """router for ROUTER_PROMPT, billing for prompts/billing.md."""
    words = re.findall(r"[^\W\d_]+", (place.name or Path(place.file).stem).lower())
    return "_".join(word for word in words if word not in _FILLER) or "system"
