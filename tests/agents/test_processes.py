import os
import select
import signal
import subprocess
import sys

import pytest

from tests.evalsets.projects import echo_cases, make_project

pytestmark = pytest.mark.slow

# The agent and its child, which has a session of its own, hold the pipe open for as long as either lives.
AGENT = """
import subprocess, sys, time
def run(q):
    with open("alive", "w") as pipe:
        subprocess.Popen(["sleep", "600"], stdout=pipe, start_new_session=True)
        print("started", file=pipe, flush=True)
        time.sleep(600)
if __name__ == "__main__": run("")
"""


@pytest.mark.parametrize(
    ("agent", "ending"),
    [
        ({"command": [sys.executable, "-S", "agent.py"]}, signal.SIGHUP),
        ({"entry": "agent:run", "python": sys.executable}, signal.SIGKILL),
    ],
    ids=["command", "entry"],
)
def test_no_agent_outlives_ratchet(write, agent, ending):
    write("agent.py", AGENT)
    make_project(write, echo_cases(1), **agent)
    os.mkfifo("alive")
    with subprocess.Popen(["ratchet", "eval"]) as ratchet, open("alive") as alive:  # noqa: PTH123
        assert alive.readline() == "started\n"
        ratchet.send_signal(ending)
        assert select.select([alive], [], [], 60)[0] and alive.read() == ""
