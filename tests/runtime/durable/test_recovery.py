import asyncio
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import ratchet
from ratchet.runtime.durable.journal import EpisodeJournal
from tests.support.agents import calls, results
from tests.support.server import reply

TOOLS = """
import asyncio, time
from pathlib import Path
from ratchet import ToolContext, tool

@tool(mutates=True)
def pay(who: str):
    with Path("paid").open("a") as file:
        file.write(who)
    return "paid"

@tool
async def hang(skip: int = 0):
    skip and time.monotonic.skip(skip)
    await asyncio.sleep(60)
"""
KILLED_TOOLS = """
from __main__ import effect, point
from ratchet import ToolContext, tool

@tool(mutates=True)
def pay(who: str):
    effect(who)
    return "paid"

@tool(idempotent=True)
def note(context: ToolContext, what: str):
    context.state[what] = context.state.get(what, 0) + 1
    point()
    return what
"""


@pytest.mark.slow
def test_a_kill_at_every_point_resumes_to_the_same_end(configure):
    """The episode has parallel calls, a subagent, state, a summary and three side effects."""

    def script(request):
        text, last = str(request["messages"]), request["messages"][-1]
        if "tools" not in request:
            return reply(re.search(r"Trial \d+", text)[0])
        if "You pay" in text:
            return reply("sub done") if last["role"] == "tool" else reply(None, ("pay", {"who": "c"}))
        return {
            "x": reply(None, ("pay", {"who": "a"}), ("pay", {"who": "b"})),
            "paid": reply(None, ("payer", {"task": re.search(r"Trial \d+", text)[0]})),
            "sub done": reply("end"),
        }.get(last["content"], reply(None, ("note", {"what": "w"}), ("note", {"what": "x"})))

    subagents = {"payer": {"description": "", "prompt": "You pay.", "tools": ["pay"]}}
    server = configure(script, KILLED_TOOLS, subagents=subagents, context={"max_messages": 8})
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("killer.py")], capture_output=True, text=True
    )
    assert not done.stderr
    unharmed, *resumed, _ = map(json.loads, done.stdout.splitlines())
    assert (unharmed["stop"], unharmed["effects"], unharmed["state"]) == (
        "answered",
        [*"abc"],
        {"w": 1, "x": 1},
    )
    assert "summary" in str(unharmed["steps"])
    assert len(resumed) > 20
    for report in resumed:
        assert report | {"asked": 0} == unharmed
    # Killed inside `pay`, before or after its effect.
    assert sum(report["asked"] for report in resumed) == 3 * 2
    # Only a reply that came and was not yet noted is asked for again.
    requests = Counter(re.search(r"Trial \d+", str(request))[0] for request in server.requests)
    assert Counter(requests.values()) == {7: len(resumed) + 2 - 7, 8: 7}


async def test_approval_pauses_and_resumes_in_another_agent(configure, folder, store):
    script = [reply(None, ("pay", {"who": "a"}), ("pay", {"who": "b"})), reply("ok")]
    server = configure(script, TOOLS, permissions={"approve": ["pay"]})
    async with ratchet.Agent() as agent:
        episode = await agent.run("Go.")
    async with ratchet.Agent() as agent:
        with pytest.raises(ratchet.RatchetError, match="has no result"):
            await agent.resume(episode.id, "paid")
        assert (await agent.resume(episode.id)).output == 'Allow pay {"who":"a"}?'
        assert (await agent.resume(episode.id, False)).output == 'Allow pay {"who":"b"}?'
        assert not (folder / "paid").exists()
        episode = await agent.resume(episode.id, True)
        with pytest.raises(ratchet.RatchetError, match="no episode"):
            await agent.resume(episode.id, True)
    assert ([error for error, _ in results(episode)], (folder / "paid").read_text()) == (
        ["denied", None],
        "b",
    )
    assert len(server.requests) == 2
    assert store.query("SELECT id, stop FROM episodes") == [{"id": episode.id, "stop": "answered"}]


async def interrupted(agent):
    """The id of an episode that was cancelled inside `hang`."""
    task = asyncio.create_task(agent.run("Go."))
    while not (found := [p for p in Path(".ratchet/checkpoints").glob("*") if b"begun" in p.read_bytes()]):
        await asyncio.sleep(0.01)
    with pytest.raises(ratchet.RatchetError, match="still running"):
        await agent.resume(found[0].stem)
    task.cancel()
    await asyncio.wait([task])
    return found[0].stem


async def test_an_episode_that_died_is_visible_and_its_unknown_call_waits(configure, store):
    configure(calls(("hang", {})), TOOLS)
    async with ratchet.Agent() as agent:
        died = await interrupted(agent)
        assert store.query("SELECT id FROM unfinished") == [{"id": died}]
        with pytest.raises(ratchet.RatchetError, match="no open question"):
            await agent.resume(died, True)
        assert "may have taken effect" in (await agent.resume(died)).output
        episode = await agent.resume(died, False)
    assert (episode.stop, results(episode)[0][0]) == ("answered", "denied")
    assert store.query("SELECT id FROM unfinished") == []


async def test_a_changed_agent_does_not_resume(configure):
    configure(calls(("hang", {})), TOOLS)
    async with ratchet.Agent() as agent:
        died = await interrupted(agent)
    configure([], TOOLS, params={"temperature": 1})
    async with ratchet.Agent() as agent:
        with pytest.raises(ratchet.RatchetError, match="has changed"):
            await agent.resume(died)


async def test_a_resume_after_an_outage_redoes_nothing_and_keeps_the_budget(configure, folder):
    more = [reply(None, ("pay", {"who": who})) for who in "aab"]
    configure([more[0], (500, {}), *more[1:]], TOOLS, request_retries=0, limits={"max_steps": 3})
    async with ratchet.Agent() as agent:
        episode = await agent.run("Go.")
        assert (episode.stop, episode.meta["resumable"]) == ("provider_error", True)
        assert (await agent.resume(episode.id)).stop == "max_steps"
    assert (folder / "paid").read_text() == "ab"


async def test_a_subagent_that_timed_out_is_not_taken_further_by_a_resume(configure, clock):
    script = calls(("sub", {"task": "T"}), ("hang", {"skip": 21}), ("pay", {"who": "a"}))
    subagents = {"sub": {"description": "", "tools": ["hang"], "max_seconds": 20}}
    server = configure(script, TOOLS, subagents=subagents, permissions={"approve": ["pay"]})
    async with ratchet.Agent() as agent:
        paused = await agent.run("Go.")
        episode = await agent.resume(paused.id, True)
    assert (results(episode), len(server.requests)) == ([*results(paused), (None, "paid")], 4)


async def test_a_plan_resumes_where_it_paused(configure):
    goal, plan = '{"goal": "G", "success_criteria": []}', '{"tasks": [{"id": 1, "task": "T"}]}'
    ok = reply('{"reason": "", "ok": true}')
    script = [reply(goal), reply(plan), *calls(("pay", {"who": "a"})), ok, ok, reply("end")]
    server = configure(script, TOOLS, strategy="plan", permissions={"approve": ["pay"]})
    async with ratchet.Agent() as agent:
        paused = await agent.run("Go.")
        assert "failed_layer" not in paused.meta
        assert ((await agent.resume(paused.id, True)).output, len(server.requests)) == ("end", 7)


async def test_outside_evals_the_breaker_spans_episodes(configure):
    configure(calls(("hang", {})) * 2, TOOLS, circuit_breaker={"min_calls": 1}, limits={"tool_seconds": 0.01})
    async with ratchet.Agent() as agent:
        assert [results(await agent.run("Go."))[0][0] for _ in "ab"] == ["timeout", "circuit_open"]


def test_a_torn_last_line_is_dropped_and_any_other_damage_is_refused(folder):
    journal = EpisodeJournal(folder, "e", new=True)
    for key in "abc":
        journal.write(key, key)
    journal.close()
    whole = journal.path.read_bytes()
    journal.path.write_bytes(whole[:-5])
    journal = EpisodeJournal(folder, "e", new=False)
    assert ("b" in journal, "c" in journal) == (True, False)
    journal.write("c", "c")
    journal.close()
    assert journal.path.read_bytes() == whole
    for damaged in (whole.replace(b'"b",', b'"x",'), b"".join(whole.splitlines(True)[::2])):
        journal.path.write_bytes(damaged)
        with pytest.raises(ratchet.RatchetError, match="line 2: the checksum is wrong"):
            EpisodeJournal(folder, "e", new=False)
