"""Each test starts a real Ray cluster on loopback, in a process of its own."""

import json
import os
import signal
import subprocess
import threading
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.evalsets.projects import echo_cases, make_project, number
from tests.support.clock import soon
from tests.support.server import last_user, reply

pytestmark = [pytest.mark.cluster, pytest.mark.skipif(not find_spec("ray"), reason="Ray is not installed")]

TOOLS = '''
    import os
    import ray
    from ratchet import tool

    @tool
    def where() -> str:
        """Name the worker."""
        return f"{os.getpid()} {ray.util.get_node_ip_address()}"

    @tool
    def die() -> str:
        """End the worker."""
        os._exit(1)
'''


def evaluate(*options, verb="eval", started=lambda process: None):
    command = ["ratchet", verb, "--json", *options]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
    ) as process:
        started(process)
        out, err = process.communicate(timeout=300)
    assert "Traceback" not in err
    return process.returncode, json.loads(out)


def test_each_episode_is_stored_once_although_a_worker_is_killed(write, serve, store):
    workers, addresses, children, drivers = defaultdict(list), set(), [], []
    once = threading.Lock()

    def script(request):
        last = request["messages"][-1]
        if last["role"] != "tool":
            return reply(None, ("where", {}))
        pid, address = last["content"].split()
        workers[number(request)].append(int(pid))
        addresses.add(address)
        if number(request) == 10 and once.acquire(blocking=False):
            assert soon(lambda: workers[0] and workers[1])
            listing = ["ps", "-ww", "-o", "args=", "--ppid", str(drivers[0].pid)]
            children.append(subprocess.run(listing, capture_output=True, text=True).stdout)
            os.kill(int(pid), signal.SIGKILL)
        return reply(last_user(request))

    write("tools.py", TOOLS)
    server = serve(script)
    make_project(write, echo_cases(40), server, tools=["tools.py"])
    status, result = evaluate("--executor", "ray:2", started=drivers.append)
    assert (status, result["passed"], result["episodes"]) == (0, 40, 40)
    killed, successor = workers[10]  # the other worker or the one made again, whichever had less to do
    assert (killed != successor, workers[0][0] != workers[1][0], addresses) == (True, True, {"127.0.0.1"})
    assert len(server.requests) > 80
    stored = store.query("SELECT count(*) AS rows, count(DISTINCT case_id) AS cases FROM data.episodes")
    assert (stored, store.query("FROM unfinished")) == ([{"rows": 40, "cases": 40}], [])
    assert "raylet" in children[0]
    assert "dashboard/dashboard.py" not in children[0]  # it would probe cloud metadata addresses
    assert soon(lambda: not any(Path(f"/proc/{p}/cwd").exists() for pids in workers.values() for p in pids))


def test_a_case_that_always_kills_its_worker_is_errored_and_the_rest_run(write, serve):
    """There is one worker, so the last case passes only if Ray's worker is made again."""
    write("tools.py", TOOLS)
    server = serve(lambda r: reply(None, ("die", {})) if number(r) == 1 else reply(last_user(r)))
    make_project(write, echo_cases(3), server, tools=["tools.py"])
    status, result = evaluate("--executor", "ray", "--concurrency", "1")
    assert (status, result["passed"], result["errored"]) == (3, 2, 1)


def test_a_bad_key_on_a_worker_gives_the_usual_message(write, serve):
    make_project(write, echo_cases(20), serve(lambda request: (401, {})))
    status, result = evaluate("--executor", "ray:1")
    assert status == 2
    assert "OPENAI_API_KEY" in result["error"]


def test_optimize_races_on_the_workers_and_tests_its_finalist_in_a_copy(write, tmp_path_factory):
    raced = tmp_path_factory.mktemp("outside") / "raced"
    source = f"""
        import sys

        def run(question, examples):
            ray = sys.modules.get("ray")
            if examples and ray and ray.is_initialized() and ray.get_runtime_context().get_actor_id():
                open({str(raced)!r}, "w").close()
            return question if examples else "no"
    """
    write("my_agent.py", source)
    make_project(write, echo_cases(60), entry="my_agent:run")
    status, result = evaluate("--executor", "ray:2", verb="optimize")
    assert (status, result["proposals"][0]["verdict"], raced.exists()) == (0, "better", True)
