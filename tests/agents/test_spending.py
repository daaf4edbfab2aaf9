"""Where an intercepted agent's keys and money go. Every server here is the test's own, on loopback."""

import json
import shutil
import socket
import threading
from pathlib import Path

import pytest

from ratchet.errors import RatchetError
from tests.agents.conftest import PRICES
from tests.agents.test_intercept import PLAIN
from tests.evalsets.projects import echo, echo_cases
from tests.evalsets.running.test_runner import play
from tests.support.apis import any_api, says
from tests.support.server import reply

pytestmark = pytest.mark.slow

TWO_PROVIDERS = """
def run(q):
    body = json.dumps({"model": "claude", "messages": [{"role": "user", "content": q}]}).encode()
    url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
    urllib.request.urlopen(urllib.request.Request(url, body, {"x-api-key": "a-123456"}))
    return chat(q)["content"]
"""


def noting_keys(keys):
    def script(request):
        def send(handler):
            keys.append(handler.headers["x-api-key"] or handler.headers["Authorization"])
            any_api(lambda steps, tools: says(steps[-1].content))(request)(handler)

        return send

    return script


@pytest.fixture
def anthropic(serve, monkeypatch):
    server = serve(noting_keys(keys := []))
    server.keys = keys
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    return server


async def test_each_provider_is_relayed_to_its_own_server_with_its_own_key(project, anthropic):
    project(TWO_PROVIDERS, noting_keys(keys := []))
    assert (await play())["c0"].outcome == "passed"
    assert (keys, anthropic.keys) == (["Bearer k-123456"], ["a-123456"])


async def test_a_second_provider_with_no_address_does_not_get_the_firsts(project):
    server = project(TWO_PROVIDERS)
    with pytest.raises(RatchetError, match="Set ANTHROPIC_BASE_URL"):
        await play()
    assert server.requests == []


@pytest.mark.parametrize("told_by", ["key", "api"])
async def test_base_url_is_anthropics_for_an_agent_that_uses_only_that(project, monkeypatch, told_by):
    if told_by == "key":
        monkeypatch.setenv("ANTHROPIC_API_KEY", "a-123456")
    source = TWO_PROVIDERS.replace('chat(q)["content"]', "q")
    project(source, noting_keys(keys := []), **({"api": "messages"} if told_by == "api" else {}))
    assert ((await play())["c0"].outcome, keys) == ("passed", ["a-123456"])


async def test_a_keyless_server_does_not_get_the_key_of_the_only_provider_that_has_one(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-123456")
    server = project(TWO_PROVIDERS + "def local(): import openai")
    with pytest.raises(RatchetError, match="Set ANTHROPIC_BASE_URL"):
        await play()
    assert server.requests == []


async def test_two_variables_of_one_provider_keep_their_own_servers(project, serve, monkeypatch):
    source = """
def run(q):
    global BASE
    chat(q, model="first")
    BASE = os.environ["OPENAI_API_BASE"]
    return chat(q, model="second")["content"]
"""
    first, second = project(source, base_url=None), serve(echo)
    monkeypatch.setenv("OPENAI_BASE_URL", first.url)
    monkeypatch.setenv("OPENAI_API_BASE", second.url)
    await play()
    assert [[request["model"] for request in one.requests] for one in (first, second)] == [
        ["first"],
        ["second"],
    ]


@pytest.mark.parametrize(
    ("variable", "path", "body"),
    [
        (
            "GOOGLE_GEMINI_BASE_URL",
            "/v1beta/models/{}:generateContent",
            {"contents": [{"parts": [{"text": "Hi"}]}]},
        ),
        (
            "AZURE_OPENAI_ENDPOINT",
            "/openai/deployments/{}/chat/completions?api-version=1",
            {"model": "old", "messages": [{"role": "user", "content": "Hi"}]},
        ),
    ],
)
def test_another_model_replaces_one_that_is_named_in_the_path(
    project, cli, monkeypatch, variable, path, body
):
    paths = []

    def script(request):
        return lambda handler: paths.append(handler.path) or any_api(lambda *_: says("Hi"))(request)(handler)

    source = f"""
def run(q):
    url = os.environ[{variable!r}] + {path.format("old")!r}
    return len(urllib.request.urlopen(url, {json.dumps(body).encode()!r}).read())
"""
    server = project(source, script, base_url=None)
    monkeypatch.setenv(variable, server.url.removesuffix("/v1"))
    assert [cli("eval", *more, "--json").json["errored"] for more in ((), ("--model", "new"))] == [0, 0]
    assert paths == [path.format("old"), path.format("new")]
    assert server.requests == [body, body | {"model": "new"} if "model" in body else body]


async def test_azure_is_not_offered_to_an_agent_that_has_no_address_for_it(project):
    project("def run(q): return chat(q) and str([name for name in os.environ if 'AZURE' in name])")
    assert (await play())["c0"].output == "[]"


def test_another_model_replaces_only_the_agents_own(project, anthropic, cli):
    source = TWO_PROVIDERS + "    \nfirst = run\ndef run(q): return chat(q, model='guard') and first(q)"
    server = project(source, model="m")
    assert cli("eval", "--model", "new", "--json").json["passed"] == 1
    assert [request["model"] for request in server.requests + anthropic.requests] == [
        "guard",
        "new",
        "claude",
    ]


def test_it_asks_which_model_to_replace_if_there_are_two(project, cli):
    server = project(PLAIN)
    assert (cli("eval", "--model", "new").status, server.requests[0]["model"]) == (0, "new")
    project("def run(q): return chat(q, model='guard') and chat(q)['content']")
    refused = cli("eval", "--model", "new")
    assert (refused.status, "both guard and m" in refused.err) == (2, True)
    project(PLAIN, model="stale")
    assert cli("eval", "--model", "new", "--json").json["errored"] == 1


def direct(url, path="/chat/completions", body=None):
    """An agent with one client that keeps to the relay, and one that has an address of its own."""
    return f"""
def run(q):
    try: urllib.request.urlopen({url + path!r}, {json.dumps(body or {}).encode()!r}, timeout=60)
    except OSError: pass
    return chat(q)["content"]
"""


@pytest.mark.parametrize("path", ["/chat/completions", "/embeddings"])
def test_a_client_that_passes_the_relay_by_stops_a_capped_run(project, serve, cli, way, path):
    other = serve(lambda request: reply("x"))
    project(direct(other.url, path), cases=echo_cases(5), way=way)
    refused = cli("eval", "--max-cost", "50")
    assert (refused.status, other.requests) == (2, [])
    assert "cost cap" in refused.err and other.url + path in refused.err


@pytest.mark.parametrize(
    "body", [{"messages": [], "model": "m"}, {"model": "m", "prompt": ""}, {"inputs": "Hi"}]
)
def test_so_does_a_call_in_an_api_that_the_relay_does_not_read(project, serve, cli, body):
    other = serve(lambda request: {})
    project(direct(other.url, "/generate", body))
    assert (cli("eval", "--max-cost", "50").status, other.requests) == (2, [])
    project(direct(other.url, "/generate", body), tool_hosts=["127.0.0.1"])
    assert (cli("eval", "--max-cost", "50").status, other.requests) == (0, [body])


def test_it_stops_a_replay_too(project, serve, cli):
    other = serve(lambda request: reply("x"))
    project(direct(other.url))
    assert (cli("eval", "--cache", "cache").status, len(other.requests)) == (0, 1)
    assert (cli("eval", "--cache", "cache", "--replay").status, len(other.requests)) == (2, 1)


@pytest.mark.skipif(not shutil.which("node"), reason="node is not on PATH")
@pytest.mark.parametrize(
    ("path", "status", "requests"), [("/chat/completions", 2, 0), ("/generate", 2, 0), ("/stock", 0, 1)]
)
def test_so_does_nodes_fetch_which_ignores_the_proxy_variables(
    project, serve, write, cli, path, status, requests
):
    other = serve(lambda request: reply("x"))
    source = f"""
const post = (url, body) => fetch(url, {{method: "POST", body: JSON.stringify(body)}});
await post({other.url + path!r}, {{{"inputs" if path == "/generate" else "item"}: "é"}}).catch(() => null);
await post(process.env.OPENAI_BASE_URL + "/chat/completions", {{model: "m", messages: [{{role: "user", content: "Hi"}}]}});
"""  # noqa: E501
    project(PLAIN, command=["node", str(write("agent.mjs", source))])
    assert (cli("eval", "--max-cost", "50").status, len(other.requests)) == (status, requests)


def test_an_unknown_host_stops_cases_from_traffic_as_it_may_serve_a_model(project, serve, cli):
    other = serve(echo)
    project(direct(other.url.replace("http:", "https:")), cases=[{"input": "Hi", "from_traffic": True}])
    refused = cli("eval")
    assert (refused.status, "could not hold tool calls back" in refused.err) == (2, True)


def test_a_tools_own_requests_still_pass(project, serve, cli, way):
    shop = serve(lambda request: {"stock": 3})
    project(direct(shop.url, "/stock?item=1"), cases=echo_cases(2), way=way)
    assert (cli("eval", "--max-cost", "50", "--json").json["passed"], len(shop.requests)) == (2, 2)


def test_https_is_refused_under_a_cap_unless_the_host_is_listed(project, cli):
    received = []
    with socket.create_server(("127.0.0.1", 0)) as server:

        def take_one():
            with server.accept()[0] as client:
                received.append(client.recv(1))

        source = direct(f"https://127.0.0.1:{server.getsockname()[1]}")
        listener = threading.Thread(target=take_one, daemon=True)
        listener.start()
        project(source)
        refused = cli("eval", "--max-cost", "50")
        assert (refused.status, "tool_hosts: [127.0.0.1]" in refused.err, received) == (2, True, [])
        project(source, tool_hosts=["127.0.0.*"])
        assert cli("eval", "--max-cost", "50").status == 0
        listener.join(60)
    assert received == [b"\x16"]  # the start of a TLS handshake


EMBEDS = "def run(q): return post('/embeddings', {'model': 'e', 'input': q}) and chat(q)['content']"


def embeddings_too(request):
    return (
        {"data": [], "usage": {"prompt_tokens": 20, "total_tokens": 20}}
        if "input" in request
        else echo(request)
    )


def test_embeddings_count_in_the_cost_and_against_the_cap(project, cli, store):
    prices = {"prices": PRICES["prices"] | {"e": {"input": 1e5, "output": 0}}}  # 2 a request
    project(EMBEDS, embeddings_too, echo_cases(10), settings=prices)
    assert cli("eval", "--max-cost", "6").status == 3
    assert [episode.cost for episode in store.run_episodes(store.run().id)] == [3, 3]


def test_embeddings_with_no_price_stop_a_capped_run(project, cli):
    server = project(EMBEDS, embeddings_too, echo_cases(10))
    stopped = cli("eval", "--max-cost", "50")
    assert (stopped.status, len(server.requests), "cost is unknown" in stopped.out + stopped.err) == (
        3,
        2,
        True,
    )


def stream_of(events):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
    return 200, body.encode(), {"Content-Type": "text/event-stream"}


def chunks(*pieces):
    said = [{"created": 12345678, "choices": [{"delta": {"content": piece}}]} for piece in pieces]
    return [*said, {"choices": [{"delta": {}, "finish_reason": "stop"}]}]


STREAMS = """
def run(q):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": q}], "stream": True}).encode()
    lines = urllib.request.urlopen(BASE + "/chat/completions", body).read().splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)
"""


def test_a_streams_tokens_are_known_though_the_agent_does_not_ask(project, cli, store):
    usage = {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}
    project(STREAMS, lambda request: stream_of(chunks("a", "b") + [usage] * ("stream_options" in request)))
    for replay in ((), ("--replay",)):
        cli("eval", "--cache", "cache", *replay)
        (episode,) = store.run_episodes(store.run().id)
        assert (episode.output, episode.input_tokens, episode.cost) == ("ab", 10, 1)


async def test_a_server_that_refuses_to_be_asked_still_answers(project):
    refusal = (400, {"error": {"message": "Unknown parameter: stream_options"}})
    project(STREAMS, lambda request: refusal if "stream_options" in request else stream_of(chunks("a")))
    episode = (await play())["c0"]
    assert (episode.output, episode.input_tokens) == ("a", None)


def test_a_secret_that_a_stream_cuts_in_two_stays_out_of_the_cache(project, cli):
    def streamed(request):
        return stream_of(chunks("account 123", "45678") if "say 0" in str(request) else chunks("fine"))

    project(STREAMS, streamed, echo_cases(2), settings={"store": {"redact": [r"\d{8}"]}})
    cli("eval", "--cache", "cache")
    assert ["fine" in path.read_text() for path in Path("cache").iterdir()] == [True]


def test_what_a_crashed_episode_is_known_to_have_cost_counts_against_the_cap(project, cli):
    source = "def run(q): return chat(q) and post('/embeddings', {'model': 'unpriced', 'input': q}) and 1 / 0"
    server = project(source, embeddings_too, echo_cases(10))
    assert (cli("eval", "--max-cost", "2").status, len(server.requests)) == (3, 4)
