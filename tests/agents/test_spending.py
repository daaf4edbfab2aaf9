"""Where an intercepted agent's keys and money go. Every server here is the test's own, on loopback."""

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


def direct(url, path="/chat/completions"):
    """An agent with one client that keeps to the relay, and one that has an address of its own."""
    return f"""
def run(q):
    try: urllib.request.urlopen({url + path!r}, b"{{}}", timeout=60)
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


def test_it_stops_a_replay_too(project, serve, cli):
    other = serve(lambda request: reply("x"))
    project(direct(other.url))
    assert (cli("eval", "--cache", "cache").status, len(other.requests)) == (0, 1)
    assert (cli("eval", "--cache", "cache", "--replay").status, len(other.requests)) == (2, 1)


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


def test_a_secret_that_a_stream_cuts_in_two_stays_out_of_the_cache(project, cli):
    def streamed(request):
        def send(handler):
            pieces = ["account 123", "45678"] if "say 0" in str(request) else ["fine"]
            events = [
                f'{{"created": 12345678, "choices": [{{"delta": {{"content": "{p}"}}}}]}}' for p in pieces
            ]
            events += ['{"choices": [{"delta": {}, "finish_reason": "stop"}]}', "[DONE]"]
            body = "".join(f"data: {event}\n\n" for event in events).encode()
            handler.send_response(200)
            handler.send_header("Content-Type", "text/event-stream")
            handler.send_header("Content-Length", str(len(body)))
            handler.end_headers()
            handler.wfile.write(body)

        return send

    source = """
def run(q):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": q}]}).encode()
    return len(urllib.request.urlopen(BASE + "/chat/completions", body).read())
"""
    project(source, streamed, echo_cases(2), settings={"store": {"redact": [r"\d{8}"]}})
    cli("eval", "--cache", "cache")
    assert ["fine" in path.read_text() for path in Path("cache").iterdir()] == [True]
