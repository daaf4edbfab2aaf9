"""Adds cases to the files that Ratchet keeps beside a suite's own, which it never edits."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from filelock import FileLock

from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite, load_suite
from ratchet.files import decode, state_path, write
from ratchet.splits import SPLITS


@dataclass
class Added:
    """What became of the episodes that were to be cases."""

    file: str
    added: list[str] = field(default_factory=list)  # case ids
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by episode id
    unscored: list[str] = field(default_factory=list)  # added cases that nothing scores yet
    splits: dict[str, int] = field(default_factory=dict)  # of the added cases
    doubts: dict[str, str] = field(default_factory=dict)  # why a case may not do its job, by case id
    notes: list[str] = field(default_factory=list)

    def save(self, suite: Suite, cases: Sequence[Case]) -> None:
        if cases:
            append(suite, self.file, cases)
        self.added = [case.id for case in cases]
        self.unscored = [case.id for case in cases if not suite.scorers(case)]
        self.splits = {split: sum(case.split == split for case in cases) for split in SPLITS}


@contextmanager
def locked_suite(project: Project, name: str | None) -> Iterator[Suite]:
    """The suite, which may have no case yet, while nothing else adds to it."""
    with FileLock(state_path(project.root, "cases.lock", create=True)):
        yield load_suite(project, name, may_be_empty=True)


def every_case(suite: Suite) -> list[Case]:
    """Of every suite, this one last: any of them may be where an episode came from, or held out."""
    others = [name for name in suite.project.config.suites if name != suite.name]
    suites = [*(load_suite(suite.project, name, may_be_empty=True) for name in others), suite]
    return [case for one in suites for case in one.cases]


def append(suite: Suite, name: str, cases: Sequence[Case]) -> None:
    """If the suite would no longer load, the file is put back as it was."""
    path = suite.project.root / name
    before = path.read_bytes() if path.exists() else b""
    lines = decode(before, path.name).removesuffix("\n").split("\n") if before else []
    lines += [json.dumps(case.to_dict(), ensure_ascii=False) for case in cases]
    write(path, "".join(line + "\n" for line in lines).encode(errors="replace"))
    try:
        load_suite(suite.project, suite.name)
    except RatchetError as error:
        if before:
            write(path, before)
        else:
            path.unlink()
        raise RatchetError(
            f"No case was added, because the suite would not load with them: {error}"
        ) from None
