"""Runs of the same cases with different models."""

from collections.abc import Sequence

from ratchet.analyzer.compare import Comparison, compare_runs
from ratchet.analyzer.scope import rows
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.stats.spending import Spent, Usage, usage_of


def against_first(store: Store, runs: Sequence[Run], max_errored: float) -> list[Comparison]:
    """Each later run against the first, as `compare` has it. It warns where the number tried matters."""
    first, *others = runs
    found = [compare_runs(store, first, run, max_errored) for run in others]
    for one in found:
        if one.verdict in ("better", "worse") and (one.p_value or 0) * len(found) > 1 - one.interval_level:
            one.warnings.append(
                f"Among {len(found)} comparisons, one this far from zero could be chance. Run the two again."
            )
    return found


def latest_by_model(store: Store, runs: Sequence[Run]) -> dict[str, Run]:
    """Each model's latest run, the earliest of those first. A run that names no model is left out."""
    select = """SELECT run_id, mode(model) FROM data.episodes
        WHERE run_id IN (SELECT unnest(?::VARCHAR[])) GROUP BY run_id"""
    with store.read() as connection:
        recorded = dict(rows(connection, select, [[run.id for run in runs]]))
    latest: dict[str, Run] = {}
    for run in sorted(runs, key=lambda run: run.created_at):
        if model := (run.meta.get("selection") or {}).get("model") or recorded.get(run.id):
            latest.pop(model, None)
            latest[model] = run
    return latest


def differ_only_in_model(store: Store, runs: Sequence[Run]) -> bool:
    """Whether their agents are known to be otherwise the same."""
    specs = [store.spec(run.agent_hash) if run.agent_hash else None for run in runs]
    return all(specs) and len({spec.model_copy(update={"model": ""}).hash for spec in specs if spec}) == 1


def run_usage(store: Store, run_id: str) -> Usage:
    """Errored episodes are left out, as in a comparison."""
    select = f"SELECT {', '.join(Spent._fields)} FROM episodes WHERE run_id = ? AND outcome <> 'errored'"
    with store.read() as connection:
        return usage_of([Spent._make(row) for row in rows(connection, select, [run_id])])
