"""How often Ratchet's optimizer and the gepa package change an agent that cannot improve.

python benchmarks/optimizers.py [--seeds 100]

Needs the `gepa` extra. Both optimizers run their episodes through Ratchet's runner.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from pathlib import Path

import gepa

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ratchet.config import Project
from ratchet.evalsets.running.runner import Job, Runner
from ratchet.evalsets.suite import load_suite
from ratchet.optimizer.edits import apply
from ratchet.optimizer.optimize import Optimizer, Options
from ratchet.recorder.store.store import Store
from ratchet.records import new_id
from tests.support.server import ScriptedServer
from tests.support.shop import ignores_its_prompt, shop_cases, write_shop


def run_cases(project, spec, cases):
    async def run():
        run_id = new_id()
        async with Runner(project, load_suite(project), Store(project), 16) as runner:
            return {job.case.id: e async for job, e in runner.run(Job(case, spec, run_id) for case in cases)}

    episodes = asyncio.run(run())
    return [episodes[case.id] for case in cases]


class Adapter:
    """Lets gepa tune the system prompt. It sees each failure's reply and the scorer's reason."""

    propose_new_texts = None

    def __init__(self, project):
        self.project, self.episodes = project, 0

    def spec(self, candidate):
        return self.project.spec().model_copy(update={"prompt": candidate["prompt"]})

    def evaluate(self, batch, candidate, capture_traces=False):
        episodes = run_cases(
            self.project, self.spec(candidate), list({case.id: case for case in batch}.values())
        )
        by_case = {episode.case_id: episode for episode in episodes}
        episodes = [by_case[case.id] for case in batch]
        self.episodes += len(episodes)
        scores = [float(episode.outcome == "passed") for episode in episodes]
        return gepa.EvaluationBatch(
            [e.output for e in episodes], scores, episodes if capture_traces else None
        )

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        def record(episode):
            said = next(step for step in episode.steps if step.kind == "assistant")
            calls = [{"name": call.name, "arguments": call.arguments} for call in said.calls]
            wanted = [{"name": call.name, "arguments": call.arguments} for call in episode.expected_calls]
            reasons = " ".join(score.reason for score in episode.scores)
            feedback = f"{episode.outcome}. {reasons} The right calls: {json.dumps(wanted)}"
            return {
                "Inputs": episode.input,
                "Generated Outputs": json.dumps(calls) if calls else said.content,
                "Feedback": feedback,
            }

        return {"prompt": [record(episode) for episode in eval_batch.trajectories]}


class Quiet:
    def log(self, message):
        pass


def with_gepa(project, train, validation, reflect, budget, seed):
    adapter, start = Adapter(project), {"prompt": project.spec().prompt}
    result = gepa.optimize(
        start,
        train,
        validation,
        adapter=adapter,
        reflection_lm=reflect,
        max_metric_calls=budget,
        seed=seed,
        logger=Quiet(),
    )
    claimed = result.val_aggregate_scores[result.best_idx] - result.val_aggregate_scores[0]
    return adapter.spec(result.best_candidate), {"episodes": adapter.episodes, "validation_gain": claimed}


def with_ratchet(project, budget, seed):
    """The agent that a user would end with: the patched one only if its proposal passed."""
    options = Options(budget=budget, seed=seed, concurrency=16)
    outcome = asyncio.run(Optimizer(project, load_suite(project), options, lambda _: None).run())
    edits = [edit for proposal in outcome.proposals if proposal.passed for edit in proposal.edits]
    return apply(project.spec(), edits), {
        "episodes": outcome.episodes,
        "message": outcome.message or outcome.proposals[0].verdict,
        "edits": list(map(str, edits)),
    }


def noise(options):
    """A model that passes half the time whatever its prompt, on 100 cases."""
    changed, claimed = {"ratchet": 0, "gepa": 0}, []
    for seed in range(options.seeds):
        server = ScriptedServer(ignores_its_prompt(seed))
        with tempfile.TemporaryDirectory() as folder:
            write_shop(Path(folder), server.url, shop_cases(30, 20, 50))
            project = Project.load(folder)
            cases = list(load_suite(project).cases)
            rng = random.Random(seed)
            changed["ratchet"] += with_ratchet(project, options.budget, seed)[0] != project.spec()
            spec, facts = with_gepa(
                project,
                cases[:50],
                cases[50:],
                lambda _, rng=rng: f"```\nPrompt {rng.random()}\n```",
                options.budget,
                seed,
            )
            changed["gepa"] += spec != project.spec()
            claimed.append(facts["validation_gain"])
        server.close()
        yield {
            "seeds": seed + 1,
            "changed": changed,
            "gepa_mean_validation_gain": sum(claimed) / len(claimed),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--budget", type=int, default=240)
    for line in noise(parser.parse_args()):
        print(json.dumps(line), flush=True)
