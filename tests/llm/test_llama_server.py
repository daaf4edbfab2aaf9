"""Against an OpenAI-compatible server that we did not write, with a real model behind it."""

import shutil

import pytest

from ratchet import tool
from ratchet.config import Config, Project
from ratchet.runtime.agent import Runtime
from tests.support.llama import llama_server

pytestmark = [
    pytest.mark.model,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH"),
]
# With this many, each token of the call leads by about 5 logits, so a CPU's rounding cannot change it.
EXAMPLES = [
    {
        "input": f"What is the weather in {city}?",
        "calls": [{"name": "get_weather", "arguments": {"city": city}}],
        "output": f"It is sunny in {city}.",
    }
    for city in ("Oslo", "Lima", "Rome", "Cairo", "Tokyo", "Madrid")
]


@tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is raining in {city}."


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("llama"), 2048) as url:
        yield url


async def run(url, folder, text, tools=(get_weather,), **settings):
    agent = {"model": "smol", "base_url": url, "params": {"temperature": 0, "max_tokens": 48}, **settings}
    project = Project(folder, Config(agent=agent))
    async with Runtime(project, project.spec("You report the weather."), tools) as agent:
        return await agent.run(text)


@pytest.mark.parametrize(
    "settings",
    [{}, {"stream": True}, {"api": "responses"}, {"api": "responses", "stream": True}, {"protocol": "text"}],
    ids=str,
)
async def test_a_tool_is_called_and_its_result_goes_back(url, folder, settings):
    episode = await run(url, folder, "What is the weather in Paris?", examples=EXAMPLES, **settings)
    assert episode.stop == "answered", episode.error
    (call, _, result), *_ = episode.calls()
    assert (call.name, call.arguments) == ("get_weather", {"city": "Paris"})
    assert episode.steps[result].content == "It is raining in Paris."
    assert "'text'" not in episode.output, "the server's template was given parts, and printed them"
    assert episode.input_tokens > episode.output_tokens > 0
    assert (episode.steps[-1].first_token_ms is not None) == ("stream" in settings)


async def test_a_call_cut_off_by_the_token_limit_is_not_run(url, folder):
    settings = {
        "examples": EXAMPLES,
        "params": {"temperature": 0, "max_tokens": 19},
        "stop_at_first_call": True,
    }
    episode = await run(url, folder, "What is the weather in Paris?", **settings)
    first_reply = next(step for step in episode.steps if step.kind == "assistant")
    assert first_reply.error == "truncated", episode.steps
    assert not any(step.kind == "tool" and not step.error for step in episode.steps)


async def test_a_request_longer_than_the_window_is_the_agents_fault(url, folder):
    assert (await run(url, folder, "weather " * 3000)).stop == "context_overflow"
