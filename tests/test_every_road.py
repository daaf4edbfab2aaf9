"""One conversation gives one episode, whether it is run, intercepted, relayed or imported."""

import json
import sys

import aiohttp
import pytest

from ratchet.agents.replies import read_reply
from ratchet.config import Project
from ratchet.llm.wire.replies import response_steps
from ratchet.recorder.importers.importing import import_files
from ratchet.recorder.proxy.live import LiveRecorder, Proxy
from ratchet.recorder.proxy.relay import listen
from ratchet.recorder.proxy.upstream import Upstream
from tests.evalsets.projects import make_project
from tests.evalsets.running.test_runner import play
from tests.support.apis import any_api, calls, says
from tests.support.server import reply

CASE = {"id": "c0", "input": "Oslo?", "turns": ["And tomorrow?"], "expected": "Sun."}
PRICES = {"prices": {"m": {"input": 1e5, "output": 2e5}}}
TOOLS = '''
from ratchet import tool

@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return "rain"
'''
# It sends the runtime's own requests again, up to the next turn's.
AGENT = """
import json, os, sys, urllib.request
for body in json.load(open("requests.json")):
    if [m["content"] for m in body["messages"] if m["role"] == "user"][-1] == sys.argv[1]:
        url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
        said = json.load(urllib.request.urlopen(url, json.dumps(body).encode()))["choices"][0]["message"]
print(said["content"])
"""


def model(request):
    last = request["messages"][-1]["content"]
    answer = {"Oslo?": reply("Looking.", ("weather", {"city": "Oslo"})), "rain": reply("Rain.")}
    return answer.get(last, reply("Sun.")) | {"model": "m"}


def essence(episode):
    """All but its ids, times and scores."""
    episode = episode.totalled()
    steps = [
        (s.kind, s.content, s.calls, s.name, s.call_id, s.error, s.given, s.model, s.finish_reason, s.cost)
        for s in episode.steps
    ]
    tools = [(tool.name, tool.description, tool.parameters) for tool in episode.tools]
    return steps, tools, episode.stop, episode.output, episode.model, episode.input_tokens, episode.cost


@pytest.mark.slow
async def test_every_road_gives_the_same_episode(write, serve, store, folder):
    server = serve(model)
    write("tools.py", TOOLS)
    write("prompt.md", "You are a weather desk.")
    agent = {"prompt": "prompt.md", "tools": ["tools.py"], "params": {"temperature": 0}}
    make_project(write, [CASE], server, settings=PRICES, **agent)
    run, requests = (await play())["c0"], list(server.requests)
    assert ([step.content for step in run.steps[2:]], run.cost) == (
        ["Looking.", "rain", "Rain.", "And tomorrow?", "Sun."],
        6,
    )

    write("requests.json", json.dumps(requests))
    write("agent.py", AGENT)
    command = [sys.executable, "-S", "agent.py", "{{input}}"]
    make_project(write, [CASE], settings=PRICES, intercept=True, base_url=server.url, command=command)
    intercepted = (await play())["c0"]

    recorder = LiveRecorder(Project.load(), "live")
    async with listen(Proxy(Upstream(server.url, ""), recorder)) as at, aiohttp.ClientSession(at) as client:
        for request in requests:
            await (await client.post("/v1/chat/completions", json=request)).read()
    await recorder.write()
    (relayed,) = store.run_episodes(store.run("live").id)

    log = write("log.jsonl", [{"request": request, "response": model(request)} for request in requests])
    import_files(type(store)(Project.load()), [log])
    (imported,) = store.run_episodes(store.run("log").id)

    for episode in (intercepted, relayed, imported):
        assert essence(episode) == essence(run)
        assert episode.steps[-1].data == {"api": "chat", "requested_model": "m", "params": {"temperature": 0}}


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["responses", "messages", "gemini"])
async def test_in_each_api_the_proxy_records_what_the_runtime_did(write, serve, store, folder, api, stream):
    answers = {"Oslo?": calls("weather", city="Oslo"), "And tomorrow?": says("Sun.")}
    server = serve(any_api(lambda steps, _: answers.get(steps[-1].content, says("Rain."))))
    write("tools.py", TOOLS)
    write("prompt.md", "You are a weather desk.")
    agent = {"prompt": "prompt.md", "tools": ["tools.py"], "api": api, "stream": stream}
    recorder = LiveRecorder(Project.load(folder, required=False), "live")
    async with listen(Proxy(Upstream(server.url, ""), recorder)) as at:
        make_project(write, [CASE], model="m", base_url=f"{at}/v1", **agent)
        run = (await play())["c0"]
    await recorder.write()
    (relayed,) = store.run_episodes(store.run("live").id)

    def gist(episode):
        turns = [(s.kind, [(call.name, call.arguments) for call in s.calls], s.name) for s in episode.steps]
        return turns, episode.tools, episode.stop, episode.output, episode.input_tokens, episode.output_tokens

    assert (gist(relayed), run.output, run.input_tokens) == (gist(run), "Sun.", 30)


def test_a_completion_that_an_agent_returns_is_read_as_one_on_the_wire():
    choice = {"message": {"role": "assistant", "content": "It ships on"}, "finish_reason": "length"}
    completion = {"model": "m", "choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
    reply = read_reply(completion, [], {})
    assert list(reply.steps) == response_steps(completion)
    assert (reply.output, reply.input_tokens, reply.steps[0].error) == ("It ships on", 7, "truncated")
