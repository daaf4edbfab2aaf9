"""What the traces lack or get wrong, and so what an analysis of them cannot know."""

from dataclasses import dataclass

from ratchet.analyzer.scope import rows
from ratchet.errors import RatchetError
from ratchet.recorder.store.store import StoreConnection
from ratchet.stats.summary import Summary
from ratchet.text import plural, shorten


@dataclass(frozen=True)
class Issue:
    name: str
    message: str  # follows "N episodes with"
    episodes: int
    example: str  # an episode's id


_GAPS = {
    "no_steps": ("steps = 0", "no steps"),
    "no_outcome": ("outcome = 'unscored'", "no outcome"),
    "no_case": ("e.case_id IS NULL", "no case id"),
    "no_time": ("steps > 0 AND started_at IS NULL", "no start time"),
    "no_latency": ("steps > 0 AND latency_ms IS NULL", "no duration"),
    "no_model": ("steps > 0 AND model IS NULL", "no model name"),
    "no_tokens": ("steps > 0 AND (input_tokens IS NULL OR output_tokens IS NULL)", "no token counts"),
    "no_schemas": ("tool_calls > 0 AND tools_hash IS NULL", "no tool schemas"),
    "cached_over_input": ("cached_tokens > input_tokens", "more cached tokens than input tokens"),
    "future": ("started_at > stored_at + 86400", "a start time in the future"),
}
_FLAWS = {
    "disordered": "timestamps out of order",
    "reused_id": "a reused tool-call id",
    "no_result": "a call that has no result",
    "no_call": "a result that has no call",
}


def quality(connection: StoreConnection) -> list[Issue]:
    tests = ", ".join(
        f"(count(*) FILTER ({test}), arg_min(e.id, ep) FILTER ({test}))" for test, _ in _GAPS.values()
    )
    gaps = rows(connection, f"SELECT {tests} FROM scope JOIN data.episodes e USING (ep)")[0]
    flaws = rows(
        connection,
        """SELECT key, count(*), arg_min(id, ep) FROM data.facts JOIN scope USING (ep) WHERE kind = 'quality'
        GROUP BY key ORDER BY key""",
    )
    return [Issue(key, _FLAWS[key], *found) for key, *found in flaws] + [
        Issue(name, _GAPS[name][1], *found) for name, found in zip(_GAPS, gaps, strict=True) if found[0]
    ]


def episodes_with_issue(name: str) -> str:
    """A query for the `ep` of each episode that has the issue."""
    if name in _FLAWS:
        return f"SELECT ep FROM data.facts WHERE kind = 'quality' AND key = '{name}'"
    if name not in _GAPS:
        raise RatchetError(
            f"There is no issue {shorten(name, 40)!r}. There are: {', '.join(_GAPS | _FLAWS)}."
        )
    outcomes = "SELECT ep, outcome FROM episodes"
    return f"SELECT ep FROM data.episodes e JOIN ({outcomes}) USING (ep) WHERE {_GAPS[name][0]}"


def notes(connection: StoreConnection, summary: Summary, max_errored: float) -> list[str]:
    """The limits of what these episodes can show, in sentences."""
    traced, with_calls, unreferenced, alone, unfinished = rows(
        connection,
        """SELECT count(*) FILTER (steps > 0), count(*) FILTER (tool_calls > 0), count(*) FILTER (blind),
            count(*) FILTER (blind AND task NOT IN (SELECT task FROM scope WHERE outcome = 'passed')),
            (SELECT count(*) FROM data.starts WHERE run_id IN (SELECT run_id FROM scope))
        FROM (
            SELECT task, steps, tool_calls,
                outcome = 'failed' AND NOT referenced AND expected IS NULL AND steps > 0 AS blind
            FROM scope JOIN data.episodes USING (ep))""",
    )[0]
    found = []
    if summary.errored and not (summary.can_be_judged(max_errored) or summary.mostly_unscored):
        found.append(
            f"{plural(summary.errored, 'episode')} errored (the provider or a scorer broke), too many to "
            "judge the run. Errored episodes are not the agent's failures and are in no pattern."
        )
    if summary.episodes and not traced:
        found.append("These episodes have outcomes but no steps, so nothing can say why they failed.")
    elif summary.mostly_unscored:
        found.append(
            f"{'Few episodes have' if summary.passed + summary.failed else 'No episode has'} an outcome, "
            "so patterns are ranked by how often they occur, and whether they do "
            "harm is unknown. Add `passed` to the traces, or label episodes in the dashboard."
        )
    elif summary.failed and not summary.passed:
        found.append("No episode passed, so there is nothing to check the patterns against.")
    if unreferenced and with_calls and not summary.mostly_unscored:
        found.append(
            f"{plural(unreferenced, 'failure')} had no reference calls, and {alone:,} of them no passing "
            "attempt at the same case either. Without one or the other, a wrong action that a tool accepted "
            "cannot be seen."
        )
    if unfinished:
        found.append(f"{plural(unfinished, 'episode')} started and did not finish; they are not counted.")
    return found
