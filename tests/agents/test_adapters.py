import asyncio
import json
import os
import sys
import time

import pytest

from ratchet.errors import RatchetError
from ratchet.spec import Example, ToolText
from tests.evalsets.projects import echo_cases, make_project
from tests.evalsets.running.test_runner import opened, play
from tests.support.docs import run_page
from tests.support.server import reply

WEATHER = {"id": "c0", "input": "Rain in Oslo?", "expected": "yes"} | {
    "expected_calls": [{"name": "weather", "arguments": {"city": "Oslo"}}]
}
CALL = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
TURN = [
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "rain"},
    {"role": "assistant", "content": "yes"},
]
EXAMPLE = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [CALL]}]


@pytest.fixture
def entry(write):
    """entry(source) runs the cases through the function `run` and returns the first episode."""

    async def run(source, cases=None, **agent):
        write("my_agent.py", source)
        make_project(write, cases or echo_cases(1), entry="my_agent:run", **agent)
        return (await play())["c0"]

    return run


@pytest.fixture
def command(write):
    async def run(source, cases=None, **agent):
        write("agent.py", source)
        make_project(write, cases or echo_cases(1), command=[sys.executable, "-S", "agent.py"], **agent)
        return (await play())["c0"]

    return run


@pytest.mark.parametrize("prefix", ["", "async "])
async def test_a_function_may_just_return_text(entry, prefix):
    episode = await entry(f"{prefix}def run(question): return question")
    assert (episode.outcome, episode.cost, episode.input_tokens) == ("passed", None, None)
    assert [step.kind for step in episode.steps] == ["user", "assistant"]


@pytest.mark.parametrize(
    "returned",
    [
        TURN,
        {"messages": TURN},
        [{"role": "system", "content": "x"}, *EXAMPLE, {"role": "user", "content": "Rain in Oslo?"}, *TURN],
        {"output": "yes", "messages": TURN[:2]},
        {
            "output": "yes",
            "tool_calls": [{"name": "weather", "arguments": {"city": "Oslo"}, "result": "rain"}],
        },
    ],
)
async def test_a_returned_conversation_is_recorded_with_its_calls(entry, returned):
    episode = await entry(f"def run(question): return {returned!r}", [WEATHER])
    assert episode.outcome == "passed"
    assert [step.kind for step in episode.steps] == ["user", "assistant", "tool", "assistant"]
    assert episode.steps[2].content == "rain"


async def test_any_other_value_is_the_answer(entry):
    assert (await entry("def run(q): return {'city': 'Oslo'}")).output == '{"city":"Oslo"}'


async def test_the_agent_gets_the_candidates_settings_and_never_the_expected_answer(write):
    write("my_agent.py", "import json\ndef run(input, **rest): return json.dumps([input, rest])")
    make_project(write, [WEATHER | {"expected": "SECRET", "vars": {"who": "Bo"}}], entry="my_agent:run")
    runner, (job,) = opened()
    changes = {"prompt": "Help {{who}}.", "params": {"temperature": 1}, "examples": (Example(input="Hi"),)}
    spec = job.spec.model_copy(update=changes | {"descriptions": {"weather": ToolText(description="Rain.")}})
    async with runner:
        (episode,) = [episode async for _, episode in runner.run([job._replace(spec=spec)])]
    question, got = json.loads(episode.output)
    assert (question, got["prompt"], got["params"]) == ("Rain in Oslo?", "Help Bo.", {"temperature": 1})
    assert (got["examples"][0]["input"], got["descriptions"]["weather"]["description"]) == ("Hi", "Rain.")
    assert "SECRET" not in episode.output
    assert "expected" not in episode.output


async def test_turns_carry_the_history_and_the_state(entry):
    source = """
        def run(question, messages, state):
            state["said"].append(question)
            return {"output": str(len(messages)), "usage": {"input_tokens": 4, "output_tokens": 1}}
    """
    case = {"id": "c0", "input": "a", "turns": ["b"], "state": {"said": []}, "expected": "3"}
    prices = {"prices": {"m": {"input": 1e6, "output": 0}}}
    episode = await entry(
        source, [case | {"expected_state": {"said": ["a", "b"]}}], model="m", settings=prices
    )
    assert (episode.outcome, episode.input_tokens, episode.cost) == ("passed", 8, 8.0)


@pytest.mark.parametrize("prefix", ["", "async "])
@pytest.mark.parametrize(
    "fault", ["{}['x']", "raise SystemExit(0)", "raise TimeoutError", "return {'messages': [3]}"]
)
async def test_a_crash_is_the_agents_failure(entry, prefix, fault):
    episode = await entry(f"{prefix}def run(q):\n    {fault}")
    assert (episode.outcome, episode.stop) == ("failed", "crashed")
    assert "my_agent.py, line 2" in episode.error or "cannot be read" in episode.error


@pytest.mark.parametrize(
    ("status", "outcome"), [(503, "errored"), (429, "errored"), (400, "failed"), (None, "errored")]
)
@pytest.mark.parametrize(
    "call",
    [
        "openai.OpenAI(base_url=URL, api_key='k', max_retries=0, "
        "http_client=openai.DefaultHttpxClient(verify=False))"
        ".chat.completions.create(model='m', messages=[])",
        "urllib.request.urlopen(URL, b'{}')",
    ],
    ids=["openai", "urllib"],
)
async def test_the_providers_outage_is_an_error(entry, serve, call, status, outcome):
    url = serve(lambda request: (status, {})).url if status else "http://127.0.0.1:9/v1"
    episode = await entry(f"import openai, urllib.request\nURL = {url!r}\ndef run(q): {call}")
    assert episode.outcome == outcome


async def test_the_time_limit_holds_for_a_function_that_blocks(entry, clock):
    body = "def run(q): time.monotonic.skip(301) or WAIT.wait(60)"
    episode = await entry(f"import threading, time\nWAIT = threading.Event()\n{body}")
    sys.modules["my_agent"].WAIT.set()
    assert (episode.outcome, episode.stop) == ("failed", "max_seconds")


async def test_an_async_function_that_hangs_its_loop_does_not_fail_later_episodes(write, clock):
    write(
        "my_agent.py",
        "import threading, time\nWAIT = threading.Event()\n"
        "async def run(q):\n    q == 'say 0' and (time.monotonic.skip(301) or WAIT.wait(600))\n    return q",
    )
    make_project(write, echo_cases(2), entry="my_agent:run")
    episodes = await play(concurrency=1)
    sys.modules["my_agent"].WAIT.set()
    assert [episode.stop for episode in episodes.values()] == ["max_seconds", "answered"]


async def test_a_reply_nested_too_deeply_fails_only_its_own_episode(command):
    episode = await command("""print('{"output": "x", "state": {"a": ' + '[' * 900 + ']' * 900 + '}}')""")
    assert (episode.stop, "cannot be read" in episode.error) == ("crashed", True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(q): ...", "no function called run"),
        ("def run(q, database): ...", "database"),
        ("import nothing_like_it", r"my_agent\.py, line 1"),
    ],
)
async def test_an_entry_that_cannot_be_called_is_refused(entry, source, message):
    with pytest.raises(RatchetError, match=message):
        await entry(source)


@pytest.mark.slow
async def test_a_pydantic_ai_agent_has_its_calls_and_tokens_recorded(entry, serve):
    def script(request):
        results = sum(message["role"] == "tool" for message in request["messages"])
        return [
            reply(None, ("weather", {"city": 7})),
            reply(None, ("weather", {"city": "Oslo"})),
            reply("yes"),
        ][results]

    source = f"""
        from pydantic_ai import Agent
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        agent = Agent(OpenAIChatModel("m", provider=OpenAIProvider(base_url={serve(script).url!r})))

        @agent.tool_plain
        def weather(city: str) -> str:
            return "rain"

        async def run(question, prompt):
            return await agent.run(question, instructions=prompt)
    """
    episode = await entry(source, [WEATHER])
    calls = [(call.arguments, episode.steps[result].error) for call, _, result in episode.calls()]
    assert calls == [({"city": 7}, "tool_error"), ({"city": "Oslo"}, None)]
    assert (episode.output, episode.input_tokens, episode.output_tokens) == ("yes", 30, 15)


async def test_a_command_reads_json_and_prints_text_or_json(command):
    assert (await command("import json; print(json.loads(input())['input'])")).outcome == "passed"
    assert (await command(f"print({json.dumps({'messages': TURN})!r})", [WEATHER])).outcome == "passed"
    for answer in ("1.50", "[1, 2]", '{"a": 1.0}', "null"):
        assert (await command(f"print({answer!r})")).output == answer


async def test_a_command_is_done_when_it_exits_whatever_it_left_running(write):
    make_project(
        write, echo_cases(1), command=["sh", "-c", "sleep 60 & echo say 0"], limits={"max_seconds": 30}
    )
    assert (await play())["c0"].outcome == "passed"


async def test_a_missing_key_is_not_counted_as_a_crash(entry, command):
    with pytest.raises(RatchetError, match="OPENAI_API_KEY is not set"):
        await entry("import openai\ndef run(q): openai.OpenAI()")
    with pytest.raises(RatchetError, match="OPENAI_API_KEY is not set"):
        await command("import os; os.environ['OPENAI_API_KEY']")


async def test_a_setting_that_is_empty_leaves_a_functions_default_alone(entry):
    source = "def run(q, model='mine', prompt='own'): return model + prompt"
    assert (await entry(source, model="given")).output == "givenown"


@pytest.mark.parametrize(
    ("source", "outcome", "said"),
    [
        ("1 / 0", "failed", "ZeroDivisionError"),
        ("raise SystemExit(75)", "errored", "status 75"),
        ("import socket; socket.create_connection(('127.0.0.1', 9))", "errored", "Cannot connect"),
        ("while True: print('x' * 100000)", "failed", "over 32 MB"),
    ],
)
async def test_a_commands_faults(command, source, outcome, said):
    episode = await command(source)
    assert episode.outcome == outcome
    assert said in episode.error


async def test_a_command_out_of_time_is_killed_with_its_children(write, folder, clock):
    make_project(write, echo_cases(1), command=["sh", "-c", "sleep 60 & echo $! > pid; touch begun; wait"])
    episodes, _ = await asyncio.gather(play(), clock.skip_when((folder / "begun").exists, 301))
    assert episodes["c0"].stop == "max_seconds"
    state = await asyncio.create_subprocess_exec(
        "ps", "-o", "stat=", "-p", (folder / "pid").read_text().strip(), stdout=-1
    )
    assert (await state.communicate())[0].strip()[:1] in (b"", b"Z")


async def test_a_missing_program_is_refused(write):
    make_project(write, echo_cases(1), command=["python agent.py"])
    with pytest.raises(RatchetError, match=r"agent\.command.*Write a list"):
        await play()


@pytest.mark.parametrize(
    ("answers", "stop"),
    [
        ([{"messages": TURN}], "answered"),
        ([(429, {}, {"Retry-After": "0"}), {"messages": TURN}], "answered"),
        ([(500, b"boom")], "crashed"),
        ([(503, b"")], "provider_error"),
        ([(429, {}, {"Retry-After": "20"})], "provider_error"),
        ([lambda handler: time.monotonic.skip(31) or time.sleep(60)], "max_seconds"),
    ],
)
async def test_an_http_agent(write, serve, clock, answers, stop):
    server = serve(lambda request: answers[len(server.requests) - 1])
    make_project(write, [WEATHER], url=server.url, limits={"max_seconds": 30})
    episode = (await play())["c0"]
    assert (episode.stop, episode.outcome == "passed") == (stop, stop == "answered")
    assert [request["input"] for request in server.requests] == ["Rain in Oslo?"] * len(answers)


async def test_a_refused_token_ends_the_run_and_is_not_shown(write, serve, monkeypatch):
    def refuse(handler):
        said = handler.headers["Authorization"].encode()
        handler.wfile.write(b"HTTP/1.1 401 No\r\nContent-Length: %d\r\n\r\n%s" % (len(said), said))

    monkeypatch.setitem(os.environ, "RATCHET_AGENT_TOKEN", "hunter2")
    make_project(write, echo_cases(1), url=serve(lambda request: refuse).url)
    with pytest.raises(RatchetError, match=r"401: Bearer \[key\]"):
        await play()


REFUND = {"output": "Refunded.", "tool_calls": [{"name": "refund", "arguments": {"id": 7}}]}


@pytest.mark.parametrize(
    ("printed", "outcome"),
    [
        (f"INFO loaded 3 tools\n{json.dumps(REFUND)}", "failed"),
        (f"[INFO] {{broken\n{json.dumps(REFUND, indent=2)}\nDone in 2 s", "failed"),
        (f'{{"level": 30, "msg": "ready"}}\r\n{json.dumps(REFUND)}\r\n{{"level": 30}}', "failed"),
        (f"Loading...{json.dumps(REFUND)}", "failed"),
        (f"{json.dumps(REFUND)}\n{json.dumps({'output': 'Bye'})}", "errored"),
        (f"Send this:\n```json\n{json.dumps(REFUND)}\n```", "passed"),
    ],
)
async def test_log_lines_do_not_hide_a_reply(command, printed, outcome):
    episode = await command(
        f"print({printed!r})", [{"id": "c0", "input": "Hi", "scorers": [{"forbidden": ["refund"]}]}]
    )
    assert episode.outcome == outcome


@pytest.mark.parametrize(
    "error",
    [
        {"error": {"code": 429, "message": "rate limit exceeded"}},
        {"error": "The index is loading.", "output": None},
        {"success": False, "status": "error", "message": "Try later."},
        {"errors": [{"message": "timeout"}], "data": None},
        {"output": "Sorry.", "error": {"status": 503}},
    ],
)
def test_an_error_sent_with_status_200_is_neither_scored_nor_cached(write, serve, cli, error):
    server = serve(lambda request: error if len(server.requests) == 1 else {"output": "say 0"})
    make_project(write, echo_cases(1), url=server.url)
    runs = [cli("eval", "--cache", "cache", "--json").json for _ in range(2)]
    assert [(run["errored"], run["passed"]) for run in runs] == [(1, 0), (0, 1)]


async def test_an_answer_may_speak_of_an_error(write, serve, command):
    answer = {"valid": False, "field": "age", "error": "must be a number"}
    make_project(write, echo_cases(1), url=serve(lambda request: answer).url)
    assert json.loads((await play())["c0"].output) == answer
    assert (await command("""print('{"error": "unknown city"}')""")).stop == "answered"
    assert (await command("""print('{"error": {"code": 429}}')""")).outcome == "errored"


def remembering(request):
    """An agent that answers with all that it has been told under its cookie."""

    def answer(handler):
        heard = handler.headers.get("Cookie", "").removeprefix("heard=") + request["input"]
        head = f"HTTP/1.1 200 OK\r\nSet-Cookie: heard={heard}; Path=/\r\nContent-Length: {len(heard)}"
        handler.wfile.write(f"{head}\r\n\r\n{heard}".encode())

    return answer


async def test_each_episode_has_its_own_cookies_and_conversation_id(write, serve):
    server = serve(remembering)
    cases = [{"id": name, "input": name, "turns": ["x", "y"], "expected": f"{name}xy"} for name in "abc"]
    make_project(write, cases, url=server.url)
    assert {episode.outcome for episode in (await play(concurrency=2)).values()} == {"passed"}
    ids = {(request["messages"][0]["content"], request["conversation_id"]) for request in server.requests}
    assert len(ids) == len({conversation for _, conversation in ids}) == 3


def test_an_agent_hears_the_turns_that_the_cache_answered_before_a_new_one(write, serve, cli):
    url = serve(remembering).url
    for turn in "xy":
        make_project(write, [{"input": "a", "turns": [turn], "expected": f"a{turn}"}], url=url)
        assert cli("eval", "--cache", "cache", "--json").json["passed"] == 1


async def test_the_input_as_an_argument_stays_text(write, folder):
    texts = ["$(touch made); 'a' \"b\" {{input}} \\1", "two\nlines é", "nul\0", "x" * 3_000_000]
    cases = [{"id": f"c{n}", "input": text, "expected": f"q={text}"} for n, text in enumerate(texts)]
    make_project(write, cases, command=["sh", "-c", 'cat; printf %s "$1"', "sh", "q={{ input }}"])
    episodes = await play()
    assert [episodes[case["id"]].outcome for case in cases] == ["passed", "passed", "errored", "errored"]
    assert not (folder / "made").exists()


@pytest.mark.parametrize("program", [["sh", "-c"], ["env", "bash", "-lc"], [sys.executable, "-S", "-c"]])
async def test_the_input_inside_a_script_is_refused(write, program):
    make_project(write, echo_cases(1), command=[*program, "echo {{input}}"])
    with pytest.raises(RatchetError, match="run as code"):
        await play()


async def test_retrieved_passages_are_kept(entry):
    episode = await entry("def run(q): return {'output': q, 'contexts': ['a', {'page': 2}]}")
    assert episode.meta["contexts"] == ["a", '{"page":2}']
    assert (await entry("def run(q): return {'output': q, 'contexts': []}")).meta["contexts"] == []


@pytest.mark.slow
def test_the_manuals_example(folder, serve):
    def script(request):
        is_answered = request["messages"][-1]["role"] == "tool"
        return reply("Yes.") if is_answered else reply(None, ("forecast", {"city": "Oslo"}))

    (printed,) = run_page(
        "agents.md", folder, {"OPENAI_BASE_URL": serve(script).url, "OPENAI_API_KEY": "none"}
    )
    assert "1 passed" in printed and '{"city":"Oslo"}' in printed
