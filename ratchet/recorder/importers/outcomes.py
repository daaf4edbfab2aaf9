"""`--outcomes`: joins a table of outcomes that were kept elsewhere to the imported episodes."""

import time
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ratchet.errors import RatchetError
from ratchet.plain import unpadded
from ratchet.recorder.importers.base import UNNUMBERED, repeat_of
from ratchet.recorder.importers.files import read_items
from ratchet.recorder.importers.json_records import Item
from ratchet.recorder.importers.tabular import NoHeader
from ratchet.recorder.store.store import Store
from ratchet.records import Run, Score
from ratchet.text import listed, plural
from ratchet.values import OUTCOME_NAMES, BadRecord, Json, label, number, text, verdict

_COLUMNS = (*OUTCOME_NAMES, "result", "status")
_SHAPE = "it needs a case id in its first column, and a column called passed, resolved, reward or the like"


class _Attempt(NamedTuple):
    case: str
    trial: int = UNNUMBERED  # any
    system: str | None = None  # any


class Outcomes:
    """A table whose first column is a case id. It may also have `trial` and `system`."""

    def __init__(self, path: Path) -> None:
        """Raises if any row is bad, since leaving some out would bend the pass rate."""
        self._path = path
        self._values: dict[_Attempt, float] = {}
        if not path.is_file():
            raise RatchetError(f"There is no file {path}.")
        for row, place in _rows(path):
            try:
                self._add(row)
            except BadRecord as error:
                raise RatchetError(f"{path}{', ' if place else ''}{place}: {error}.") from None
        if not self._values:
            raise RatchetError(f"{path} has no outcomes.")
        if len({attempt.system for attempt in self._values}) == 1:
            self._values = {attempt._replace(system=None): v for attempt, v in self._values.items()}

    def _add(self, row: Json | BadRecord) -> None:
        if isinstance(row, BadRecord):
            raise BadRecord(_SHAPE) if isinstance(row, NoHeader) else row
        column = next((name for name in _COLUMNS if name in row), None)
        if column is None:
            raise BadRecord(_SHAPE)
        case = next((value for name, value in row.items() if name not in (column, "system", "trial")), None)
        if row[column] in ("", None):
            return
        passed = verdict(row[column])
        value = number(row[column]) if passed is None else float(passed)
        if value is None or not 0 <= value <= 1:
            raise BadRecord(
                f"`{column}` is {text(row[column])[:40]!r}; write true or false, or a number from 0 to 1"
            )
        if not text(case):
            raise BadRecord("the case id is empty")
        attempt = _Attempt(_case(text(case)), repeat_of(row), label(row.get("system")))
        if self._values.setdefault(attempt, value) != value:
            raise BadRecord(
                f"{attempt.case} has two different outcomes. Tell them apart in a column `trial` or `system`"
            )

    def join(self, store: Store, runs: Sequence[Run]) -> list[str]:
        """Score the runs' episodes. Returns what the user should know."""
        episodes = store.query(
            """SELECT id, case_id, repeat, run_id, (SELECT arg_max(coalesce(value, passed::INT), "at")
                FROM data.scores WHERE episode_id = e.id AND source = 'scorer' AND late) AS joined
            FROM data.episodes e WHERE list_contains(?, run_id) ORDER BY ep""",
            [[run.id for run in runs]],
        )
        names, now = {run.id: run.name for run in runs}, time.time()
        used: Counter[_Attempt] = Counter()
        scores, unmatched = [], []
        for episode in episodes:
            candidates = (
                _Attempt(_case(case), trial, system)
                for case in (episode["case_id"] or "", episode["id"])
                for trial in (episode["repeat"], UNNUMBERED)
                for system in (names[episode["run_id"]], None)
            )
            attempt = next((attempt for attempt in candidates if attempt in self._values), None)
            if attempt is None:
                unmatched.append(episode["case_id"] or episode["id"])
                continue
            used[attempt] += 1
            if (value := self._values[attempt]) != episode["joined"]:
                scores.append(
                    (episode["id"], Score("passed", value == 1, value if 0 < value < 1 else None, at=now))
                )
        if scores:
            store.write(scores=scores)
        return list(self._notes(used, unmatched))

    def _notes(self, used: Counter[_Attempt], unmatched: list[str]) -> Iterator[str]:
        if unmatched:
            count = plural(len(unmatched), "episode")
            yield f"{self._path} has no outcome for {count}: {listed(unmatched, 3)}."
        if unused := [attempt.case for attempt in self._values if attempt not in used]:
            yield f"{self._path}: no episode was found for {plural(len(unused), 'row')}: {listed(unused, 3)}."
        if shared := [attempt.case for attempt, episodes in used.items() if episodes > 1]:
            yield (
                f"{self._path}: several episodes got the one outcome of {listed(shared, 3)}. "
                "If they differ, tell them apart in a column `trial` or `system`."
            )


def _case(written: str) -> str:
    """Without what a spreadsheet or another system may have done to an id."""
    return unpadded(unicodedata.normalize("NFC", written))


def _rows(path: Path) -> Iterator[tuple[Json | BadRecord, str]]:
    items = read_items(path, lambda names: len(names) > 1 and not set(names).isdisjoint(_COLUMNS))
    for value, place, _ in map(Item.parsed, items):
        if isinstance(value, dict) and "resolved_ids" in value:  # SWE-bench's report
            for key in ("resolved_ids", "unresolved_ids", "empty_patch_ids"):
                cases = value[key] if isinstance(value.get(key), list) else []
                yield from (({"id": case, "passed": key == "resolved_ids"}, key) for case in cases)
        else:
            yield value if isinstance(value, dict | BadRecord) else {}, place
