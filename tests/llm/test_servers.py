"""What OpenAI-compatible servers really send, and how they fail."""

import asyncio
import json
import socket
import time

import pytest

from ratchet import RatchetError, tool
from ratchet.config import Config, Project
from ratchet.llm import endpoint
from ratchet.llm.errors import FatalProviderError
from ratchet.llm.models import ask, open_model
from ratchet.llm.request import Token
from tests.support.server import reply

ran = []


@tool
async def echo(text: str = "default"):
    ran.append(text)
    return text


def with_calls(*calls, **options):
    body = reply(None, ("echo", {}), **options)
    body["choices"][0]["message"]["tool_calls"] = [
        {"id": call_id, "function": {"name": "echo", "arguments": arguments}} for call_id, arguments in calls
    ]
    return body


def stream(*events, done=True):
    text = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\r\n\r\n" for event in events)
    return 200, f": hello\n\n{text}{'data: [DONE]' * done}".encode(), {"Content-Type": "text/event-stream"}


def delta(finish=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": finish}]}


def error(status, message, headers=None):
    return status, {"error": {"message": message}}, headers or {}


async def test_empty_and_repeated_ids_and_odd_arguments(play):
    odd = with_calls(
        ("", {"text": "a"}), (None, ""), ("x", None), ("x", '"{\\"text\\": \\"b\\"}"'), usage=None
    )
    episode, requests = await play([odd, with_calls(("x", "{'text': 'c',}")), reply(None)], [echo])
    results = [m for m in requests[-1]["messages"] if m["role"] == "tool"]
    calls = [call for m in requests[-1]["messages"] for call in m.get("tool_calls", ())]
    assert [m["content"] for m in results] == ["a", "default", "default", "b", "c"]
    assert [m["tool_call_id"] for m in results] == [call["id"] for call in calls]
    assert len({call["id"] for call in calls} - {"", None}) == 5
    assert (episode.stop, episode.output, episode.input_tokens, episode.cost) == ("answered", "", None, None)


@pytest.mark.parametrize(
    ("arguments", "finish", "params"),
    [('{"text": "ab', "tool_calls", {}), ("", "length", {}), ("", "tool_calls", {"max_tokens": 5})],
)
async def test_a_cut_off_call_is_never_run_and_the_history_stays_valid(play, arguments, finish, params):
    ran.clear()
    episode, requests = await play(
        [with_calls(("x", arguments), finish=finish), reply("ok")], [echo], params=params
    )
    assert (ran, episode.steps[3].error, episode.steps[2].calls[0].raw) == ([], "truncated", arguments)
    assert requests[1]["messages"][2]["tool_calls"][0]["function"]["arguments"] == "{}"


@pytest.mark.parametrize(
    ("mine", "theirs"), [("max_tokens", "max_completion_tokens"), ("max_completion_tokens", "max_tokens")]
)
async def test_the_token_limit_is_sent_under_the_name_that_the_server_takes(play, mine, theirs):
    def script(request):
        if mine in request:
            return error(400, f"Unsupported parameter: '{mine}'. Use '{theirs}' instead.")
        return reply("ok") if len(request["messages"]) > 2 else reply(None, ("echo", {}))

    episode, requests = await play(script, [echo], params={mine: 50})
    assert episode.output == "ok"
    assert [request.get(theirs) for request in requests] == [None, 50, 50]


async def test_both_token_limits_are_never_sent_and_refusing_both_ends(play):
    params = {"max_tokens": 9, "max_completion_tokens": 9}
    episode, requests = await play([error(400, "no max_tokens or max_completion_tokens")], params=params)
    assert [len(params.keys() & request) for request in requests] == [1, 1]
    assert episode.stop == "provider_error"


async def test_a_refusal_that_only_mentions_a_parameter_changes_nothing(setup):
    project, server = setup([error(400, "stop that"), error(400, "stop that"), reply("ok")])
    async with open_model(project, "m"):
        with pytest.raises(RatchetError):
            await ask(project, "m", "", "a", stop=["x"])
        await ask(project, "m", "", "b", stop=["x"])
    assert server.requests[-1]["stop"] == ["x"]


@pytest.mark.parametrize("wanted", [True, False])
async def test_reasoning_is_sent_back_unless_the_server_refuses_it(play, wanted):
    def script(request):
        if len(request["messages"]) == 2:
            body = reply(None, ("echo", {}))
            body["choices"][0]["message"]["reasoning_content"] = "Hmm."
            return body
        sent = request["messages"][2].get("reasoning_content") == "Hmm."
        return reply("ok") if sent == wanted else error(400, "reasoning_content")

    assert (await play(script, [echo]))[0].output == "ok"


async def test_dots_in_tool_names_are_hidden_from_the_server(play):
    dotted = tool(name="math.echo")(echo.function)
    episode, requests = await play([reply(None, ("math_echo", {})), reply("ok")], [dotted])
    assert "math.echo" not in str(requests)
    assert (episode.steps[2].calls[0].name, episode.steps[3].error) == ("math.echo", None)


async def test_lone_surrogates_pass_both_ways(play):
    episode, _ = await play(
        [reply(None, ("echo", {"text": "a\ud800"})), reply("b\udc00")], [echo], input="\ud800"
    )
    assert (episode.stop, episode.steps[3].error) == ("answered", None)


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


@pytest.mark.parametrize(
    "marks",
    [
        [{"index": 0, "id": "a"}, {"index": 0}, {"index": 1, "id": "b"}, {"index": 1}],
        [{"index": 0, "id": "a"}, {"index": 0}, {"index": 0, "id": "b"}, {"index": 0}],
        [{"id": "a"}, {}, {"id": "b"}, {}],
        [{"id": "a"}] * 4,
        [{"index": 0, "id": "a"}, {"index": 0, "id": "b"}, {"index": 1, "id": "c"}, {"index": 1, "id": "d"}],
        [{}] * 4,
    ],
)
async def test_streamed_calls_are_told_apart(play, marks):
    parts = [('{"text":', "echo"), ('"1"}', None), ('{"text":', "echo"), ('"2"}', None)]
    pieces = [piece(*part, **mark) for part, mark in zip(parts, marks, strict=True)]
    episode, _ = await play([stream(*pieces, delta("tool_calls")), reply("ok")], [echo], stream=True)
    assert [step.content for step in episode.steps if step.kind == "tool"] == ["1", "2"]


async def test_tokens_and_events_stream_and_a_broken_stream_is_retried(play):
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    whole = stream(delta(content="a\u2028"), delta(content="b"), delta("stop"), usage)
    events = []
    script = [stream(delta(content="lost"), done=False), whole]
    episode, requests = await play(script, stream=True, options={"on_event": events.append})
    seen = [event.text if isinstance(event, Token) else event.kind for event in events]
    assert seen == ["system", "user", "lost", "event", "a\u2028", "b", "assistant"]
    assert (episode.output, episode.input_tokens, requests[0]["stream"]) == ("a\u2028b", 7, True)
    assert 0 < episode.steps[-1].first_token_ms <= episode.steps[-1].latency_ms


@pytest.mark.parametrize("streaming", [False, True])
async def test_the_responses_api(play, streaming):
    thought = {"type": "reasoning", "encrypted_content": "e", "summary": []}
    call = {"type": "function_call", "call_id": "c", "name": "echo", "arguments": '{"text": "x"}'}
    answer = {"type": "message", "content": [{"type": "output_text", "text": "ok"}]}
    usage = {"input_tokens": 9, "output_tokens": 1, "input_tokens_details": {"cached_tokens": 4}}
    script = [
        {"status": "completed", "output": output, "usage": usage} for output in ([thought, call], [answer])
    ]
    if streaming:
        script = [stream({"type": "response.completed", "response": body}, done=False) for body in script]
    episode, requests = await play(
        script, [echo], api="responses", stream=streaming, params={"max_tokens": 99}
    )
    assert requests[1]["input"][2:4] == [thought, call | {"arguments": '{"text":"x"}'}]
    assert requests[1]["input"][4] == {"type": "function_call_output", "call_id": "c", "output": "x"}
    assert (requests[0]["max_output_tokens"], requests[0]["tools"][0]["name"]) == (99, "echo")
    assert (episode.output, episode.input_tokens, episode.cached_tokens) == ("ok", 18, 8)


def hang_up(handler):
    handler.connection.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(
    "fault",
    [
        error(500, "x"),
        error(429, "x"),
        (200, b"<html>"),
        (200, b"[]"),
        {"choices": []},
        {"error": "x"},
        hang_up,
    ],
)
async def test_a_fault_is_retried_and_recorded(play, fault):
    episode, _ = await play([fault, reply("ok")])
    assert (episode.output, episode.steps[2].name, episode.steps[3].retries) == ("ok", "retry", 1)
    episode, requests = await play([fault], request_retries=1)
    assert (episode.outcome, episode.steps[-1].name) == ("errored", "model_error")
    assert len(requests) == (3 if fault == error(429, "x") else 2)


async def test_retry_after_is_capped_announced_and_holds_back_judges_too(setup, monkeypatch, caplog):
    monkeypatch.setattr(endpoint, "MAX_DELAY", 1)
    times = []

    def script(request):
        times.append(time.monotonic())
        return error(429, "slow down", {"Retry-After": "9999"}) if len(times) == 1 else reply("ok")

    project, _ = setup(script)
    async with open_model(project, "m"):
        first = asyncio.create_task(ask(project, "m", "", "a"))
        while not caplog.messages:
            await asyncio.sleep(0.01)
        await asyncio.gather(first, ask(project, "judge", "", "b"))
    assert min(times[1:]) - times[0] >= 1
    assert "rate limiting. Waiting 1 s" in caplog.text


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (error(401, "Bad key sk-secret-1"), "Check the key in OPENAI_API_KEY"),
        (error(429, "insufficient_quota"), "quota"),
    ],
)
async def test_a_bad_key_or_no_quota_ends_the_run_at_once(setup, monkeypatch, fault, words):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1")
    project, server = setup([fault])
    with pytest.raises(FatalProviderError, match=words) as raised:
        await ask(project, "m", "", "hi")
    assert "sk-secret-1" not in str(raised.value)
    assert len(server.requests) == 1


async def test_a_hosted_endpoint_with_no_key_gets_no_request(setup, monkeypatch):
    monkeypatch.setattr(endpoint.Address, "needs_key", True)
    project, server = setup([reply("ok")])
    with pytest.raises(FatalProviderError, match="OPENAI_API_KEY is not set"):
        await ask(project, "m", "", "hi")
    assert server.requests == []


async def test_another_endpoint_does_not_get_the_agents_key(setup, serve, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-1")
    keys = []
    other = serve(lambda _: lambda handler: (keys.append(handler.headers["Authorization"]), hang_up(handler)))
    project, _ = setup([], endpoints={"other": {"base_url": other.url}}, request_retries=0)
    with pytest.raises(RatchetError):
        await ask(project, "other", "", "hi")
    assert keys == ["Bearer none"]


async def test_a_dead_endpoint_is_not_retried(play, serve):
    closed = serve(None)
    closed.close()
    episode, _ = await play([], base_url=closed.url)
    assert (
        episode.error
        == f"Cannot reach {closed.url} (connection refused). Start the server, or correct base_url."
    )
    assert [step.name for step in episode.steps[2:]] == ["model_error"]


async def test_an_outage_stops_costing_retries(setup):
    project, server = setup([error(503, "down")])
    async with open_model(project, "m"):
        for _ in range(6):
            with pytest.raises(RatchetError, match="answered 503"):
                await ask(project, "m", "", "hi")
    assert len(server.requests) == 3 * 5 + 3


@pytest.mark.parametrize("url", ["localhost:8080", "http://", "http://127.0.0.1:x/v1"])
async def test_a_base_url_that_is_not_one(folder, url):
    with pytest.raises(RatchetError, match="is not a URL"):
        await ask(Project(folder, Config(agent={"base_url": url})), "m", "", "hi")


@pytest.mark.parametrize("detail", ["", " (429 in the messages)"])
async def test_an_overflow_is_the_agents_fault(play, detail):
    episode, requests = await play([error(400, f"This model's maximum context length is 8 tokens{detail}")])
    assert (episode.stop, episode.outcome, len(requests)) == ("context_overflow", "failed", 1)


async def test_a_fallback_takes_over_for_the_rest_of_the_episode(play):
    def script(request):
        if request["model"] == "m":
            return error(500, "down")
        return reply("ok") if len(request["messages"]) > 2 else reply(None, ("echo", {}))

    episode, requests = await play(script, [echo], fallback_model="spare", request_retries=0)
    assert [request["model"] for request in requests] == ["m", "spare", "spare"]
    assert (episode.output, episode.steps[2].name, episode.steps[-1].model) == ("ok", "fallback", "spare")


async def test_the_cheap_model_goes_first_and_its_bad_reply_is_paid_for_but_not_used(play):
    script = [
        reply(None, ("echo", {})),
        reply(None, ("nope", {})),
        reply(None, ("echo", {"text": "b"})),
        reply("ok"),
    ]
    episode, requests = await play(script, [echo], cheap_model="small")
    assert [request["model"] for request in requests] == ["small", "small", "m", "m"]
    assert "nope" not in str(requests)
    assert (episode.steps[4].name, episode.input_tokens, len(episode.calls())) == ("escalation", 40, 2)
