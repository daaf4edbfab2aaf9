"""Reliability, speed and cost, each against its threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from ratchet.analyzer.scope import rows
from ratchet.config import Config
from ratchet.config.prices import Prices
from ratchet.stats.summary import Summary

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Unit = Literal["share", "seconds", "tokens", "cost"]


@dataclass(frozen=True)
class Measure:
    name: str
    label: str
    value: float | None  # None if the traces do not say
    unit: Unit
    samples: int  # how many episodes, cases or calls it rests on
    threshold: float | None = None
    alert: bool = False


@dataclass(frozen=True)
class Health:
    measures: tuple[Measure, ...]
    flaky_cases: tuple[str, ...]  # both passed and failed
    errored: dict[str, int]  # episodes, by cause

    @property
    def alerts(self) -> list[Measure]:
        return [measure for measure in self.measures if measure.alert]


def _measure(
    name: str,
    label: str,
    unit: Unit,
    value: float | None,
    samples: int,
    *,
    least: float | None = None,
    most: float | None = None,
) -> Measure:
    alert = value is not None and (
        (least is not None and value < least) or (most is not None and value > most)
    )
    return Measure(name, label, value, unit, samples, most if least is None else least, alert)


def _share(part: float, total: int) -> tuple[float | None, int]:
    return part / total if total else None, total


def create_spending(connection: "DuckDBPyConnection", prices: Prices) -> None:
    """The table `spending`: each episode's time, tokens and cost. Prices fill in unrecorded costs."""
    own = prices.root
    connection.execute(
        """CREATE TEMP TABLE prices AS SELECT unnest(?::VARCHAR[]) AS priced,
            unnest(?::DOUBLE[]) AS input, unnest(?::DOUBLE[]) AS output, unnest(?::DOUBLE[]) AS cached""",
        [
            list(own),
            [price.input for price in own.values()],
            [price.output for price in own.values()],
            [price.input if price.cached is None else price.cached for price in own.values()],
        ],
    )
    priced = """({0}.input_tokens * p.input - coalesce({0}.cached_tokens, 0) * (p.input - p.cached)
        + {0}.output_tokens * p.output) / 1e6"""
    connection.execute(
        f"""CREATE TEMP TABLE spending AS
        WITH step_costs AS (
            SELECT ep, s.model_call, s.model,
                coalesce(s.cost, if(s.model_call, {priced.format("s")}, 0)) AS cost
            FROM data.steps s JOIN data.episodes e USING (ep) SEMI JOIN scope USING (ep)
                LEFT JOIN prices p ON priced = coalesce(s.model, e.model)
            WHERE {bool(own)} AND e.cost IS NULL AND (s.model_call OR s.cost IS NOT NULL)
        ), sums AS (
            SELECT ep, if(count(cost) = count(*) AND bool_or(model_call), sum(cost), NULL) AS cost,
                min(model) <> max(model) AS mixed
            FROM step_costs GROUP BY ep
        )
        SELECT ep, agent_hash, e.model, coalesce(started_at, stored_at) AS time, latency_ms, input_tokens,
            output_tokens, cached_tokens,
            coalesce(e.cost, sums.cost, if(mixed, NULL, {priced.format("e")})) AS cost
        FROM data.episodes e SEMI JOIN scope USING (ep) LEFT JOIN sums USING (ep)
            LEFT JOIN prices p ON priced = e.model"""
    )


def health(connection: "DuckDBPyConnection", summary: Summary, config: Config) -> Health:
    limits = config.analysis.thresholds
    create_spending(connection, config.prices)
    repeated, flaky = rows(
        connection,
        """SELECT count(*), list(case_id ORDER BY first) FILTER (flaky) FROM (
            SELECT any_value(case_id) AS case_id, min(ep) AS first, min(outcome) <> max(outcome) AS flaky
            FROM scope WHERE outcome IN ('passed', 'failed') GROUP BY task HAVING count(*) > 1)""",
    )[0]
    k, reliability = next(reversed(summary.pass_hat_k.items()), ("k", None))
    satisfaction = rows(
        connection,
        """SELECT avg(value), count(value) FROM (
            SELECT avg(coalesce(value, passed::DOUBLE)) AS value
            FROM data.scores JOIN scope ON id = episode_id WHERE source = 'feedback' GROUP BY ep)""",
    )[0]
    judged = summary.episodes - summary.unscored
    measures = (
        _measure("pass_hat_k", f"pass^{k}", "share", reliability, judged, least=limits.min_pass_hat_k),
        _measure("flaky", "flaky cases", "share", *_share(len(flaky or ()), repeated), most=limits.max_flaky),
        _measure(
            "errored",
            "errored episodes",
            "share",
            *_share(summary.errored, summary.episodes if summary.pass_rate is None else judged),
            most=config.max_errored,
        ),
        _measure("satisfaction", "user satisfaction", "share", *satisfaction, least=limits.min_satisfaction),
        *_call_measures(connection, config),
        *_episode_measures(connection, config),
    )
    errored = rows(
        connection,
        """SELECT if(stop IN ('provider_error', 'harness_error'), stop, 'scorer_error'), count(*) FROM scope
        WHERE outcome = 'errored' GROUP BY ALL ORDER BY 2 DESC, 1""",
    )
    return Health(measures, tuple(dict.fromkeys(flaky or ())), dict(errored))


def _latency(
    name: str, label: str, quantiles: list[float] | None, samples: int, most: float | None
) -> Iterator[Measure]:
    p50, p95 = (None, None) if quantiles is None else (quantiles[0] / 1000, quantiles[1] / 1000)
    yield _measure(f"{name}_p50", f"{label} p50", "seconds", p50, samples)
    yield _measure(f"{name}_p95", f"{label} p95", "seconds", p95, samples, most=most)


def _call_measures(connection: "DuckDBPyConnection", config: Config) -> Iterator[Measure]:
    limits = config.analysis.thresholds
    answered, refused, *latency = rows(
        connection,
        """SELECT count(*) FILTER (fine), count(*) FILTER (NOT fine),
            quantile_cont(latency_ms, [0.5, 0.95]) FILTER (fine), count(latency_ms) FILTER (fine),
            quantile_cont(first_token_ms, [0.5, 0.95]) FILTER (fine), count(first_token_ms) FILTER (fine)
        FROM (
            SELECT latency_ms, first_token_ms, error IS DISTINCT FROM 'provider' AS fine
            FROM data.steps SEMI JOIN scope USING (ep) WHERE model_call OR error = 'provider')""",
    )[0]
    tools = rows(
        connection,
        "SELECT avg(ok::INT), count(ok) FROM data.tool_calls SEMI JOIN scope USING (ep) WHERE NOT given",
    )[0]
    unreadable = rows(
        connection,
        """SELECT count(DISTINCT (ep, step)) FROM data.facts SEMI JOIN scope USING (ep)
        WHERE kind IN ('unparseable', 'unparseable_recovered', 'truncated', 'truncated_recovered')""",
    )[0][0]
    success, parsing = _share(answered, answered + refused), _share(unreadable, answered)
    yield _measure("call_success", "model-call success", "share", *success, least=limits.min_call_success)
    yield _measure("tool_success", "tool success", "share", *tools, least=limits.min_tool_success)
    yield _measure("parse_failures", "parse failures", "share", *parsing, most=limits.max_parse_failures)
    yield from _latency("call", "model call", latency[0], latency[1], limits.max_p95_seconds)
    yield from _latency(
        "first_token", "first token", latency[2], latency[3], limits.max_first_token_p95_seconds
    )


def _episode_measures(connection: "DuckDBPyConnection", config: Config) -> Iterator[Measure]:
    limits = config.analysis.thresholds
    quantiles, timed = rows(
        connection, "SELECT quantile_cont(latency_ms, [0.5, 0.95]), count(latency_ms) FROM spending"
    )[0]
    yield from _latency("episode", "episode", quantiles, timed, limits.max_episode_p95_seconds)
    amounts: list[tuple[str, str, Unit, str, float | None]] = [
        ("input_tokens", "input tokens", "tokens", "sum(input_tokens)", None),
        ("output_tokens", "output tokens", "tokens", "sum(output_tokens)", None),
        ("cached_tokens", "cached tokens", "tokens", "sum(cached_tokens)", None),
        (
            "tokens_per_episode",
            "tokens an episode",
            "tokens",
            "avg(input_tokens + output_tokens)",
            limits.max_tokens_per_episode,
        ),
        ("cost", "cost", "cost", "sum(cost)", None),
        ("cost_per_episode", "cost an episode", "cost", "avg(cost)", limits.max_cost_per_episode),
    ]
    columns = ", ".join(f"({amount[3]}, count{amount[3][3:]})" for amount in amounts)
    for (name, label, unit, _, most), (value, known) in zip(
        amounts, rows(connection, f"SELECT {columns} FROM spending")[0], strict=True
    ):
        yield _measure(name, label, unit, value, known, most=most)
