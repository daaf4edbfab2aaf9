"""Refuses a change that holds something which neither arm would run, so that no verdict vouches for it."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ratchet.errors import CannotJudge
from ratchet.gating.arms.versions import Versions, source_files
from ratchet.gating.file_changes import Change
from ratchet.text import listed

_MANIFEST = re.compile(r"package\.json|pyproject\.toml|Pipfile|(requirements|constraints).*\.(txt|in)")
_LOCK = re.compile(r".+\.lock|.+-lock\.(json|yaml)")
_OWN_VERSION = re.compile(r'"?version"?\s*[:=]')


def refuse_untested(versions: Versions) -> None:
    if why := next(_reasons(versions), None):
        raise CannotJudge(why)


def _reasons(versions: Versions) -> Iterator[str]:
    agent, source = versions.new.config.agent, source_files(versions.changed)
    is_same_request = versions.candidate.model_copy(update={"code": versions.base.code}) == versions.base
    if agent.url and agent.url == versions.old.config.agent.url and (source or is_same_request):
        yield (
            f"Both arms would post to {agent.url}, so the change to {listed(source or versions.changed)} "
            "would not be tested. Run the new version at another address, and put that in agent.url."
        )
    run = source_files(versions.new.code_files())
    for name in source:
        built = run[0] if run and all(map(versions.is_ignored, run)) else None
        if agent.command or agent.mcp:
            built = built or _ignored_build(versions, name, run)
        if built:
            yield (
                f"Both arms would run the same {built}, which git ignores, so the change to {name} would not "
                "be tested. Have the agent run the source, or commit that change apart from the rest."
            )
    for name, change in versions.changes.items():
        if (run or agent.command) and _changes_a_dependency(Path(name).name, change):
            yield (
                f"Both arms would use the packages that are installed now, so the versions that {name} "
                "changes would not be tested. Check those with `ratchet eval --baseline`, commit them, and "
                "then gate the rest."
            )


def _ignored_build(versions: Versions, name: str, run: list[str]) -> str | None:
    """The ignored file that importing this file's Node package leads to, if the agent is outside it."""
    root = versions.new.root
    package = next(
        (folder for folder in Path(name).parents if (root / folder / "package.json").is_file()), None
    )
    if package is None or name in run:
        return None
    if any((root / file).resolve().is_relative_to((root / package).resolve()) for file in run[:1]):
        return None
    try:
        manifest = json.loads((root / package / "package.json").read_bytes())
        entries = json.dumps([manifest.get(key) for key in ("main", "module", "exports", "bin")])
    except (ValueError, AttributeError):
        return None
    files = (
        os.path.normpath(package / entry.partition("*")[0]) for entry in re.findall('"([^"]+)"', entries)
    )
    return next((file for file in files if (root / file).exists() and versions.is_ignored(file)), None)


def _changes_a_dependency(name: str, change: Change) -> bool:
    """One that is only added is no obstacle: the old arm does not use it."""
    if not (_MANIFEST.fullmatch(name) or _LOCK.fullmatch(name)):
        return False

    def pins(text: str | None) -> Counter[str]:
        parts = (part.strip() for part in re.split(r"[\n,{}\[\]]", text or ""))
        with_version = (part for part in parts if re.search(r"\d\.\d|[=^~>]\d", part))
        return Counter(part for part in with_version if _LOCK.fullmatch(name) or not _OWN_VERSION.match(part))

    return bool(pins(change.before) - pins(change.after))
