"""Findings grouped into patterns, judged against passing episodes, and one primary pattern per failure."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from ratchet.analyzer.detectors import DETECTORS
from ratchet.analyzer.detectors.base import CATCH_ALL, HINT, PASSING_ATTEMPTS, SIGNAL
from ratchet.analyzer.patterns import Failure, Pattern, pattern_id, title
from ratchet.analyzer.scope import create_table, rows
from ratchet.recorder.store.store import StoreConnection
from ratchet.stats.association import FALSE_DISCOVERY_RATE, CaseAttempts, Population, q_values

EXAMPLES = 5
LEAST_LIFT = 1.5  # below this a pattern explains no failure
STRONG_LIFT = 3.0  # below this it is only a hint


class Diagnosis(NamedTuple):
    patterns: list[Pattern]  # those whose fix could remove the most failures come first
    failures: Any  # an Arrow table with the fields of `Failure`
    marks: Any  # an Arrow table: each pattern's place in each episode, with `primary`


_BY_ATTEMPTS = tuple(n for n, detector in enumerate(DETECTORS) if detector.basis == PASSING_ATTEMPTS)

# A pattern is tested in the population that could show it. That is all scored episodes (0); or for a
# difference from passing attempts, the cases with two passes or more (1); or the episodes that a model
# read, less any known failures that the pattern was written to fit (a hash of its id).
_MARKS = f"""
CREATE TEMP TABLE marks AS
SELECT hash(detector, tool, argument, variant) AS key, *,
    if(kind = 'model_labelled', hash(variant), (detector IN {_BY_ATTEMPTS})::UBIGINT) AS population
FROM findings JOIN (SELECT ep, id, case_id, outcome, unit FROM scope) USING (ep)
QUALIFY row_number() OVER (PARTITION BY ep, key ORDER BY strength, step, detail) = 1;

CREATE TEMP TABLE tested AS
SELECT ep, 0::UBIGINT AS population FROM scope WHERE outcome IN ('failed', 'passed')
UNION ALL SELECT ep, 1::UBIGINT FROM attempts WHERE other_passes + own > 1
UNION ALL SELECT ep, hash(mode) FROM asked JOIN scope USING (ep) WHERE outcome IN ('failed', 'passed')
    GROUP BY ep, mode HAVING NOT bool_or(in_sample);

CREATE TEMP TABLE units AS
SELECT population, unit, count(*) FILTER (outcome = 'failed') AS failures,
    count(*) FILTER (outcome = 'passed') AS passes
FROM scope JOIN tested USING (ep) GROUP BY population, unit;

-- The episodes that could show a pattern.
CREATE TEMP TABLE totals AS
SELECT population, sum(failures) AS failures, sum(passes) AS passes FROM units WHERE population = 0 GROUP BY 1
UNION ALL SELECT 1::UBIGINT, sum(1 - own), sum(own) FROM attempts WHERE other_passes > 0
UNION ALL SELECT hash(mode), count(DISTINCT ep) FILTER (outcome = 'failed'),
    count(DISTINCT ep) FILTER (outcome = 'passed') FROM asked JOIN scope USING (ep) GROUP BY mode;

CREATE TEMP TABLE counts AS
SELECT key, population, detector, tool, argument, variant, count(*) FILTER (outcome = 'failed') AS failed,
    count(*) FILTER (outcome = 'passed') AS passed, count(*) FILTER (outcome = 'unscored') AS unscored,
    count(DISTINCT unit) FILTER (outcome = 'failed') AS cases
FROM marks GROUP BY ALL;
"""

# The strongest finding wins, then the earliest, since later faults often follow from it. Among many signals
# some fall in a few failures by chance, so a signal must recur. A pattern that was written to fit known
# failures must pass the test.
_CAUSES = f"""
CREATE TEMP TABLE best AS
SELECT ep, m.key, step, message_index, detail,
    if(failed * passes >= {STRONG_LIFT} * passed * failures
        AND (strength <> {SIGNAL} OR cases >= 3 AND passes > 0)
        AND (kind <> 'model_labelled' OR passes > 0), strength, greatest(strength, {HINT})) AS force
FROM marks m JOIN counts c USING (key, population) LEFT JOIN roles r ON r.tool = m.tool
    JOIN totals USING (population)
WHERE outcome = 'failed' AND (strength = {CATCH_ALL} OR failed * passes >= {LEAST_LIFT} * passed * failures)
    AND (strength <> {SIGNAL} OR failed >= least(5, failures / 15))
    AND (kind <> 'model_labelled' OR key IN (FROM significant)
        OR NOT EXISTS (FROM asked WHERE in_sample AND mode = m.variant)
        OR NOT EXISTS (FROM scope WHERE outcome = 'passed'))
QUALIFY row_number() OVER (PARTITION BY ep ORDER BY
    force, if(force = {HINT}, passed / failed, 0), if(force = {SIGNAL}, -failed, 0), step, m.detector,
    mutates DESC, failed DESC, m.tool, m.argument, m.variant) = 1;

CREATE TEMP TABLE causes AS SELECT *, true AS "primary" FROM best WHERE force < {CATCH_ALL};
"""

# A finding may be at a tool's result or a user's message: the model call before it is the one to blame.
_PROMPTS = """
WITH calls AS (
    SELECT ep, step, TRY_CAST(data::JSON -> 'prompts' AS VARCHAR[]) AS prompts FROM data.steps
    WHERE model_call AND ep IN (
        SELECT ep FROM data.steps SEMI JOIN scope USING (ep) WHERE contains(data, '"prompts"'))
), blamed AS (
    SELECT key, unnest(prompts) AS prompt
    FROM marks m ASOF JOIN calls c ON c.ep = m.ep AND m.step >= c.step WHERE outcome <> 'passed'
)
SELECT key, prompt FROM blamed WHERE prompt IS NOT NULL GROUP BY ALL ORDER BY count(*) DESC, prompt
"""

# Examples come from failures that the pattern explains, and from different cases, as far as possible.
_EXAMPLES = f"""
WITH ranked AS (
    SELECT m.*, CASE WHEN "primary" THEN 0 WHEN outcome = 'failed' THEN 1 ELSE 2 END AS fit
    FROM marks m LEFT JOIN causes USING (ep, key) WHERE outcome <> 'passed'
), early AS (
    SELECT key,
        unnest(arg_min((id, case_id, step, message_index, detail, unit, fit, ep), fit * 1e15 + ep, 200)) AS e
    FROM ranked GROUP BY key
)
SELECT key, e[1], e[2], e[3], e[4], e[5] FROM (
    SELECT *, row_number() OVER (PARTITION BY key, e[6] ORDER BY e[7], e[8]) AS again FROM early
) QUALIFY row_number() OVER (PARTITION BY key ORDER BY e[7], again, e[8]) <= {EXAMPLES}
ORDER BY e[7], again, e[8]
"""


# Where an agent left something undone, the call that it stopped at often says why: a hand-over, say.
_LAST_CALLS = """
SELECT m.key, e.tool, count(*) AS times FROM marks m SEMI JOIN causes USING (ep, key)
    JOIN seen e ON e.ep = m.ep AND e.kind = 'end'
WHERE m.kind IN ('missing_call', 'limit') GROUP BY m.key, e.tool
QUALIFY e.tool IS NOT NULL AND times >= 3 AND times > sum(times) OVER (PARTITION BY m.key) / 2
"""


def diagnose(connection: StoreConnection, by_frequency: bool) -> Diagnosis:
    """Reads the table `findings`."""
    connection.execute(_MARKS)
    evidence = _evidence(connection)
    significant = [(key,) for key, test in evidence.items() if test["significant"]]
    create_table(connection, "significant", "key UBIGINT", significant)
    connection.execute(_CAUSES)
    patterns = _patterns(connection, evidence)
    if by_frequency:  # the few outcomes are of episodes that someone picked, often for their patterns
        patterns = {key: replace(pattern, harmless=False) for key, pattern in patterns.items()}
    create_table(
        connection, "named", "key UBIGINT, pattern VARCHAR", [(k, p.id) for k, p in patterns.items()]
    )
    failures = connection.sql(
        f"""SELECT id AS episode, case_id AS "case", if(force < {CATCH_ALL}, pattern, NULL) AS pattern, step,
            message_index, detail
        FROM scope LEFT JOIN best USING (ep) LEFT JOIN named USING (key)
        WHERE outcome = 'failed' ORDER BY ep"""
    ).to_arrow_table()
    marks = connection.sql(
        """SELECT ep, id AS episode, case_id AS "case", outcome, pattern, m.step, m.message_index, m.detail,
            coalesce("primary", false) AS "primary", strength
        FROM marks m LEFT JOIN causes USING (ep, key) JOIN named USING (key)"""
    ).to_arrow_table()
    seen = [pattern for pattern in patterns.values() if pattern.failed or pattern.unscored]
    seen.sort(key=lambda p: (-p.unexplained, p.passed - p.failed, -p.unscored, p.id))
    if by_frequency:
        episodes = rows(connection, "SELECT count(*) FROM scope")[0][0]
        seen.sort(key=lambda p: (not p.is_sign_of_fault, -(p.failed + p.unscored) / (p.read or episodes)))
    else:
        seen.sort(key=lambda p: (-p.fixable, not (p.primary or p.unexplained or p.is_sign_of_fault)))
    return Diagnosis(seen, failures, marks)


def _patterns(connection: StoreConnection, evidence: dict[int, dict[str, Any]]) -> dict[int, Pattern]:
    prompts = defaultdict(list)
    for key, prompt in rows(connection, _PROMPTS):
        prompts[key].append(prompt)
    examples = defaultdict(list)
    for key, *example in rows(connection, _EXAMPLES):
        examples[key].append(example)
    last_calls = {key: (tool, times) for key, tool, times in rows(connection, _LAST_CALLS)}
    found = connection.sql(
        f"""SELECT counts.*, coalesce(failures, 0)::BIGINT AS failures, coalesce(passes, 0)::BIGINT AS passes,
            coalesce(explained, 0) AS explained, coalesce(hints > explained / 2, false) AS weak,
            coalesce(unexplained, 0) AS unexplained, title, question, fix, rule, read
        FROM counts LEFT JOIN totals USING (population) LEFT JOIN audited ON hash(mode) = population
        LEFT JOIN (SELECT hash(mode) AS population, count(*) AS read FROM asked GROUP BY mode)
            USING (population)
        LEFT JOIN (
            SELECT key, count(*) FILTER (force < {CATCH_ALL}) AS explained,
                count(*) FILTER (force = {HINT}) AS hints,
                count(*) FILTER (force = {CATCH_ALL}) AS unexplained
            FROM best GROUP BY key
        ) USING (key)"""
    )
    patterns = {}
    for row in found.to_arrow_table().to_pylist():
        key, tool, argument, variant = row["key"], row["tool"], row["argument"], row["variant"]
        failed, passed, primary = row["failed"], row["passed"], row["explained"]
        failures, passes = row["failures"], row["passes"]
        detector = DETECTORS[row["detector"]]
        name = pattern_id(detector.kind, detector.basis, tool, argument, variant)
        if row["title"]:  # the audit's patterns have ids of their own, and titles that can change
            name, variant = variant, row["title"]
        rough = failed * passes / (passed * failures) if primary and passed and passes else None
        lift = evidence.get(key, {"lift": rough})["lift"]
        patterns[key] = Pattern(
            id=name,
            title=title(detector, tool, argument, variant),
            kind=detector.kind,
            tool=tool,
            argument=argument,
            variant=variant,
            basis=detector.basis,
            advice=row["fix"] or detector.advice,
            failed=failed,
            passed=passed,
            unscored=row["unscored"],
            cases=row["cases"],
            primary=primary,
            fixable=primary * max(0, 1 - 1 / lift) if lift and primary else float(primary),
            examples=tuple(Failure(episode, case, name, *place) for episode, case, *place in examples[key]),
            weak=row["weak"],
            last_call=last_calls.get(key),
            comparable_passes=passes,
            unexplained=row["unexplained"],
            harmless=failed * passes < LEAST_LIFT * passed * failures,
            prompts=tuple(prompts[key]),
            question=row["question"],
            rule=row["rule"],
            read=row["read"],
            **evidence.get(key, {}),
        )
    return patterns


def _evidence(connection: StoreConnection) -> dict[int, dict[str, Any]]:
    """Lift and significance. Patterns seen only in passes count as tests too, or the rate would not hold."""
    shapes: dict[int, dict[CaseAttempts, int]] = defaultdict(dict)
    for population, *case, times in rows(
        connection, "SELECT population, failures, passes, count(*) FROM units GROUP BY ALL ORDER BY ALL"
    ):
        shapes[population][CaseAttempts(*case)] = times
    populations = {
        population: Population(cases)
        for population, cases in shapes.items()
        if any(case[0] for case in cases) and any(case[1] for case in cases)
    }
    showing: dict[tuple[int, int], dict[CaseAttempts, int]] = defaultdict(dict)
    for key, number, population, *case, times in rows(
        connection,
        """SELECT key, detector, population, failures, passes, failed, passed, count(*) FROM units JOIN (
            SELECT key, detector, population, unit, count(*) FILTER (outcome = 'failed') AS failed,
                count(*) FILTER (outcome = 'passed') AS passed
            FROM marks SEMI JOIN tested USING (ep, population) GROUP BY ALL
        ) USING (population, unit) GROUP BY ALL ORDER BY ALL""",
    ):
        # A scorer's own verdict is absent from passes by definition, so there is nothing to test.
        if DETECTORS[number].basis != "scorer" and population in populations:
            showing[key, population][CaseAttempts(*case)] = times
    tests = [populations[population].associate(cases) for (_, population), cases in showing.items()]
    return {
        key: {
            "lift": test.lift,
            "lift_interval": test.interval,
            "p_value": test.p_value,
            "q_value": q,
            "significant": q <= FALSE_DISCOVERY_RATE,
        }
        for (key, _), test, q in zip(showing, tests, q_values(tests), strict=True)
    }
