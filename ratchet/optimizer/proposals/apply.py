"""What a person can do with a proposal. Nothing else in Ratchet edits the user's files."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.migrations.hashes import upgraded_fingerprints
from ratchet.evalsets.suite import Suite, load_suite
from ratchet.files import state_path
from ratchet.gating.file_changes import Change, read_exact, write_exact
from ratchet.gating.holdout_result import encode, read
from ratchet.gating.resuming import fingerprints
from ratchet.optimizer import edits
from ratchet.optimizer.proposals import of_logs, proposals
from ratchet.optimizer.proposals.proposals import Proposal, StatusChange
from ratchet.optimizer.proposals.spec_changes import changes_for, is_inside
from ratchet.spec import AgentSpec
from ratchet.text import digest


def stale_reasons(project: Project, found: Iterable[Proposal]) -> dict[str, str]:
    """Why each can no longer be accepted, by id, for those that are stale. Each suite is read once."""
    read_suite = cache(lambda name: (project.spec(), load_suite(project, name)))
    reasons = {}
    for proposal in (one for one in found if one.status != "accepted"):
        try:
            if proposal.backtest:
                why = of_logs.why_stale(project, proposal.fingerprints)
            else:
                why = _why_stale(project, proposal, *read_suite(proposal.suite))
        except RatchetError as error:
            why = f"the project cannot be read: {str(error).rstrip('.')}"
        if why:
            reasons[proposal.id] = why
    return reasons


def _why_stale(project: Project, proposal: Proposal, spec: AgentSpec, suite: Suite) -> str | None:
    now = fingerprints(spec, suite)
    tested = upgraded_fingerprints(proposal.fingerprints, now, suite)
    changed = [name for name, then in tested.items() if now.get(name) != then]
    if changed or spec.hash != proposal.base.agent_hash:
        return f"the {' and the '.join(changed or ['agent'])} changed since it was tested"
    for edit in proposal.edits:
        if edit.kind == "edit_file" and digest(read_exact(project.root / edit.target)) != edit.value["of"]:
            return f"{edit.target} changed since it was tested"
    return None


def accept(project: Project, reference: str, *, force: bool = False, seen: int | None = None) -> Proposal:
    """`seen`, here and below, is the proposal's `state` when the person looked at it."""
    with _exclusive(project) as project:
        proposal = _load(project, reference, seen)
        if proposal.status == "accepted":
            raise RatchetError(f"Proposal {proposal.id} is already accepted.")
        if stale := stale_reasons(project, [proposal]).get(proposal.id):
            raise RatchetError(f"Proposal {proposal.id} is stale: {stale}. Run `ratchet optimize` again.")
        if not proposal.passed and not force:
            broken = [f"{g.name}: {g.detail}" for g in proposal.guardrails if not g.ok]
            why = "; ".join(broken) or f"its verdict is {proposal.verdict}"
            raise RatchetError(
                f"Proposal {proposal.id} did not pass ({why}). To apply it anyway, add --force."
            )
        try:
            files = _files_to_write(project, proposal)
        except edits.Refused as why:
            raise RatchetError(f"Proposal {proposal.id} cannot be applied: {why}.") from None
        return _decide(
            project, proposal, StatusChange("accepted", time.time(), "", not proposal.passed, files), files
        )


def _files_to_write(project: Project, proposal: Proposal) -> dict[str, Change]:
    if proposal.new_prompts:
        return {}
    base = of_logs.source_spec(project, proposal.fingerprints) if proposal.backtest else project.spec()
    wanted = edits.apply(base, proposal.edits)
    if wanted.hash != proposal.new.agent_hash:
        raise edits.Refused("its edits are not the ones that were tested")
    return (
        of_logs.source_changes(project, base, wanted) if proposal.backtest else changes_for(project, wanted)
    )


def revert(project: Project, reference: str, *, seen: int | None = None) -> Proposal:
    with _exclusive(project) as project:
        proposal = _load(project, reference, seen)
        if proposal.status != read(proposals.path_of(project, proposal.id), Proposal).status:
            proposals.save(project, proposal)  # it was undone by other means, so only the record is left
            return proposal
        if proposal.status != "accepted":
            raise RatchetError(f"Proposal {proposal.id} is {proposal.status}, so there is nothing to revert.")
        files = {name: Change(c.after, c.before) for name, c in proposal.history[-1].files.items()}
        for name, change in files.items():
            if not _may_write(project, name) or read_exact(project.root / name) != change.before:
                raise RatchetError(
                    f"{name} has changed since proposal {proposal.id} was accepted, "
                    "and reverting would lose that. "
                    "Revert later proposals first, "
                    f"or run `git apply -R proposals/{proposal.id}/change.patch`."
                )
        return _decide(project, proposal, StatusChange("reverted", time.time()), files)


def reject(project: Project, reference: str, reason: str = "", *, seen: int | None = None) -> Proposal:
    """Its edits are never proposed again."""
    with _exclusive(project) as project:
        proposal = _load(project, reference, seen)
        if proposal.status == "accepted":
            raise RatchetError(
                f"Proposal {proposal.id} is applied. Run `ratchet proposals revert {proposal.id}` first."
            )
        reason = reason.encode(errors="replace").decode()
        return _decide(project, proposal, StatusChange("rejected", time.time(), reason), {})


def _may_write(project: Project, name: str) -> bool:
    """A proposal's record can name any path, so only the project's own files are written."""
    return is_inside(name) or name in project.prompt_files()


def _load(project: Project, reference: str, seen: int | None) -> Proposal:
    proposal = proposals.load(project, reference)
    if seen not in (None, proposal.state):
        raise RatchetError(
            f"Proposal {proposal.id} has been {proposal.status} since you looked at it, so nothing was done."
        )
    return proposal


def _journal(project: Project) -> Path:
    return state_path(project.root, "applying.json", create=True)


@contextmanager
def _exclusive(project: Project) -> Iterator[Project]:
    """The project as it is now, with no other decision under way and any interrupted one undone."""
    with FileLock(_journal(project).with_suffix(".lock")):
        _roll_back(project)
        yield Project.load(project.root, required=False)


def _decide(
    project: Project, proposal: Proposal, decision: StatusChange, files: dict[str, Change]
) -> Proposal:
    """Write the files and the record of the decision, all or none."""
    decided = replace(proposal, history=(*proposal.history, decision))
    record = proposals.path_of(project, proposal.id)
    files = files | {os.path.relpath(record, project.root): Change(read_exact(record), encode(decided))}
    write_exact(_journal(project), msgspec.json.encode(files).decode())
    try:
        for name, change in files.items():
            write_exact(project.root / name, change.after)
        _journal(project).unlink()
    finally:
        _roll_back(project)
    return decided


def _roll_back(project: Project) -> None:
    if (journal := _journal(project)).exists():
        for name, change in msgspec.json.decode(journal.read_bytes(), type=dict[str, Change]).items():
            if read_exact(project.root / name) == change.after:
                write_exact(project.root / name, change.before)
        journal.unlink()
