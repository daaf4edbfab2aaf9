"""One exchange, as each convention writes it, gives the same episode."""

import json
import random

import pytest

from tests.recorder.reading import outline, read_one, results

J = json.dumps
ARGUMENTS = {"city": "Oslo"}


def span(number, attributes, parent=None, **more):
    times = {"start_time": 1_700_000_000 + number, "end_time": 1_700_000_000.5 + number}
    ids = {"trace_id": "ab" * 16, "span_id": f"{number:016x}", "parent_span_id": parent and f"{parent:016x}"}
    return {"name": "span", "attributes": attributes} | ids | times | more


def said(role, *parts):
    return {
        "role": role,
        "parts": [{"type": "text", "content": p} if isinstance(p, str) else p for p in parts],
    }


def model(inputs, output, **more):
    listed = {"gen_ai.input.messages": J(inputs), "gen_ai.output.messages": J([output])}
    return {"gen_ai.operation.name": "chat"} | listed | more


ASK = said("user", "Weather?")
CALL = said("assistant", {"type": "tool_call", "id": "c1", "name": "sky", "arguments": ARGUMENTS})
RESULT = said("tool", {"type": "tool_call_response", "id": "c1", "response": "rain"})
TOOL = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "sky", "gen_ai.tool.call.id": "c1"}
OPENAI_CALL = {"id": "c1", "type": "function", "function": {"name": "sky", "arguments": J(ARGUMENTS)}}
NEW = [
    span(1, model([ASK], CALL)),
    span(2, TOOL | {"gen_ai.tool.call.result": "rain"}),
    span(3, model([ASK, CALL, RESULT], said("assistant", "Wet."))),
]


def event(name, **attributes):
    return {"name": f"gen_ai.{name}", "attributes": attributes}


def nested(role, **message):
    return [{"message": {"role": role} | message}]


CHAT = {"gen_ai.operation.name": "chat"}
CONVENTIONS = {
    "new": NEW,
    "new, no tool span": [NEW[0], NEW[2]],
    "new, result only in the next request": [NEW[0], span(2, TOOL), NEW[2]],
    "events": [
        span(
            1,
            CHAT,
            events=[
                event("user.message", content=J([{"text": "Weather?"}])),
                event(
                    "choice", message=J([{"toolUse": {"toolUseId": "c1", "name": "sky", "input": ARGUMENTS}}])
                ),
            ],
        ),
        span(2, TOOL, events=[event("choice", message=J([{"text": "rain"}]))]),
        span(3, CHAT, events=[event("choice", message=J({"role": "assistant", "content": "Wet."}))]),
    ],
    "content events": [
        span(
            1,
            {"gen_ai.request.model": "m"},
            events=[
                event("content.prompt", **{"gen_ai.prompt": J([{"role": "user", "content": "Weather?"}])}),
                event(
                    "content.completion",
                    **{"gen_ai.completion": J([{"role": "assistant", "tool_calls": [OPENAI_CALL]}])},
                ),
            ],
        ),
        *NEW[1:],
    ],
    "openllmetry": [
        span(
            1,
            {
                "llm.request.type": "chat",
                "gen_ai.prompt.0.content": "Weather?",
                "gen_ai.completion.0.tool_calls.0.name": "sky",
                "gen_ai.completion.0.tool_calls.0.arguments": J(ARGUMENTS),
            },
        ),
        span(
            2,
            {
                "traceloop.span.kind": "tool",
                "traceloop.entity.name": "sky",
                "traceloop.entity.input": J({"args": [], "kwargs": ARGUMENTS}),
                "traceloop.entity.output": J("rain"),
            },
        ),
        span(3, {"llm.request.type": "chat", "gen_ai.completion.0.content": "Wet."}),
    ],
    "openinference, nested attributes": [
        span(
            1,
            {
                "llm": {
                    "input_messages": nested("user", content="Weather?"),
                    "output_messages": nested("assistant", tool_calls=[{"tool_call": OPENAI_CALL}]),
                }
            },
            span_kind="LLM",
        ),
        span(2, {"tool": {"name": "sky"}, "output": {"value": "rain"}}, span_kind="TOOL"),
        span(3, {"llm": {"output_messages": nested("assistant", content="Wet.")}}, span_kind="LLM"),
    ],
    "vercel": [
        span(9, {"ai.operationId": "ai.generateText", "ai.model.id": "m"}),
        span(
            1,
            {
                "ai.operationId": "ai.generateText.doGenerate",
                "ai.prompt.messages": J(
                    [{"role": "user", "content": [{"type": "text", "text": "Weather?"}]}]
                ),
                "ai.response.toolCalls": J([{"toolCallId": "c1", "toolName": "sky", "args": J(ARGUMENTS)}]),
            },
            9,
        ),
        span(
            2,
            {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "sky", "ai.toolCall.result": J("rain")},
            9,
        ),
        span(3, {"ai.operationId": "ai.generateText.doGenerate", "ai.response.text": "Wet."}, 9),
    ],
    "tool traced twice": [*NEW, span(4, TOOL, 2)],
    "parents in a circle": [
        NEW[0] | {"parent_span_id": f"{7:016x}"},
        *NEW[1:],
        span(7, {}, 8),
        span(8, {}, 7),
    ],
}


def typed(value):
    return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}


def as_otlp(spans):
    converted = [
        {
            "traceId": s["trace_id"],
            "spanId": s["span_id"],
            "parentSpanId": s["parent_span_id"] or "",
            "startTimeUnixNano": str(int(s["start_time"] * 1e9)),
            "endTimeUnixNano": str(int(s["end_time"] * 1e9)),
            "attributes": [{"key": key, "value": typed(value)} for key, value in s["attributes"].items()],
        }
        for s in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": converted}]}]}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_conventions(tmp_path, name):
    spans = list(CONVENTIONS[name])
    random.Random(name).shuffle(spans)
    episode = read_one(tmp_path, spans)
    assert outline(episode) == [
        ("user", "Weather?"),
        ("assistant", "", "sky"),
        ("tool", "rain"),
        ("assistant", "Wet."),
    ]
    assert results(episode) == [("sky", ARGUMENTS, "rain", None)]
    assert (episode.id, episode.output, episode.steps[1].latency_ms) == ("ab" * 16, "Wet.", 500)


def test_otlp_and_flat_spans_agree(tmp_path):
    assert read_one(tmp_path, as_otlp(NEW)) == read_one(tmp_path, NEW)


def test_earlier_turns_are_given_and_not_counted_again(tmp_path):
    history = [ASK, CALL, RESULT, said("assistant", "Wet."), said("user", "Thanks")]
    episode = read_one(tmp_path, [span(1, model(history, said("assistant", "Bye")))])
    assert [step.given for step in episode.steps] == [True, True, True, True, False, False]
    assert episode.calls() == []


def test_a_retried_request_is_an_event_and_a_last_failure_an_outage(tmp_path):
    failed = span(1, model([ASK], CALL), status={"code": 2, "message": "429"})
    episode = read_one(tmp_path, [failed, span(2, model([ASK], said("assistant", "Wet.")))])
    assert outline(episode) == [("user", "Weather?"), ("event", "429"), ("assistant", "Wet.")]
    assert episode.outcome == "unscored"
    assert read_one(tmp_path, [failed]).outcome == "errored"


def test_a_tools_exception_is_its_result(tmp_path):
    raised = {"name": "exception", "attributes": {"exception.type": "KeyError", "exception.message": "Oslo"}}
    episode = read_one(tmp_path, [NEW[0], span(2, TOOL, status={"status_code": "ERROR"}, events=[raised])])
    assert results(episode) == [("sky", ARGUMENTS, "KeyError: Oslo", "tool_error")]
    assert episode.outcome == "unscored"


def test_spans_without_content_still_count_calls_and_tokens(tmp_path):
    used = CHAT | {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.output_tokens": 2}
    episode = read_one(tmp_path, [span(1, used), span(2, TOOL), span(3, used)])
    assert results(episode) == [("sky", None, "", None)]
    assert (episode.input_tokens, episode.output_tokens, episode.cost) == (20, 4, None)


def test_parallel_calls_without_ids_pair_by_arguments(tmp_path):
    calls = [{"type": "tool_call", "name": "sky", "arguments": {"n": n}} for n in (1, 2)]
    ran = [
        span(
            4 - n,
            {"gen_ai.tool.name": "sky", "gen_ai.tool.call.arguments": J({"n": n}), "output.value": f"r{n}"},
        )
        for n in (1, 2)
    ]
    episode = read_one(tmp_path, [span(1, model([ASK], said("assistant", *calls))), *ran])
    assert [row[1:3] for row in results(episode)] == [({"n": 1}, "r1"), ({"n": 2}, "r2")]


def test_outcome_and_case_from_attributes(tmp_path):
    episode = read_one(tmp_path, [*NEW, span(9, {"ratchet.case_id": 7, "ratchet.passed": False})])
    assert (episode.case_id, episode.outcome) == ("7", "failed")


def test_langfuse_rows_as_its_api_and_its_exports_give_them(tmp_path):
    row = {"id": "o1", "trace_id": "t1", "type": "GENERATION", "start_time": "2025-01-01 10:00:00"}
    row |= {"input": J({"messages": [{"role": "user", "content": "Hi"}]}), "output": "Hello"}
    row |= {"usage_details": {"input": 4, "input_cache_read": 6, "output": 1, "total": 11}}
    tool = {"id": "o2", "traceId": "t1", "type": "TOOL", "name": "sky", "startTime": "2025-01-01T10:00:01Z"}
    tool |= {"input": ARGUMENTS, "level": "ERROR", "statusMessage": "down"}
    scores = [{"name": "success", "value": 0}, {"name": "user-feedback", "value": 1}]
    trace = {"id": "t1", "observations": ["o1", "o2"], "scores": scores}
    episode = read_one(tmp_path, {"data": [trace, row, tool]})
    assert results(episode) == [("sky", ARGUMENTS, "down", "tool_error")]
    assert (episode.input, episode.input_tokens, episode.cached_tokens) == ("Hi", 10, 6)
    assert (episode.outcome, episode.scores[1].source) == ("failed", "feedback")


def test_a_partial_reward_in_langfuse_is_a_failure(tmp_path):
    trace = {"id": "t", "input": "q", "observations": [], "scores": [{"name": "reward", "value": 0.5}]}
    episode = read_one(tmp_path, trace)
    assert (episode.outcome, episode.score) == ("failed", 0.5)


AGENT = {"openinference.span.kind": "CHAIN"}


def failed(message):
    return {"status": {"code": "ERROR", "message": message}}


def test_a_rejected_call_is_found_on_the_span_around_its_turn(tmp_path):
    spans = [span(1, AGENT), span(2, AGENT, 1, **failed("Unknown tool sky")), span(3, model([ASK], CALL), 2)]
    episode = read_one(tmp_path, [*spans, span(4, model([ASK, CALL], said("assistant", "No.")), 1)])
    assert (results(episode), episode.stop) == ([("sky", ARGUMENTS, "Unknown tool sky", "tool_error")], None)


@pytest.mark.parametrize(
    ("message", "stop"), [("500", "provider_error"), ("prompt is too long", "context_overflow")]
)
def test_a_failed_request_ends_the_episode_with_no_answer(tmp_path, message, stop):
    spans = [span(1, AGENT | {"output.value": "Weather?"}), span(2, model([ASK], CALL), 1, **failed(message))]
    episode = read_one(tmp_path, spans)
    assert (episode.stop, episode.output) == (stop, None)


def test_a_tool_that_the_provider_ran_keeps_its_arguments_and_result(tmp_path):
    parts = [
        {"type": "server_tool_call", "name": "search", "server_tool_call": {"type": "search", "query": "a"}},
        {"type": "server_tool_call_response", "server_tool_call_response": {"type": "search", "error": "no"}},
        {"type": "text", "content": "Sorry."},
    ]
    answer = json.dumps([{"role": "assistant", "parts": parts}])
    episode = read_one(
        tmp_path, [span(1, {"gen_ai.operation.name": "chat", "gen_ai.output.messages": answer})]
    )
    assert results(episode) == [("search", {"query": "a"}, '{"error": "no"}', "tool_error")]
    assert episode.output == "Sorry."
