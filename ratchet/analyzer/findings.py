"""Runs the detectors over the episodes in scope, into the table `findings`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ratchet.analyzer.audit.detector import audit_findings
from ratchet.analyzer.detectors import DETECTORS
from ratchet.analyzer.detectors.supplied import custom_findings
from ratchet.analyzer.labels import confusions
from ratchet.analyzer.passing_attempts import ATTEMPT_DIFFERENCES
from ratchet.analyzer.reasons import reason_groups
from ratchet.analyzer.roles import UNKNOWN, Role
from ratchet.analyzer.scope import create_table
from ratchet.facts.errors import REJECTIONS
from ratchet.recorder.store.store import StoreConnection

_CONTEXT = f"""
CREATE TEMP TABLE current_scores AS
SELECT ep, referenced, name, passed, reason, error, late, "at" FROM data.scores JOIN scope ON episode_id = id
WHERE source = 'scorer'
QUALIFY "at" = max("at") OVER (PARTITION BY ep);

-- `compares`: the scorer set the answer against the expected one, as far as can be told.
CREATE TEMP TABLE failed_scores AS
SELECT ep, name, late, "at", left(reason, 300) AS reason, (reason = '' AND NOT referenced)
    OR regexp_matches(name, '^(exact|contains|numeric|match|choice|fields|similarity)(_[0-9]+)?($|[.])')
    AS compares
FROM current_scores WHERE NOT passed AND NOT error;

CREATE TEMP TABLE graded_fields AS
SELECT ep, coalesce(list(name[instr(name, '.') + 1:] || '.') FILTER (NOT passed), []) AS failed_fields
FROM current_scores WHERE regexp_matches(name, '^fields(_[0-9]+)?[.]') GROUP BY ep;

CREATE TEMP TABLE context AS
WITH shapes AS (
    SELECT ep, bool_or(kind = 'one_shot') AS one_shot, bool_or(kind IN {REJECTIONS}) AS rejected,
        bool_or(kind IN ('missing', 'extra', 'wrong') AND NOT mutates) AS reads_differ
    FROM data.facts SEMI JOIN scope USING (ep) LEFT JOIN roles USING (tool) GROUP BY ep
), exacting AS (
    -- Runs in which passing takes the reference's read-only calls too.
    SELECT run_id FROM scope JOIN shapes USING (ep) WHERE outcome = 'passed' AND referenced GROUP BY run_id
    HAVING count(*) >= 5 AND count(*) FILTER (reads_differ) <= count(*) / 20
), turns AS (
    SELECT ep, min(step) = max(step) AS one_turn FROM data.tool_calls SEMI JOIN scope USING (ep)
    WHERE NOT given GROUP BY ep
), checks AS (
    SELECT ep, bool_or(name = 'calls') AS calls_scored FROM current_scores GROUP BY ep
), failures AS (
    SELECT ep, bool_or(compares) AS answer_failed, bool_or(compares AND name <> 'contains') AS form_failed
    FROM failed_scores GROUP BY ep
)
SELECT ep, stop, referenced, one_shot, rejected, one_turn, one_turn IS NOT NULL AS called,
    one_shot OR coalesce(calls_scored, false) OR run_id IN (FROM exacting) AS judged,
    coalesce(answer_failed, outcome = 'unscored' AND NOT referenced) AS answer_failed, form_failed
FROM scope JOIN shapes USING (ep) LEFT JOIN turns USING (ep) LEFT JOIN checks USING (ep)
    LEFT JOIN failures USING (ep)
WHERE outcome <> 'errored';

CREATE TEMP TABLE seen AS
FROM data.facts JOIN context USING (ep) LEFT JOIN roles USING (tool)
WHERE kind NOT IN ('one_shot', 'quality') AND (kind NOT IN ('extra', 'wrong') OR mutates OR judged)
    AND (kind <> 'consent' OR mutates);

-- Episodes that made their calls in one turn, with one tool in the place of another.
CREATE TEMP TABLE swaps AS
SELECT ep, min(tool) FILTER (kind = 'missing') AS wanted FROM seen
WHERE one_turn AND judged AND kind IN ('missing', 'extra') GROUP BY ep
HAVING count(*) FILTER (kind = 'missing') = 1 AND count(*) FILTER (kind = 'extra') > 0;
"""

# The failed scores that no difference in the calls or the answer accounts for. A check is known by its rubric
# if several cases share that, else by its name. It is `telling` if that sets it apart from other checks.
_CHECKS = r"""
CREATE TEMP TABLE failed_checks AS
WITH checks AS (
    SELECT ep, name, reason, unit, CASE
        WHEN NOT late THEN meta::JSON -> 'rubrics' ->> name
        WHEN "at" >= (rescored ->> 'since')::DOUBLE THEN rescored -> 'rubrics' ->> name END AS text
    FROM failed_scores JOIN scope USING (ep) JOIN data.episodes USING (ep)
        LEFT JOIN (SELECT id AS run, meta::JSON -> 'rescored' AS rescored FROM data.runs)
            ON run = scope.run_id
    WHERE NOT (name = 'calls' AND ep IN (SELECT ep FROM seen WHERE kind IN ('missing', 'extra', 'wrong')))
        AND NOT (compares AND ep IN (
            SELECT ep FROM seen WHERE kind = 'answer' AND (key <> 'contained' OR form_failed)))
        AND (ep, name) NOT IN (SELECT ep, split_part(name, '.', 1) FROM failed_scores WHERE name LIKE '%.%')
), rubrics AS (
    SELECT *, text IS NOT NULL AND count(DISTINCT unit) OVER (PARTITION BY text) > 1 AS shared,
        if(shared, text, name) AS rubric,
        shared OR NOT regexp_full_match(name, '(?i)(judge|python|reward|score|passed|pass|success|resolved'
            || '|outcome|label|correct|correctness|accuracy|exact|contains|numeric|match|regex|choice|fields'
            || '|similarity|json_schema|calls|state)(_\d+)?') AS named
    FROM checks
)
SELECT ep, rubric, reason, named AND count(DISTINCT rubric) OVER () > 1 AS telling, call_step, call_index
FROM rubrics LEFT JOIN (
    -- A forbidden call went wrong where it was made, which after a hand-off is under another prompt.
    SELECT ep, reason, min(step) AS call_step, min(s.message_index) AS call_index
    FROM failed_scores f JOIN data.tool_calls c USING (ep) JOIN data.steps s USING (ep, step)
    WHERE f.name LIKE 'forbidden%' AND NOT c.given AND starts_with(reason, c.name || ' was') GROUP BY ALL
) USING (ep, reason);
"""

_PLACE_COMPUTED = """
CREATE TEMP TABLE computed AS
SELECT u.* REPLACE (coalesce(u.step, e.step) AS step),
    if(u.step IS NULL, e.message_index, s.message_index) AS message_index
FROM unplaced u JOIN seen e ON e.ep = u.ep AND e.kind = 'end'
    LEFT JOIN data.steps s ON s.ep = u.ep AND s.step = u.step;
"""

_COLUMNS = """SELECT NULL::BIGINT AS ep, NULL::VARCHAR AS tool, NULL::VARCHAR AS argument,
    NULL::VARCHAR AS variant, NULL::VARCHAR AS detail WHERE false"""

# Where each case brings its own tools, a pattern for each tool would be a list of single failures.
_POOL_RARE_TOOLS = """
CREATE TEMP TABLE rare AS
SELECT tool FROM findings JOIN scope USING (ep) WHERE tool IS NOT NULL GROUP BY tool
HAVING count(DISTINCT unit) <= 2;
UPDATE findings SET tool = NULL, argument = NULL, detail = concat_ws(': ', tool, detail),
    variant = if(kind = 'wrong_tool', NULL, variant)
WHERE tool IN (FROM rare) AND (SELECT count(*) FROM rare) > 15;
"""


# What `diagnose` reads of the tables that `detect` makes.
_DETECTED = {
    "findings": "FROM findings",
    "attempts": "FROM attempts",
    "asked": "FROM asked",
    "audited": "FROM audited",
    "seen": "SELECT ep, kind, tool FROM seen WHERE kind = 'end'",
    "roles": "FROM roles",
}


def detected(connection: StoreConnection) -> dict[str, Any]:
    """What `detect` found, as Arrow tables that outlive the connection."""
    return {name: connection.sql(select).to_arrow_table() for name, select in _DETECTED.items()}


def restore(connection: StoreConnection, tables: Mapping[str, Any]) -> None:
    """Stands in for `detect` on some of the episodes that it has been run on."""
    for name, table in tables.items():
        connection.register("kept", table)
        in_scope = "SEMI JOIN scope USING (ep)" if "ep" in table.column_names else ""
        connection.execute(f"CREATE TEMP TABLE {name} AS FROM kept {in_scope}")


def detect(
    connection: StoreConnection,
    roles: Mapping[str, Role],
    root: Path,
    custom: Sequence[str],
    for_proposer: bool,
) -> None:
    """`custom` names the user's own detectors, in the project at `root`."""
    changing = [(tool, role.mutates, role.mutates or role == UNKNOWN) for tool, role in roles.items()]
    create_table(connection, "roles", "tool VARCHAR, mutates BOOLEAN, may_mutate BOOLEAN", changing)
    connection.execute(_CONTEXT + _CHECKS + ATTEMPT_DIFFERENCES)
    computed = [
        *confusions(connection),
        *reason_groups(connection),
        *custom_findings(connection, root, custom),
        *audit_findings(connection, root, for_proposer),
    ]
    columns = "source VARCHAR, ep BIGINT, step INTEGER, argument VARCHAR, variant VARCHAR, detail VARCHAR"
    create_table(connection, "unplaced", columns, computed)
    queries = [
        f"SELECT *, {number} AS detector, '{detector.kind}' AS kind FROM ({detector.sql})"
        for number, detector in enumerate(DETECTORS)
    ]
    union = " UNION ALL BY NAME ".join([_COLUMNS, *queries])
    connection.execute(f"{_PLACE_COMPUTED} CREATE TEMP TABLE findings AS {union}; {_POOL_RARE_TOOLS}")
