"""Findings grouped into patterns, judged against passing episodes, and one primary pattern per failure."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ratchet.analyzer.detectors import DETECTORS, HINT, Basis, Detector, Kind
from ratchet.analyzer.scope import rows
from ratchet.stats.association import FALSE_DISCOVERY_RATE, Share, p_more_common, q_values, ratio_interval
from ratchet.text import digest, shorten

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

EXAMPLES = 5
LEAST_LIFT = 1.5  # below this a pattern explains no failure
STRONG_LIFT = 3.0  # below this it is only a hint


@dataclass(frozen=True, slots=True)
class Failure:
    """An episode and where it went wrong. `pattern` is None if that is unexplained."""

    episode: str
    case: str | None
    pattern: str | None
    step: int | None
    message_index: int | None
    detail: str | None


@dataclass(frozen=True)
class Pattern:
    """`failed`, `passed` and `unscored` count the episodes that show it."""

    id: str
    title: str
    kind: Kind
    tool: str | None  # for `wrong_tool`, the one that was expected
    argument: str | None
    variant: str | None
    basis: Basis
    advice: str
    failed: int
    passed: int
    unscored: int
    cases: int  # with a failure that shows it
    primary: int  # failures that it is the primary pattern of
    fixable: float  # `primary`, less the share that passing episodes suggest is harmless
    examples: tuple[Failure, ...]
    lift: float | None = (
        None  # its share of failures over its share of passes; None if either is unknown or 0
    )
    lift_interval: tuple[float, float | None] | None = None
    p_value: float | None = None
    q_value: float | None = None
    significant: bool = False


class Diagnosis(NamedTuple):
    patterns: list[Pattern]  # those whose fix could remove the most failures come first
    failures: list[Failure]
    marks: Any  # an Arrow table: each pattern's place in each episode, with `primary`


def pattern_id(kind: Kind, *parts: str | None) -> str:
    return f"{kind}-{digest(parts, 8)}"


def title(detector: Detector, tool: str | None, argument: str | None, variant: str | None) -> str:
    text = detector.title if isinstance(detector.title, str) else detector.title[variant or ""]
    # A part in square brackets is left out when its value is unknown.
    known = {"tool": tool, "argument": argument}
    text = re.sub(r"\[([^]]*\{(\w+)\}[^]]*)\]", lambda match: match[1] if known[match[2]] else "", text)
    if argument is None:
        text = re.sub(r"(wrong|unwanted|different) \{argument\}", r"\1 argument", text)
    if detector.kind == "wrong_tool":
        variant = f"`{variant}`" if variant else "another tool"
    text = text.format(
        tool=f"`{shorten(tool, 60)}`" if tool else "the case's tool",
        argument=f"`{shorten(argument, 60)}`" if argument else "an argument",
        variant=shorten(variant or "", 120),
    )
    return text[0].upper() + text[1:]


_MARKS = """
CREATE TEMP TABLE marks AS
SELECT hash(detector, tool, argument, variant) AS key, *
FROM findings JOIN (SELECT ep, id, case_id, outcome, unit, weight FROM scope) USING (ep)
QUALIFY row_number() OVER (PARTITION BY ep, key ORDER BY strength, step, detail) = 1;

CREATE TEMP TABLE totals AS
SELECT count(*) FILTER (outcome = 'failed') AS failures, count(*) FILTER (outcome = 'passed') AS passes,
    coalesce(fsum(weight) FILTER (outcome = 'failed'), 0), coalesce(fsum(weight) FILTER (outcome = 'passed'), 0)
FROM scope;

CREATE TEMP TABLE counts AS
SELECT key, detector, tool, argument, variant, count(*) FILTER (outcome = 'failed') AS failed,
    count(*) FILTER (outcome = 'passed') AS passed, count(*) FILTER (outcome = 'unscored') AS unscored,
    count(DISTINCT unit) FILTER (outcome = 'failed') AS cases,
    coalesce(fsum(weight) FILTER (outcome = 'failed'), 0) AS failed_weight,
    coalesce(fsum(weight) FILTER (outcome = 'passed'), 0) AS passed_weight
FROM marks GROUP BY key, detector, tool, argument, variant;
"""

# The strongest finding wins, then the earliest, since later faults often follow from it.
_CAUSES = f"""
CREATE TEMP TABLE causes AS
SELECT ep, m.key, step, message_index, detail, true AS "primary"
FROM marks m JOIN counts c USING (key) LEFT JOIN roles r ON r.tool = m.tool, totals
WHERE outcome = 'failed' AND failed * passes >= {LEAST_LIFT} * passed * failures
QUALIFY row_number() OVER (PARTITION BY ep ORDER BY
    if(failed * passes >= {STRONG_LIFT} * passed * failures, strength, greatest(strength, {HINT})),
    if(strength = {HINT}, passed / failed, 0), step, m.detector, mutates DESC, failed DESC,
    m.tool, m.argument, m.variant) = 1
"""

# Examples come from failures that the pattern explains, and from different cases, as far as possible.
_EXAMPLES = f"""
WITH ranked AS (
    SELECT m.*, CASE WHEN "primary" THEN 0 WHEN outcome = 'failed' THEN 1 ELSE 2 END AS fit
    FROM marks m LEFT JOIN causes USING (ep, key) WHERE outcome <> 'passed'
), early AS (
    SELECT key, unnest(arg_min((id, case_id, step, message_index, detail, unit, fit, ep), fit * 1e15 + ep, 200)) AS e
    FROM ranked GROUP BY key
)
SELECT key, e[1], e[2], e[3], e[4], e[5] FROM (
    SELECT *, row_number() OVER (PARTITION BY key, e[6] ORDER BY e[7], e[8]) AS again FROM early
) QUALIFY row_number() OVER (PARTITION BY key ORDER BY e[7], again, e[8]) <= {EXAMPLES}
ORDER BY e[7], again, e[8]
"""


def diagnose(connection: "DuckDBPyConnection") -> Diagnosis:
    """Reads the table `findings`."""
    connection.execute(_MARKS + _CAUSES)
    totals = rows(connection, "FROM totals")[0]
    counts = rows(
        connection,
        """SELECT * REPLACE (coalesce(explained, 0) AS explained)
        FROM counts LEFT JOIN (SELECT key, count(*) AS explained FROM causes GROUP BY key) USING (key)""",
    )
    ids = {
        key: pattern_id(DETECTORS[number].kind, DETECTORS[number].basis, tool, argument, variant)
        for key, number, tool, argument, variant, *_ in counts
    }
    examples = defaultdict(list)
    for key, episode, case, *place in rows(connection, _EXAMPLES):
        examples[key].append(Failure(episode, case, ids[key], *place))
    patterns = [
        Pattern(
            ids[key],
            title(detector := DETECTORS[number], tool, argument, variant),
            detector.kind,
            tool,
            argument,
            variant,
            detector.basis,
            detector.advice,
            failed,
            passed,
            unscored,
            cases,
            primary,
            examples=tuple(examples[key]),
            **evidence,
        )
        for (
            key,
            number,
            tool,
            argument,
            variant,
            failed,
            passed,
            unscored,
            cases,
            _,
            _,
            primary,
        ), evidence in zip(counts, _evidence(counts, *totals), strict=True)
        if failed or unscored
    ]
    failures = [
        Failure(episode, case, ids.get(key), step, message_index, detail)
        for episode, case, key, step, message_index, detail in rows(
            connection,
            """SELECT id, case_id, key, step, message_index, detail FROM scope LEFT JOIN causes USING (ep)
            WHERE outcome = 'failed' ORDER BY ep""",
        )
    ]
    marks = connection.sql(
        """SELECT ep, id AS episode, case_id AS "case", outcome, pattern, m.step, m.message_index, m.detail,
            coalesce("primary", false) AS "primary"
        FROM marks m LEFT JOIN causes USING (ep, key)
            JOIN (SELECT unnest(?::UBIGINT[]) AS key, unnest(?::VARCHAR[]) AS pattern) USING (key)""",
        params=[list(ids), list(ids.values())],
    ).to_arrow_table()
    return Diagnosis(ranked(patterns), failures, marks)


def ranked(patterns: list[Pattern]) -> list[Pattern]:
    return sorted(patterns, key=lambda p: (-p.fixable, p.passed - p.failed, -p.unscored, p.id))


def _evidence(
    counts: list[Any], failures: int, passes: int, failed_cases: float, passed_cases: float
) -> list[dict[str, Any]]:
    """Lift and significance. Patterns seen only in passes count as tests too, or the rate would not hold."""
    found: list[dict[str, Any]] = []
    for _, number, _, _, _, failed, passed, _, _, failed_weight, passed_weight, primary in counts:
        found.append({"fixable": float(primary)})
        # A scorer's own verdict is absent from passes by definition, so there is nothing to test.
        if failures and passes and failed + passed and DETECTORS[number].basis != "scorer":
            in_failed, in_passed = failed / failures, passed / passes
            found[-1] = {
                "fixable": primary * (1 - in_passed / in_failed) if primary else 0.0,
                "lift": in_failed / in_passed if passed else None,
                "lift_interval": ratio_interval(
                    Share(in_failed * failed_cases, failed_cases),
                    Share(in_passed * passed_cases, passed_cases),
                ),
                "p_value": p_more_common(
                    Share(failed_weight, failed_cases), Share(passed_weight, passed_cases)
                ),
            }
    tested = [evidence for evidence in found if "p_value" in evidence]
    for evidence, q in zip(tested, q_values([evidence["p_value"] for evidence in tested]), strict=True):
        evidence |= {"q_value": q, "significant": q <= FALSE_DISCOVERY_RATE}
    return found
