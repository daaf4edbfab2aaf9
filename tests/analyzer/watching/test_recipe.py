"""The manual's scheduled recipe, as written, beside a real proxy. The models are scripted."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from ratchet.config import Project
from ratchet.recorder.store.store import Store
from tests.support import desk
from tests.support.clock import soon
from tests.support.docs import blocks

# Every process of the test takes its date from a file, so that days can pass.
CALENDAR = """
import pathlib, time
real, days = time.time, pathlib.Path(__file__).with_name("days")
time.time = lambda: real() + 86400 * len(list(days.iterdir()))
"""


def converse(url, number, shipped):
    """The order desk's own loop. It knows nothing of Ratchet."""
    system = desk.PROMPT.format(date="2026-03-01", name=desk.NAMES[number % 7])
    asked = f"Please cancel order {1000 + number}."
    messages = [{"role": "system", "content": system}, {"role": "user", "content": asked}]
    while True:
        body = {"model": "desk-large", "messages": messages, "tools": desk.TOOLS, "user": f"user-{number}"}
        request = urllib.request.Request(
            f"{url}/chat/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            messages.append(json.load(answer)["choices"][0]["message"])
        if not (calls := messages[-1].get("tool_calls")):
            return
        status = json.dumps({"status": "shipped" if shipped else "pending"})
        result = status if calls[0]["function"]["name"] == "get_order" else "ok"
        messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": result})


@pytest.mark.slow
def test_quiet_on_a_calm_day_and_one_message_with_a_proposal_for_a_new_fault(tmp_path, serve):
    provider, chat = serve(desk.script), serve(lambda _: {})
    project, days = tmp_path / "support", tmp_path / "days"
    project.mkdir(), days.mkdir()
    (tmp_path / "sitecustomize.py").write_text(CALENDAR)
    for language, options, body, _ in blocks("watch.md"):
        if title := re.search(r'title="([^"]+)"', options):
            (project / title[1]).write_text(body)
        elif language == "crontab":
            scheduled = body.split(maxsplit=5)[5]
    variables = {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "made-up", "WEBHOOK_URL": chat.url}
    variables |= {"OPENAI_BASE_URL": provider.url, "PYTHONPATH": str(tmp_path)}
    (project / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in variables.items()))
    store, log = Store(Project.load(project)), project / "watch.log"

    def cron():
        bare = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
        return subprocess.run(["sh", "-c", scheduled], cwd=tmp_path, env=bare).returncode

    def day(first, count, is_shipped):
        (days / str(first)).touch()
        for number in range(first, first + count):
            converse(url, number, is_shipped(number))
        last = "SELECT id FROM episodes WHERE stop = 'answered' AND contains(input, ?)"
        assert soon(lambda: store.exists() and store.query(last, [f"order {1000 + number}."]))

    def trickle(done):
        for number in range(500, 530):
            if not done.wait(0.2):
                converse(url, number, False)

    command = [sys.executable, "-m", "ratchet", "proxy", "--name", "production", "--port", "0"]
    with subprocess.Popen(
        [*command, "--upstream", provider.url], cwd=project, env=variables, stderr=subprocess.PIPE, text=True
    ) as proxy:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+/v1", proxy.stderr.readline())[0]
            day(0, 50, lambda _: False)
            day(100, 50, lambda _: False)
            with ThreadPoolExecutor() as pool:  # the proxy goes on recording during the look
                going_on = pool.submit(trickle, done := Event())
                status = cron()
                done.set()
                going_on.result()
            assert (status, chat.requests) == (0, []), log.read_text()
            (days / "night").touch()  # so that no calm conversation is in the next window
            day(200, 90, lambda number: number % 3 == 0)
            assert (cron(), cron()) == (1, 1), log.read_text()
        finally:
            proxy.terminate()
    (posted,) = chat.requests
    assert list(posted) == ["text"] and "30 of 90 conversations" in posted["text"], posted
    link = re.search(r"passed its backtest \(better\): (\S+)", posted["text"])
    assert link, log.read_text()
    assert f"+- {desk.FIX}" in (project / link[1]).read_text()
    (proposal,) = project.glob("proposals/*/proposal.json")
    assert json.loads(proposal.read_text())["history"] == []  # it was not applied
    assert "cancel order" not in posted["text"].lower()
