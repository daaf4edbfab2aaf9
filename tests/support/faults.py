"""Runs episodes against a loopback server that fails some calls, and checks what must still hold."""

import asyncio
import json
import random
import socket
import struct
import time
from collections import Counter
from pathlib import Path

from ratchet import TemporaryError, tool
from ratchet.config import Config, Project
from ratchet.runtime.agent import Runtime
from tests.support.server import ScriptedServer, reply

FAULTS = ("429", "500", "reset", "stall", "malformed", "short_body", "cut_call", "repeat_call")
LIMITS = {"max_steps": 10, "max_tokens": 1000, "max_seconds": 30, "tool_seconds": 0.25}


def _next_reply(order, messages):
    """Look the order up, charge it, and answer. A call that failed is made again, as models do."""
    worked = {m["content"].split()[0] for m in messages if m["role"] == "tool"}
    if "found" not in worked:
        return reply(None, ("look_up", {"order": order}))
    if "charged" not in worked and "not run again" not in messages[-1]["content"]:
        return reply(None, ("charge", {"order": order}))
    return reply("done")


def _reset(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.close_connection = True
    socket.close(handler.connection.detach())


def _short_body(handler):
    handler.wfile.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": [')
    handler.close_connection = True


def inject(episodes, rate=0.2, seed=0, concurrency=32, request_seconds=1.0):
    """Returns counts, and a list of what went wrong. Tools fail too: a charge may time out once made."""
    injected, asked, charges, lookups = Counter(), Counter(), Counter(), Counter()
    order_faults = Counter()

    def script(request):
        order = int(request["messages"][0]["content"])
        asked[order] += 1
        dice, good = random.Random(f"{seed} {order} {asked[order]}"), _next_reply(order, request["messages"])
        if dice.random() >= rate:
            return good
        fault = dice.choice(FAULTS)
        injected[fault] += 1
        if fault in ("cut_call", "repeat_call"):
            arguments = json.dumps({"order": order})
            return reply(None, *[("charge", arguments[:-1] if fault == "cut_call" else arguments)] * 2)
        order_faults[order] += 1
        if fault == "stall":
            time.sleep(2 * request_seconds)
        return {
            "429": (429, {}, {"Retry-After": "0.05"}),
            "500": (500, {}),
            "reset": _reset,
            "malformed": (200, b"<html>Bad gateway"),
            "short_body": _short_body,
        }.get(fault, good)

    @tool(mutates=False)
    async def look_up(order: int):
        lookups[order] += 1
        if random.Random(f"{seed} look {order} {lookups[order]}").random() < rate:
            raise TemporaryError
        return "found"

    @tool(mutates=True)
    def charge(order: int):
        charges[order] += 1
        if random.Random(f"{seed} charge {order}").random() < rate / 2:
            time.sleep(2 * LIMITS["tool_seconds"])
        return "charged"

    async def run_all(project):
        slots = asyncio.Semaphore(concurrency)
        async with Runtime(project, project.spec(), [look_up, charge]) as agent:

            async def one(order):
                async with slots:
                    return await agent.run(str(order))

            return await asyncio.gather(*map(one, range(episodes)))

    server = ScriptedServer(script)
    agent = {"model": "m", "base_url": server.url, "limits": LIMITS, "request_seconds": request_seconds}
    try:
        played = asyncio.run(run_all(Project(Path(), Config(agent=agent))))
    finally:
        server.close()
    problems = [
        f"episode {order}: {problem}"
        for order, episode in enumerate(played)
        for problem in _problems(episode, asked[order], order_faults[order], charges[order])
    ]
    counts = {
        "stops": dict(Counter(episode.stop for episode in played)),
        "requests": asked.total(),
        "faults": dict(injected),
        "charges": charges.total(),
        "repeats_stopped": sum(bool(step.data.get("repeated")) for e in played for step in e.steps),
        "longest_seconds": round(max(episode.latency_ms for episode in played) / 1000, 1),
    }
    return counts, problems


def _problems(episode, requests, faults, charges):
    replies = sum(step.is_model_call for step in episode.steps)
    failures = sum(step.error == "provider" for step in episode.steps)
    checks = {
        f"it stopped with {episode.stop}": episode.stop not in (None, "harness_error", "crashed"),
        "it went over a limit": replies <= LIMITS["max_steps"]
        and (episode.input_tokens or 0) + (episode.output_tokens or 0) <= LIMITS["max_tokens"]
        and episode.latency_ms <= 1000 * (LIMITS["max_seconds"] + 1),
        "a request is not in the trace": replies + failures >= requests and failures >= faults,
        "a call has no result": all(pair.result for pair in episode.calls()),
        f"it charged {charges} times": charges == 1 or (charges == 0 and episode.stop != "answered"),
    }
    return [problem for problem, holds in checks.items() if not holds]
