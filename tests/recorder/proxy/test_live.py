import asyncio
import gzip
import io
import json
import os
import random
import re
import signal
import socket
import subprocess

import aiohttp
import pyarrow as pa
import pytest
from aiohttp import web
from yarl import URL

from ratchet.keys import BLANK
from ratchet.llm.wire.writing import write_reply
from ratchet.recorder.proxy import exchange, live, relay
from ratchet.records import Step, ToolCall
from tests.support.docs import run_page
from tests.support.server import reply

KEY = "made-up-key-0123456789"
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CHAT = "/v1/chat/completions"
FIRST = b'data: {"choices": [{"delta": {"content": "Hel"}}]}\n\n'
LAST = b'data: {"choices": [{"delta": {"content": "lo"}, "finish_reason": "stop"}]}\n\ndata: [DONE]\n\n'


async def hello(request):
    return web.json_response(reply("Hello"))


async def opened_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    await response.write(FIRST)
    return response


async def test_bytes_and_headers_pass_both_ways_unchanged(proxied):
    sent, answered = b'{ "model":"m", "x": 1.50,\n"messages": []}', json.dumps(reply("é"), indent=3).encode()

    async def handler(request):
        return web.Response(body=answered, headers={"x-request-id": "7", "Content-Type": "application/json"})

    proxy = await proxied(handler)
    headers = {"x-api-key": KEY, "anthropic-version": "2023-06-01", "anthropic-beta": "a,b"}
    response = await proxy.client.post("/v1/messages?beta=true", data=sent, headers=headers)
    assert (await response.read(), response.headers["x-request-id"]) == (answered, "7")
    ((request, body),) = proxy.seen
    assert (request.path_qs, body) == ("/v1/messages?beta=true", sent)
    assert headers.items() <= dict(request.headers).items()


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("", CHAT, CHAT),
        ("/v1/", CHAT, CHAT),
        ("/v1", "/chat/completions", CHAT),
        ("/v1beta/openai", CHAT, "/v1beta/openai/chat/completions"),
        ("/openai/v1?api-version=1", CHAT + "?a=%2F", "/openai/v1/chat/completions?api-version=1&a=%2F"),
        ("", "/v1/messages", "/v1/messages"),
        ("", "/messages", "/v1/messages"),
        ("/v1beta", "/v1beta/models/m:generateContent", "/v1beta/models/m:generateContent"),
        ("/gemini", "/v1/models/m:generateContent", "/gemini/v1/models/m:generateContent"),
        ("/openai", f"/openai/deployments/d{CHAT[3:]}", f"/openai/deployments/d{CHAT[3:]}"),
        ("/anthropic", "/v1/messages/count_tokens", "/anthropic/v1/messages/count_tokens"),
    ],
)
async def test_a_path_goes_where_the_sdk_would_have_sent_it(proxied, base, path, expected):
    proxy = await proxied(hello, base)
    await proxy.client.post(URL(path, encoded=True), json=HELLO)
    assert proxy.seen[0][0].raw_path == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", [CHAT, "/v1/responses", "/v1/messages"])
async def test_each_api_is_recorded(proxied, write, path, stream):
    write("ratchet.yaml", "prices: {m: {input: 1000000, output: 2000000}}")
    step = Step("assistant", "Looking.", (ToolCall("find", {"id": 7}),), input_tokens=10, output_tokens=5)

    async def handler(request):
        kind, body = write_reply(path, step, stream=stream)
        return web.Response(body=body.replace(b'"model":null', b'"model":"m-2026"'), content_type=kind)

    proxy = await proxied(handler)
    body = {"model": "m", "input": "Hi"} if path == "/v1/responses" else HELLO
    await proxy.client.post(path, json=body | {"tools": [{"name": "find"}]})
    (episode,) = await proxy.episodes()
    assert [(call.name, call.arguments) for call, _, _ in episode.calls()] == [("find", {"id": 7})]
    assert (episode.input, episode.input_tokens, episode.cost, episode.model) == ("Hi", 10, 20, "m-2026")
    assert (episode.tools[0].name, episode.steps[-1].first_token_ms is not None) == ("find", stream)


async def test_a_piece_reaches_the_client_before_the_upstream_sends_the_next(proxied):
    received = asyncio.Event()

    async def handler(request):
        response = await opened_stream(request)
        await received.wait()
        await response.write(LAST)
        return response

    proxy = await proxied(handler)
    response = await proxy.client.post(CHAT, json=HELLO)
    assert await response.content.readexactly(len(FIRST)) == FIRST
    received.set()
    assert await response.read() == LAST
    assert (await proxy.episodes())[0].output == "Hello"


async def test_a_stream_that_breaks_off_does_so_for_the_client_too(proxied):
    async def handler(request):
        response = await opened_stream(request)
        request.transport.close()
        return response

    proxy = await proxied(handler)
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await proxy.client.post(CHAT, json=HELLO)).read()
    assert (await proxy.episodes())[0].outcome == "errored"


async def test_a_client_that_hangs_up_stops_the_upstream(proxied):
    stopped = asyncio.Event()

    async def handler(request):
        await opened_stream(request)
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    proxy = await proxied(handler)
    response = await proxy.client.post(CHAT, json=HELLO)
    await response.content.readany()
    response.close()
    await stopped.wait()
    (episode,) = await proxy.episodes()
    assert (episode.output, episode.steps[-1].finish_reason, episode.input_tokens) == (
        "Hel",
        "cancelled",
        None,
    )


@pytest.mark.parametrize("status", [307, 401, 429, 503])
async def test_an_error_arrives_as_sent_and_its_key_is_not_stored(proxied, folder, status):
    async def handler(request):
        return web.Response(status=status, text=f"No: {KEY}", headers={"Retry-After": "3", "Location": "/x"})

    proxy = await proxied(handler)
    headers = {"Authorization": f"Bearer {KEY}"}
    response = await proxy.client.post(CHAT, json=HELLO, headers=headers, allow_redirects=False)
    assert (response.status, await response.text()) == (status, f"No: {KEY}")
    assert (response.headers["Retry-After"], len(proxy.seen)) == ("3", 1)
    await proxy.recorder.write()
    assert not [file for file in folder.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    (episode,) = await proxy.episodes()
    assert (episode.outcome, f"answered {status}" in episode.error) == ("errored", True)


async def test_an_upstream_that_is_down_gives_502(proxied):
    proxy = await proxied(hello)
    await proxy.runner.cleanup()
    response = await proxy.client.post(CHAT, json=HELLO)
    assert (response.status, "Cannot reach" in (await response.json())["error"]["message"]) == (502, True)


@pytest.mark.parametrize(("encoding", "codec"), [("gzip", "gzip"), ("zstd", "zstd"), ("br", "brotli")])
async def test_compressed_bodies_are_relayed_as_they_are_and_still_read(proxied, encoding, codec):
    sent, answered = (pa.compress(json.dumps(x).encode(), codec, asbytes=True) for x in (HELLO, reply("Yo")))

    async def handler(request):
        return web.Response(body=answered, headers={"Content-Encoding": encoding})

    proxy = await proxied(handler)
    response = await proxy.client.post(CHAT, data=sent, headers={"Content-Encoding": encoding})
    assert (await response.read(), proxy.seen[0][1]) == (answered, sent)
    assert [step.content for step in (await proxy.episodes())[0].steps] == ["Hi", "Yo"]


async def test_other_requests_pass_through_at_any_size_and_are_not_recorded(proxied, store, monkeypatch):
    monkeypatch.setattr(relay, "MAX_BODY", 1000)
    proxy = await proxied(hello)
    assert (await proxy.client.get("/v1/models")).status == 200
    assert (await proxy.client.post("/v1/files", data=b"x" * 500_000, expect100=True)).status == 200
    await proxy.recorder.write()
    assert ([len(body) for _, body in proxy.seen], store.exists()) == ([0, 500_000], False)


@pytest.mark.parametrize("chunked", [None, True])
@pytest.mark.parametrize("size", [1001, 3_000_000])
async def test_a_model_request_too_large_to_read_is_relayed_and_counted(proxied, monkeypatch, size, chunked):
    monkeypatch.setattr(relay, "MAX_BODY", 1000)
    proxy, body = await proxied(hello), random.Random(0).randbytes(size)
    assert (await proxy.client.post(CHAT, data=io.BytesIO(body), chunked=chunked)).status == 200
    assert (proxy.seen[0][1] == body, proxy.recorder.unrecorded) == (True, {CHAT: 1})


@pytest.mark.parametrize(
    ("body", "encoding"),
    [
        (b"{not json", ""),
        (b"[1]", ""),
        (b"[" * 5000, ""),
        (b"xx", "gzip"),
        (gzip.compress(b" " * 9000), "gzip"),
    ],
    ids=["broken", "a list", "deep", "not gzip", "too large"],
)
async def test_a_request_that_cannot_be_read_is_still_relayed(proxied, monkeypatch, body, encoding):
    monkeypatch.setattr(exchange, "MAX_BODY", 8000)
    proxy = await proxied(hello)
    assert (await proxy.client.post(CHAT, data=body, headers={"Content-Encoding": encoding})).status == 200
    await proxy.client.post(CHAT, json=HELLO)
    assert (len(await proxy.episodes()), proxy.recorder.unrecorded) == (1, {CHAT: 1})


async def test_a_large_conversation_is_stored_whole_and_redacted(proxied, folder, monkeypatch):
    monkeypatch.setattr(live, "_LARGE", 100)
    proxy = await proxied(hello)
    for said in ("half an emoji \ud83d", "password=hunter2hunter2"):
        await proxy.client.post(CHAT, json={"model": "m", "messages": [{"role": "user", "content": said}]})
    await proxy.recorder.write()
    await proxy.recorder.flush()
    assert not list(folder.glob(".ratchet/spool/*.json"))
    stored = [episode.input for episode in await proxy.episodes()]
    assert (stored, proxy.recorder.lost) == (["half an emoji \ufffd", f"password={BLANK}"], 0)


async def test_a_store_that_cannot_be_written_never_breaks_the_relay(proxied, folder, caplog):
    (folder / ".ratchet").write_text("a file, where the store's folder should be")
    proxy = await proxied(hello)
    await proxy.client.post(CHAT, json=HELLO)
    await proxy.recorder.write()
    await proxy.recorder.flush()
    assert (proxy.recorder.lost, "Still relaying" in caplog.text) == (1, True)
    (folder / ".ratchet").unlink()
    assert (await proxy.client.post(CHAT, json=HELLO)).status == 200
    assert len(await proxy.episodes()) == 1


async def test_copies_are_dropped_when_recording_falls_behind(proxied, monkeypatch):
    monkeypatch.setattr(live, "MAX_WAITING", 3000)
    proxy = await proxied(hello)
    assert [(await proxy.client.post(CHAT, json=HELLO)).status for _ in range(5)] == [200] * 5
    assert (len(await proxy.episodes()), proxy.recorder.unrecorded) == (2, {CHAT: 3})


async def test_what_the_proxy_does_not_relay(proxied):
    proxy = await proxied(hello)
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
        await proxy.client.ws_connect("/v1/responses")
    page = await proxy.client.post(CHAT, json=HELLO, headers={"Origin": "https://example.test"})
    above = await proxy.client.get(URL("/v1/%2e%2e/admin", encoded=True))
    async with aiohttp.ClientSession() as client:  # as if it were a web proxy
        forward = await client.get(f"{proxy.address}/v1/models", proxy=proxy.address)
    assert (refused.value.status, page.status, above.status, forward.status) == (426, 403, 400, 400)
    assert not proxy.seen


async def test_a_token_must_lead_the_path(proxied):
    proxy = await proxied(hello, token="secret1")
    statuses = [(await proxy.client.post(start + CHAT, json=HELLO)).status for start in ("", "/secret1")]
    assert (statuses, proxy.seen[0][0].path) == ([401, 200], CHAT)


def test_bad_options_are_refused(cli, serve, monkeypatch):
    monkeypatch.delenv("RATCHET_TOKEN", raising=False)
    url = serve(reply).url
    assert "--upstream is not a URL" in cli("proxy", "--upstream", "localhost/v1").err
    assert "hunter2" not in cli("proxy", "--upstream", url.replace("//", "//me:hunter2@")).err
    assert "RATCHET_TOKEN" in cli("proxy", "--upstream", url, "--host", "0.0.0.0").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in cli("proxy", "--upstream", url, "--port", taken.getsockname()[1]).err


@pytest.mark.slow
def test_the_docs_conversation_is_in_the_store_while_the_proxy_runs(folder, serve, store):
    upstream = serve(lambda request: reply("Oslo." if len(request["messages"]) == 1 else "Stockholm."))
    command = ["ratchet", "proxy", "--upstream", upstream.url, "--port", "0", "--name", "production"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as proxy:
        try:
            url = re.search(r"http\S+", proxy.stderr.readline())[0]
            run_page("proxy.md", folder, {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": KEY})
            while not store.exists() or store.query("SELECT output FROM episodes") != [
                {"output": "Stockholm."}
            ]:
                assert proxy.poll() is None
        finally:
            os.kill(proxy.pid, signal.SIGTERM)
        assert "Recorded 2 model calls." in proxy.stderr.read()
    assert (proxy.returncode, store.run().name) == (0, "production")
