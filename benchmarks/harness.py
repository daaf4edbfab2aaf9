"""What the harness itself costs, beside a bare SDK loop, pydantic-evals and Inspect AI.

    python benchmarks/harness.py [PART ...] [--runs 3] [--episodes 300] [--no-peers] [--json FILE]

The parts are cpu, throughput, help, memory and ray; the default is all. Every contender is a process of its
own that runs the same task against one loopback server: call a tool until told to stop, then be scored.
CPU is user plus system time of the whole process, start-up and exit included. The figure "after start-up"
subtracts the same contender's run of a single episode. Peers are installed under benchmarks/.envs/ with uv.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
PARTS = HERE / "harness_parts"
RATCHET = Path(sys.executable).with_name("ratchet")
PEERS = {
    "pydantic-evals": ["pydantic-evals==2.82.0", "pydantic-ai-slim[openai]==2.82.0", "openai==3.76.1"],
    "inspect": ["inspect-ai==0.3.298", "openai==3.76.1"],
}


class Load(NamedTuple):
    episodes: int
    calls: int = 5  # in each episode
    concurrency: int = 32
    latency: float = 0.0
    repeats: int = 1


class Usage(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    busy: float = 0.0  # seconds from the server's first request to its last reply


def peer(name, program="python"):
    folder = HERE / ".envs" / name
    if not folder.exists():
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
        subprocess.run(["uv", "pip", "install", "-q", "-p", folder, *PEERS[name]], check=True)
    return folder / "bin" / program


def measure(command, folder=None):
    with tempfile.TemporaryFile() as log:
        began = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-3000:]}")
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return Usage(used.ru_utime + used.ru_stime, time.perf_counter() - began, megabytes)


@contextmanager
def server():
    with subprocess.Popen(
        [sys.executable, PARTS / "server.py"], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def write_project(folder, url, load):
    agent = {"model": "bench", "base_url": url, "prompt": "prompt.md", "tools": ["tools.py"]}
    suite = {"cases": "cases.jsonl", "repeats": load.repeats, "concurrency": load.concurrency}
    config = {"agent": agent | {"limits": {"max_steps": load.calls}}, "suites": {"bench": suite}}
    cases = [{"input": f"Task {i}", "expected": "done"} for i in range(load.episodes)]
    (folder / "ratchet.yaml").write_text(json.dumps(config))
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    (folder / "prompt.md").write_text("Look things up until you are done.")
    shutil.copy(PARTS / "ratchet_tools.py", folder / "tools.py")


def run(contender, address, load, *options):
    """One run. It counts only if every episode passed and the server saw exactly the calls planned."""
    url = f"{address}/{load.calls}/{load.latency}/v1"
    with tempfile.TemporaryDirectory() as folder:
        if contender == "ratchet":
            write_project(Path(folder), url, load)
            command = [RATCHET, "eval", "--fail-under", 1, *options]
        else:
            python = peer(contender) if contender in PEERS else sys.executable
            script = PARTS / f"with_{contender.replace('-', '_')}.py"
            command = [python, script, url, load.episodes, load.concurrency]
        usage = measure(command, folder)
    seen = json.load(urllib.request.urlopen(f"{address}/seen"))
    if seen["calls"] != load.episodes * load.repeats * load.calls:
        sys.exit(f"{contender} made {seen['calls']} calls for {load}")
    return usage._replace(busy=seen["seconds"])


def medians(runs, jobs):
    """`jobs` maps names to functions. They take turns, so that a slow spell hits all of them."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(runs)]
    return {name: Usage(*map(median, zip(*(found[name] for found in rounds), strict=True))) for name in jobs}


def cpu(address, options):
    contenders = ["bare", "ratchet", *options.peers]
    loads = {
        "start-up": Load(1),
        "5 calls": Load(options.episodes),
        "30 calls": Load(options.episodes // 6, 30),
    }
    found = {}
    for contender in contenders:  # fills the bytecode caches
        run(contender, address, Load(1))
    for name, load in loads.items():
        ours = {c: lambda c=c, load=load: run(c, address, load) for c in contenders[:2]}
        peers = {c: lambda c=c, load=load: run(c, address, load) for c in contenders[2:]}
        found[name] = medians(options.runs, ours) | medians(options.peer_runs, peers)
    for name in ("5 calls", "30 calls"):
        calls = loads[name].episodes * loads[name].calls
        whole = {c: found[name][c].cpu / calls for c in contenders}
        after = {c: (found[name][c].cpu - found["start-up"][c].cpu) / (calls - 5) for c in contenders}
        for c in contenders:
            yield {
                "episodes": f"{loads[name].episodes} x {name}",
                "contender": c,
                "ms_per_call": whole[c] * 1000,
                "to_bare": whole[c] / whole["bare"],
                "start_up_s": found["start-up"][c].cpu,
                "ms_after_start_up": after[c] * 1000,
                "to_bare_after_start_up": after[c] / after["bare"],
            }


def throughput(address, options):
    load = Load(max(64, options.episodes // 32 * 64), concurrency=64, latency=0.2)
    ideal = load.episodes * load.calls * load.latency / load.concurrency
    jobs = {c: lambda c=c: run(c, address, load) for c in ("bare", "ratchet")}
    for contender, usage in medians(options.peer_runs, jobs).items():
        shares = {"of_ideal": ideal / usage.busy, "of_ideal_with_start_up": ideal / usage.wall}
        yield {"contender": contender, "episodes": load.episodes, **shares}


def help_(_, options):
    programs = {"ratchet": RATCHET} | ({"inspect": peer("inspect", "inspect")} if options.peers else {})
    found = medians(
        max(5, options.runs), {n: lambda p=p: measure([p, "--help"]) for n, p in programs.items()}
    )
    for name, usage in found.items():
        ratio = {"to_inspect": usage.wall / found["inspect"].wall} if options.peers else {}
        yield {"contender": name, "seconds": usage.wall, **ratio}


def memory(address, options):
    """The same cases, repeated more often. Peak memory includes moving the episodes into DuckDB."""
    for repeats in (3, 9, 30):
        usage = run("ratchet", address, Load(options.episodes, repeats=repeats))
        episodes = options.episodes * repeats
        yield {"episodes": episodes, "peak_megabytes": usage.megabytes, "cpu_seconds": usage.cpu}


def ray(address, options):
    load = Load(options.episodes * 2)
    for executor in ("local", "ray:1", "ray:2"):
        usage = run("ratchet", address, load, "--executor", executor)
        rate = load.episodes * load.calls / usage.busy
        yield {"executor": executor, "calls_per_second": rate, "other_seconds": usage.wall - usage.busy}


def main():
    parts = {"cpu": cpu, "throughput": throughput, "help": help_, "memory": memory, "ray": ray}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--episodes", type=int, default=300, help="scales every part; at least 12")
    parser.add_argument("--runs", type=int, default=3, help="for each median")
    parser.add_argument("--peer-runs", type=int, default=1, help="the same, for peers and for throughput")
    parser.add_argument("--no-peers", dest="peers", action="store_const", const=[], default=list(PEERS))
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if not set(options.parts) <= set(parts) or options.episodes < 12:
        parser.error("unknown part, or too few episodes")
    os.environ["OPENAI_API_KEY"] = "none"
    os.environ["PYTHONPYCACHEPREFIX"] = str(HERE / ".envs" / "bytecode")  # all start warm, as when installed
    for name in ("PYTHONDONTWRITEBYTECODE", "RAY_ADDRESS", "GITHUB_STEP_SUMMARY"):
        os.environ.pop(name, None)
    results = {}
    with server() as address:
        for name in options.parts or parts:
            for row in parts[name](address, options):
                results.setdefault(name, []).append(row)
                cells = (
                    f"{key}={value:.3f}" if isinstance(value, float) else f"{key}={value}"
                    for key, value in row.items()
                )
                print(f"{name:11}", *cells, sep="  ", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
