"""How common patterns are among the episodes that could show them, and which are new or gone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ratchet.analyzer.patterns import OTHER_FAULTS, Pattern
from ratchet.analyzer.scope import create_table
from ratchet.recorder.store.store import StoreConnection
from ratchet.stats.association import FALSE_DISCOVERY_RATE, q_values
from ratchet.stats.rises import OBSERVATION, Observations, share_rise


@dataclass(frozen=True)
class Changes:
    """Patterns that only one of two runs has, though the other could have shown them, and not by chance."""

    new: list[Pattern]
    vanished: list[Pattern]


_OF_A_CALL = ("tool_error", "recovered_error", "invalid_arguments", "empty_result", "false_success")

# `could` pairs each pattern with the episodes that hold what its detector needs.
_SHOWING = f"""
WITH usable AS (
    SELECT ep, referenced OR expected IS NOT NULL AS has_reference, s.outcome <> 'unscored' AS scored
    FROM scope s JOIN data.episodes USING (ep)
    WHERE s.outcome <> 'errored' AND (steps > 0 OR output IS NOT NULL)
), could AS (
    SELECT w.id, ep FROM wanted w, usable WHERE kind NOT IN {_OF_A_CALL} AND
        (basis = 'trace' OR basis = 'reference' AND has_reference OR basis = 'scorer' AND scored)
    UNION SELECT w.id, ep FROM wanted w, attempts WHERE basis = 'peers' AND other_passes > 0
    UNION SELECT w.id, ep FROM wanted w JOIN asked ON mode = w.id
    UNION SELECT w.id, ep FROM wanted w JOIN data.tool_calls c ON c.name = coalesce(w.tool, c.name)
        SEMI JOIN scope USING (ep) WHERE kind IN {_OF_A_CALL} AND c.ok IS NOT NULL
    UNION SELECT pattern, ep FROM marks WHERE pattern IN (SELECT id FROM wanted)
)
SELECT c.id, c.ep, m.ep IS NOT NULL OR maybe_unfiled AND o.ep IS NOT NULL, 1
FROM could c JOIN wanted w ON w.id = c.id LEFT JOIN marks m ON m.ep = c.ep AND m.pattern = c.id
    LEFT JOIN marks o ON o.ep = c.ep AND o.pattern = '{OTHER_FAULTS}'
"""


def observe(connection: StoreConnection, select: str) -> dict[str, Observations]:
    """By name, from a query for a name, an `ep`, a part and a total. Their times are left at 0."""
    found = connection.sql(
        f"""SELECT name, list(ep), list(unit), list(0), list(part::DOUBLE), list(total)
        FROM ({select}) seen(name, ep, part, total) JOIN scope USING (ep)
        WHERE total > 0 AND part >= 0 GROUP BY name ORDER BY name"""
    ).to_arrow_table()
    return {
        name.as_py(): np.asarray(np.rec.fromarrays([c.values.to_numpy() for c in columns], dtype=OBSERVATION))
        for name, *columns in zip(*found.columns, strict=True)
    }


def prevalence(
    connection: StoreConnection, tables: Mapping[str, Any], patterns: Sequence[Pattern], at_most: bool
) -> dict[str, Observations]:
    """By pattern id, for those that could show at all. `tables` has `marks`, `attempts` and `asked`.

    `at_most`, a finding of the audit that was filed under no pattern counts for each of the audit's.
    """
    for name, table in tables.items():
        connection.register("kept", table)
        connection.execute(f"CREATE TEMP TABLE {name} AS FROM kept SEMI JOIN scope USING (ep)")
    wanted = [(p.id, p.kind, p.basis, p.tool, at_most and p.basis == "model") for p in patterns]
    columns = "id VARCHAR, kind VARCHAR, basis VARCHAR, tool VARCHAR, maybe_unfiled BOOLEAN"
    create_table(connection, "wanted", columns, wanted)
    return observe(connection, _SHOWING)


def only_in(these: Sequence[Pattern], those: Sequence[Pattern]) -> list[Pattern]:
    known = {pattern.id for pattern in those} | {OTHER_FAULTS}
    scored = any(pattern.failed for pattern in these)
    main = [p for p in these if p.primary or p.unexplained or not scored]
    # A scorer's typical reason is in a model's words, which differ from run to run.
    return [p for p in main if p.id not in known and p.kind != "check_reason"]


def risen(
    patterns: Sequence[Pattern], here: Mapping[str, Observations], there: Mapping[str, Observations]
) -> list[Pattern]:
    """Those that are more common here than there, at the usual false-discovery rate."""
    comparable = [pattern for pattern in patterns if pattern.id in here and pattern.id in there]
    tests = [share_rise(here[pattern.id], there[pattern.id]) for pattern in comparable]
    return [p for p, q in zip(comparable, q_values(tests), strict=True) if q <= FALSE_DISCOVERY_RATE]
