import json

import pytest

from ratchet.config import Config, Project
from ratchet.llm import endpoint
from ratchet.runtime.agent import Runtime
from ratchet.runtime.hooks import retry
from tests.support.server import reply


def calls(*made):
    """A script that makes these calls, one to a step, and then answers."""
    return [*(reply(None, call) for call in made), reply("ok")]


def results(episode):
    return [(step.error, step.content) for step in episode.steps if step.kind == "tool"]


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_DELAY", 0.001)
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.001)


@pytest.fixture
def setup(serve, folder):
    """setup(script, **agent settings) gives (project, server). A list is a script of replies in turn."""

    def make(script, prices=None, **settings):
        if isinstance(script, list):
            replies = script.copy()
            server = serve(lambda _: replies.pop(0) if len(replies) > 1 else replies[0])
        else:
            server = serve(script)
        agent = {"model": "m", "base_url": server.url, **settings}
        return Project(folder, Config(agent=agent, prices=prices or {})), server

    return make


@pytest.fixture
def configure(setup, write):
    """configure(script, tools.py's text, **agent settings) writes a project, and gives its server."""

    def make(script, tools=None, **settings):
        _, server = setup(script)
        if tools:
            settings["tools"] = [write("tools.py", tools).name]
        write("ratchet.yaml", json.dumps({"agent": {"model": "m", "base_url": server.url, **settings}}))
        return server

    return make


@pytest.fixture
def play(setup):
    """await play(script, tools, **agent settings) gives (episode, the requests that the server got)."""

    async def run(script, tools=(), input="Go.", prompt="Help.", options=None, **settings):
        project, server = setup(script, **settings)
        async with Runtime(project, project.spec(prompt), tools) as agent:
            return await agent.run(input, **(options or {})), server.requests

    return run
