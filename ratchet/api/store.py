"""The verbs that work on the store as a whole: export, merge, prune and sql."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ratchet.api.import_traces import ImportResult
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.recorder.store import exporting, merging, pruning, query
from ratchet.recorder.store.store import Store
from ratchet.records import Run


class Rows(NamedTuple):
    columns: list[str]
    rows: list[dict[str, Any]]
    is_whole: bool


def _store() -> Store:
    return Store(Project.load(required=False))


def has_outcomes(run_id: str) -> bool:
    select = "SELECT 1 FROM episodes WHERE run_id = ? AND outcome IN ('passed', 'failed') LIMIT 1"
    return bool(_store().query(select, [run_id]))


def export(file: Path, run: str | None, view: str | None) -> int:
    """How many episodes, or rows of the view, were written."""
    store = _store()
    return exporting.export(store, file, None if run is None else store.run(run), view)


def merge(sources: Sequence[Path], name: str | None) -> ImportResult:
    merged = merging.merge(_store(), sources, name)
    return ImportResult.of(merged.runs, already_stored=merged.known, problems=merged.notes)


def prune(older_than_seconds: float, *, dry_run: bool) -> pruning.Pruned:
    store = _store()
    if not store.exists():
        return pruning.Pruned(0, 0)
    runs, before = store.runs(), _run_of_each_episode(store)
    pruned = pruning.prune(store, time.time() - older_than_seconds, dry_run=dry_run)
    if pruned.episodes and not dry_run:
        _forget_quotes(store, runs, before)
    return pruned


def _run_of_each_episode(store: Store) -> dict[str, str]:
    return {row["id"]: row["run_id"] for row in store.query("SELECT id, run_id FROM data.episodes")}


def _forget_quotes(store: Store, runs: Sequence[Run], before: dict[str, str]) -> None:
    """The audit's findings, backtests and judges' reasons quote conversations."""
    from ratchet.analyzer.audit.notebook import forget_all_but
    from ratchet.evalsets.running.rescoring import journal_path
    from ratchet.gating.backtest.stored import forget

    kept = _run_of_each_episode(store).keys()
    gone = before.keys() - kept
    forget_all_but(store.project.root, kept)
    forget(store.project, gone)
    thinned = {before[episode] for episode in gone}
    for run in runs:
        if run.id in thinned:
            journal_path(store, run).unlink(missing_ok=True)


def select(sql: str, most: int | None = None) -> Rows:
    found = query.select(_store(), sql, None if most is None else most + 1)
    try:
        rows = found.slice(0, most).to_pylist()
    except (OverflowError, ValueError) as error:
        raise RatchetError(f"A value in the result cannot be shown ({error}). Cast it to VARCHAR.") from None
    return Rows(found.column_names, rows, len(rows) == found.num_rows)
