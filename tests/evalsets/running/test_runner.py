import asyncio
import itertools
import json
import threading
import time

import pytest

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.running.runner import Job, Runner, Stopped
from ratchet.evalsets.suite import load_suite
from ratchet.recorder.store.store import Store
from tests.evalsets.projects import echo, echo_cases, make_project, number
from tests.support.clock import soon
from tests.support.server import last_user, reply

PRICES = {"prices": {"m": {"input": 100_000, "output": 0}}}  # 1.0 for each scripted reply


def opened(**options):
    project = Project.load()
    suite = load_suite(project)
    jobs = [Job(case, project.spec(), "run") for case in suite.cases]
    return Runner(project, suite, Store(project), **options), jobs


async def play(**options):
    runner, jobs = opened(**options)
    async with runner:
        return {job.case.id: episode async for job, episode in runner.run(jobs)}


async def test_an_episode_is_labelled_scored_and_stored_before_it_is_yielded(write, serve, store):
    make_project(write, echo_cases(1, tags=["a"], split="holdout", group="g"), serve(echo))
    runner, (job,) = opened()
    async with runner:
        async for _, episode in runner.run([job]):
            assert store.episode(job.episode_id).outcome == episode.outcome == "passed"
        other = job._replace(spec=job.spec.model_copy(update={"prompt": "Be brief."}))
        later = [episode async for _, episode in runner.run([job._replace(attempt=1), other])]
    assert (episode.case_id, episode.case_hash, episode.group) == ("c0", job.case.hash, "g")
    assert (episode.split, episode.tags, episode.expected) == ("holdout", ("a",), "say 0")
    assert store.spec(other.spec.hash) == other.spec
    assert {row["id"] for row in store.query("FROM episodes")} == {episode.id for episode in later}


async def test_jobs_are_taken_lazily_and_no_more_run_at_once_than_asked(write, serve):
    together, inside, most = threading.Barrier(3), set(), []

    def script(request):
        inside.add(me := object())
        most.append(len(inside))
        together.wait(20)
        inside.remove(me)
        return echo(request)

    make_project(write, echo_cases(1), serve(script))
    runner, (job,) = opened(concurrency=3)
    taken, seen = itertools.count(), 0
    async with runner:
        async for _ in runner.run(job._replace(repeat=repeat) for repeat in taken):
            if (seen := seen + 1) == 6:
                break
    assert max(most) == 3
    assert next(taken) == 8


async def test_a_streak_of_errors_stops_the_run(write, serve):
    server = serve(lambda request: (500, {}))
    make_project(write, echo_cases(200), server)
    with pytest.raises(Stopped, match=r"20 errors in a row.*500"):
        await play(concurrency=4)
    assert len(server.requests) < 30


async def test_scattered_errors_that_finish_together_are_no_outage(write, serve):
    def script(request):
        if number(request) % 2:
            time.sleep(0.3)
            return 500, {}
        return echo(request)

    make_project(write, echo_cases(80), serve(script))
    outcomes = [episode.outcome for episode in (await play(concurrency=32)).values()]
    assert (outcomes.count("passed"), outcomes.count("errored")) == (40, 40)


async def test_the_cost_cap_holds_at_any_concurrency_and_counts_the_simulated_user(write, serve):
    server = serve(lambda r: reply("###STOP###") if "You play" in r["messages"][0]["content"] else echo(r))
    make_project(write, echo_cases(50, user="Leave."), server, settings=PRICES)
    with pytest.raises(Stopped, match="10 of 10 is spent"):
        await play(concurrency=32, max_cost=10)
    assert len(server.requests) == 10


async def test_a_cost_cap_without_prices_stops_at_once(write, serve):
    server = serve(echo)
    make_project(write, echo_cases(50), server)
    with pytest.raises(Stopped, match="prices"):
        await play(max_cost=10)
    assert len(server.requests) == 1


async def test_a_rate_limit_holds_back_every_episode(write, serve, caplog):
    times, first = [], threading.Lock()

    def script(request):
        times.append(time.monotonic())
        if first.acquire(blocking=False):
            return 429, {}, {"Retry-After": "1"}
        soon(lambda: "rate limiting" in caplog.text)
        return echo(request)

    make_project(write, echo_cases(8), serve(script), request_retries=2)
    assert {episode.outcome for episode in (await play(concurrency=2)).values()} == {"passed"}
    assert times[2] - times[0] >= 1


TOOLS = '''
    import asyncio
    from ratchet import ToolContext, tool

    @tool(mutates=True)
    async def add(context: ToolContext, item: str) -> int:
        """Add to the basket."""
        context.state["basket"].append(item)
        await asyncio.sleep(0.01)
        return len(context.state["basket"])

    @tool(mutates=True)
    def pay(amount: int) -> str:
        """Take money."""
        open("paid", "w").close()
        return "paid"
'''


def calling(*calls):
    """A model that makes these calls one by one, and then answers with their results."""

    def script(request):
        results = [message["content"] for message in request["messages"] if message["role"] == "tool"]
        return reply(None, calls[len(results)]) if len(results) < len(calls) else reply("|".join(results))

    return script


async def test_concurrent_episodes_each_have_their_own_state(write, serve):
    write("tools.py", TOOLS)
    cases = echo_cases(12, expected="2", state={"basket": ["tea"]}, expected_state={"basket": ["tea", "jam"]})
    make_project(write, cases, serve(calling(("add", {"item": "jam"}))), tools=["tools.py"])
    for episode in (await play(concurrency=12)).values():
        assert (episode.outcome, episode.meta["state"]) == ("passed", {"basket": ["tea", "jam"]})


async def test_recorded_results_stand_in_and_the_real_tool_never_runs(write, serve, folder):
    write("tools.py", TOOLS)
    results = [
        {"name": "pay", "arguments": {"amount": 5}, "result": "declined", "error": True},
        {"name": "pay", "arguments": {"amount": 5}, "result": "receipt 1"},
    ]
    script = calling(
        ("pay", {"amount": 5}), ("pay", {"amount": 5}), ("pay", {"amount": 6}), ("add", {"item": "x"})
    )
    cases = echo_cases(1, tool_results=results, state={"basket": []})
    make_project(write, cases, serve(script), tools=["tools.py"])
    output = (await play())["c0"].output
    assert output == "Error: declined|receipt 1|Error: pay has no result for these arguments.|1"
    assert not (folder / "paid").exists()


async def test_a_recorded_result_for_a_misspelt_tool_is_refused(write, serve):
    write("tools.py", TOOLS)
    make_project(
        write, echo_cases(1, tool_results=[{"name": "pya", "result": "x"}]), serve(echo), tools=["tools.py"]
    )
    with pytest.raises(RatchetError, match=r"cases\.jsonl.*pya"):
        await play()


async def test_a_case_may_bring_its_own_tools(write, serve):
    write("tools.py", TOOLS)
    tool = {"name": "area", "parameters": {"type": "object", "properties": {"side": {"type": "integer"}}}}
    case = {
        "input": "x",
        "id": "c",
        "tools": [tool],
        "expected_calls": [{"name": "area", "arguments": {"side": 2}}],
    }
    server = serve(calling(("area", {"side": 2})))
    make_project(write, [case], server, tools=["tools.py"])
    assert (await play())["c"].outcome == "passed"
    assert [tool["function"]["name"] for tool in server.requests[0]["tools"]] == ["area"]


async def test_scripted_turns_come_first_and_then_the_simulated_user(write, serve):
    def script(request):
        if request["model"] == "m":
            return echo(request)
        return reply("Yes, do it. ###STOP###" if "third" in last_user(request) else "third")

    server = serve(script)
    write("prompt.md", "A secret policy.")
    case = {
        "id": "c",
        "input": "first",
        "turns": ["second"],
        "user": "You want a refund.",
        "expected": "Yes, do it.",
    }
    make_project(write, [case], server, suite={"user_model": "person"}, prompt="prompt.md")
    episode = (await play())["c"]
    said = [step.content for step in episode.steps if step.kind == "user"]
    assert said == ["first", "second", "third", "Yes, do it."]
    assert episode.outcome == "passed"
    heard = json.dumps([request for request in server.requests if request["model"] == "person"])
    assert "You want a refund." in heard
    assert "secret" not in heard


async def test_an_outage_of_the_simulated_user_is_not_the_agents_fault(write, serve):
    server = serve(lambda request: echo(request) if request["model"] == "m" else (503, {}))
    make_project(write, echo_cases(1, user="Chat."), server, suite={"user_model": "person"})
    assert (await play())["c0"].outcome == "errored"


async def test_cancelling_keeps_what_finished_and_shows_what_did_not(write, serve, store):
    release = threading.Event()
    make_project(write, echo_cases(6), serve(lambda r: (number(r) < 4 or release.wait(60)) and echo(r)))
    runner, jobs = opened()
    seen = []

    async def consume():
        async with runner:
            async for _, episode in runner.run(jobs):
                seen.append(episode)
                if len(seen) == 4:
                    task.cancel()

    task = asyncio.create_task(consume())
    with pytest.raises(asyncio.CancelledError):
        await task
    release.set()
    assert len(store.query("FROM episodes")) == 4
    assert {row["case_id"] for row in store.query("FROM unfinished")} == {"c4", "c5"}
