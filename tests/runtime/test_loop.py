import asyncio
import threading

import pytest

from ratchet import RatchetError, tool
from ratchet.records import Step, ToolCall
from ratchet.runtime.agent import first_request
from ratchet.runtime.tools.tool import ToolContext
from tests.support.server import reply


@tool
def add(a: int, b: int = 1) -> int:
    """Add two numbers.

    Args:
        a: The first.
    """
    return a + b


EXAMPLE = {"input": "1+2?", "calls": [{"name": "add", "arguments": {"a": 1, "b": 2}}]}


async def test_a_call_and_an_answer_are_recorded_with_tokens_and_cost(play):
    script = [reply(None, ("add", {"a": 2, "b": 3})), reply("5")]
    episode, requests = await play(script, [add], prices={"m": {"input": 1e6, "output": 2e6}})
    assert [s.kind for s in episode.steps] == ["system", "user", "assistant", "tool", "assistant"]
    assert (episode.stop, episode.output) == ("answered", "5")
    assert (episode.input_tokens, episode.output_tokens, episode.cost) == (20, 10, 40)
    assert requests[1]["messages"][-1] == {"role": "tool", "tool_call_id": "call_0", "content": "5"}
    assert all(s.latency_ms > 0 for s in episode.steps[2:])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (("sub", {}), "unknown_tool", "The tools are: add"),
        (("add", {"a": "x"}), "invalid_arguments", "a: 'x' is not of type 'integer'"),
        (("add", {"a": 1, "c": 1}), "invalid_arguments", "'c' was unexpected"),
        (("add", "[1]"), "unparseable", "not a JSON object"),
        (("add", '{"a": 1'), "truncated", "cut off"),
    ],
)
async def test_a_bad_call_is_not_run_and_the_model_is_told(play, call, error, words):
    episode, requests = await play([reply(None, call), reply("ok")], [add])
    assert (episode.steps[3].error, episode.stop) == (error, "answered")
    assert words in requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("error", [ValueError("no"), SystemExit("no"), asyncio.CancelledError("no")])
async def test_a_tools_exception_is_an_observation(play, error):
    @tool
    def boom():
        raise error

    episode, _ = await play([reply(None, ("boom", {})), reply("sorry")], [boom])
    assert (episode.steps[3].error, episode.steps[3].content) == ("tool_error", f"{type(error).__name__}: no")
    assert episode.stop == "answered"


async def test_calls_run_side_by_side_and_are_recorded_in_order(play):
    both = threading.Barrier(2)

    @tool
    def meet(name: str):
        both.wait(20)
        return name

    episode, _ = await play(
        [reply(None, ("meet", {"name": "a"}), ("meet", {"name": "b"})), reply("ok")], [meet]
    )
    assert [s.content for s in episode.steps if s.kind == "tool"] == ["a", "b"]


async def test_calls_that_change_things_run_in_order_on_the_episodes_state(play):
    @tool(mutates=True)
    async def push(n: int, context: ToolContext):
        await asyncio.sleep(0.02 if n == 1 else 0)
        context.state["seen"].append(n)

    state = {"seen": []}
    script = [reply(None, ("push", {"n": 1}), ("push", {"n": 2})), reply("ok")]
    await play(script, [push], options={"state": state})
    assert state == {"seen": [1, 2]}


async def test_a_blocked_sync_tool_frees_the_episode(play):
    release = threading.Event()

    @tool(timeout=0.02)
    def hang():
        release.wait()

    episode, _ = await play([reply(None, ("hang", {})), reply("gave up")], [hang])
    release.set()
    assert (episode.steps[3].error, episode.output) == ("timeout", "gave up")


async def test_stop_at_first_call(play):
    episode, requests = await play([reply(None, ("add", {"a": 1}))], [add], stop_at_first_call=True)
    assert (episode.stop, episode.steps[-1].content, len(requests)) == ("first_call", "2", 1)


async def test_later_user_turns(play):
    turns = ["More.", None]

    async def next_user(steps):
        return turns.pop(0)

    episode, _ = await play([reply("a"), reply("b")], options={"next_user": next_user})
    assert [s.content for s in episode.steps] == ["Help.", "Go.", "a", "More.", "b"]


async def test_a_given_history_is_made_valid_and_is_not_the_agents_doing(play):
    calls = (ToolCall("add", {"a": 1}), ToolCall("add", {"a": 2}))
    given = [Step("user", "Hi"), Step("assistant", calls=calls), Step("tool", "2"), Step("user", "And?")]
    episode, (request,) = await play([reply("ok")], [add], input=given)
    ids = [call["id"] for call in request["messages"][2]["tool_calls"]]
    assert [m["tool_call_id"] for m in request["messages"][3:5]] == ids
    assert len(set(ids)) == 2
    assert (episode.calls(), episode.input_tokens) == ([], 10)


@pytest.mark.parametrize("protocol", ["native", "text"])
async def test_examples_descriptions_and_variables_reach_the_request(play, setup, protocol):
    settings = {
        "protocol": protocol,
        "examples": [EXAMPLE],
        "descriptions": {"add": {"description": "Sums.", "arguments": {"b": "The addend."}}},
        "vars": {"who": "Ada"},
    }
    episode, (request,) = await play([reply("ok")], [add], prompt="Help {{who}}.", **settings)
    assert all(words in str(request) for words in ("Help Ada.", "Sums.", "The addend.", "The first.", "1+2?"))
    assert [(s.kind, s.name) for s in episode.steps if "1+2?" in s.content] == [("event", "examples")]
    project, _ = setup([], **settings)
    first = first_request(project, project.spec("Help {{who}}."), "Go.", tools=[add])
    assert first.messages == [m for m in request["messages"] if m["content"] != "(end of example)"]
    assert first.shared == len(first.messages) - 1


async def test_a_variable_with_no_value_is_refused(play):
    with pytest.raises(RatchetError, match=r"\{\{who\}\}, which has no value"):
        await play([reply("ok")], prompt="Help {{who}}.")


async def test_the_text_protocol_round_trip(play):
    script = [
        reply("<tool_call>oops"),
        reply('<tool_call>[{"name": "add", "arguments": {"a": 4}}]'),
        reply("5"),
    ]
    episode, requests = await play(script, [add], protocol="text")
    assert (episode.steps[2].error, episode.output) == ("unparseable", "5")
    assert "tools" not in requests[0]
    assert requests[0]["stop"] == ["</tool_call>"]
    assert requests[2]["messages"][-2:] == [
        {"role": "assistant", "content": '<tool_call>[{"name": "add", "arguments": {"a": 4}}]</tool_call>'},
        {"role": "user", "content": "<tool_response>5</tool_response>"},
    ]
