"""How each tool fares: success, latency, recovery, error templates and telling arguments."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from ratchet.analyzer.roles import Role
from ratchet.analyzer.scope import rows
from ratchet.facts.errors import REJECTIONS
from ratchet.facts.fact import as_json, clip, leaves
from ratchet.recorder.store.store import StoreConnection
from ratchet.stats.association import FALSE_DISCOVERY_RATE, CaseAttempts, Population, q_values
from ratchet.stats.rates import Interval, clustered_wilson

SAMPLE = 500  # of a tool's failing calls, and of its good ones, searched for telling arguments
_DIGITS = re.compile(r"\d+")
_FAILURES = (*REJECTIONS, "tool_error", "command_error", "edit_error")
_ERRORS = tuple(kind + suffix for kind in _FAILURES for suffix in ("", "_recovered"))

# Each failed call under its error template, whether or not the agent got past it.
FAILED_CALLS = f"""
SELECT ep, step, tool, if(kind LIKE 'command_error%', argument || ': ' || key, key) AS template, detail
FROM data.facts WHERE kind IN {_ERRORS} AND tool IS NOT NULL AND key IS NOT NULL"""


@dataclass(frozen=True)
class ErrorTemplate:
    template: str
    calls: int
    example: str


@dataclass(frozen=True)
class TellingArgument:
    """A value that is more common in a tool's failing calls than in its good ones."""

    argument: str
    value: str  # JSON, a shape such as `like "card_*"`, or `left out`
    failing: int
    of_failing: int
    good: int
    of_good: int
    significant: bool


@dataclass(frozen=True)
class ToolStats:
    """How one tool's calls went."""

    name: str
    calls: int
    errors: int
    unanswered: int  # calls with no recorded result; the success rate leaves them out
    success_rate: float | None
    interval: Interval | None
    p50_ms: float | None
    p95_ms: float | None
    retries: int
    recovered: int  # errors after which the tool succeeded in the same episode
    recovery_rate: float | None
    mutates: bool
    mutates_source: str
    mutates_reason: str
    error_templates: tuple[ErrorTemplate, ...]
    telling_arguments: tuple[TellingArgument, ...]


@dataclass(frozen=True)
class Lead:
    """A tool that unexplained failures call at least twice as often as passes do. It names no fault."""

    tool: str
    unexplained: int
    passed: int


def leads(connection: StoreConnection, unexplained: Sequence[str], passes: int) -> list[Lead]:
    if not (unexplained and passes):
        return []
    found = rows(
        connection,
        f"""SELECT name, count(DISTINCT ep) FILTER (outcome = 'failed') AS failed,
            count(DISTINCT ep) FILTER (outcome = 'passed') AS passed
        FROM data.tool_calls JOIN scope USING (ep)
        WHERE NOT given AND (outcome = 'passed' OR id IN (SELECT unnest(?::JSON::VARCHAR[])))
        GROUP BY name
        HAVING failed >= greatest(3, {len(unexplained)} / 10)
            AND failed * {passes} >= 2 * passed * {len(unexplained)}
        ORDER BY failed / (passed + 1) DESC, name LIMIT 3""",
        [as_json(unexplained)],
    )
    return [Lead(*row) for row in found]


def tool_stats(connection: StoreConnection, roles: Mapping[str, Role]) -> list[ToolStats]:
    """Those with the most errors come first."""
    connection.execute(
        """CREATE TEMP TABLE calls AS SELECT ep, unit, call, step, name, ok, latency_ms, retries
        FROM data.tool_calls JOIN scope USING (ep) WHERE NOT given"""
    )
    clusters: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for name, good, answered, times in rows(
        connection,
        """SELECT name, good, answered, count(*) FROM (
            SELECT name, count(*) FILTER (ok) AS good, count(ok) AS answered FROM calls GROUP BY name, unit
        ) WHERE answered > 0 GROUP BY ALL""",
    ):
        clusters[name] += [(good, answered)] * times
    templates = _templates(connection)
    telling = _telling_arguments(connection)
    return [
        ToolStats(
            name=name,
            calls=calls,
            errors=errors,
            unanswered=calls - good - errors,
            success_rate=good / (good + errors) if good + errors else None,
            interval=clustered_wilson(clusters[name]),
            p50_ms=latency[0] if latency else None,
            p95_ms=latency[1] if latency else None,
            retries=retries,
            recovered=recovered,
            recovery_rate=recovered / errors if errors else None,
            mutates=roles[name].mutates,
            mutates_source=roles[name].source,
            mutates_reason=roles[name].reason,
            error_templates=tuple(templates[name]),
            telling_arguments=telling.get(name, ()),
        )
        for name, calls, errors, good, latency, retries, recovered in rows(
            connection,
            """SELECT name, count(*), count(*) FILTER (NOT ok), count(*) FILTER (ok),
                quantile_cont(latency_ms, [0.5, 0.95]), coalesce(sum(retries), 0),
                count(*) FILTER (NOT ok AND step < last_success)
            FROM calls LEFT JOIN (
                SELECT ep, name, max(step) FILTER (ok) AS last_success FROM calls GROUP BY ep, name
                HAVING NOT bool_and(ok)
            ) USING (ep, name) GROUP BY name ORDER BY 3 DESC, 2 DESC, name""",
        )
    ]


def _templates(connection: StoreConnection) -> dict[str, list[ErrorTemplate]]:
    found = defaultdict(list)
    for tool, *template in rows(
        connection,
        f"""SELECT tool, template, count(*) AS calls, arg_min(detail, (ep, step))
        FROM ({FAILED_CALLS}) SEMI JOIN scope USING (ep) GROUP BY tool, template
        QUALIFY row_number() OVER (PARTITION BY tool ORDER BY calls DESC, template) <= 10
        ORDER BY calls DESC, template""",
    ):
        found[tool].append(ErrorTemplate(*template))
    return found


def _telling_arguments(connection: StoreConnection) -> dict[str, tuple[TellingArgument, ...]]:
    samples = defaultdict(list)
    for name, *call in rows(
        connection,
        f"""WITH mixed AS (
            SELECT name FROM calls GROUP BY name HAVING count(*) FILTER (NOT ok) >= 2 AND bool_or(ok)
            ORDER BY count(*) FILTER (NOT ok) DESC, name LIMIT 30
        ), sampled AS (
            SELECT unnest(
                arg_min(struct_pack(ep, call, unit), hash(ep, call), {SAMPLE}), recursive := true)
            FROM calls SEMI JOIN mixed USING (name) WHERE ok IS NOT NULL GROUP BY name, ok
        )
        SELECT name, ok, unit, arguments FROM data.tool_calls JOIN sampled USING (ep, call)
        WHERE arguments IS NOT NULL ORDER BY ep, call""",
    ):
        samples[name].append(call)
    return {name: _separating(calls) for name, calls in samples.items()}


def _features(arguments: dict[str, Any]) -> set[tuple[str, str]]:
    features = set()
    for path, value in leaves(arguments):
        text = clip(as_json(value), 60)
        features.add((path, text))
        if isinstance(value, str) and (shape := _DIGITS.sub("*", text)) != text:
            features.add((path, "a string of digits" if shape == '"*"' else f"like {shape}"))
    return features


def _separating(sample: list[Any]) -> tuple[TellingArgument, ...]:
    """The most telling value of each argument, for up to three arguments."""
    calls = [(ok, unit, msgspec.json.decode(arguments)) for ok, unit, arguments in sample]
    sizes = Counter((unit, ok) for ok, unit, _ in calls)
    if len({ok for _, ok in sizes}) < 2:
        return ()
    names = {name for _, _, arguments in calls for name in arguments}
    showing: dict[tuple[str, str], list[tuple[int, bool]]] = defaultdict(list)
    for ok, unit, arguments in calls:
        for feature in (*_features(arguments), *((name, "left out") for name in names - set(arguments))):
            showing[feature].append((unit, ok))

    def cases(counts: Counter[tuple[int, bool]]) -> Counter[CaseAttempts]:
        return Counter(
            CaseAttempts(sizes[unit, False], sizes[unit, True], counts[unit, False], counts[unit, True])
            for unit in {unit for unit, _ in counts}
        )

    everything = Population(cases(sizes))
    features = sorted(feature for feature, shown in showing.items() if len(shown) >= 3)
    tests = [everything.associate(cases(Counter(showing[feature]))) for feature in features]
    best: dict[str, TellingArgument] = {}
    for (argument, value), test, q in sorted(
        zip(features, tests, q_values(tests), strict=True), key=lambda found: found[1].p_value
    ):
        common = len(showing[argument, value]) >= everything.failures / 20
        lifted = test.lift is None or test.lift >= 2
        if (q <= FALSE_DISCOVERY_RATE or (common and test.p_value <= 0.05)) and lifted:
            good = sum(ok for _, ok in showing[argument, value])
            counts = (len(showing[argument, value]) - good, everything.failures, good, everything.passes)
            best.setdefault(argument, TellingArgument(argument, value, *counts, q <= FALSE_DISCOVERY_RATE))
    return tuple(best.values())[:3]
