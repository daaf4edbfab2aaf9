"""Any program as a proposer. It gets the brief and a scratch copy, and its edits there become a candidate."""

import asyncio
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ratchet.agents import processes
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.optimize import CommandProposer
from ratchet.config.project import FILE_NAME
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite
from ratchet.files import write
from ratchet.gating.arms.copies import Tree, walk
from ratchet.gating.arms.executor import Copy, agent_process
from ratchet.gating.arms.relocation import environment_for
from ratchet.gating.arms.scratch import scratch_folder
from ratchet.gating.arms.versions import case_files
from ratchet.gating.file_changes import read_exact
from ratchet.gating.ledger import FOLDER
from ratchet.optimizer.brief import history, pages
from ratchet.optimizer.candidate_copies import copy_with
from ratchet.optimizer.edits import Edit, Refused
from ratchet.optimizer.file_edits import file_edit
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.proposers.plugins import rewritten
from ratchet.optimizer.search.constraints import HeldOutText
from ratchet.spec import AgentSettings, AgentSpec
from ratchet.text import shorten

_BRIEF = "{{brief}}"
_LARGEST = 1 << 20  # bytes of a file that may be edited
_DATA = {".csv", ".html", ".json", ".jsonl", ".log", ".md", ".tsv", ".txt", ".xml", ".yaml", ".yml"}
_SEARCHED = 200_000  # characters at the start of a file


@dataclass(frozen=True)
class Command:
    """A `Proposer`. If the program fails, or its edits cannot be tried, the search goes on without them."""

    settings: CommandProposer
    suite: Suite
    held_out: HeldOutText
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        program, project = self.settings.command[0], self.suite.project
        if project.function:
            raise RatchetError(
                "A command cannot edit an agent that is given in Python. Name it in ratchet.yaml."
            )
        if not processes.is_program(project.root, program):
            raise RatchetError(
                f"{FILE_NAME}: optimize.proposers: {program!r} is not a program that can be run."
            )

    async def __call__(self, evidence: Evidence) -> list[list[Edit]]:
        project, name = self.suite.project, shorten(" ".join(self.settings.command), 60)
        tree = Tree.around(project)
        self.say(f"Running the proposer `{name}`.")
        with scratch_folder() as scratch:
            copy, brief = scratch / "project", scratch / "brief"
            root = copy_with(project, evidence.spec, tree, copy)
            self._hide_the_cases(root, copy)
            hidden = self._hide_what_quotes_them(root, copy)
            tried = history.tried(project, self.held_out, evidence.tried)
            pages.write_brief(
                brief,
                evidence,
                agent_files=history.agent_files(project),
                tried=tried,
                how=pages.IN_A_SCRATCH_COPY,
            )
            before, start = _stamps(root, copy, tree), Project.load(root)
            spec = start.spec()
            try:
                await self._run(root, brief, environment_for(project, tree, copy))
                after = _stamps(root, copy, tree)
                changed = sorted(n for n in before.keys() | after.keys() if before.get(n) != after.get(n))
                edits = list(self._edits(start, spec, changed))
                for name in hidden:  # the agent may need them to start
                    if not (copy / name).exists():
                        write(copy / name, (tree.top / name).read_bytes())
                async with agent_process(
                    Copy("With its edits", Project.load(root), copy), self.suite, tree
                ) as agent:
                    if any(edit.kind == "edit_file" for edit in edits):
                        await agent.start()
            except (Refused, RatchetError) as why:
                self.say(f"The proposer `{name}` gave no candidate: {str(why).rstrip('.')}.")
                return []
        return [[replace(edit, proposer=name) for edit in edits]]

    def _hide_the_cases(self, root: Path, copy: Path) -> None:
        """Proposals quote held-out cases too."""
        for path in (root / name for name in (*case_files(self.suite), FOLDER)):
            if path.parent.resolve().is_relative_to(copy):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)

    def _hide_what_quotes_them(self, root: Path, copy: Path) -> list[str]:
        """Reports, logs and traffic that hold a held-out request. Returns their names in the copy."""
        requests = [Case(case.id, case.text) for case in self.suite.cases if case.split != "train"]
        seen = [case.text for case in self.suite.cases if case.split == "train"]
        held_out = HeldOutText(requests, seen, str)
        own = {Path(os.path.normpath(root / name)) for name in history.agent_files(self.suite.project)}
        hidden = []
        for name in walk(copy):
            if (path := copy / name).suffix in _DATA and path.is_file() and path not in own:
                with path.open(errors="replace", encoding="utf-8") as file:
                    if held_out.found_in(file.read(_SEARCHED)):
                        hidden.append(name)
        for name in hidden:
            (copy / name).unlink()
        return hidden

    async def _run(self, root: Path, brief: Path, env: dict[str, str]) -> None:
        """Its standard input is the brief's first page."""
        arguments = [part.replace(_BRIEF, str(brief)) for part in self.settings.command]
        log = brief.with_name("output")
        env = env | {"RATCHET_BRIEF": str(brief), "PWD": str(root)}
        with (brief / "README.md").open("rb") as page, log.open("wb") as output:
            process = await processes.start(root, arguments, env, stdin=page, stdout=output, stderr=output)
        try:
            status = await asyncio.wait_for(process.wait(), self.settings.seconds)
        except TimeoutError:
            raise Refused(f"it was stopped after {self.settings.seconds:g} s (`seconds`)") from None
        finally:
            await processes.kill(process)
        if status:
            last = log.read_bytes()[-4000:].decode(errors="replace").strip().rpartition("\n")[2]
            raise Refused(f"it exited with status {status}. {shorten(last, 300)}".strip())

    def _edits(self, start: Project, old: AgentSpec, changed: list[str]) -> Iterator[Edit]:
        """Changes to prompts and settings become ordinary edits, so that the same constraints hold."""
        if not changed:
            raise Refused("it changed no file")
        if tests := (case_files(self.suite) | self.suite.scorer_files).intersection(changed):
            raise Refused(f"it changed {min(tests)}, which is part of the test")
        end = Project.load(start.root)
        new, agent = end.spec(), end.config.agent
        tunable = {} if agent.intercept else {key: getattr(agent, key) for key in AgentSettings.model_fields}
        if end.config != start.config.model_copy(
            update={"agent": start.config.agent.model_copy(update=tunable)}
        ):
            raise Refused(
                f"it changed more in {FILE_NAME} than can be tuned. Use `ratchet gate` for such a change"
            )
        settings = new.model_dump(mode="json")
        yield from (
            Edit("set", settings[key], key) for key in tunable if getattr(old, key) != getattr(new, key)
        )
        if new.prompt != old.prompt:
            yield rewritten(old.prompt, new.prompt)
        covered = {FILE_NAME, os.path.normpath(agent.prompt or FILE_NAME)}
        for name, place in end.prompt_places().items():
            with_code = bool(place.name) and new.code != old.code
            if not with_code:
                covered.add(os.path.normpath(place.file))
                if new.prompts[name] != old.prompts[name]:
                    yield rewritten(old.prompts[name], new.prompts[name], name)
            elif new.prompts[name] != old.prompts[name] and end.config.optimize.frozen:
                raise Refused(
                    f"it changed code and prompt in {place.file}, so optimize.frozen cannot be checked"
                )
        for name in changed:
            if name not in covered:
                yield file_edit(name, read_exact(self.suite.project.root / name), _text(start.root, name))


def _stamps(root: Path, copy: Path, tree: Tree) -> dict[str, int]:
    """A hash of each of the project's own files in the copy, by name. Tools' hidden caches are left out."""
    shared = [copy / name for name in tree.unversioned]
    names = [name for name in walk(root) if not name.startswith(".") and (root / name).is_file()]
    own = [name for name in names if not any(map((root / name).is_relative_to, shared))]
    return {name: hash((root / name).read_bytes()) for name in own}


def _text(root: Path, name: str) -> str | None:
    if (root / name).exists() and (len(data := (root / name).read_bytes()) > _LARGEST or b"\0" in data):
        raise Refused(f"{name} is not a text file of at most 1 MB")
    return read_exact(root / name)
