import asyncio
import shutil
import subprocess
import sys

import pytest

from ratchet.errors import RatchetError
from tests.evalsets.projects import echo_cases, make_project
from tests.evalsets.running.test_runner import play

pytestmark = pytest.mark.slow


@pytest.fixture
def agent(write):
    async def run(source, cases=None, python=sys.executable, concurrency=1, **settings):
        write("app/main.py", source)
        make_project(write, cases or echo_cases(1), entry="app.main:run", python=python, **settings)
        return await play(concurrency=concurrency)

    return run


async def test_one_process_serves_many_episodes_whatever_they_print_or_read(agent):
    source = """
        import asyncio, os, sys
        print("loading")
        async def run(question):
            print("{}", sys.stdin.read())
            return await asyncio.to_thread(os.getpid)
    """
    assert len({episode.output for episode in (await agent(source, echo_cases(4))).values()}) == 1


async def test_the_oldest_python_that_is_installed_works(agent):
    found = shutil.which("uv") and subprocess.run(
        ["uv", "python", "find", "--no-project", "--offline", ">=3.8,<3.11"], capture_output=True, text=True
    )
    if not (found and found.stdout):
        pytest.skip("there is no Python older than Ratchet's")
    source = "import sys\nasync def run(q): return q if sys.version_info < (3, 11) else 'too new'"
    assert (await agent(source, python=found.stdout.strip()))["c0"].outcome == "passed"


async def test_state_and_values_come_back(agent, write):
    write("app/base.py", "import dataclasses\n@dataclasses.dataclass\nclass Answer: city: str")
    source = "from base import Answer\ndef run(q, state):\n    state['n'] += 1\n    return Answer(q)"
    case = {"id": "c0", "input": "a", "turns": ["b"], "state": {"n": 0}, "expected_state": {"n": 2}}
    episode = (await agent(source, [case]))["c0"]
    assert (episode.outcome, episode.output) == ("passed", '{"city":"b"}')


@pytest.mark.parametrize(
    ("fault", "stop", "said"),
    [
        ("{}['x']", "crashed", "KeyError: 'x' (main.py, line 3)"),
        ("os._exit(9)", "crashed", "status 9"),
        ("raise ConnectionResetError", "provider_error", "ConnectionResetError"),
        ("return 'x' * (33 << 20)", "crashed", "over 32 MB"),
    ],
)
async def test_a_fault_ends_only_its_own_episode(agent, fault, stop, said):
    episodes = await agent(
        f"import os\ndef run(q):\n    if q == 'say 0': {fault}\n    return q", echo_cases(2)
    )
    assert (episodes["c0"].stop, said in episodes["c0"].error) == (stop, True)
    assert episodes["c1"].outcome == "passed"


async def test_a_process_out_of_time_is_replaced(agent, clock, folder):
    source = "import time\ndef run(q): return open('begun', 'w') and time.sleep(600) if q == 'say 0' else q"
    running = agent(source, echo_cases(2), limits={"max_seconds": 100})
    episodes, _ = await asyncio.gather(running, clock.skip_when((folder / "begun").exists, 101))
    assert [episode.stop for episode in episodes.values()] == ["max_seconds", "answered"]


async def test_an_agent_that_can_run_only_once_at_a_time_still_runs(agent, caplog):
    source = """
        import os, time
        try:
            open("lock", "x")
        except OSError:
            open("tried", "w")
            raise
        def run(q):
            while not os.path.exists("tried"):
                time.sleep(0.01)
            return q
    """
    assert {episode.outcome for episode in (await agent(source, echo_cases(3), concurrency=3)).values()} == {
        "passed"
    }


@pytest.mark.parametrize(
    ("source", "python", "message"),
    [
        (
            "import nothing_like_it",
            sys.executable,
            r"No module named 'nothing_like_it' \(main\.py, line 1\).*agent\.python",
        ),
        ("def other(q): ...", sys.executable, "no function called run"),
        ("def run(q, database): ...", sys.executable, "database"),
        ("", ".venv/bin/python", "agent.python: there is no program"),
        ("", "false", "exited with status 1"),
    ],
)
async def test_what_cannot_start_is_refused(agent, source, python, message):
    with pytest.raises(RatchetError, match=message):
        await agent(source, python=python)
