"""One job to one scored episode. It knows nothing of the store, so it can run on any machine."""

import asyncio
import copy
import reprlib
import time
from contextlib import AsyncExitStack
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from ratchet.agents import ExternalAgent, is_external
from ratchet.agents.cache import Cache, Meter
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.running.simulation import tools_for, user_for
from ratchet.evalsets.suite import Suite
from ratchet.llm import jsontext
from ratchet.llm.errors import FailureKind
from ratchet.llm.models import wrap_asked
from ratchet.recorder.redaction import key_finder
from ratchet.records import OUTSIDE_FAULTS, Episode, known_sum
from ratchet.runtime.agent import Agent
from ratchet.runtime.tools.tool import load_tools
from ratchet.spec import AgentSpec
from ratchet.text import digest
from ratchet.values import bounded


class Job(NamedTuple):
    case: Case
    spec: AgentSpec
    run_id: str
    repeat: int = 0
    attempt: int = 0  # a later attempt supersedes the one before
    fresh: bool = False  # passes the cache by, unless that is all there is
    to_rescore: Episode | None = None  # scored again in place of a new episode, unless it was redacted

    def again(self, errored: Episode) -> "Job":
        """The next attempt. A scorer's error earns no new try, as the agent's output may be its cause."""
        to_rescore = None if errored.stop in OUTSIDE_FAULTS else errored
        return self._replace(attempt=errored.meta.get("attempt", 0) + 1, to_rescore=to_rescore)

    @property
    def episode_id(self) -> str:
        """The same wherever and however often the job runs, so that it is stored once."""
        return digest([self.run_id, self.spec.hash, self.case.id, self.repeat, self.attempt], 16)


class JobResult(NamedTuple):
    episode: Episode
    spent: float | None  # with judges and the simulated user, and without what came from the cache
    failure: FailureKind | None = None  # if its last request failed


class Worker:
    def __init__(self, project: Project, suite: Suite, cache: Cache | None) -> None:
        self._replays = bool(cache and cache.mode == "replay")
        self._project, self._suite, self._cache = project, suite, cache
        self._holds_key = key_finder(project.config)
        self._agents: dict[str, asyncio.Future[Agent]] = {}
        self._holders: list[asyncio.Task[None]] = []
        self._closing = asyncio.Event()
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        """A broken tool file or entry point is reported here, before a run is on record."""
        project = self._project
        self._external = None
        if is_external(project):
            self._external = await self._stack.enter_async_context(
                ExternalAgent(project, replay=self._replays)
            )
        else:
            self._tools = load_tools(project, self._suite.config.tools)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing.set()
        async with self._stack:
            await asyncio.gather(*self._holders)

    async def run_job(self, job: Job) -> JobResult:
        """Raises only for what would spoil every job, such as a bad key."""
        try:
            return await self._run_job(job)
        except (RatchetError, OSError):
            raise
        except Exception as error:
            return JobResult(not_run(job, f"{type(error).__name__}: {error}"), None)

    async def _run_job(self, job: Job) -> JobResult:
        case, state = job.case, copy.deepcopy(job.case.state)
        cache = self._cache
        if cache and job.fresh and not self._replays:
            cache = Cache(cache.folder, "refresh")
        meter = Meter(case.id, job.repeat, cache, self._holds_key)
        wrap_asked.set(meter.wrap)  # each job is a task, and so has its own context
        next_user = user_for(self._project, self._suite, case)
        if job.to_rescore and not self._suite.blinded(case, job.to_rescore):
            episode, state = job.to_rescore, job.to_rescore.meta.get("state", {})
        elif self._external:
            episode = await self._external.run(case, job.spec, state, next_user, meter)
        else:
            longer = case.max_steps and job.spec.model_copy(update={"limits": case.limits(job.spec.limits)})
            agent = await self._agent(longer or job.spec)
            episode = await agent.run(
                case.input,
                episode_id=job.episode_id,
                vars=case.vars,
                tools=tools_for(case, agent.tools),
                state=state,
                next_user=next_user,
                wrap_model=meter.wrap,
            )
            meter.costs += [step.cost for step in episode.steps if step.kind == "tool" and step.cost]
            replayed = [step for step in episode.steps if step.is_model_call and step.data.get("cached")]
            if saved := sum(step.latency_ms or 0 for step in replayed):
                episode = replace(episode, latency_ms=(episode.latency_ms or 0) + saved)
        episode = _labelled(episode, job, state)
        if rubrics := self._suite.rubrics(case):  # the analyzer titles failures by them
            episode = replace(episode, meta=episode.meta | {"rubrics": rubrics})
        meter.settle()
        scores = await self._suite.score(case, episode, state, lambda score: meter.settle(score.error))
        if cached := episode.meta.get("cached", 0) + meter.cached:
            episode = replace(episode, meta=episode.meta | {"cached": cached})
        return JobResult(
            replace(episode, scores=episode.scores + scores), known_sum(meter.costs), meter.failure
        )

    async def _agent(self, spec: AgentSpec) -> Agent:
        if (key := spec.hash) not in self._agents:
            self._agents[key] = asyncio.get_running_loop().create_future()
            self._holders.append(asyncio.create_task(self._hold(spec, self._agents[key])))
        return await asyncio.shield(self._agents[key])

    async def _hold(self, spec: AgentSpec, opened: asyncio.Future[Agent]) -> None:
        """An agent outlives the job that opened it, and must be closed by the task that did."""
        try:
            async with Agent(self._project, spec, self._tools) as agent:
                opened.set_result(agent)
                await self._closing.wait()
        except Exception as error:
            if opened.done():
                raise
            opened.set_exception(error)


def not_run(job: Job, error: str) -> Episode:
    """The record of a job that the harness lost."""
    return _labelled(Episode(stop="harness_error", error=error, started_at=time.time()), job, {})


def _labelled(episode: Episode, job: Job, state: dict[str, Any]) -> Episode:
    case, meta = job.case, episode.meta | {"task": job.case.task}
    if state or case.expected_state is not None:
        meta["state"] = _plain(state)
    if job.attempt:
        meta["attempt"] = job.attempt
    return replace(
        episode,
        id=job.episode_id,
        run_id=job.run_id,
        agent_hash=job.spec.hash,
        case_id=case.id,
        case_hash=case.hash,
        group=case.group,
        split=case.split,
        tags=case.tags,
        repeat=job.repeat,
        expected=case.expected,
        expected_calls=case.expected_calls,
        supersedes=job._replace(attempt=job.attempt - 1).episode_id if job.attempt else None,
        meta=meta,
    )


def _plain(state: dict[str, Any]) -> Any:
    """Tools may keep anything in the state, and the store takes only JSON."""
    try:
        return bounded(jsontext.decode(jsontext.encode(state)))
    except (RatchetError, TypeError, ValueError, RecursionError):
        return {str(key): reprlib.repr(value) for key, value in state.items()}
