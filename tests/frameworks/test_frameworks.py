"""Agents written in the usual way are recorded, optimised and patched with no change beforehand.

The model is scripted, so this tests the plumbing and is no evidence of a gain.
Two frameworks run by default, and all of them with RATCHET_FRAMEWORKS=all.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.evalsets.projects import make_project
from tests.frameworks.environments import NO_TELEMETRY, ON_NODE, environment, installer
from tests.support.apis import any_api, calls, says

pytestmark = [pytest.mark.frameworks, pytest.mark.slow]

QUICK = ("langgraph", "anthropic")
PROMPTS = {  # the last calls the tools
    "langgraph": ["app.py:ROUTER_PROMPT", "app.py:ORDERS_PROMPT"],
    "openai_agents": ["app.py:agent.instructions"],
    "pydantic_ai": ["app.py:INSTRUCTIONS"],
    "anthropic": ["app.py:SYSTEM"],
    "gemini": ["app.py:SYSTEM"],
    "azure": ["app.py:SYSTEM"],
    "node": ["app.mjs:SYSTEM"],
    "vercel": ["app.mjs:ROUTER", "app.mjs:SYSTEM"],
}
ENTRIES = {"langgraph": "graph", "pydantic_ai": "agent"}  # the framework's own object, and not a function
KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "AZURE_OPENAI_API_KEY")
SPLITS = ["train"] * 6 + ["validation"] * 6 + ["holdout"] * 18
ASKS = [
    ("track", "Where is order {}?"),
    ("refund", "I want my money back for order {}."),
    ("refund", "Order {} broke, so give me my money back."),
]


def model(steps, tools):
    """It tracks every order, unless its prompt speaks of money back."""
    if not tools:
        return says("orders")
    if steps[-1].kind == "tool":
        return says(re.search(r"Order [\w ]+\.", steps[-1].content)[0])
    knows = "money back" in steps[0].content and "money back" in steps[-1].content
    return calls("refund" if knows else "track", order=int(re.search(r"\d+", steps[-1].content)[0]))


def case(number):
    tool, text = ASKS[number % 3]
    expected = [{"name": tool, "arguments": {"order": 100 + number}}]
    return {"input": text.format(100 + number), "expected_calls": expected, "split": SPLITS[number]}


@pytest.fixture(params=PROMPTS)
def app(request, folder, serve, monkeypatch):
    name = request.param
    if name not in QUICK and os.environ.get("RATCHET_FRAMEWORKS") != "all":
        pytest.skip("set RATCHET_FRAMEWORKS=all")
    if not installer(name):
        pytest.skip("uv or npm is not installed")
    (source,) = Path(__file__).with_name("agents").glob(f"{name}_app.*")
    file = Path(shutil.copy(source, folder / f"app{source.suffix}"))
    if name in ON_NODE:
        (folder / "node_modules").symlink_to(environment(name) / "node_modules")
        program, options = "node", ["--command", "node app.mjs {{input}}"]
    else:
        program = str(environment(name) / "bin" / "python")
        options = ["--entry", f"app.py:{ENTRIES.get(name, 'answer')}", "--python", program]
    server = serve(any_api(model))
    for variable, value in (
        NO_TELEMETRY | dict.fromkeys(KEYS, "made-up") | base_urls(name, server.url)
    ).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each start compiles the framework

    def ask(question, url=server.url):
        command, variables = [program, file.name, question], os.environ | base_urls(name, url)
        return subprocess.check_output(command, env=variables, text=True).strip()

    return SimpleNamespace(
        name=name, program=program, file=file, options=options, prompts=PROMPTS[name], ask=ask, server=server
    )


def base_urls(name, url):
    origin = url.removesuffix("/v1")
    others = {"gemini": {"GOOGLE_GEMINI_BASE_URL": origin}, "azure": {"AZURE_OPENAI_ENDPOINT": origin}}
    return {
        "OPENAI_BASE_URL": url,
        "ANTHROPIC_BASE_URL": url if name == "vercel" else origin,
        **others.get(name, {}),
    }


def test_it_is_recorded_optimised_and_patched(app, write, cli, store):
    cases = [case(number) for number in range(len(SPLITS))]
    write("cases.jsonl", cases)
    original = app.file.read_text()

    found = cli("init", *app.options, "--input", "Where is order 7?", "--cases", "cases.jsonl", "--json").json
    assert sorted(found["prompts"].values()) == sorted(app.prompts)
    assert all(found["tools"].values()) and found["tools"].keys() == {"track", "refund"}
    with Path("ratchet.yaml").open("a") as settings:
        settings.write("optimize: {proposers: [examples], rounds: 1}\n")

    assert cli("eval", "--split", "train", "--concurrency", 1, "--json").json["passed"] == 2
    for episode in store.run_episodes(store.run().id):
        ((call, step, result),) = episode.calls()
        assert episode.output == f"Order {call.arguments['order']} is on its way."
        assert episode.output in episode.steps[result].content
        assert [found["prompts"][name] for name in episode.steps[step].data["prompts"]] == app.prompts[-1:]
        assert episode.input_tokens == 10 * (1 + len(app.prompts))

    optimized = cli("optimize", "--concurrency", 1, "--json")
    assert optimized.status == 0, optimized.err
    (proposal,) = optimized.json["proposals"]
    assert (proposal["verdict"], app.file.read_text()) == ("better", original)
    tested = {str(request) for request in app.server.requests}

    assert cli("proposals", "accept", proposal["id"]).status == 0
    assert "Reviewed by support." in app.file.read_text()
    app.server.requests.clear()
    assert app.ask(cases[-1]["input"]) == "Order 129 is refunded."  # with no Ratchet
    with_tools = next(request for request in app.server.requests if request.get("tools"))
    assert str(with_tools) in tested

    assert cli("proposals", "revert", proposal["id"]).status == 0
    assert app.file.read_text() == original


def test_a_call_from_traffic_gets_its_recorded_result_in_each_turn(app, write, cli, store):
    entry = (ENTRIES | {"openai_agents": "agent"}).get(app.name)
    agent = {"entry": f"app.py:{entry or 'answer'}", "python": app.program}
    if app.name in ON_NODE:
        agent = {"command": ["node", "app.mjs", "{{input}}"]}
    results = [
        {"name": "track", "arguments": {"order": n}, "result": f"Order {n} was logged."} for n in (7, 8)
    ]
    case = {"input": "Where is order 7?", "turns": ["And 8?"], "tool_results": results, "from_traffic": True}
    make_project(write, [case], intercept=True, **agent)
    assert cli("eval").status == 0
    (episode,) = store.run_episodes(store.run().id)
    assert episode.output == "Order 8 was logged."
    if entry:  # a framework's own object keeps the conversation
        assert str(app.server.requests[-1]).count("Order 7 was logged.") == 2


def test_its_conversation_is_joined_by_the_standalone_proxy(app, store):
    command = ["ratchet", "proxy", "--upstream", app.server.url, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            app.ask("Where is order 7?", re.search(r"http\S+", proxy.stderr.readline())[0])
        finally:
            proxy.terminate()
    episodes = list(store.run_episodes(store.run().id))
    (episode,) = [episode for episode in episodes if episode.tools]
    assert [step.kind for step in episode.steps] == ["system", "user", "assistant", "tool", "assistant"]
    assert (episode.output, episode.input_tokens) == ("Order 7 is on its way.", 20)
    assert len(episodes) == len(app.prompts)
