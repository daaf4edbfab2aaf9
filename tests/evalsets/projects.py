"""Small projects for the tests of running suites."""

import json

from tests.support.server import last_user, reply


def echo_cases(count, **extra):
    """An agent passes these by repeating its input."""
    return [{"id": f"c{i}", "input": f"say {i}", "expected": f"say {i}", **extra} for i in range(count)]


def echo(request):
    return reply(last_user(request))


def number(request):
    return int(last_user(request).split()[-1])


def make_project(write, cases, server=None, suite=None, settings=None, **agent):
    if server:
        agent = {"model": "m", "base_url": server.url, "request_retries": 0, **agent}
    config = {
        "agent": agent,
        "suites": {"main": {"cases": "cases.jsonl", **(suite or {})}},
        **(settings or {}),
    }
    write("ratchet.yaml", json.dumps(config))
    write("cases.jsonl", cases)
