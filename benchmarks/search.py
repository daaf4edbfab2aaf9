"""What Ratchet's search gains on a model that is trained for tools, beside baselines, DSPy and gepa.

python benchmarks/search.py DATA WORK [--peers PYTHON] [--budget 240] [--test 80] [TASK:METHOD ...]

DATA holds the folders clinc and snips. PYTHON is that of an environment with dspy and gepa. Results and the
model's replies are kept in WORK, so a second run goes on where the first stopped. The model is greedy, so a
request that any method has made before is answered from there; it still counts as an episode spent.
"""

import argparse
import asyncio
import json
import os
import shutil
import subprocess
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import msgspec
from search_parts.tasks import TASKS

from ratchet.config import Project
from ratchet.evalsets.running.runner import Job, Runner
from ratchet.evalsets.suite import load_suite
from ratchet.llm.local import model as local
from ratchet.llm.models import ask
from ratchet.optimizer.edits import apply
from ratchet.optimizer.optimize import Optimizer, Options
from ratchet.optimizer.proposers import lessons
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.recorder.store.store import Store
from ratchet.records import Step, new_id
from ratchet.reporting.verdict_wording import headline
from ratchet.spec import Example, Retrieval
from ratchet.stats.paired import Pair, compare_pairs
from ratchet.text import digest

MODEL = "local:ibm-granite/granite-4.0-350m"
PEERS = ("dspy-labeled", "dspy-search", "gepa")
METHODS = ("none", "fixed", "retrieved", "retrieved-text", "ratchet", *PEERS)
AT_ONCE = 32


def cache_replies(path):
    known = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
    generate = local.generate

    async def cached(name, messages, params, shared=0, tools=()):
        key = digest([name, messages, params, msgspec.to_builtins(tools)], 32)
        if key not in known:
            known[key] = msgspec.to_builtins(await generate(name, messages, params, shared, tools))
            with path.open("a") as file:
                print(json.dumps([key, known[key]]), file=file)
        return msgspec.convert(known[key], Step)

    local.generate = cached


def write_project(folder, task, cases):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    agent = {"model": MODEL, "prompt": "prompt.md", "tools": ["tools.py"], **task.agent}
    agent["limits"] = {"max_seconds": 7200, **agent.get("limits", {})}
    config = {"agent": agent, "suites": {"task": {"cases": "cases.jsonl", **task.suite}}}
    (folder / "ratchet.yaml").write_text(json.dumps(config, indent=2) + "\n")
    (folder / "prompt.md").write_text(task.prompt + "\n")
    (folder / "tools.py").write_text(task.tools)
    (folder / "cases.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    return Project.load(folder)


class Subject:
    """An agent and its cases."""

    def __init__(self, project):
        self.project, self.spec, self.suite = project, project.spec(), load_suite(project)
        self.store = Store(project)
        train = [case for case in self.suite.cases if case.split == "train"]
        # Of several expected calls, a label can show only the first: the others depend on its result.
        first = [msgspec.structs.replace(case, expected_calls=case.expected_calls[:1]) for case in train]
        evidence = Evidence(config=project.config.optimize, spec=self.spec, cases=first)
        self.labelled = {lesson.case.id: lesson for lesson in lessons.first_responses(evidence)}

    def run(self, spec, cases):
        async def all_jobs():
            async with Runner(self.project, self.suite, self.store, AT_ONCE) as runner:
                done = {job.run_id: episode async for job, episode in runner.run(jobs)}
            return [done[job.run_id] for job in jobs]

        jobs = [Job(case, spec, new_id()) for case in cases]
        return asyncio.run(all_jobs())

    def changed(self, **settings):
        return self.spec.model_copy(update=settings)


def fixed(subject):
    """One training example for each class."""
    by_class = {}
    for lesson in subject.labelled.values():
        calls = next(case for case in subject.suite.cases if case.id == lesson.case.id).expected_calls
        by_class.setdefault((calls[-1].name, calls[-1].arguments.get("intent")), lesson.example)
    return subject.changed(examples=tuple(by_class.values())), {"episodes": 0}


def retrieved(subject, form="turns"):
    """The four training examples that are closest to each request, by MiniLM."""
    retrieval = Retrieval(file="examples.jsonl", model="local:Xenova/all-MiniLM-L6-v2", form=form)
    pool = tuple(lesson.example for lesson in subject.labelled.values())
    return subject.changed(retrieval=retrieval, pool=pool), {"episodes": 0}


def with_ratchet(subject, budget):
    """The agent that a user would end with: the patched one only if its proposal passed."""
    options = Options(budget=budget, concurrency=AT_ONCE)
    outcome = asyncio.run(Optimizer(subject.project, subject.suite, options).run())
    edits = [edit for proposal in outcome.proposals if proposal.passed for edit in proposal.edits]
    facts = {
        "episodes": outcome.episodes,
        "message": outcome.message or headline(outcome.proposals[0]),
        "ended": outcome.ended,
        "edits": list(map(str, edits)),
    }
    return apply(subject.spec, edits), facts


def with_peer(subject, method, python, budget):
    cases, spent = {case.id: case for case in subject.suite.cases}, []

    def spec(prompt, examples):
        return subject.changed(prompt=prompt, examples=tuple(map(Example.model_validate, examples)))

    def task():
        splits = defaultdict(list)
        for case in cases.values():
            lesson = subject.labelled.get(case.id)
            splits[case.split].append({"case": case.id, "example": lesson and lesson.data})
        return {"prompt": subject.spec.prompt, "train": splits["train"], "validation": splits["validation"]}

    def told(episode):
        whole, label = lessons.trajectory(episode), subject.labelled.get(episode.case_id)
        made = [{"name": call.name, "arguments": call.arguments} for call, _, _ in episode.calls()]
        wanted = [{"name": call.name, "arguments": call.arguments} for call in episode.expected_calls]
        record = {
            "Inputs": episode.input,
            "Generated Outputs": json.dumps(made) if made else episode.output,
            "Feedback": f"{episode.outcome}. The right calls: {json.dumps(wanted)}",
        }
        example = whole.model_dump(mode="json") if whole else label and label.data
        return {"passed": episode.outcome == "passed", "example": example, "record": record}

    def episodes(**body):
        spent.extend(ids := body.pop("cases"))
        return [told(episode) for episode in subject.run(spec(**body), [cases[name] for name in ids])]

    def reflect(prompt):
        return asyncio.run(ask(subject.project, MODEL, "", prompt, max_tokens=200)).content

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            route = {"/task": task, "/episodes": episodes, "/reflect": reflect}[self.path]
            reply = route(**json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_):
            pass

    ThreadingHTTPServer.request_queue_size = 2 * AT_ONCE
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        script, url = (
            Path(__file__).parent / "search_parts/peers.py",
            f"http://127.0.0.1:{server.server_port}",
        )
        offline = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "DO_NOT_TRACK": "1"}
        output = subprocess.check_output([python, script, method, url, str(budget)], env=offline, text=True)
        server.shutdown()
    chosen = json.loads(output.splitlines()[-1])
    return spec(**chosen), {
        "episodes": len(spent),
        "prompt": chosen["prompt"],
        "examples": len(chosen["examples"]),
    }


def run_cell(options, name, method):
    task, began = TASKS[name](options.data), time.process_time()
    subject = Subject(write_project(options.work / name / method, task, task.cases))
    if method in PEERS:
        spec, facts = with_peer(subject, method, options.peers, options.budget)
    elif method == "ratchet":
        spec, facts = with_ratchet(subject, options.budget)
    elif method == "fixed":
        spec, facts = fixed(subject)
    elif method == "none":
        spec, facts = subject.spec, {"episodes": 0}
    else:
        spec, facts = retrieved(subject, "text" if method == "retrieved-text" else "turns")
    test = Subject(write_project(options.work / name / "test", task, task.test[: options.test]))
    episodes = test.run(spec, test.suite.cases)
    assert all(episode.outcome != "errored" for episode in episodes)
    return facts | {
        "passed": [float(episode.outcome == "passed") for episode in episodes],
        "tokens": sum(episode.input_tokens + episode.output_tokens for episode in episodes) / len(episodes),
        "cpu_seconds": time.process_time() - began,
    }


def print_table(folder):
    def difference(before, after):
        gain = compare_pairs([Pair([b], [a]) for b, a in zip(before["passed"], after["passed"], strict=True)])
        return "{:+.0f} ({:+.0f} to {:+.0f})".format(*(100 * x for x in (gain.delta, *gain.interval)))

    print(
        "| Task | Method | Test | Gain | Ratchet's lead | Episodes | Tokens an episode |\n" + "|---" * 7 + "|"
    )
    for name in TASKS:
        paths = {method: folder / f"{name}-{method}.json" for method in METHODS}
        cells = {method: json.loads(path.read_text()) for method, path in paths.items() if path.exists()}
        for method, cell in cells.items():
            gain = difference(cells["none"], cell) if "none" in cells.keys() - {method} else ""
            lead = difference(cell, cells["ratchet"]) if "ratchet" in cells.keys() - {method, "none"} else ""
            spent = f"{cell['episodes']} | {cell['tokens']:,.0f}"
            rate = f"{sum(cell['passed']):.0f} of {len(cell['passed'])}"
            print(f"| {name} | {method} | {rate} | {gain} | {lead} | {spent} |")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cells", nargs="*", help=f"tasks: {', '.join(TASKS)}; methods: {', '.join(METHODS)}")
    parser.add_argument("--peers")
    parser.add_argument("--budget", type=int, default=240)
    parser.add_argument("--test", type=int, default=80)
    options = parser.parse_intermixed_args()
    results = options.work / f"budget-{options.budget}-test-{options.test}"
    results.mkdir(parents=True, exist_ok=True)
    cache_replies(options.work / "replies.jsonl")
    every = [
        f"{task}:{method}" for task in TASKS for method in METHODS if options.peers or method not in PEERS
    ]
    for name, method in (cell.split(":") for cell in options.cells or every):
        if not (path := results / f"{name}-{method}.json").exists():
            path.write_text(json.dumps(run_cell(options, name, method)))
    print_table(results)


if __name__ == "__main__":
    main()
