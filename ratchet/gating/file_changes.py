"""A change to a text file, byte for byte, and its diff."""

import difflib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from ratchet.config import Project
from ratchet.files import NotText, encoding_of, write
from ratchet.records import Record
from ratchet.source import prompts


class Change(Record, frozen=True):
    """A file's exact text, byte-order mark and line endings included. None: the file does not exist."""

    before: str | None
    after: str | None


def read_exact(path: Path) -> str | None:
    if not path.exists():
        return None
    data = path.read_bytes()
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise NotText(path.name, data[: error.start].decode()) from None


def write_exact(path: Path, text: str | None) -> None:
    """The file keeps its encoding, unless only UTF-8 can hold the new text."""
    if text is None:
        path.resolve().unlink(missing_ok=True)
        return
    try:
        data = text.encode(encoding_of(path.read_bytes()))
    except (FileNotFoundError, UnicodeEncodeError):
        data = text.encode(errors="surrogateescape")
    write(path, data)


def git_patch(project: Project, changes: Mapping[str, Change]) -> str:
    """A patch for `git apply`, with paths from the project's folder."""

    def lines() -> Iterator[str]:
        for name, (before, after) in ((name, (c.before, c.after)) for name, c in changes.items()):
            path = Path(os.path.relpath((project.root / name).resolve(), project.root)).as_posix()
            source = "/dev/null" if before is None else f"a/{path}"
            target = "/dev/null" if after is None else f"b/{path}"
            for line in difflib.unified_diff(
                prompts.lines_of(before or ""), prompts.lines_of(after or ""), source, target
            ):
                yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    return "".join(lines())
