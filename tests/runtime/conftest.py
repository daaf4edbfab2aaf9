import pytest

from ratchet.config import Config, Project
from ratchet.runtime import endpoint
from ratchet.runtime.agent import Agent


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_DELAY", 0.001)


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
def play(setup):
    """await play(script, tools, **agent settings) gives (episode, the requests that the server got)."""

    async def run(script, tools=(), input="Go.", prompt="Help.", options=None, **settings):
        project, server = setup(script, **settings)
        async with Agent(project, project.spec(prompt), tools) as agent:
            return await agent.run(input, **(options or {})), server.requests

    return run
