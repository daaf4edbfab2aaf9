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
_SHORTEST_PART = 40  # bytes, of a prompt that is one part of a message
_SHORTEST_INSERTED = 150  # the same, of one that may have filled another's placeholder
_FILLER = {"prompt", "prompts", "instructions", "system", "template", "messages", "content", "self", "text"}


class SentPrompt(NamedTuple):
    place: Place
    text: str

    def is_in(self, text: str) -> bool:
        return templates.find(self.text, text) is not None


class Discovery(NamedTuple):
    prompts: dict[str, SentPrompt]  # by a name made up for each
    repeated: list[list[SentPrompt]]  # each is a prompt that is written in several places


def find_prompts(root: Path, code: Sequence[str], sent: Collection[str]) -> Discovery:
    """Where the texts that were `sent` as instructions are written. `code` is the agent's files."""
    places: dict[str, list[Place]] = {}
    for place, text in _candidates(root, code):
        places.setdefault(text, []).append(place)
    sources = [read_text(root, file) for file in code]
    unexplained, found = {text: text for text in sent}, []
    templated: dict[str, list[range]] = {text: [] for text in sent}  # where a filled template is in each
    for text in sorted(places, key=len, reverse=True):  # so that no part of a prompt is taken for another
        matches = {
            whole: match
            for whole, rest in unexplained.items()
            if (match := templates.find(text, rest))
            and not _only_quoted(text, match, whole, templated[whole])
        }
        for whole, match in matches.items():
            unexplained[whole] = templates.blanked(unexplained[whole], match.spans)
            templated[whole] += [_extent(match, whole)] * match.filled
        if matches:
            used = [p for p in places[text] if p.file in code or any(Path(p.file).name in s for s in sources)]
            found.append([SentPrompt(place, text) for place in used or places[text]])
    named: dict[str, SentPrompt] = {}
    for (prompt,) in sorted((same for same in found if len(same) == 1), key=lambda same: str(same[0].place)):
        name = _name(prompt.place)
        named[f"{name}_{len(named) + 1}" if name in named else name] = prompt
    return Discovery(named, [same for same in found if len(same) > 1])


def _extent(match: templates.Match, whole: str) -> range:
    """A placeholder at either end of the prompt may stand for all the text on that side."""
    first, last = match.spans[0], match.spans[-1]
    return range(first[0] if first else 0, last[1] if last and last[0] < last[1] else len(whole))


def _only_quoted(text: str, match: templates.Match, whole: str, templated: list[range]) -> bool:
    """Whether it is a short string that the prompt mentions, such as a label or a set reply."""
    fixed = "".join(match.runs(text)).strip()
    start = _extent(match, whole).start
    in_template = any(start in extent for extent in templated)
    stands_alone = whole.strip().startswith(match.runs(text)[0]) and (match.filled or whole.strip() == fixed)
    if stands_alone and not in_template:
        return False
    return len(fixed.encode()) < (_SHORTEST_INSERTED if in_template else _SHORTEST_PART)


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


def _name(place: Place) -> str:
    """router for ROUTER_PROMPT, billing for prompts/billing.md."""
    words = re.findall(r"[^\W\d_]+", (place.name or Path(place.file).stem).lower())
    return "_".join(word for word in words if word not in _FILLER) or "system"
