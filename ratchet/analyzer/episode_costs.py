"""Each episode's time, tokens and cost, for health figures, trends and alerts alike."""

from ratchet.analyzer.scope import create_table
from ratchet.config.prices import Prices
from ratchet.recorder.store.store import StoreConnection


def create_spending(connection: StoreConnection, prices: Prices) -> None:
    """The table `spending`: each episode's time, tokens and cost. Prices fill in unrecorded costs."""
    own = [
        (name, p.input, p.output, p.input if p.cached is None else p.cached)
        for name, p in prices.root.items()
    ]
    create_table(connection, "prices", "priced VARCHAR, input DOUBLE, output DOUBLE, cached DOUBLE", own)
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
        SELECT ep, coalesce(started_at, stored_at) AS time, latency_ms, input_tokens,
            output_tokens, cached_tokens,
            coalesce(e.cost, sums.cost, if(mixed, NULL, {priced.format("e")})) AS cost
        FROM data.episodes e SEMI JOIN scope USING (ep) LEFT JOIN sums USING (ep)
            LEFT JOIN prices p ON priced = e.model"""
    )
