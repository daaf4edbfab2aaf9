"""A project at a git commit beside its working tree, and how the two differ."""

import filecmp
import hashlib
import os
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import cached_property
from pathlib import Path

from ratchet.config import Project
from ratchet.config.project import FILE_NAME
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.suite import Suite, load_suite
from ratchet.gating.arms.copies import Tree
from ratchet.gating.arms.executor import ArmExecutor, Copy
from ratchet.gating.file_changes import Change, git_patch, read_exact
from ratchet.gating.git import commit_of
from ratchet.gating.ledger import FOLDER
from ratchet.personal import disguise
from ratchet.recorder.redaction import Redactor
from ratchet.source.prompts import SOURCE_SUFFIXES
from ratchet.spec import AgentSpec
from ratchet.text import digest, listed

NEEDS_A_FILE = "If it needs a file that git neither tracks nor ignores, commit that file or ignore it."
_LARGEST_READ = 20_000_000  # bytes of a file that is searched for held-out requests
_LARGEST_SHOWN = 200_000  # characters of a file whose diff is shown
_NOT_SHOWN = "(Not tracked by git, so not shown.)\n"
_REPORT = re.compile(rb"## Ratchet|<!doctype html>.{0,400}<title>Ratchet: ", re.DOTALL)


def case_files(suite: Suite) -> set[str]:
    """Of every suite, since two may share cases."""
    suites = [suite.config, *suite.project.config.suites.values()]
    return {
        os.path.normpath(name)
        for config in suites
        for name in (config.cases, config.regressions, config.sampled)
    }


def agent_files(project: Project) -> list[str]:
    """Those that the settings name, and those that its code imports."""
    pool = [retrieval.file] if (retrieval := project.config.agent.retrieval) else []
    return list(dict.fromkeys([FILE_NAME, *project.prompt_files(), *pool, *project.code_files()]))


class Versions:
    """Copies of both, in `scratch`. The suite is the commit's, so editing the test gains nothing."""

    def __init__(self, project: Project, ref: str, suite: str | None, scratch: Path) -> None:
        root = project.root
        self.ref, self.commit = ref, commit_of(root, ref)
        self._tree, self._scratch = Tree.around(project), scratch
        self._inner = root.relative_to(self._tree.top)
        self._tree.copy_to(scratch / "new")
        self._old_files = self._tree.export_to(scratch / "old", self.commit)
        self.new = Project.load(scratch / "new" / self._inner)
        if (self._inner / FILE_NAME).as_posix() not in self._old_files:
            raise RatchetError(
                f"{ref} has no {(self._inner / FILE_NAME).as_posix()}. Commit the settings and the cases "
                "first, with the agent as it was before your change."
            )
        try:
            self.old = Project.load(scratch / "old" / self._inner)
            self.suite = load_suite(self.old, suite)
        except RatchetError as error:
            raise RatchetError(f"At {ref}: {error}") from None
        try:
            self.base = self.old.spec()
        except RatchetError as error:
            raise CannotJudge(f"At {ref}: {error} {NEEDS_A_FILE}") from None
        reports = {name for name in self._tree.untracked if _is_a_report(scratch / "new" / name)}
        names = sorted({*self._old_files, *self._tree.files} - reports)
        found = [self._from_project(n) for n in names if not _same(scratch / "old" / n, scratch / "new" / n)]
        self._differing = [name for name in found if not name.startswith(f"{FOLDER}/")]
        self._test_files = case_files(self.suite) | self.suite.scorer_files - set(self.new.code_files())
        self.changed = [name for name in self._differing if self._is_the_agents(name)]
        self.untracked = [name for name in self.changed if self._from_top(name) in self._tree.untracked]
        # Read now, before an agent can write in its copy.
        self.changes = {n: Change(_text(self.old.root / n), _text(self.new.root / n)) for n in self.changed}
        own = self.new.spec()
        self.candidate = own.model_copy(update={"code": digest([own.code, repr(self.changes)])})
        # The commit's agent with the untracked files beside it.
        self.control = self.base.model_copy(update={"code": digest([self.base.code, self.candidate.hash])})

    def _from_project(self, name: str) -> str:
        return Path(os.path.relpath(name, self._inner)).as_posix()

    def _from_top(self, name: str) -> str:
        return Path(os.path.normpath(self._inner / name)).as_posix()

    def _is_the_agents(self, name: str) -> bool:
        if name != FILE_NAME:
            return os.path.normpath(name) not in self._test_files
        tools = self.new.config.suites.get(self.suite.name, self.suite.config).tools
        return (self.new.config.agent, tools) != (self.old.config.agent, self.suite.config.tools)

    def diff(self) -> str:
        """A file that git does not track may be a log of users' words: only prompts and code are quoted."""
        tracked = set(map(self._from_project, set(self._tree.files) - self._tree.untracked))
        quotable = {*tracked, *self.new.prompt_files(), *source_files(self.new.code_files())}
        shown = {
            name: Change(_shown(change.before), _shown(change.after))
            if name in quotable or change.after is None
            else Change(None, _NOT_SHOWN)
            for name, change in self.changes.items()
        }
        patch = Redactor(self.new.config).text(git_patch(self.new, shown))
        return disguise(patch, keep=[change.before for change in shown.values()])

    def is_ignored(self, name: str) -> bool:
        """By git, so that both arms have it as it is now."""
        return any(map(Path(self._from_top(name)).is_relative_to, self._tree.unversioned))

    def warnings(self) -> list[str]:
        old, new, found = self.old.config, self.new.config, []
        test = [name for name in self._differing if name != FILE_NAME and name not in self.changed]
        own = new.suites.get(self.suite.name)
        if not own or own.model_copy(update={"tools": self.suite.config.tools}) != self.suite.config:
            test.append(f"suites.{self.suite.name}")
        test += [
            key for key in ("optimize", "max_errored", "prices") if getattr(old, key) != getattr(new, key)
        ]
        if test:
            found.append(
                f"The test differs from {self.ref} in {listed(test)}. Both arms get the cases, scorers and "
                f"limits of {self.ref}; commit changes to those separately."
            )
        committed = set(map(self._from_project, self._old_files))
        needed = {os.path.normpath(self.suite.config.cases), *self.suite.scorer_files}
        if outside := sorted(needed - committed):
            found.append(
                f"{self.ref} does not hold {listed(outside)}, so both arms are tested with the copy on disk. "
                "An edit to it would go unnoticed: commit it."
            )
        if new.agent.url and new.agent.url == old.agent.url:
            found.append(f"Both arms post to {new.agent.url}, so only what Ratchet sends can differ.")
        return found

    @asynccontextmanager
    async def executor(self) -> AsyncIterator[ArmExecutor]:
        """With both versions loaded."""
        async with ArmExecutor(self.suite, self._tree, self._copy_of, lambda: self._scorers) as executor:
            await executor.start(self.base, self.candidate, NEEDS_A_FILE)
            yield executor

    def _copy_of(self, spec: AgentSpec) -> Copy:
        if spec == self.candidate:
            return Copy("In the working tree", self.new, self._scratch / "new")
        if spec == self.base:
            return Copy(f"At {self.ref}", self.old, self._scratch / "old")
        control = self._another_of_the_commit("control")
        self._tree.add_to(control.top, map(self._from_top, self.untracked))
        return control

    @cached_property
    def _scorers(self) -> Copy:
        return self._another_of_the_commit("scorers")

    def _another_of_the_commit(self, name: str) -> Copy:
        self._tree.export_to(top := self._scratch / name, self.commit)
        return Copy(f"At {self.ref}", Project(top / self._inner, self.old.config), top)


def source_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith(SOURCE_SUFFIXES)]


def _is_a_report(path: Path) -> bool:
    """One of Ratchet's own, from an earlier command."""
    if path.suffix not in (".md", ".html") or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(_REPORT.match(file.read(1000)))


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() and other.is_symlink():
        return (
            os.path.relpath(one.resolve(), one) == os.path.relpath(other.resolve(), other)
            or one.resolve() == other.resolve()
        )
    if one.is_dir() and other.is_dir():  # data that a link reaches outside the repository
        return True
    return one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _text(path: Path) -> str | None:
    """A file that is empty, huge or not text is known by its hash."""
    if not path.is_file():
        return None
    data = path.read_bytes()
    if 0 < len(data) <= _LARGEST_READ:
        with suppress(RatchetError):
            if "\0" not in (text := read_exact(path) or ""):
                return text
    return _summary(data)


def _shown(text: str | None) -> str | None:
    return _summary(text.encode(errors="replace")) if text and len(text) > _LARGEST_SHOWN else text


def _summary(data: bytes) -> str:
    return f"({len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()})\n"
