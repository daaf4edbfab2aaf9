import json
import re

import pytest

from ratchet import RatchetError, TemporaryError, ToolContext, tool
from ratchet.runtime.agent import Runtime
from tests.support.agents import calls, results
from tests.support.server import reply


def scripted(name, *outcomes, **options):
    """A tool that returns or raises each outcome in turn, and the list of its idempotency keys."""
    keys = []

    async def function(context: ToolContext, n: int = 0):
        keys.append(context.idempotency_key)
        outcome = outcomes[min(len(keys), len(outcomes)) - 1]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    return tool(name=name, **options)(function), keys


def errors(episode):
    return [error for error, _ in results(episode)]


@pytest.mark.parametrize(
    ("options", "error", "limits", "attempts"),
    [
        ({"idempotent": True}, TemporaryError(), {}, 4),
        ({"mutates": False}, ConnectionError(), {"tool_retries": 1}, 2),
        ({"idempotent": True}, ValueError(), {}, 1),
        ({"mutates": True}, TemporaryError(), {}, 1),
        ({}, TimeoutError(), {}, 1),
    ],
)
async def test_only_idempotent_tools_are_retried_after_only_temporary_errors(
    play, options, error, limits, attempts
):
    made, keys = scripted("f", error, cost=1, **options)
    episode, _ = await play(calls(("f", {})), [made, scripted("g", idempotent=True)[0]], limits=limits)
    assert (len(keys), len(set(keys))) == (attempts, 1)
    assert (episode.steps[3].retries, episode.steps[3].cost) == (attempts - 1, attempts)


async def test_a_retry_that_works_keeps_the_earlier_errors(play):
    episode, _ = await play(
        calls(("f", {})), [scripted("f", TemporaryError("busy"), "yes", idempotent=True)[0]]
    )
    assert results(episode) == [(None, "yes")]
    assert episode.steps[3].data["earlier_errors"] == ["TemporaryError: busy"]


@pytest.mark.parametrize(
    ("first", "runs", "second"),
    [
        ("paid", 2, None),
        (TimeoutError(), 2, "denied"),
        (ConnectionResetError(), 2, "denied"),
        (ValueError(), 3, None),
    ],
)
async def test_a_side_effect_is_repeated_only_after_a_plain_failure(play, first, runs, second):
    pay, keys = scripted("pay", first, "paid", mutates=True)
    episode, _ = await play(calls(("pay", {"n": 1}), ("pay", {"n": 1}), ("pay", {"n": 2})), [pay])
    assert (len(keys), len(set(keys)), errors(episode)[1]) == (runs, 2, second)


async def test_a_user_may_ask_for_the_same_side_effect_again(play):
    pay, keys = scripted("pay", "paid", mutates=True)
    turns = [None, "Again."]

    async def user(steps):
        return turns.pop()

    await play(calls(("pay", {})) * 2, [pay], options={"next_user": user})
    assert len(set(keys)) == 2


async def test_the_cache_expires_and_is_emptied_by_a_write(play):
    numbers = iter(range(9))
    read = tool(name="read", mutates=False)(lambda: next(numbers))
    write = tool(name="write")(lambda: "w")
    script = calls(("read", {}), ("read", {}), ("write", {}), ("read", {}))
    episode, _ = await play(script, [read, write], tool_cache_seconds=60)
    assert [content for _, content in results(episode)] == ["0", "0", "w", "1"]
    episode, _ = await play(calls(("read", {}), ("read", {})), [read], tool_cache_seconds=1e-9)
    assert [content for _, content in results(episode)] == ["2", "3"]


async def test_the_breaker_opens_over_half_and_closes_after_a_probe(play, clock):
    bad = ValueError()
    flaky, keys = scripted("f", "a", bad, "b", bad, bad, bad, "c")

    @tool
    async def wait(n: int):
        clock.skip(21)

    f = ("f", {})
    script = calls(f, f, f, f, f, f, ("wait", {"n": 1}), f, f, ("wait", {"n": 2}), f, f)
    episode, _ = await play(
        script, [flaky, wait], circuit_breaker={"seconds": 20}, limits={"max_stalled_steps": None}
    )
    assert errors(episode)[4:] == [
        "tool_error",
        "circuit_open",
        None,
        "tool_error",
        "circuit_open",
        None,
        None,
        None,
    ]
    assert len(keys) == 8


async def test_breakers_and_caches_do_not_leak_between_episodes(setup):
    numbers = iter(range(9))
    tools = [scripted("f", ValueError())[0], tool(name="read", mutates=False)(lambda: next(numbers))]
    script = calls(("f", {}), ("f", {}), ("read", {})) * 2
    project, _ = setup(script, circuit_breaker={"min_calls": 1}, tool_cache_seconds=60)
    async with Runtime(project, project.spec(), tools) as agent:
        for number in "01":
            episode = await agent.run("Go.")
            assert (errors(episode), results(episode)[2][1]) == (["tool_error", "circuit_open", None], number)


@pytest.mark.parametrize(
    ("permissions", "offered"),
    [({}, ["a", "b"]), ({"grant": ["money"], "deny": ["b*"]}, ["a", "c"]), ({"allow": ["b", "c"]}, ["b"])],
)
async def test_a_withheld_tool_is_neither_offered_nor_run(play, permissions, offered):
    tools = [scripted("a", 1)[0], scripted("b", 1)[0], scripted("c", 1, needs=["money"])[0]]
    episode, requests = await play(calls(*((name, {}) for name in "abc")), tools, permissions=permissions)
    assert [t["function"]["name"] for t in requests[0]["tools"]] == offered
    assert errors(episode) == [None if name in offered else "denied" for name in "abc"]


async def test_a_misspelt_name_in_a_safeguard_is_refused(play):
    with pytest.raises(RatchetError, match=r"permissions\.approve names refnd\. The tools are: refund"):
        await play([], [scripted("refund")[0]], permissions={"approve": ["refnd"]})


async def test_with_nobody_to_ask_a_call_that_needs_approval_ends_the_episode(play):
    (a, a_keys), (b, b_keys) = scripted("a", 1), scripted("b", 1)
    episode, _ = await play([reply(None, ("a", {}), ("b", {"n": 2}))], [a, b], permissions={"approve": ["b"]})
    assert (episode.stop, episode.output, a_keys, b_keys) == ("awaiting_approval", 'Allow b {"n":2}?', [], [])


async def test_the_model_can_ask_for_approval_or_clarification(play):
    may_ask = ["approval", "clarification"]
    episode, _ = await play(calls(("request_approval", {"action": "x"})), may_ask=may_ask)
    assert episode.stop == "awaiting_approval"
    episode, _ = await play(calls(("ask_user", {"question": "Which?"})), may_ask=may_ask, output_schema={})
    assert (episode.stop, episode.output, episode.calls()) == ("clarification", "Which?", [])


async def test_a_long_result_is_short_for_the_model_whole_in_the_trace_and_readable(play):
    text = "".join(f"{n:05}" for n in range(130))

    def script(request):
        if len(request["messages"]) == 2:
            return reply(None, ("f", {}))
        more = re.search(r'call_id="(\w+)", offset=(\d+)', request["messages"][-1]["content"])
        return (
            reply(None, ("read_result", {"call_id": more[1], "offset": int(more[2])}))
            if more
            else reply("ok")
        )

    episode, requests = await play(script, [scripted("f", text)[0]], limits={"max_result_chars": 200})
    pages = [m["content"].partition("\n[")[0] for m in requests[-1]["messages"] if m["role"] == "tool"]
    assert ("".join(pages), len(pages[0]), episode.steps[3].content) == (text, 200, text)
    assert [len(request["tools"]) for request in requests[:2]] == [1, 2]


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


async def test_structured_output_is_corrected_twice_at_most(play):
    script = [reply("three"), reply('{"n": "3"}'), reply("```json\n{'n': 3,}\n```")]
    episode, requests = await play(script, output_schema=SCHEMA)
    assert (episode.stop, episode.output) == ("answered", '{"n": 3}')
    assert json.dumps(SCHEMA) in requests[0]["messages"][0]["content"]
    assert "n: '3' is not of type 'integer'" in requests[2]["messages"][-1]["content"]
    episode, requests = await play([reply("{}")], output_schema=SCHEMA)
    assert (episode.stop, len(requests), episode.steps[-1].error) == ("invalid_output", 3, "unparseable")


async def test_an_output_schema_that_is_not_one_is_refused(play):
    with pytest.raises(ValueError, match="not a JSON Schema"):
        await play([], output_schema={"type": "dict"})


def long_task(steps, overflow_at=999):
    """Two calls at each step, with no usage reported."""
    left = iter(range(steps))

    def script(request):
        if "tools" not in request:
            return reply("THE GIST")
        if len(request["messages"]) > overflow_at:
            return 400, {"error": {"code": "context_length_exceeded"}}
        n = next(left, None)
        return reply("ok") if n is None else reply(None, ("f", {"n": n}), ("f", {"n": -n - 1}), usage=None)

    return script


@pytest.mark.parametrize(
    ("context", "overflow_at", "most"),
    [
        ({}, 999, 50),
        ({"summarize": False, "max_messages": 9}, 999, 9),
        ({"window": 1500}, 999, 25),
        ({}, 12, 15),
    ],
)
async def test_old_turns_go_without_splitting_a_call_from_its_result(play, context, overflow_at, most):
    tools = [scripted("f", "x" * 100)[0]]
    episode, requests = await play(
        long_task(22, overflow_at), tools, context=context, limits={"max_steps": 99}
    )
    assert (episode.stop, len(episode.calls())) == ("answered", 44)
    for messages in (request["messages"] for request in requests if "tools" in request):
        made = [call["id"] for message in messages for call in message.get("tool_calls", ())]
        assert made == [message["tool_call_id"] for message in messages if message["role"] == "tool"]
        assert len(messages) <= most
        assert messages[1]["content"].endswith("Go.")
    assert ("THE GIST" in messages[1]["content"]) == context.get("summarize", True)


async def test_the_servers_own_count_decides_when_the_window_is_full(play):
    counts = [100, 200, 780, 800]
    script = [*(reply(None, ("f", {"n": n}), usage=(n, 1)) for n in counts), reply("ok")]
    _, requests = await play(script, [scripted("f", 1)[0]], context={"window": 1000, "summarize": False})
    assert ["removed" in str(request) for request in requests] == [False] * 4 + [True]


async def test_an_overflow_that_nothing_can_be_dropped_from_ends(play):
    episode, requests = await play([(400, {"error": "context_length_exceeded"})], context={})
    assert (episode.stop, len(requests)) == ("context_overflow", 1)
