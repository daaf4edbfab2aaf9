"""Turns a patched `AgentSpec` into the smallest change to the user's files."""

from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ratchet.config import Project
from ratchet.config.edit import updated
from ratchet.config.pool import with_examples
from ratchet.config.project import FILE_NAME, parse_config
from ratchet.errors import RatchetError
from ratchet.gating.file_changes import Change, read_exact
from ratchet.optimizer.edits import Refused
from ratchet.optimizer.file_edits import apply_file_edit
from ratchet.optimizer.proposals.source import Sources
from ratchet.source import prompts
from ratchet.spec import AgentSpec

_BOM = "\ufeff"
_WITHOUT_DEFAULTS: dict[str, Any] = {"examples": [], "descriptions": {}, "retrieval": None}


def sources_of(project: Project) -> Sources:
    return Sources(project, lambda name: read_exact(project.root / name) or "")


def changes_for(project: Project, wanted: AgentSpec) -> dict[str, Change]:
    """By file name. The files that result are checked to give exactly `wanted`, and nothing else new."""
    changes = _spec_changes(project, wanted.model_copy(update={"files": {}}))
    for name, edit in wanted.files.items():
        if name in changes:
            raise Refused(f"two of its edits change {name}")
        if not is_inside(name):
            raise Refused(f"{name} is not a file of the project")
        before = read_exact(project.root / name)
        changes[name] = Change(before, apply_file_edit(name, before, edit))
    return changes


def is_inside(name: str) -> bool:
    """Whether a path from the project's folder stays in it, and out of git's own files."""
    return not Path(name).is_absolute() and not {"..", ".git"}.intersection(Path(name).parts)


def _spec_changes(project: Project, wanted: AgentSpec) -> dict[str, Change]:
    if project.config.agent.intercept:
        sources = sources_of(project)
        old_texts = dict(sources.texts)
        sources.write(wanted)
        return {n: Change(old_texts[n], text) for n, text in sources.texts.items() if text != old_texts[n]}
    current = project.spec()
    changes = {}
    added = {}
    prompt = None
    if wanted.prompt != current.prompt:
        name = project.config.agent.prompt or "prompts/system.md"
        before = read_exact(project.root / name)
        if not project.config.agent.prompt:
            if before is not None:
                raise Refused(f"{name} exists, but agent.prompt does not name it")
            added["prompt"] = name
        prompt = prompts.rewrite_file("\n" if before is None else before, wanted.prompt)
        changes[name] = Change(before, prompt)
    pool = None
    if wanted.retrieval and wanted.pool != current.pool:
        name = wanted.retrieval.file
        before = read_exact(project.root / name)
        if before is not None and not current.retrieval:
            raise Refused(f"{name} exists, but agent.retrieval does not name it")
        pool = with_examples(before or "", wanted.pool[len(current.pool) :])
        changes[name] = Change(before, pool)
    before = read_exact(project.root / FILE_NAME)
    text = (before or "agent: {}\n").removeprefix(_BOM)  # an agent given in Python needs no such file
    try:
        written = YAML(typ="safe", pure=True).load(text)["agent"]
        old, new = (
            spec.model_dump(mode="json", exclude={"prompt", "prompts", "pool", "code"})
            for spec in (current, wanted)
        )
        for data, spec in ((old, current), (new, wanted)):
            data |= {key: spec.to_dict().get(key, empty) for key, empty in _WITHOUT_DEFAULTS.items()}
        after = updated(text, ["agent"], written, _carried(written, old, new) | added)
        original, edited = parse_config(text), parse_config(after)
        same = edited.model_copy(update={"agent": original.agent}) == original
        moved = {key: value for key, value in edited.agent if value != getattr(original.agent, key)}
        agent = project.config.agent.model_copy(update=moved)
        result = Project(project.root, project.config.model_copy(update={"agent": agent}), project.function)
        texts = (text and text.removeprefix(_BOM) for text in (prompt, pool))
        same = same and result.spec(*texts).hash == wanted.hash
    except (RatchetError, YAMLError, LookupError, ValueError, AttributeError):
        same = False
    if not same:
        raise Refused(
            f"{FILE_NAME} cannot be edited safely; end it with a newline, "
            "and use no anchors or merge keys under agent"
        )
    if after != text:
        changes[FILE_NAME] = Change(before, (before or "").removesuffix(text) + after)
    return changes


def _carried(written: Any, old: Any, new: Any) -> Any:
    """What the user wrote, with the changes from `old` to `new` carried over and their spelling kept."""
    if isinstance(old, dict) and isinstance(new, dict):
        written = written or {}
        kept = {key: value for key, value in written.items() if key in new or key not in old}
        changed = (key for key in new if key not in old or new[key] != old[key])
        return kept | {key: _carried(written.get(key), old.get(key), new[key]) for key in changed}
    if isinstance(old, list) and isinstance(new, list) and len(written or ()) == len(old):
        return [written[old.index(item)] if item in old else item for item in new]
    return new
