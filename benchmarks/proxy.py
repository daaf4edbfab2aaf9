"""What `ratchet proxy` adds to a request, beside LiteLLM's proxy. For Linux.

    python benchmarks/proxy.py [--requests 2000] [--peer-requests 200] [--memory 100000] [--large 30]

The upstream answers at once; a streamed reply has 30 chunks. Clients hold conversations of five turns under
a 2 kB prompt. CPU is the proxy's user and system time. Ratchet's includes recording, up to the point where
every episode is in DuckDB. LiteLLM has no database and records nothing.
"""

import argparse
import asyncio
import base64
import itertools
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from urllib.request import Request, urlopen

import aiohttp
from aiohttp import web
from harness import PEERS, RATCHET, peer

PEERS["litellm"] = ["litellm[proxy]==1.108.22"]
KEY = "sk-" + os.urandom(24).hex()
PROMPT = "You work at the orders desk of a small shop. Answer briefly. " * 33
WORDS = [f"word{n} " for n in range(30)]
PAUSE = 0.2  # after the first chunk, when the last message is "pause"
TURNS = 5
OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")

conversation_numbers = itertools.count()


def upstream():
    head = {"id": "c", "created": 1, "model": "bench"}
    usage = {"prompt_tokens": 500, "completion_tokens": 30, "total_tokens": 530}

    def chunk(delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return (
            f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': choices} | more)}\n\n"
        )

    chunks = [chunk({"content": word}) for word in WORDS] + [
        chunk({}, "stop", usage=usage),
        "data: [DONE]\n\n",
    ]
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": "".join(WORDS)},
        "finish_reason": "stop",
    }

    async def complete(request):
        body = await request.json()
        if not body.get("stream"):
            return web.json_response(
                head | {"object": "chat.completion", "choices": [choice], "usage": usage}
            )
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number, text in enumerate(chunks):
            await response.write(text.encode())
            await asyncio.sleep(PAUSE if not number and body["messages"][-1]["content"] == "pause" else 0)
        return response

    app = web.Application(client_max_size=0)
    app.router.add_post("/v1/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


class Server:
    def __init__(self, process, url, folder):
        self.process, self.url, self.folder = process, f"{url}/v1", folder

    def cpu(self):
        """Seconds, once what was recorded has left the spool."""
        time.sleep(1)
        while list(self.folder.glob(".ratchet/spool/*.json")):
            time.sleep(0.2)
        time.sleep(0.5)
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, measure="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{measure}:\s*(\d+)", status)[1]) / 1024


@contextmanager
def started(command, environment=()):
    """A server that prints its address."""
    with tempfile.TemporaryDirectory() as name, (Path(name) / "log").open("w") as log:
        variables, folder = os.environ | dict(environment), Path(name)
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        try:
            while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d+", (folder / "log").read_text())):
                if process.poll() is not None:
                    sys.exit((folder / "log").read_text())
                time.sleep(0.2)
            yield Server(process, found[0], folder)
        finally:
            process.terminate()
            process.wait()


def litellm(url, folder):
    model = {
        "model_name": "bench",
        "litellm_params": {"model": "openai/bench", "api_base": url, "api_key": "k"},
    }
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": [model], "general_settings": {"master_key": KEY}}))
    variables = {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE} | {"LITELLM_TELEMETRY_DISABLED": "true"}
    command = [peer("litellm", "litellm"), "--config", config, "--host", "127.0.0.1", "--port", "0"]
    return started(command, variables | {"LITELLM_MODE": "PRODUCTION"})


async def load(url, requests, connections, stream, said=None):
    """The milliseconds of each request: to its first byte, and to its last."""
    times, left = [], iter(range(requests // TURNS))

    async def client(session):
        for _ in left:
            messages, number = [{"role": "system", "content": PROMPT}], next(conversation_numbers)
            for turn in range(TURNS):
                messages.append({"role": "user", "content": said or f"Question {turn} on order {number}?"})
                body, began = {"model": "bench", "messages": messages, "stream": stream}, time.perf_counter()
                async with session.post(f"{url}/chat/completions", json=body) as response:
                    data = await response.content.readany()
                    first = time.perf_counter()
                    data += await response.read()
                assert response.status == 200 and WORDS[-1].encode() in data, data
                times.append(((first - began) * 1000, (time.perf_counter() - began) * 1000))
                messages.append({"role": "assistant", "content": "".join(WORDS)})

    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as session:
        await asyncio.gather(*(client(session) for _ in range(connections)))
    return times


def compare(direct, proxies):
    print("| Reply | Connections | Proxy | Added ms, median | CPU a request, ms |\n|---|---|---|---|---|")
    for stream, connections in itertools.product([False, True], [1, 64]):
        base = median(last for _, last in asyncio.run(load(direct.url, 640, connections, stream)))
        for name, (server, requests) in proxies.items():
            before = server.cpu()
            times = asyncio.run(load(server.url, max(requests, connections * TURNS), connections, stream))
            cpu = (server.cpu() - before) * 1000 / len(times)
            added = median(last for _, last in times) - base
            print(
                f"| {'Streamed' if stream else 'Whole'} | {connections} | {name} | {added:.1f} | {cpu:.2f} |"
            )
    for name, server in {
        "No proxy": direct,
        **{name: server for name, (server, _) in proxies.items()},
    }.items():
        times = asyncio.run(load(server.url, 20, 1, True, "pause"))
        first = median(first for first, _ in times)
        print(f"{name}: the first byte after {first:.1f} ms, when the second chunk is {PAUSE} s later")


def memory(server, requests):
    sizes = []
    for _ in range(10):
        samples = []
        for batch in range(10):
            asyncio.run(load(server.url, requests // 100, 64, stream=batch == 0))
            samples.append(server.megabytes())
        sizes.append(f"{max(samples):.0f}")
    print(f"Peak MB in each tenth of {requests:,} requests: {', '.join(sizes)}")


def large(server, megabytes, kind):
    """How far one request raises the proxy's peak memory, until it is stored."""
    line = "The order left our warehouse on Monday, and isn’t late.\n".encode()
    text = (line * ((megabytes << 20) // len(line))).decode()
    image = {"url": "data:image/png;base64," + base64.b64encode(os.urandom(megabytes * 3 << 18)).decode()}
    content = {
        "text": text,
        "ASCII text": text.replace("’", "'' "),
        "image": [{"type": "image_url", "image_url": image}],
    }
    messages = [{"role": "user", "content": content[kind]}]
    body = json.dumps({"model": "bench", "messages": messages}, ensure_ascii=False).encode()
    asyncio.run(load(server.url, TURNS, 1, stream=False))
    server.cpu()
    before = server.megabytes()
    urlopen(Request(f"{server.url}/chat/completions", body, {"Authorization": f"Bearer {KEY}"})).read()
    server.cpu()
    print(f"{megabytes} MB of {kind}: {(server.megabytes('VmHWM') - before) / megabytes:.1f} times its size")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--peer-requests", type=int, default=200, help="0 leaves LiteLLM out")
    parser.add_argument("--memory", type=int, default=100_000, help="requests; 0 leaves it out")
    parser.add_argument("--large", type=int, default=30, help="MB of one request; 0 leaves it out")
    options = parser.parse_args()
    with ExitStack() as stack:
        direct = stack.enter_context(started([sys.executable, Path(__file__).resolve(), "upstream"]))
        command = [RATCHET, "proxy", "--upstream", direct.url, "--port", "0"]
        proxies = {"Ratchet": (stack.enter_context(started(command)), options.requests)}
        if options.peer_requests:
            proxies["LiteLLM"] = (
                stack.enter_context(litellm(direct.url, direct.folder)),
                options.peer_requests,
            )
        for (server, _), stream in itertools.product(proxies.values(), [False, True]):
            asyncio.run(load(server.url, 20, 4, stream))  # to warm up
        if options.requests:
            compare(direct, proxies)
        for kind in ("ASCII text", "text", "image") if options.large else ():
            with started(command) as ratchet:
                large(ratchet, options.large, kind)
        if options.memory:
            ratchet = stack.enter_context(started(command))
            memory(ratchet, options.memory)
            ratchet.cpu()
            query = "SELECT count(*) AS episodes, sum(output_tokens) // 30 AS calls FROM episodes"
            subprocess.run([RATCHET, "sql", query], cwd=ratchet.folder, check=True)


if __name__ == "__main__":
    upstream() if sys.argv[1:] == ["upstream"] else main()
