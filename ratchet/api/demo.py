"""The parts of `ratchet demo` that no other command has."""

from pathlib import Path

from ratchet.api.terminal import note
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.optimizer.proposals.proposals import Proposal as Proposal
from ratchet.recorder.store.store import Store
from ratchet.records import Episode
from ratchet.templates.scaffold import write_project

SUITE = "helpdesk"


def set_up(folder: Path, model: str | None, base_url: str | None) -> int | None:
    """Write the project, unless it is there. Returns the concurrency that suits an embedded model."""
    from ratchet.llm.local.model import require_extra

    if not folder.exists() or not any(folder.iterdir()):
        if not model:
            require_extra()
        write_project(folder, SUITE, model=model, base_url=base_url)
        note(f"Wrote an ordinary project to {folder}, with model-written cases.")
        note("Its agent calls a bike shop's tools well, but was never told the shop's conventions.")
    elif model or base_url or SUITE not in Project.load(folder, required=False).config.suites:
        raise RatchetError(f"{folder} is not empty. Name a new folder, as in `ratchet demo my-demo`.")
    if not Project.load(folder).config.agent.model.startswith("local:"):
        return None
    from ratchet.llm.local.decoding import MAX_BATCH

    note("Loading the model, which runs on the CPU. The first run downloads it (800 MB for the default).")
    return MAX_BATCH


def fixed_cases(proposal: Proposal) -> list[tuple[Episode, Episode]]:
    """An episode before and after the patch, for one held-out case of each tool."""
    store = Store(Project.load())
    before, after = (
        {episode.case_id: episode for episode in store.run_episodes(arm.run_id)}
        for arm in (proposal.base, proposal.new)
    )
    # A wrong call shows a convention better than a reply with no call does.
    fixed = sorted(proposal.fixed, key=lambda case: bool(before[case].calls()))
    by_tool = {tuple(made.call.name for made in after[case].calls()[:1]): case for case in fixed}
    return [(before[case], after[case]) for case in by_tool.values()]
