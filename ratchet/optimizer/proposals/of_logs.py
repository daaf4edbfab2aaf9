"""What a proposal that was tested on logs does to the project's files. None of the agent's code is run."""

from collections.abc import Iterable, Mapping

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.gating.backtest.change import prompt_places, prompts_in_source
from ratchet.gating.file_changes import Change, read_exact
from ratchet.optimizer.edits import Refused
from ratchet.source import prompts
from ratchet.spec import AgentSpec
from ratchet.text import digest


def fingerprints_of(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: digest(text) for name, text in texts.items()}


def source_spec(project: Project, names: Iterable[str]) -> AgentSpec:
    """These prompts as the source has them now."""
    texts = prompts_in_source(project)
    return AgentSpec(prompts={name: texts[name] for name in names if name in texts})


def why_stale(project: Project, tested: Mapping[str, str]) -> str | None:
    """`tested` holds the fingerprints. It is empty if there was no source."""
    now = fingerprints_of(source_spec(project, tested).prompts) if tested else {}
    changed = [name for name in tested if now.get(name) != tested[name]]
    return f"the prompt {changed[0]} changed since it was tested" if changed else None


def source_changes(project: Project, base: AgentSpec, wanted: AgentSpec) -> dict[str, Change]:
    """By file name."""
    changes: dict[str, Change] = {}
    for name, place in prompt_places(project).items():
        if wanted.prompts.get(name) != base.prompts.get(name):
            text = read_exact(project.root / place.file)
            before, after = text, changes.get(place.file, Change(text, text)).after
            try:
                changes[place.file] = Change(
                    before, prompts.rewrite(place, after or "", wanted.prompts[name])
                )
            except (ValueError, RatchetError) as error:
                raise Refused(f"{place} cannot be edited safely: {error}") from None
    return changes
