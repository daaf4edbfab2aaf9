"""The counts that the public files' README gives."""

import json
from collections import Counter

import pytest

from ratchet.config import Project
from ratchet.recorder.importers.importing import import_files
from ratchet.recorder.store.store import Store
from ratchet.records import message_indexes
from ratchet.stats.rates import pass_hat_k
from tests.recorder.reading import outline, read_file, results, staged


@pytest.fixture(scope="module")
def airline(shared, tmp_path_factory):
    store = Store(Project.load(tmp_path_factory.mktemp("airline"), required=False))
    import_files(store, [shared / "traces/tau-bench"])
    return store


def test_airline_counts(airline):
    cases = airline.query(
        "SELECT count(*) FILTER (outcome = 'passed') AS passed, count(DISTINCT repeat) AS tries, "
        "count(*) FILTER (outcome = 'failed') AS failed FROM episodes GROUP BY case_id"
    )
    assert len(cases) == 50
    assert [sum(case[key] for case in cases) for key in ("tries", "passed", "failed")] == [200, 84, 116]
    rates = pass_hat_k([(case["passed"], case["tries"]) for case in cases])
    assert [round(rates[k], 3) for k in (1, 2, 3, 4)] == [0.420, 0.273, 0.220, 0.200]
    tools = airline.query(
        "SELECT name, count(*) FILTER (NOT ok) AS bad, count(ok) AS n FROM tool_calls GROUP BY ALL"
    )
    assert sum(tool["n"] for tool in tools) == 1164
    assert {tool["name"]: (tool["bad"], tool["n"]) for tool in tools if tool["bad"]} == {
        "update_reservation_flights": (42, 104),
        "book_reservation": (30, 53),
        "update_reservation_baggages": (1, 14),
    }
    assert airline.query(
        """SELECT
        (SELECT count(*) FROM tool_calls WHERE error_message LIKE '%amount does not add up%')
            AS sums,
        (SELECT count(*) FROM episodes WHERE stop = 'max_steps' AND outcome = 'failed') AS unrewarded,
        (SELECT count(DISTINCT ep) FROM (SELECT ep FROM tool_calls GROUP BY ep, call_id HAVING count(*) > 1))
            AS reused,
        (SELECT count(expected_calls) FROM episodes) AS referenced"""
    ) == [{"sums": 24, "unrewarded": 5, "reused": 49, "referenced": 200}]
    with_errors = "SELECT outcome FROM episodes WHERE ep IN (SELECT ep FROM tool_calls WHERE NOT ok)"
    assert Counter(row["outcome"] for row in airline.query(with_errors)) == {"failed": 27, "passed": 9}


def test_airline_steps_match_the_source(airline, shared):
    source = json.loads((shared / "traces/tau-bench/gpt-4o-airline.json").read_text())
    for record, episode in zip(source, airline.run_episodes(airline.run().id), strict=True):
        assert list(message_indexes(episode.steps)) == list(range(len(record["traj"])))
        assert [step.content for step in episode.steps] == [m["content"] or "" for m in record["traj"]]
        assert [(c.name, c.arguments) for c in episode.expected_calls] == [
            (action["name"], action["kwargs"]) for action in record["info"]["task"]["actions"]
        ]
        assert all(result == step + 1 for _, step, result in episode.calls())


@pytest.mark.parametrize(
    ("name", "episodes", "passed", "unscored", "calls", "errors"),
    [
        ("tau2/gpt-4.1_airline*", 20, 10, 0, 148, 1),
        ("tau2/gpt-4.1-sft_airline*", 20, 13, 0, 147, 1),
        ("tau2/*telecom*", 40, 18, 0, 207, 0),
        ("openai-chat/tau2*", 10, 0, 10, 72, 2),
        ("openai-chat/azure*", 10, 0, 10, 5, 0),
        ("anthropic/anthropic*", 1, 0, 1, 1, 0),
        ("anthropic/multiple*", 1, 0, 1, 4, 0),
        ("otel/tempo*", 1, 0, 1, 1, 0),
        ("otel/otlp_rag*", 1, 0, 1, 0, 0),
        ("otel/openai_agents*", 1, 0, 1, 4, 0),
        ("otel/pydantic_ai*", 1, 0, 1, 1, 0),
        ("otel/any_agent*", 1, 0, 1, 2, 0),
        ("langfuse/claude*", 1, 0, 1, 2, 0),
        ("langfuse/openai*", 1, 0, 1, 1, 0),
        ("langfuse/langgraph*", 1, 0, 1, 1, 0),  # no TOOL observation, but the model's messages hold a call
        ("inspect/browser.json", 1, 1, 0, 4, 0),
        ("inspect/popularity.json", 3, 2, 0, 0, 0),
        ("inspect/popularity.eval", 10, 0, 10, 0, 0),
    ],
)
def test_counts(shared, name, episodes, passed, unscored, calls, errors):
    (path,) = (shared / "traces").glob(name)
    found, problems = read_file(path)
    outcomes = Counter(episode.outcome for episode in found)
    made = [(episode, pair) for episode in found for pair in episode.calls()]
    assert problems == []
    assert (len(found), outcomes["passed"], outcomes["unscored"]) == (episodes, passed, unscored)
    assert (len(made), sum(bool(p.result and e.steps[p.result].error) for e, p in made)) == (calls, errors)
    assert all(episode.input for episode in found)
    assert "azure" in name or all(pair.result for _, pair in made)


@pytest.mark.parametrize(
    ("name", "spans", "tools"),
    [
        ("otel/tempo*", 86, 1),
        ("otel/otlp_rag*", 18, 0),
        ("langfuse/claude*", 8, 2),  # the trace itself is one of the spans
        ("langfuse/openai*", 6, 1),
        ("langfuse/langgraph*", 10, 0),
    ],
)
def test_span_counts(shared, name, spans, tools):
    with staged(next((shared / "traces").glob(name))) as stage:
        (part,) = stage.parts
        kinds = [span.kind for span, _ in stage.spans(part)]
    assert (len(part.traces), len(kinds), kinds.count("tool")) == (1, spans, tools)


def test_the_simulated_users_calls_are_events(shared):
    (path,) = (shared / "traces").glob("tau2/*telecom*")
    episodes, _ = read_file(path)
    assert sum(step.name == "user_result" for episode in episodes for step in episode.steps) == 482
    for record, episode in zip(json.loads(path.read_text())["simulations"], episodes, strict=True):
        for call, step, _ in episode.calls():
            assert call.name in str(record["messages"][episode.steps[step].source_index]["tool_calls"])


def test_a_model_call_traced_by_three_libraries_counts_once(shared):
    (episode,), _ = read_file(shared / "traces/otel/tempo_export_with_batches.json")
    assert [step.kind for step in episode.steps] == ["system", "user", "assistant", "tool", "assistant"]
    assert episode.steps[2].input_tokens == 2256
    assert results(episode)[0][2].startswith("NAME")
    assert len(episode.tools) == 10


def test_a_subagent_is_nested_in_the_call_that_ran_it(shared):
    (episode,), _ = read_file(shared / "traces/otel/openai_agents_openinference_live_spans.json")
    own = [step.kind for step in episode.steps if step.parent is None]
    assert own == ["system", "user", "assistant", "tool", "assistant"]
    assert {(s.parent, s.data["subagent"]) for s in episode.steps[3:-2]} == {(2, "ask_math_specialist")}


def test_langfuse_tool_definitions_are_not_results(shared):
    (episode,), _ = read_file(next((shared / "traces").glob("langfuse/langgraph*")))
    assert [kind for kind, *_ in outline(episode)] == ["user", "user", "assistant", "tool", "assistant"]
    assert [tool.name for tool in episode.tools] == ["Web-Search"]
    assert episode.meta["scores"] == {"hallucination": 0.1, "toxicity": 0}


def test_inspect_tokens_match_its_own_totals(shared):
    (episode,), _ = read_file(shared / "traces/inspect/browser.json")
    assert (episode.input_tokens, episode.output_tokens, episode.cached_tokens) == (15235, 281, 9088)


def test_otlp_without_an_agent_says_so(shared, cli, folder):
    result = cli("import", shared / "traces/otel/spec_example_trace.json")
    assert result.status == 2
    assert "1 valid span, but no agent" in result.err
    assert list(folder.iterdir()) == []


def test_outcome_table(shared, cli):
    assert cli("import", shared / "paired", "--json").json["runs"] == 2
    query = "SELECT name, sum(score) AS n FROM runs JOIN episodes ON run_id = runs.id GROUP BY ALL ORDER BY n"
    assert cli("sql", query, "--json").json == [
        {"name": "gpt-4.1", "n": 82},
        {"name": "gpt-4.1-sft", "n": 111},
    ]
