"""The public logs give their README's counts. Shapes that they lack follow each tool's own source."""

import json
from collections import Counter

import pytest

import ratchet
from ratchet.config import Project
from ratchet.recorder.store.store import Store
from tests.recorder.reading import outline, read_file, read_one, results


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture(scope="module")
def mini_swe_agent(shared, tmp_path_factory):
    """What the import said, and a way to query its store."""
    folder = tmp_path_factory.mktemp("mini")
    result = ratchet.import_traces(shared / "traces/mini-swe-agent", folder=folder)
    return result, Store(Project.load(folder, required=False)).query


@pytest.mark.slow
def test_mini_swe_agent_runs(mini_swe_agent):
    _, query = mini_swe_agent
    errors = Counter(row["error"] for row in query("SELECT error FROM steps"))
    assert (errors["unparseable"], errors["tool_error"], errors["timeout"]) == (357, 693, 12)
    totals = query("SELECT sum(tool_calls)::INT AS calls, round(sum(cost), 2) AS cost FROM episodes")
    assert totals == [{"calls": 9745, "cost": 114.43}]


@pytest.mark.slow
def test_a_folder_is_imported_with_the_outcomes_in_it(mini_swe_agent):
    result, query = mini_swe_agent
    assert (result.runs, result.episodes, result.skipped, len(result.problems)) == (1, 250, 0, 1)
    assert Counter(row["outcome"] for row in query("SELECT outcome FROM episodes")) == {
        "passed": 185,
        "failed": 65,
    }


@pytest.mark.parametrize(
    ("pattern", "calls", "errors"),
    [
        ("swe-agent/pydicom*", [12], 4),
        ("swe-agent/marshmallow*", [11], 1),
        ("atif/openhands*", [2], 0),
        ("atif/terminus*", [5], 0),
        ("claude-code/tool_call*", [1], 0),
        ("claude-code/agent_session*", [1], 0),
        ("claude-code/agent*", [2], 0),
        ("claude-code/compaction*", [0], 0),
        ("claude-code/every_row*", [3, 0], 1),
        ("codex/tool_calls*", [3], 0),
    ],
)
def test_public_logs(shared, pattern, calls, errors):
    episodes, problems = read_file(*sorted((shared / "traces").glob(pattern)))
    assert ([len(episode.calls()) for episode in episodes], problems) == (calls, [])
    assert sum(bool(s.error) for episode in episodes for s in episode.steps if s.kind == "tool") == errors


def test_a_subagent_is_nested_and_a_continuation_is_totalled_once(shared):
    (session,), _ = read_file(*sorted((shared / "traces").glob("claude-code/agent*")))
    assert [step.parent for step in session.steps] == [None, None, 1, 1, 1, 1, None, None]
    assert session.output.startswith("Based on the exploration")
    (run,), _ = read_file(*sorted((shared / "traces").glob("atif/terminus*")))
    assert (run.input_tokens, run.output_tokens) == (7802, 1030)


def claude(kind, content, number, **message):
    row = {
        "type": kind,
        "sessionId": "s",
        "uuid": f"u{number}",
        "timestamp": f"2026-01-01T00:00:{number:02}Z",
    }
    return row | {"message": {"role": kind, "content": content} | message}


def use(call_id):
    return [{"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "ls"}}]


CLAUDE = [
    {"type": "file-history-snapshot", "snapshot": {}},
    claude("user", "<command-name>/clear</command-name>", 0),
    claude("user", "List it", 1),
    claude("assistant", "Looking.", 2, id="m1", usage={"input_tokens": 10, "output_tokens": 1}),
    claude("assistant", use("a"), 3, id="m1", usage={"input_tokens": 10, "output_tokens": 1}),
    claude("user", [{"type": "tool_result", "tool_use_id": "a", "content": "Error: is a word"}], 4),
    claude("assistant", use("b"), 5, id="m1", usage={"input_tokens": 10, "output_tokens": 30}),
    claude("user", [{"type": "tool_result", "tool_use_id": "b", "content": "No", "is_error": True}], 6),
    claude("assistant", "Done.", 7, id="m2", usage={"input_tokens": 5, "output_tokens": 2}),
]


def test_a_claude_reply_over_several_rows_counts_once(write):
    (episode,), problems = read_file(write("s.jsonl", lines(*CLAUDE, *CLAUDE[3:5]) + '{"type": "us'))
    assert (episode.input, episode.input_tokens, episode.output_tokens) == ("List it", 15, 32)
    assert [error for *_, error in results(episode)] == [None, "tool_error"]
    assert len(problems) == 1 and "line 12" in problems[0]


def test_a_session_that_grew_replaces_its_episode(tmp_path):
    for rows, new in ((6, 1), (9, 0), (6, 0)):
        (tmp_path / "s.jsonl").write_text(lines(*CLAUDE[:rows]))
        assert ratchet.import_traces(tmp_path / "s.jsonl", folder=tmp_path).episodes == new
    assert list(ratchet.Recorder(folder=tmp_path).frame("SELECT output FROM episodes").output) == ["Done."]


def test_a_claude_session_that_ends_on_an_outage_is_errored(write):
    failed = claude("assistant", "API Error: 529 Overloaded", 8) | {"isApiErrorMessage": True}
    (episode,), _ = read_file(write("s.jsonl", lines(*CLAUDE[:8], failed)))
    assert episode.outcome == "errored"


@pytest.mark.parametrize(
    ("output", "error"),
    [
        ('{"output": "no", "metadata": {"exit_code": 2}}', "tool_error"),
        ("Exit code: 1\nWall time: 0 seconds\nOutput:\nno", "tool_error"),
        ("Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code 1\nOutput:\nno", "tool_error"),
        ("Chunk ID: 1a\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\nError: 3", None),
        ("apply_patch verification failed: no such lines", "tool_error"),
    ],
)
def test_codex_exit_codes_and_tokens(write, output, error):
    used = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 9}
    counted = {"type": "token_count", "info": {"total_token_usage": used, "last_token_usage": used}}
    rows = [
        ("session_meta", {"id": "s"}),
        ("response_item", {"type": "message", "role": "user", "content": "Test it"}),
        ("response_item", {"type": "reasoning", "summary": []}),
        ("response_item", {"type": "function_call", "name": "shell", "call_id": "a", "arguments": "{}"}),
        ("event_msg", counted),
        ("response_item", {"type": "function_call_output", "call_id": "a", "output": output}),
        ("event_msg", counted),
    ]
    (episode,), _ = read_file(write("s.jsonl", lines(*({"type": k, "payload": p} for k, p in rows))))
    assert [step.kind for step in episode.steps] == ["user", "assistant", "tool"]
    assert (episode.steps[-1].error, episode.input_tokens, episode.cached_tokens) == (error, 100, 60)


def test_codex_exec(write):
    ran = {"id": "1", "type": "command_execution", "command": "ls", "aggregated_output": "no", "exit_code": 2}
    rows = [
        {"type": "thread.started", "thread_id": "t"},
        {"type": "item.started", "item": ran},
        {"type": "item.completed", "item": ran},
        {"type": "item.completed", "item": {"id": "2", "type": "agent_message", "text": "Gone."}},
        {"type": "turn.completed", "usage": {"input_tokens": 7, "output_tokens": 3}},
    ]
    (episode,), _ = read_file(write("s.jsonl", lines(*rows)))
    assert results(episode) == [("command_execution", {"command": "ls"}, "no", "tool_error")]
    assert (episode.output, episode.input_tokens) == ("Gone.", 7)


def test_codex_logs_that_were_joined_give_an_episode_for_each_thread(write):
    def turn(thread, said, tokens):
        yield {"type": "thread.started", "thread_id": thread}
        yield {"type": "item.completed", "item": {"id": "0", "type": "agent_message", "text": said}}
        yield {"type": "turn.completed", "usage": {"input_tokens": tokens, "output_tokens": 1}}

    rows = [*turn("a", "One", 10), *turn("a", "Two", 25), *turn("b", "Three", 7)]
    episodes, problems = read_file(write("s.jsonl", lines(*rows)))
    assert ([(e.case_id, e.input_tokens) for e in episodes], problems) == ([("a", 25), ("b", 7)], [])


def streamed(said, **more):
    usage = {"input_tokens": 9, "output_tokens": 1}
    message = {"id": said, "model": "m", "content": [{"type": "text", "text": said}], "usage": usage}
    return {"type": "assistant", "session_id": "s", "message": message} | more


def ended(cost=0.5, so_far=None, **more):
    result = {"type": "result", "subtype": "success", "session_id": "s", "total_cost_usd": cost}
    result |= {"usage": {"input_tokens": 9, "output_tokens": 80}, "duration_ms": 1000}
    if so_far:
        used = {"inputTokens": 9 * so_far, "outputTokens": 80 * so_far}
        result["modelUsage"] = {"m": used, "small": {"inputTokens": 1, "cacheReadInputTokens": 100}}
    return result | more


@pytest.mark.parametrize(
    ("rows", "totals"),
    [
        ([streamed("a")], (9, None, None, None)),  # cut off, and a reply's own count is a placeholder
        ([streamed("a"), ended()], (9, 80, 0.5, 1000)),
        ([ended(result="a")], (9, 80, 0.5, 1000)),
        ([streamed("a"), ended(0.5, 1), streamed("b"), ended(1.0, 2)], (119, 160, 1.0, 2000)),  # one process
        ([streamed("a"), ended(0.5, 1), streamed("b"), ended(0.5, 1)], (220, 160, 1.0, 2000)),  # two
    ],
)
def test_the_totals_of_claudes_stream(write, rows, totals):
    (e,), problems = read_file(write("s.jsonl", lines(*rows)))
    assert ((e.input_tokens, e.output_tokens, e.cost, e.latency_ms), problems) == (totals, [])


@pytest.mark.parametrize(
    ("rows", "stop"),
    [
        ([streamed("API Error: 429", error="rate_limit"), ended(is_error=True)], "provider_error"),
        ([ended(is_error=True, result="API Error: 529")], "provider_error"),
        ([ended(is_error=True, result="Prompt is too long")], "context_overflow"),
        ([ended(subtype="error_max_turns", is_error=True)], "max_steps"),
        ([ended(subtype="error_max_budget_usd", is_error=True)], "max_cost"),
        ([ended(subtype="error_max_structured_output_retries", is_error=True)], "invalid_output"),
        ([ended(subtype="error_during_execution", errors=["No"])], "crashed"),
        ([ended(subtype="error_during_execution", terminal_reason="aborted_tools")], None),
        ([streamed("API Error: 500", error="server_error"), streamed("Done"), ended()], "answered"),
    ],
)
def test_how_claudes_stream_ends(write, rows, stop):
    (episode,), _ = read_file(write("s.jsonl", lines(streamed("Looking"), *rows)))
    assert episode.stop == stop


def test_each_stream_of_a_resumed_session_is_kept(write, tmp_path):
    paths = [write(f"{said}.jsonl", lines(streamed(said), ended())) for said in ("one", "two")]
    assert ratchet.import_traces(paths, folder=tmp_path).episodes == 2


def test_mini_swe_agent_2(tmp_path):
    call = {"id": "c", "function": {"name": "bash", "arguments": '{"command": "ls"}'}}
    logged = [
        {"role": "user", "content": "Fix it"},
        {"role": "user", "content": "No call found.", "extra": {"interrupt_type": "FormatError"}},
        {"role": "assistant", "tool_calls": [call], "extra": {"actions": [{"command": "ls"}]}},
        {"role": "tool", "tool_call_id": "c", "content": "no", "extra": {"returncode": 2}},
        {"role": "exit", "content": "LimitsExceeded"},
    ]
    about = {"trajectory_format": "mini-swe-agent-1.1", "info": {"exit_status": "LimitsExceeded"}}
    episode = read_one(tmp_path, about | {"messages": logged})
    assert results(episode) == [("bash", {"command": "ls"}, "no", "tool_error")]
    assert (episode.steps[1].error, episode.stop) == ("unparseable", "max_steps")


def test_a_harbor_trial_gives_its_task_and_reward(write):
    steps = [{"source": "user", "message": "Go"}, {"source": "agent", "message": "Done"}]
    result = {"task_name": "hello", "verifier_result": {"rewards": {"reward": 1.0}}}
    (episode,), problems = read_file(
        write("t/result.json", json.dumps(result)),
        write("t/agent/trajectory.json", json.dumps({"schema_version": "ATIF-v1.6", "steps": steps})),
    )
    assert (episode.case_id, episode.outcome, problems) == ("hello", "passed", [])


def _action(number, command):
    calls = [
        {"id": c, "function": {"name": "execute_bash", "arguments": {"command": c}}} for c in ("ls", "pwd")
    ]
    response = {"id": "r", "choices": [{"message": {"content": "Look.", "tool_calls": calls}}]}
    response["usage"] = {"prompt_tokens": 10, "completion_tokens": 2}
    about = {"tool_call_id": command, "model_response": response}
    return {"id": number, "source": "agent", "action": "run", "args": {}, "tool_call_metadata": about}


def _seen(cause, code):
    extras = {"metadata": {"exit_code": code}}
    return {"source": "agent", "observation": "run", "cause": cause, "content": "out", "extras": extras}


def _typed(command, code):
    about = {"tool_name": "execute_bash", "tool_call_id": command, "llm_response_id": "r"}
    call = {"name": "execute_bash", "arguments": json.dumps({"command": command})}
    seen = {"content": [{"type": "text", "text": "out"}], "exit_code": code}
    return [
        {"kind": "ActionEvent", "source": "agent", "thought": [{"text": "Look."}], "tool_call": call} | about,
        {"kind": "ObservationEvent", "source": "environment", "observation": seen} | about,
    ]


OPENHANDS = {
    "0": [
        {"id": 0, "source": "user", "action": "message", "args": {"content": "Fix it"}},
        *(_action(1, "ls"), _seen(1, 0), _action(3, "pwd"), _seen(3, 1)),
    ],
    "1": [
        {"kind": "MessageEvent", "source": "user", "llm_message": {"content": [{"text": "Fix it"}]}},
        *_typed("ls", 0),
        *_typed("pwd", 1),
    ],
}


@pytest.mark.parametrize("layout", ["list", "folder", "evaluation"])
@pytest.mark.parametrize("version", OPENHANDS)
def test_openhands(write, version, layout):
    events = OPENHANDS[version]
    evaluated = {"instance_id": "c", "history": events, "test_result": {"git_patch": ""}}
    if layout == "folder":
        paths = sorted(write(f"c/events/{n + 8}.json", json.dumps(e)) for n, e in enumerate(events))
    else:
        paths = [write("c.json", json.dumps(events if layout == "list" else evaluated))]
    (episode,), problems = read_file(*paths)
    assert (episode.case_id, episode.input, problems) == ("c", "Fix it", [])
    assert outline(episode)[1] == ("assistant", "Look.", "execute_bash", "execute_bash")
    assert [error for *_, error in results(episode)] == [None, "tool_error"]
    assert episode.input_tokens == (10 if version == "0" else None)


def test_the_folder_that_openhands_keeps_by_default(write):
    used = {"prompt_tokens": 100, "completion_tokens": 10}
    agent = {"accumulated_cost": 0.5, "accumulated_token_usage": used}
    metrics = {"default": agent | {"token_usages": [used | {"response_id": "r"}]}, "condenser": agent}
    state = {"execution_status": "stuck", "agent": {"llm": {"model": "m"}}}
    (episode,), problems = read_file(
        write("c/base_state.json", json.dumps(state | {"stats": {"usage_to_metrics": metrics}})),
        write("c/meta.json", '{"id": "c"}'),
        *(write(f"c/events/event-{n:05}-9f.json", json.dumps(e)) for n, e in enumerate(OPENHANDS["1"])),
    )
    assert (episode.stop, episode.model, episode.cost, problems) == ("loop", "m", 1.0, [])
    assert (episode.input_tokens, episode.output_tokens, episode.steps[1].input_tokens) == (200, 20, 100)


def test_an_openhands_conversation_that_never_got_a_reply_is_errored(write):
    error = {"kind": "ConversationErrorEvent", "source": "environment", "code": "LLMRateLimitError"}
    (episode,), _ = read_file(write("c.json", json.dumps([OPENHANDS["1"][0], error])))
    assert episode.outcome == "errored"
