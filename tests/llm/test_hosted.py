"""The runtime against each habit in the table of hosted models."""

import json

import pytest

from ratchet import RatchetError, tool
from ratchet.config.analyst import ServedModel
from ratchet.llm.models import ask
from ratchet.llm.wire.failures import retry_after
from tests.support.hosted import HABITS, THINKING, error, hosted
from tests.support.server import reply

EXAMPLES = [{"input": "Is it on?", "calls": [{"name": "look"}]}]
PRICES = {"m": {"input": 0, "output": 1000}}


@tool
def look() -> str:
    return "seen"


def model(request):
    return reply("ok") if request["messages"][-1]["content"] == "seen" else reply("Looking.", ("look", {}))


def once(habit):
    """The habit shows on the first request only."""
    scripts = [hosted(model, habit)]
    return lambda request: (scripts.pop() if scripts else model)(request)


@pytest.mark.parametrize(
    "habit",
    [
        "refuses sampling",
        "refuses max_tokens",
        "tools only in responses",
        "thinks first",
        "strict order",
        "wants reasoning_content",
        "wants reasoning_details",
        "streams typed parts",
    ],
)
async def test_an_agent_with_examples_and_tools_works(play, habit):
    params = {"max_tokens": 2 * THINKING, "reasoning_effort": "low"}
    episode, requests = await play(hosted(model, habit), [look], examples=EXAMPLES, params=params)
    assert (episode.stop, episode.output, len(episode.calls())) == ("answered", "ok", 1)
    assert len(requests) <= 3  # a workaround is learnt once


@pytest.mark.parametrize(
    ("habit", "stop", "words", "sent"),
    [
        ("hides the real error", "provider_error", "tools.0.name is too long", 1),
        ("moderates one input", "provider_error", "answered 403", 1),
        ("content filter", "provider_error", "content filter", 1),
        ("rate limit as 413", "provider_error", "Lower the concurrency", 3),
        ("outage as finish_reason", "provider_error", "Provider disconnected", 2),
        ("input is too long", "context_overflow", "too long", 1),
    ],
)
async def test_a_failure_is_blamed_on_the_right_side(play, habit, stop, words, sent):
    episode, requests = await play(hosted(model, habit), [look], request_retries=1)
    assert (episode.stop, len(requests)) == (stop, sent)
    assert words in episode.error


@pytest.mark.parametrize("habit", ["bad call as 500", "bad call as finish_reason"])
async def test_a_call_that_the_server_cannot_read_is_the_models_mistake(play, habit):
    episode, requests = await play(once(habit), [look])
    assert (episode.steps[2].error, episode.output) == ("unparseable", "ok")
    assert "could not be read" in requests[1]["messages"][-1]["content"]
    episode, _ = await play(hosted(model, habit), [look], stop_at_first_call=True)
    assert (episode.stop, episode.outcome) == ("invalid_output", "failed")


async def test_a_wait_in_the_body_is_kept(play, monkeypatch):
    _, body = HABITS["wait in the body"].respond()
    assert retry_after({}, json.dumps(body)) == 41
    monkeypatch.setattr("ratchet.llm.endpoint.MAX_DELAY", 0.1)
    episode, _ = await play(once("wait in the body"), [look])
    assert episode.steps[2].content.endswith("429: Quota exceeded. Retry 1 in 0.1 s.")


async def test_thinking_is_paid_for(play):
    episode, _ = await play(hosted(model, "thinking only in total"), [look], prices=PRICES)
    assert (episode.output_tokens, episode.cost) == (2 * (5 + THINKING), pytest.approx(2.01))


async def test_a_limit_spent_on_thinking_is_warned_of(play, caplog):
    episode, _ = await play(hosted(model, "thinks first"), [look], params={"max_tokens": 96})
    assert episode.steps[-1].error == "truncated"
    assert "raise or remove max_tokens" in caplog.text


@pytest.mark.parametrize(("words", "warned"), [(3000, False), (5000, True)])
async def test_a_prompt_that_the_server_cut_is_warned_of(play, caplog, words, warned):
    await play(hosted(model, "cuts the prompt"), [look], prompt="word " * words)
    assert ("probably cut the prompt" in caplog.text) == warned


async def test_a_sampling_parameter_of_the_users_is_named_and_never_dropped(play):
    episode, requests = await play(hosted(model, "refuses sampling"), params={"temperature": "0.5"})
    assert [request["temperature"] for request in requests] == [0.5]
    assert episode.error.endswith("Remove or change temperature under `params` in ratchet.yaml.")


async def test_a_gateway_that_names_the_responses_api_and_lacks_it(play):
    strict = hosted(model, "tools only in responses")
    episode, _ = await play(lambda r: error(404, "no route") if "input" in r else strict(r), [look])
    assert "It needs `api: responses`" in episode.error


async def test_the_responses_api_gets_its_own_names_and_each_phase_back(play):
    params = {"reasoning_effort": "low", "reasoning": {"summary": "auto"}, "verbosity": "low"}
    _, requests = await play(hosted(model), [look], api="responses", params=params)
    assert (requests[0]["reasoning"], requests[0]["text"]) == (
        {"summary": "auto", "effort": "low"},
        {"verbosity": "low"},
    )
    kinds = [(item["type"], item.get("phase")) for item in requests[1]["input"][2:5]]
    assert kinds == [("reasoning", None), ("message", "commentary"), ("function_call", None)]


def recording(seen):
    def handle(handler):
        seen.append((handler.path, {name.lower(): value for name, value in handler.headers.items()}))
        handler.send_error(400, f"Bad {handler.headers['X-Key']}")

    return lambda _: handle


async def test_api_and_headers_stay_with_their_server(setup, serve, monkeypatch):
    monkeypatch.setenv("GATEWAY", "c0ffee-12345678")
    seen = []
    other = serve(recording(seen)).url
    headers = {"x-key": "$GATEWAY", "authorization": "Basic abc", "X-Version": 2}
    endpoints = {"listed": {"base_url": other, "headers": {"X-Team": "a"}}}
    project, _ = setup(recording(seen), api="responses", headers=headers, endpoints=endpoints)
    for name, base_url in (("m", None), ("listed", None), ("judge", other)):
        with pytest.raises(RatchetError) as raised:
            await ask(project, ServedModel(model=name, base_url=base_url), "", "hi")
        assert "c0ffee" not in str(raised.value)
    names = ("x-key", "x-version", "x-team", "authorization")
    assert [(path, *map(sent.get, names)) for path, sent in seen] == [
        ("/v1/responses", "c0ffee-12345678", "2", None, "Basic abc"),
        ("/v1/chat/completions", None, None, "a", "Bearer none"),
        ("/v1/chat/completions", None, None, None, "Bearer none"),
    ]


@pytest.mark.parametrize(("value", "words"), [("$NOT_SET", "NOT_SET is not set"), ("a\nb", "cannot be sent")])
async def test_a_header_that_cannot_be_sent(setup, value, words):
    project, server = setup([reply("ok")], headers={"X-Key": value})
    with pytest.raises(RatchetError, match=words):
        await ask(project, "m", "", "hi")
    assert server.requests == []


async def test_a_call_inside_thinking_is_not_run(play):
    considered = '<think>Perhaps <tool_call>{"name": "look"}</tool_call>? No.</think>ok'
    episode, _ = await play([reply(considered)], [look], protocol="text")
    assert (episode.stop, episode.calls()) == ("answered", [])
