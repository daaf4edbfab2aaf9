"""Which patterns are new since an earlier run, and which are gone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ratchet.analyzer.patterns import OTHER_FAULTS, Pattern
from ratchet.analyzer.scope import create_table, rows
from ratchet.stats.association import FALSE_DISCOVERY_RATE, Association, Share, p_more_common, q_values

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


@dataclass(frozen=True)
class Changes:
    """Patterns that only one of two runs has, though the other could have shown them, and not by chance."""

    new: list[Pattern]
    vanished: list[Pattern]


class Prevalence(NamedTuple):
    """Of the cases that could show a pattern. A case counts by the share of its attempts that do."""

    showing: Share
    at_most: Share  # with the audit's findings that were filed under no pattern


_OF_A_CALL = ("tool_error", "recovered_error", "invalid_arguments", "empty_result", "false_success")

# `could` pairs each pattern with the episodes that hold what its detector needs.
_PREVALENCE = f"""
WITH usable AS (
    SELECT ep, unit, referenced OR expected IS NOT NULL AS has_reference, s.outcome <> 'unscored' AS scored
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
), units AS (
    SELECT c.id, avg((m.ep IS NOT NULL)::INT) AS showing,
        avg((m.ep IS NOT NULL OR basis = 'model' AND o.ep IS NOT NULL)::INT) AS at_most
    FROM could c JOIN scope USING (ep) JOIN wanted w ON w.id = c.id
        LEFT JOIN marks m ON m.ep = c.ep AND m.pattern = c.id
        LEFT JOIN marks o ON o.ep = c.ep AND o.pattern = '{OTHER_FAULTS}'
    GROUP BY c.id, unit
)
SELECT id, sum(showing), sum(at_most), count(*) FROM units GROUP BY id
"""


def only_in(these: Sequence[Pattern], those: Sequence[Pattern]) -> list[Pattern]:
    known = {pattern.id for pattern in those} | {OTHER_FAULTS}
    scored = any(pattern.failed for pattern in these)
    main = [p for p in these if p.primary or p.unexplained or not scored]
    # A scorer's typical reason is in a model's words, which differ from run to run.
    return [p for p in main if p.id not in known and p.kind != "check_reason"]


def prevalence(
    connection: "DuckDBPyConnection", tables: Mapping[str, Any], patterns: Sequence[Pattern]
) -> dict[str, Prevalence]:
    """By pattern id, for those that could show at all. `tables` has `marks`, `attempts` and `asked`."""
    for name, table in tables.items():
        connection.register("kept", table)
        connection.execute(f"CREATE TEMP TABLE {name} AS FROM kept SEMI JOIN scope USING (ep)")
    wanted = [(pattern.id, pattern.kind, pattern.basis, pattern.tool) for pattern in patterns]
    create_table(connection, "wanted", "id VARCHAR, kind VARCHAR, basis VARCHAR, tool VARCHAR", wanted)
    return {
        name: Prevalence(Share(showing, cases), Share(at_most, cases))
        for name, showing, at_most, cases in rows(connection, _PREVALENCE)
    }


def risen(
    patterns: Sequence[Pattern], here: Mapping[str, Prevalence], there: Mapping[str, Prevalence]
) -> list[Pattern]:
    """Those that are more common here than there, by Fisher's test at the usual false-discovery rate."""
    comparable = [pattern for pattern in patterns if pattern.id in here and pattern.id in there]
    tests = []
    for pattern in comparable:
        more, fewer = here[pattern.id].showing, there[pattern.id].at_most
        lowest = p_more_common(
            Share(min(more.total, more.part + fewer.part), more.total), Share(0, fewer.total)
        )
        tests.append(Association(None, (0.0, None), p_more_common(more, fewer), lowest))
    return [p for p, q in zip(comparable, q_values(tests), strict=True) if q <= FALSE_DISCOVERY_RATE]
