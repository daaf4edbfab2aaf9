"""Reliability, speed and cost, each against its threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ratchet.analyzer.episode_costs import create_spending
from ratchet.analyzer.scope import rows
from ratchet.config import Config
from ratchet.recorder.store.store import StoreConnection
from ratchet.stats.summary import Summary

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


def health(connection: StoreConnection, summary: Summary, config: Config) -> Health:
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


def _call_measures(connection: StoreConnection, config: Config) -> Iterator[Measure]:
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


def _episode_measures(connection: StoreConnection, config: Config) -> Iterator[Measure]:
    limits = config.analysis.thresholds
    quantiles, timed = rows(
        connection, "SELECT quantile_cont(latency_ms, [0.5, 0.95]), count(latency_ms) FROM spending"
    )[0]
    yield from _latency("episode", "episode", quantiles, timed, limits.max_episode_p95_seconds)

    def amount(name: str, label: str, unit: Unit, of: str, most: float | None = None) -> Measure:
        how = "avg" if name.endswith("_per_episode") else "sum"
        value, known = rows(connection, f"SELECT {how}({of}), count({of}) FROM spending")[0]
        return _measure(name, label, unit, value, known, most=most)

    for name in ("input_tokens", "output_tokens", "cached_tokens"):
        yield amount(name, name.replace("_", " "), "tokens", name)
    both = "input_tokens + output_tokens"
    yield amount("tokens_per_episode", "tokens an episode", "tokens", both, limits.max_tokens_per_episode)
    yield amount("cost", "cost", "cost", "cost")
    yield amount("cost_per_episode", "cost an episode", "cost", "cost", limits.max_cost_per_episode)
