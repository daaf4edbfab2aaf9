"""The store's tables and views, and the migrations between their versions."""

from duckdb import CatalogException, DuckDBPyConnection

from ratchet.errors import RatchetError
from ratchet.records import AGENT_FAULTS, OUTSIDE_FAULTS

# `ep` numbers episodes in the order they were stored. It keeps the big tables small and sorted, so one
# episode is found without an index. Columns that hold JSON are VARCHAR, so that zstd applies to them.
# A `late` score came apart from its episode. `traces` keeps spans, so that a late one can join them.
_V1 = f"""
CREATE SCHEMA data;
CREATE TABLE data.meta (key VARCHAR PRIMARY KEY, value VARCHAR);
CREATE TABLE data.texts (hash VARCHAR PRIMARY KEY, text VARCHAR);
CREATE TABLE data.runs (
    id VARCHAR PRIMARY KEY, name VARCHAR, kind VARCHAR, suite VARCHAR, agent_hash VARCHAR, planned BIGINT,
    created_at DOUBLE, finished_at DOUBLE, meta VARCHAR);
CREATE TABLE data.starts (id VARCHAR, run_id VARCHAR, case_id VARCHAR, started_at DOUBLE, pid BIGINT);
CREATE TABLE data.episodes (
    ep BIGINT, id VARCHAR, run_id VARCHAR, stop VARCHAR, error VARCHAR, input VARCHAR USING COMPRESSION zstd,
    output VARCHAR USING COMPRESSION zstd, tools_hash VARCHAR, agent_hash VARCHAR, model VARCHAR,
    case_id VARCHAR, case_hash VARCHAR, "group" VARCHAR, repeat BIGINT, split VARCHAR, tags VARCHAR[],
    expected VARCHAR USING COMPRESSION zstd, expected_calls VARCHAR USING COMPRESSION zstd,
    started_at DOUBLE, latency_ms DOUBLE, input_tokens BIGINT, output_tokens BIGINT, cached_tokens BIGINT,
    cost DOUBLE, supersedes VARCHAR, revision BIGINT, meta VARCHAR USING COMPRESSION zstd,
    steps INTEGER, tool_calls INTEGER, stored_at DOUBLE);
CREATE TABLE data.steps (
    ep BIGINT, step INTEGER, message_index INTEGER, kind VARCHAR, content VARCHAR USING COMPRESSION zstd,
    content_hash VARCHAR, name VARCHAR, call_id VARCHAR, error VARCHAR, parent INTEGER, given BOOLEAN,
    model_call BOOLEAN, started_at DOUBLE, latency_ms DOUBLE, first_token_ms DOUBLE, retries INTEGER,
    model VARCHAR, finish_reason VARCHAR, input_tokens BIGINT, output_tokens BIGINT, cached_tokens BIGINT,
    cost DOUBLE, source_index INTEGER, data VARCHAR USING COMPRESSION zstd);
CREATE TABLE data.tool_calls (
    ep BIGINT, call INTEGER, step INTEGER, result_step INTEGER, name VARCHAR, call_id VARCHAR,
    arguments VARCHAR USING COMPRESSION zstd, raw VARCHAR, given BOOLEAN, ok BOOLEAN, error VARCHAR,
    error_message VARCHAR, latency_ms DOUBLE, retries INTEGER);
CREATE TABLE data.scores (
    episode_id VARCHAR, name VARCHAR, passed BOOLEAN, value DOUBLE, reason VARCHAR USING COMPRESSION zstd,
    error BOOLEAN, source VARCHAR, "at" DOUBLE, late BOOLEAN, position INTEGER);
CREATE TABLE data.traces (
    id VARCHAR, run_id VARCHAR, revision BIGINT, stored_at DOUBLE, spans VARCHAR USING COMPRESSION zstd);
CREATE TABLE data.facts (
    ep BIGINT, step INTEGER, message_index INTEGER, kind VARCHAR, tool VARCHAR, argument VARCHAR,
    key VARCHAR, detail VARCHAR USING COMPRESSION zstd);

CREATE MACRO data.utc(seconds) AS make_timestamp(TRY_CAST(seconds * 1e6 AS BIGINT));

CREATE VIEW runs AS
SELECT * REPLACE (data.utc(created_at) AS created_at, data.utc(finished_at) AS finished_at) FROM data.runs;

CREATE VIEW scores AS SELECT * EXCLUDE (late, position) REPLACE (data.utc("at") AS "at") FROM data.scores;

CREATE VIEW episodes AS
WITH latest AS (
    SELECT episode_id, max("at") AS "at" FROM data.scores WHERE source = 'scorer' GROUP BY ALL
), scored AS (
    SELECT episode_id, bool_or(error) AS broke, bool_and(passed) AS passed,
        avg(coalesce(value, passed::DOUBLE)) AS value
    FROM data.scores JOIN latest USING (episode_id, "at") WHERE source = 'scorer' GROUP BY ALL
), labelled AS (
    SELECT episode_id, passed, coalesce(value, passed::DOUBLE) AS value
    FROM data.scores WHERE source = 'label' AND passed IS NOT NULL
    QUALIFY row_number() OVER (
        PARTITION BY episode_id ORDER BY "at" DESC, passed DESC, late, position, value) = 1
)
SELECT e.id, e.run_id, e.case_id,
    CASE WHEN l.passed THEN 'passed' WHEN NOT l.passed THEN 'failed'
        WHEN stop IN {OUTSIDE_FAULTS} THEN 'errored' WHEN stop IN {AGENT_FAULTS} THEN 'failed'
        WHEN s.broke THEN 'errored' WHEN s.passed THEN 'passed' WHEN NOT s.passed THEN 'failed'
        ELSE 'unscored' END AS outcome,
    CASE WHEN outcome IN ('errored', 'unscored') THEN NULL WHEN l.passed IS NOT NULL THEN l.value
        WHEN stop IN {AGENT_FAULTS} THEN 0 ELSE s.value END AS score,
    e.* EXCLUDE (id, run_id, case_id)
        REPLACE (data.utc(started_at) AS started_at, data.utc(stored_at) AS stored_at)
FROM data.episodes e LEFT JOIN scored s ON s.episode_id = e.id LEFT JOIN labelled l ON l.episode_id = e.id
WHERE e.id NOT IN (SELECT supersedes FROM data.episodes WHERE supersedes IS NOT NULL);

CREATE VIEW data.counted AS
SELECT ep, id AS episode_id, run_id FROM data.episodes
WHERE id NOT IN (SELECT supersedes FROM data.episodes WHERE supersedes IS NOT NULL);

CREATE VIEW steps AS
SELECT episode_id, run_id, s.* EXCLUDE (content_hash, source_index)
    REPLACE (coalesce(t.text, s.content) AS content, data.utc(started_at) AS started_at)
FROM data.steps s JOIN data.counted USING (ep) LEFT JOIN data.texts t ON t.hash = s.content_hash;

CREATE VIEW tool_calls AS
SELECT episode_id, run_id, c.* EXCLUDE (given)
FROM data.tool_calls c JOIN data.counted USING (ep) WHERE NOT given;

CREATE VIEW unfinished AS SELECT * REPLACE (data.utc(started_at) AS started_at) FROM data.starts;
"""

_V2 = """
ALTER TABLE data.scores RENAME TO unsigned_scores;
CREATE TABLE data.scores (
    episode_id VARCHAR, name VARCHAR, passed BOOLEAN, value DOUBLE, reason VARCHAR USING COMPRESSION zstd,
    error BOOLEAN, source VARCHAR, "at" DOUBLE, author VARCHAR, late BOOLEAN, position INTEGER);
INSERT INTO data.scores BY NAME SELECT *, '' AS author FROM data.unsigned_scores;
DROP TABLE data.unsigned_scores;
CREATE OR REPLACE VIEW scores AS
SELECT * EXCLUDE (late, position) REPLACE (data.utc("at") AS "at") FROM data.scores;
"""

# MIGRATIONS[n] takes a store from version n to n + 1. Released entries never change.
MIGRATIONS = (_V1, _V2)
VERSION = len(MIGRATIONS)


def versions(connection: DuckDBPyConnection) -> dict[str, int]:
    """Of the tables (`version`) and of the facts in them (`facts`). Empty for a new file."""
    try:
        found = {key: int(value) for key, value in connection.execute("FROM data.meta").fetchall()}
    except CatalogException:
        return {}
    if found.get("version", 0) > VERSION:
        raise RatchetError(
            f"This store has format {found['version']}, and this Ratchet reads up to {VERSION}. Upgrade it."
        )
    return found


def set_version(connection: DuckDBPyConnection, key: str, number: int) -> None:
    connection.execute("INSERT OR REPLACE INTO data.meta VALUES (?, ?)", [key, str(number)])


def migrate(connection: DuckDBPyConnection) -> None:
    for number in range(versions(connection).get("version", 0), VERSION):
        connection.begin()
        connection.execute(MIGRATIONS[number])
        set_version(connection, "version", number + 1)
        connection.commit()
