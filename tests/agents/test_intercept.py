import json
import threading
from pathlib import Path

import pytest

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.templates.existing import observe
from tests.evalsets.projects import echo, echo_cases
from tests.evalsets.running.test_runner import opened, play
from tests.support.apis import any_api, says
from tests.support.server import last_user, reply

pytestmark = pytest.mark.slow

PLAIN = "def run(q): return chat(q)['content']"
WITH_TOOL = """
def run(q):
    history, tools = [q], [{"type": "function", "function": {"name": "weather"}}]
    while (said := chat(*history, tools=tools)).get("tool_calls"):
        history += [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": "rain"}]
    return said["content"]
"""


def in_turn(*answers):
    """The last answer is repeated."""
    left = list(answers)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


async def test_the_wire_gives_steps_tools_tokens_and_cost(project, way):
    case = {
        "id": "c0",
        "input": "Oslo?",
        "expected_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}],
    }
    project(WITH_TOOL, in_turn(reply(None, ("weather", {"city": "Oslo"})), reply("Rain.")), [case], way)
    episode = (await play())["c0"]
    assert [step.kind for step in episode.steps] == ["system", "user", "assistant", "tool", "assistant"]
    assert (episode.outcome, episode.output, episode.steps[3].content) == ("passed", "Rain.", "rain")
    assert (episode.input_tokens, episode.cost, episode.model) == (20, 2, "scripted")
    assert (episode.tools[0].name, "reached" in episode.meta) == ("weather", False)


async def test_concurrent_episodes_never_mix(project, way):
    together = threading.Barrier(3)
    source = "def run(q): return [chat(q)['content'] for _ in range(2)][0]"
    project(source, lambda request: (together.wait(60), echo(request))[1], echo_cases(6), way)
    for episode in (await play(concurrency=3)).values():
        assert [step.content for step in episode.steps[1:]] == [episode.input] * 3


@pytest.mark.parametrize(
    "later",
    [
        "threading.Timer(600, chat, ['late']).start()",
        "threading.Thread(target=lambda: time.sleep(600), daemon=True).start()",
        "POOL.submit(time.sleep, 600)",
        "KEPT.append(asyncio.create_task(asyncio.sleep(600)))",
        "subprocess.Popen(['sleep', '600'])",
    ],
    ids=["timer", "thread", "pool", "task", "process"],
)
async def test_work_that_an_episode_leaves_running_never_joins_the_next(project, caplog, later):
    source = f"""
import asyncio, concurrent.futures, subprocess, threading, time
POOL, KEPT = concurrent.futures.ThreadPoolExecutor(1), []
async def run(q):
    if q == 'say 0':
        {later}
    return chat(q) and os.getpid()
"""
    project(source, cases=echo_cases(2), way="entry")
    episodes = await play(concurrency=1)
    assert episodes["c0"].output != episodes["c1"].output
    assert "started afresh" in caplog.text


async def test_a_candidate_is_tried_by_rewriting_requests(project, way):
    source = """
ROUTER = "Say which desk should take this request."
def run(q):
    desk = chat("Request: " + q, system=ROUTER)["content"]
    return chat(q)["content"] if desk.endswith("1") else "no"
"""
    prompts = {"router": "agent.py:ROUTER", "weather": "agent.py:PROMPT"}
    server = project(source, cases=echo_cases(2), way=way, prompts=prompts)
    runner, jobs = opened()
    spec = jobs[0].spec.model_copy(update={"prompts": jobs[0].spec.prompts | {"weather": "Be brief."}})
    async with runner:
        found = {e.case_id: e async for _, e in runner.run([job._replace(spec=spec) for job in jobs])}
    assert {name: episode.meta["reached"] for name, episode in found.items()} == {"c0": False, "c1": True}
    assert "Be brief." in [request["messages"][0]["content"] for request in server.requests]
    assert [(step.kind, step.data.get("prompts")) for step in found["c1"].steps[2:]] == [
        ("event", None),
        ("assistant", ["router"]),
        ("system", None),
        ("assistant", ["weather"]),
    ]


CATCHES = "def run(q):\n    try: return chat(q)['content']\n    except Exception: return 'Sorry.'"
RETRIES = "def run(q):\n    try: return chat(q)['content']\n    except OSError: return chat(q)['content']"
TOO_LONG = (400, {"error": {"message": "maximum context length exceeded"}})


@pytest.mark.parametrize(
    ("source", "answers", "stop"),
    [
        (PLAIN, [(503, {})], "provider_error"),
        (CATCHES, [(429, {})], "provider_error"),
        (CATCHES, [{"error": {"message": "overloaded"}}], "provider_error"),
        (CATCHES, [lambda handler: setattr(handler, "close_connection", True)], "provider_error"),
        (RETRIES, [(503, {}), reply("say 0")], "answered"),
        (PLAIN, [TOO_LONG], "context_overflow"),
        (PLAIN, [(400, {"error": {"message": "messages[1] has no role"}})], "crashed"),
        ("def run(q): return chat(q)['nothing']", [reply("x")], "crashed"),
        ("def run(q):\n    chat(q)\n    post('/embeddings', {})", [reply("x"), (500, {})], "provider_error"),
    ],
)
async def test_an_outage_is_an_error_whatever_the_agent_makes_of_it(project, source, answers, stop):
    project(source, in_turn(*answers))
    assert (await play())["c0"].stop == stop


async def test_a_refused_key_ends_the_run_and_is_not_shown(project):
    project(CATCHES, in_turn((401, {"error": {"message": "Bad key k-123456"}})))
    with pytest.raises(RatchetError, match=r"key was refused.*Bad key \[REDACTED\]"):
        await play()


@pytest.mark.parametrize(("limit", "value"), [("max_steps", 3), ("max_tokens", 40), ("max_cost", 2.5)])
async def test_limits_stop_an_agent_that_loops(project, way, limit, value):
    server = project(WITH_TOOL, in_turn(reply(None, ("weather", {}))), way=way, limits={limit: value})
    episode = (await play())["c0"]
    assert (episode.stop, episode.outcome, len(server.requests), episode.cost) == (limit, "failed", 3, 3)
    assert [result is not None for _, _, result in episode.calls()] == [True, True, False]


async def test_an_agent_that_ignores_a_limit_is_killed(project):
    source = "def run(q):\n    while True:\n        try: chat(q)\n        except OSError: pass"
    server = project(source, way="entry", limits={"max_steps": 2})
    assert ((await play())["c0"].stop, len(server.requests)) == ("max_steps", 2)


async def test_time_lost_to_a_stalled_upstream_is_not_the_agents_failure(project, clock):
    done = threading.Event()
    project(PLAIN, lambda request: clock.skip(301) or done.wait(60))
    episode = (await play())["c0"]
    done.set()
    assert (episode.stop, "stalled" in episode.error) == ("provider_error", True)


def test_the_cache_replays_each_call_with_no_upstream(project, cli, store, way):
    source = """
import uuid
def run(q):
    post("/embeddings", {"input": q})
    return " ".join(chat(q, user=uuid.uuid4().hex)["content"] for _ in range(2))
"""
    case = {"id": "c0", "input": "Pick", "expected": "one two"}
    server = project(source, in_turn({"data": []}, reply("one"), reply("two")), [case], way)
    assert cli("eval", "--cache", "cache", "--json").json["passed"] == 1
    server.close()
    assert cli("eval", "--cache", "cache", "--replay", "--json").json["passed"] == 1
    (episode,) = store.run_episodes(store.run().id)
    assert (episode.cost, [step.data["cached"] for step in episode.steps[2:]]) == (2, [True, True])
    Path("cases.jsonl").write_text(json.dumps(case | {"input": "Other"}))
    missed = cli("eval", "--cache", "cache", "--replay")
    assert (missed.status, "not in the cache" in missed.out + missed.err) == (3, True)


def test_the_cost_cap_holds(project, cli):
    server = project(PLAIN, cases=echo_cases(10))
    assert (cli("eval", "--max-cost", "3").status, len(server.requests)) == (3, 3)


async def test_turns_share_one_episode(project):
    source = "def run(messages): return chat(*messages)['content']"
    project(source, cases=[{"id": "c0", "input": "a", "turns": ["b"], "expected": "b"}], way="entry")
    episode = (await play())["c0"]
    assert ([step.content for step in episode.steps[1:]], episode.outcome) == (["a", "a", "b", "b"], "passed")


async def test_a_call_that_only_the_agent_reports_still_counts(project):
    source = "def run(q): return {'output': chat(q)['content'], 'tool_calls': [{'name': 'refund'}]}"
    project(source, cases=echo_cases(1, scorers=[{"forbidden": ["refund"]}]), way="entry")
    episode = (await play())["c0"]
    assert (episode.outcome, episode.input_tokens) == ("failed", 10)


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("def run(q): return q", "OPENAI_BASE_URL"),
        ("def run(q): return post('/completions', {}) and q", "called /completions"),
    ],
)
async def test_if_no_call_arrives_it_says_why(project, source, why):
    project(source, in_turn({}), echo_cases(2))
    for episode in (await play()).values():
        assert (episode.outcome, "No model call" in episode.error, why in episode.error) == (
            "errored",
            True,
            True,
        )
    with pytest.raises(RatchetError, match=why):
        await observe(Project.load(), ["Hi"])


async def test_a_case_that_needs_no_model_is_scored_if_others_call_it(project):
    project("def run(q): return q if q == 'say 0' else chat(q)['content']", cases=echo_cases(2))
    episodes = await play()
    assert [(episodes[n].outcome, episodes[n].cost) for n in ("c0", "c1")] == [("passed", 0), ("passed", 1)]


async def test_the_upstream_is_what_the_environment_said(project, monkeypatch, serve):
    source = """
def run(q):
    global BASE
    BASE = os.environ["ANTHROPIC_BASE_URL"]
    body = {"model": "m", "messages": [{"role": "user", "content": q}]}
    return post("/v1/messages", body)["content"][0]["text"]
"""
    project(source, base_url=None)
    server = serve(any_api(lambda steps, tools: says(steps[-1].content)))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    (seen,) = await observe(Project.load(), ["Hi"])
    assert (seen.episode.output, last_user(seen.requests[0][1])) == ("Hi", "Hi")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".env", '\ufeff# ours\r\nexport OPENAI_BASE_URL="{url}"\r\n'),
        ("agent.py", "\nBASE = os.getenv('OPENAI_BASE_URL', '{url}')"),
        ("agent.py", "\nBASE = os.environ.get('OPENAI_BASE_URL') or '{url}'"),
    ],
)
async def test_an_address_that_only_the_agent_knows_is_not_silently_replaced(
    project, write, monkeypatch, file, text
):
    server = project("def run(q): return q", base_url=None)
    monkeypatch.delenv("OPENAI_BASE_URL")
    write(file, text.format(url=server.url))
    with pytest.raises(RatchetError, match=f"{file}, line 2 has a URL for OPENAI_BASE_URL"):
        await play()


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_conversation_kept_in_a_global_does_not_reach_the_next_episode(project, caplog, concurrency):
    source = """
HISTORY = []
def run(q):
    HISTORY.extend([q, chat(*HISTORY, q)])
    return HISTORY[-1]["content"]
"""
    server = project(source, cases=echo_cases(5), way="entry")
    assert {episode.outcome for episode in (await play(concurrency=concurrency)).values()} == {"passed"}
    assert [len(request["messages"]) for request in server.requests] == [2] * 5
    assert caplog.text.count("each now gets a new process") == 1


async def test_an_agent_that_hides_its_own_timeout_is_errored(project):
    done = threading.Event()
    source = """
def run(q):
    try: post("/chat/completions", {"messages": []}, timeout=3)
    except OSError: return "Sorry."
"""
    project(source, lambda request: done.wait(60))
    episode = (await play())["c0"]
    done.set()
    assert (episode.stop, episode.steps[-1].name) == ("provider_error", "cancelled")


async def test_a_setting_that_the_agent_does_not_send_is_pointed_out(project, caplog):
    server = project(PLAIN, model="other")
    await play()
    assert (server.requests[0]["model"], "sets agent.model" in caplog.text) == ("m", True)
