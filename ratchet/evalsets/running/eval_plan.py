"""Which episodes an evaluation is made of, and which of them a resumed one still needs."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from ratchet.agents.function import entry_point_of
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.running.experiment import PARTS, experiment_of
from ratchet.evalsets.running.worker import Job
from ratchet.evalsets.suite import Suite, load_suite
from ratchet.evalsets.templating import refuse_unfilled
from ratchet.metadata import unchecked
from ratchet.recorder.store.store import Store
from ratchet.records import Record, Run
from ratchet.spec import AgentSpec
from ratchet.text import digest


class EvalSelection(Record, frozen=True):
    tags: tuple[str, ...] = ()
    split: str | None = None
    ids: tuple[str, ...] = ()
    repeats: int | None = None
    model: str | None = None  # for the agent alone: judges and the simulated user keep theirs


@dataclass(frozen=True)
class Plan:
    """The agent, the selected cases and the run that their episodes will belong to."""

    project: Project
    suite: Suite
    spec: AgentSpec
    cases: list[Case]
    run: Run

    def jobs(self) -> Iterator[Job]:
        """Every case once before any case twice, so that a run cut short is still broad."""
        for repeat in range(self.run.meta["repeats"]):
            for case in self.cases:
                yield Job(case, self.spec, self.run.id, repeat)


def parse_shard(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise RatchetError(f"--shard {text} should be i/n with i from 1 to n, such as 2/4.")
    return int(found[1]), int(found[2])


def new_plan(
    project: Project,
    suite_name: str | None,
    selection: EvalSelection,
    name: str | None = None,
    shard: tuple[int, int] | None = None,
) -> Plan:
    suite, spec = load_suite(project, suite_name), _agent(project, selection.model)
    cases = suite.select(tags=selection.tags, split=selection.split, ids=selection.ids)
    if not cases:
        raise RatchetError(f"No case in {suite.config.cases} is selected. Check --tag, --split and --id.")
    refuse_unfilled(project, spec, cases)
    repeats = selection.repeats or suite.repeats
    parts = experiment_of(suite, spec, cases, repeats)
    meta = parts | {"experiment": digest(parts), "selection": msgspec.to_builtins(selection)}
    if shard:
        cases = sorted(cases, key=lambda case: case.id)[shard[0] - 1 :: shard[1]]
        meta["shard"] = list(shard)
    run = Run(
        name=name, suite=suite.name, agent_hash=spec.hash, planned=len(cases) * repeats, meta=unchecked(meta)
    )
    return Plan(project, suite, spec, cases, run)


def _agent(project: Project, model: str | None) -> AgentSpec:
    if model is None:
        return project.spec()
    if not model.strip():
        raise RatchetError("--model is empty. Name a model, or leave it out.")
    agent = project.config.agent
    if (
        agent.entry
        and not (agent.intercept or agent.python)
        and "model" not in entry_point_of(project).fields
    ):
        raise RatchetError(
            f"--model would not reach {agent.entry.partition(':')[2]}. Give that function a `model` "
            "parameter, or set agent.intercept."
        )
    return project.spec().model_copy(update={"model": model})


def resumed_plan(project: Project, store: Store, reference: str, suite_name: str | None = None) -> Plan:
    """The plan of an earlier run, provided that the project still describes the same experiment."""
    run = store.run(reference)
    if "experiment" not in run.meta:
        raise RatchetError(f"Run {reference} was not made by `ratchet eval`, so it cannot be resumed.")
    if suite_name not in (None, run.suite):
        raise RatchetError(f"Run {reference} is of the suite {run.suite}, not {suite_name}.")
    selection = msgspec.convert(run.meta["selection"], EvalSelection)
    shard = run.meta.get("shard")
    now = new_plan(project, run.suite, selection, shard=(shard[0], shard[1]) if shard else None)
    if changed := [words for key, words in PARTS.items() if run.meta.get(key) != now.run.meta.get(key)]:
        raise RatchetError(
            f"Cannot resume {reference}: {' and '.join(changed)} changed since it began, so it would mix two "
            "experiments. Undo the change, or start a new run."
        )
    run = msgspec.structs.replace(run, planned=now.run.planned, finished_at=None)
    return Plan(project, now.suite, now.spec, now.cases, run)
