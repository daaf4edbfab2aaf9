"""Finds held-out requests and end users' words in the text that a change adds."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from ratchet.cases import Case
from ratchet.gating.arms.versions import Versions, agent_files
from ratchet.gating.file_changes import Change
from ratchet.grouping.words import words_of
from ratchet.recorder.store.store import Store

_FEWEST_QUOTED = 3  # words of a held-out request
_RUN = 8  # words in a row. A person may well write fewer of a user's words by chance.
_FEW = 3  # different messages. What more of them share is a form or a stock phrase, and no one's own.
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_TRAFFIC = """
SELECT DISTINCT content FROM (
    SELECT s.content FROM data.steps s JOIN data.episodes e USING (ep) JOIN data.runs r ON r.id = e.run_id
    WHERE s.kind = 'user' AND r.kind IN ('import', 'live') ORDER BY ep DESC LIMIT 100000)
"""

_Run = tuple[str, ...]


class AddedText:
    """An untracked file may be a stray log. It counts only if the agent is known to use it, or the change
    starts to mention it or its folder.
    """

    def __init__(self, versions: Versions) -> None:
        self._agent_files = agent_files(versions.new)
        unknown = set(versions.untracked).difference(self._agent_files)
        edits = [change for name, change in versions.changes.items() if name not in unknown]
        strays = {name for name in unknown if not any(_starts_to_mention(edit, name) for edit in edits)}
        self._wording = {
            name: (_spelled(change.before or ""), _spelled(change.after or ""))
            for name, change in versions.changes.items()
            if name not in strays
        }

    def file_quoting(self, case: Case) -> str | None:
        """The file to which the change adds this case's request."""
        if len((request := _spelled(case.text)).split()) < _FEWEST_QUOTED:
            return None
        return next(
            (n for n, (old, new) in self._wording.items() if request in new and request not in old), None
        )

    def files_quoting_traffic(self, store: Store, cases: Sequence[Case]) -> list[str]:
        """The agent's files to which the change adds an end user's words. Written cases are no one's."""
        written = set().union(*(_runs(_spelled(case.text)) for case in cases if not case.from_traffic))
        files = {name: texts for name, texts in self._wording.items() if name in self._agent_files}
        known = written.union(*(_runs(old) for old, _ in files.values()))  # text may move between files
        added = {name: _runs(new) - known for name, (_, new) in files.items()}
        if not (wanted := set().union(*added.values())):
            return []
        messages = set(map(_spelled, _traffic(store, cases)))
        said = Counter(run for message in messages for run in _runs(message) & wanted)
        return [name for name, runs in added.items() if any(0 < said[run] <= _FEW for run in runs)]


def _traffic(store: Store, cases: Sequence[Case]) -> Iterable[str]:
    stored = [row["content"] or "" for row in store.query(_TRAFFIC)] if store.exists() else []
    return stored + [text for case in cases if case.from_traffic for text in (case.text, *case.turns)]


def _spelled(text: str) -> str:
    """Its words, each between spaces. Escapes are read as in JSON or source code."""
    unescaped = _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    return f" {' '.join(words_of(unescaped))} "


def _runs(spelled: str) -> set[_Run]:
    words = spelled.split()
    return {tuple(words[start : start + _RUN]) for start in range(len(words) - _RUN + 1)}


def _starts_to_mention(change: Change, file: str) -> bool:
    names = [re.compile(rf"""["'/]{re.escape(part)}["'/]""") for part in Path(file).parts if part != ".."]
    return any(name.search(change.after or "") and not name.search(change.before or "") for name in names)
