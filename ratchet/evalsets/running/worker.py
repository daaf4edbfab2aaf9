"""One job to one scored episode. It knows nothing of the store, so it can run on any machine."""

import copy
import reprlib
import time
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from ratchet.agents import Task, agent_for
from ratchet.agents.cache import Cache, Meter
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.migrations.replies import upgrade_replies
from ratchet.evalsets.running.cost_cap import UNBILLED
from ratchet.evalsets.running.simulation import user_for
from ratchet.evalsets.scorers.base import Attempt
from ratchet.evalsets.suite import Suite
from ratchet.llm import jsontext
from ratchet.llm.errors import FailureKind
from ratchet.llm.models import wrap_asked
from ratchet.recorder.redaction import Redactor
from ratchet.records import OUTSIDE_FAULTS, Episode, known_sum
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
    capped: bool = False  # whether its run has a cost cap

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
        self._redactor = Redactor(project.config)
        self._agent = agent_for(project, suite.config.tools, replay=self._replays)

    async def __aenter__(self) -> Self:
        """A broken tool file or entry point is reported here, before a run is on record."""
        await self._agent.__aenter__()
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await self._agent.__aexit__(*exception)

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
        meter = Meter(case.id, job.repeat, cache, self._redactor.finds)
        wrap_asked.set(meter.wrap)  # each job is a task, and so has its own context
        next_user = user_for(self._project, self._suite, case)
        if job.to_rescore and not self._suite.blinded(case, job.to_rescore):
            episode, state = job.to_rescore, job.to_rescore.meta.get("state", {})
        else:
            live_tools = self._suite.config.live_tools
            task = Task(case, job.spec, meter, job.episode_id, state, next_user, live_tools, job.capped)
            episode = await self._agent.run(task)
        episode = _labelled(episode, job, state)
        if rubrics := self._suite.rubrics(case):  # the analyzer titles failures by them
            episode = replace(episode, meta=episode.meta | {"rubrics": rubrics})
        meter.settle()
        upgrade_replies(meter, self._suite, Attempt(self._project, case, episode, state))
        scores = await self._suite.score(case, episode, state, lambda score: meter.settle(score.error))
        if cached := episode.meta.get("cached", 0) + meter.cached:
            episode = replace(episode, meta=episode.meta | {"cached": cached})
        spent = known_sum(meter.costs)
        if spent is None and episode.stop in UNBILLED:
            spent = sum(filter(None, meter.costs)) or None
        return JobResult(replace(episode, scores=episode.scores + scores), spent, meter.failure)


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
