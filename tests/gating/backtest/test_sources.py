"""What each kind of log lets a backtest send again."""

import asyncio
import json

import aiohttp
import pytest

from ratchet.config import Project
from ratchet.llm.wire.messages import request_steps, tool_schemas
from ratchet.recorder.proxy.live import LiveRecorder, Proxy
from ratchet.recorder.proxy.relay import listen
from ratchet.recorder.proxy.upstream import Upstream
from tests.support import desk

FUNCTIONS = [tool["function"] for tool in desk.TOOLS]
SHIPPED = '{"status": "shipped"}'


def chat(system, asked, order):
    function = {"name": "get_order", "arguments": json.dumps(order)}
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": asked},
        {"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": SHIPPED},
    ]
    params = {"temperature": 0.3, "tool_choice": "auto", "response_format": {"type": "text"}}
    return "/v1/chat/completions", {"messages": messages, "tools": desk.TOOLS}, params


def responses(system, asked, order):
    items = [
        {"role": "user", "content": asked},
        {"type": "function_call", "call_id": "c1", "name": "get_order", "arguments": json.dumps(order)},
        {"type": "function_call_output", "call_id": "c1", "output": SHIPPED},
    ]
    body = {"instructions": system, "input": items, "tools": [{"type": "function"} | f for f in FUNCTIONS]}
    params = {"reasoning": {"effort": "low"}, "tool_choice": "auto", "max_output_tokens": 900}
    return "/v1/responses", body, params


def messages(system, asked, order):
    turns = [
        {"role": "user", "content": asked},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "c1", "name": "get_order", "input": order}],
        },
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": SHIPPED}]},
    ]
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in FUNCTIONS
    ]
    params = {"temperature": 0.3, "tool_choice": {"type": "auto"}, "max_tokens": 900}
    return "/v1/messages", {"system": system, "messages": turns, "tools": tools}, params


def asks(number):
    system = desk.PROMPT.format(date=f"2026-03-1{number}", name=desk.NAMES[number])
    return system, f"Please cancel order 100{number}.", {"order": 1000 + number}


def meaning(request):
    steps = request_steps(request)
    said = [(s.kind, s.content, [(call.name, call.arguments) for call in s.calls]) for s in steps]
    return request["model"], said, tool_schemas(request["tools"])


@pytest.mark.parametrize("api", [chat, responses, messages])
def test_the_control_arm_sends_what_the_proxy_recorded(api, server, folder, write, backtest):
    async def record():
        recorder = LiveRecorder(Project.load(folder, required=False), "logs")
        proxy = Proxy(Upstream(server.url, "--upstream"), recorder, "")
        async with listen(proxy) as address, aiohttp.ClientSession(address) as client:
            for path, body, params in (api(*asks(number)) for number in range(6)):
                await (await client.post(path, json={"model": "desk-large"} | body | params)).read()
        await recorder.write()
        return params

    params = asyncio.run(record())
    recorded = list(map(meaning, server.requests))
    server.requests.clear()
    found = backtest(desk.FIX, "--json").json
    assert (found["passed"], found["fidelity"], found["wrong_before"]) == (True, 1, 6)
    sent = [request for request in server.requests if request.get("tools")]
    assert all(request | params == request for request in sent)
    assert all(("input" in request) == (api is responses) for request in sent)
    control = [meaning(request) for request in sent if desk.FIX not in json.dumps(request)]
    assert sorted(control) == sorted(recorded)
    assert api is not messages or all("cache_control" in json.dumps(request) for request in sent)


def span(number):
    system, asked, order = asks(number)

    def message(role, **part):
        return {"role": role, "parts": [part]}

    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "desk-large",
        "gen_ai.request.temperature": 0.3,
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": system}]),
        "gen_ai.tool.definitions": json.dumps([{"type": "function"} | one for one in FUNCTIONS]),
        "gen_ai.input.messages": json.dumps(
            [
                message("user", type="text", content=asked),
                message("assistant", type="tool_call", id="c1", name="get_order", arguments=order),
                message("tool", type="tool_call_response", id="c1", response=SHIPPED),
            ]
        ),
        "gen_ai.output.messages": json.dumps(
            [message("assistant", type="tool_call", id="c2", name="cancel_order", arguments=order)]
        ),
    }
    return {
        "traceId": f"{number + 1:032x}",
        "spanId": f"{number + 1:016x}",
        "name": "chat desk-large",
        "startTimeUnixNano": "1700000000000000000",
        "endTimeUnixNano": "1700000001000000000",
        "attributes": [
            {"key": key, "value": {"stringValue" if isinstance(value, str) else "doubleValue": value}}
            for key, value in attributes.items()
        ],
    }


def test_opentelemetry_spans_are_sent_again(imported, backtest, server):
    imported([{"resourceSpans": [{"scopeSpans": [{"spans": [span(number) for number in range(6)]}]}]}])
    found = backtest(desk.FIX, "--json").json
    assert (found["passed"], found["fidelity"], found["wrong_before"]) == (True, 1, 6)
    sent = [request for request in server.requests if request.get("tools")]
    assert all((request["temperature"], request["tools"]) == (0.3, desk.TOOLS) for request in sent)


def test_each_request_of_an_arm_begins_with_its_last_so_that_caches_are_hit(imported, backtest, server):
    imported(desk.logs(6))
    backtest(desk.FIX, "--detector", "checks.py:cancels_shipped")
    arms = {}
    for request in server.requests:
        history = request["messages"]
        before = arms.get(key := json.dumps(history[:2]), [])
        assert history[: len(before)] == before
        arms[key] = history
    assert len(arms) == 12 and server.requests[0]["messages"][1:] == server.requests[1]["messages"][1:]
