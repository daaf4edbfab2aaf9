import sys

import pytest

from tests.evalsets.projects import echo, echo_cases, make_project

# A client that starts in a few milliseconds. As SDKs do, it reads its base URL once.
CLIENT = """
import json, os, sys, urllib.request
BASE = os.environ["OPENAI_BASE_URL"]
PROMPT = "You are a helpful weather assistant."

def post(path, body, timeout=600):
    key = {"Authorization": "Bearer k-123456"}
    request = urllib.request.Request(BASE + path, json.dumps(body).encode(), key)
    return json.load(urllib.request.urlopen(request, timeout=timeout))

def chat(*messages, system=PROMPT, **more):
    turns = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]
    body = {"model": "m", "messages": [{"role": "system", "content": system}, *turns], **more}
    return post("/chat/completions", body)["choices"][0]["message"]
"""
PRICES = {"prices": {"m": {"input": 1e5, "output": 0}}}  # 1 a call
WAYS = {
    "entry": {"entry": "agent:run"},
    "command": {"command": [sys.executable, "-S", "agent.py", "{{input}}"]},
}


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def project(write, serve):
    """project(source, script) sets up an intercepted agent, and gives its upstream."""

    def make(source, script=echo, cases=None, way="command", **agent):
        write("agent.py", f"{CLIENT}\n{source}\nif __name__ == '__main__': print(run(sys.argv[1]))")
        server = serve(script)
        settings = {"intercept": True, "base_url": server.url, "settings": PRICES, **WAYS[way], **agent}
        make_project(write, cases or echo_cases(1), **settings)
        return server

    return make
