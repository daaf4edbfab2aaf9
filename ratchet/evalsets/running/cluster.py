"""Runs jobs on Ray workers. They return episodes, and only the driver records them."""

import asyncio
import logging
import math
import os
from contextlib import nullcontext, suppress
from typing import Any, Self
from unittest import mock

from ratchet.agents.cache import Cache
from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.running.worker import Job, JobResult, Worker, not_run
from ratchet.evalsets.suite import Suite
from ratchet.text import shorten

_TRIES = 3
_START_SECONDS = 300


class _Actor:
    """A Ray actor. Ray makes it again if it dies, so it sets itself up when it is first used."""

    def __init__(
        self, project: Project, suite: str, config: SuiteConfig, cache: Cache | None, code: str
    ) -> None:
        self._project, self._cache, self._code = project, cache, code
        self._suite, self._config = suite, config
        self._worker: asyncio.Task[Worker] | None = None

    async def _open(self) -> Worker:
        project = self._project
        if not project.root.is_dir() or project.spec().code != self._code:
            raise RatchetError(
                f"A Ray worker lacks this version of the project. Copy or mount it at {project.root}."
            )
        os.chdir(project.root)
        return await Worker(project, Suite(project, self._suite, self._config, ()), self._cache).__aenter__()

    async def run_job(self, job: Job | None) -> JobResult | RatchetError | None:
        """Without a job it only sets up. An error is returned, since Ray would wrap it in a traceback."""
        self._worker = self._worker or asyncio.create_task(self._open())
        try:
            worker = await asyncio.shield(self._worker)
            return await worker.run_job(job) if job else None
        except RatchetError as error:
            return error


class Cluster:
    """Joins the cluster that RAY_ADDRESS names, or else starts one on this machine."""

    def __init__(
        self, project: Project, suite: Suite, cache: Cache | None, concurrency: int, workers: int
    ) -> None:
        self._setup = project, suite.name, suite.config, cache, project.spec().code
        self._concurrency, self._wanted = concurrency, workers
        self._load: dict[Any, int] = {}  # episodes in flight, by worker
        self._retrying = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._ray = ray = _import_ray()
        self._started = not ray.is_initialized()
        try:
            if self._started:
                _start(ray)
            count = self._wanted or math.floor(ray.cluster_resources().get("CPU", 1)) or 1
            # Workers mostly wait on a model, so they reserve no CPU and never queue for one.
            actor = ray.remote(
                num_cpus=0,
                max_restarts=-1,
                max_concurrency=self._concurrency + 1,
                scheduling_strategy="SPREAD",
            )(_Actor)
            self._load = {actor.remote(*self._setup): 0 for _ in range(min(count, self._concurrency))}
            for worker in self._load:
                await self._ready(worker)
        except BaseException as error:
            await self.__aexit__()
            if isinstance(error, ray.exceptions.RayError | OSError):
                raise CannotJudge(
                    f"Ray's workers did not start: {shorten(str(error), 400) or 'timed out'}"
                ) from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in self._load:
            self._ray.kill(worker)
        if self._started:
            self._ray.shutdown()

    async def run_job(self, job: Job) -> JobResult:
        """Jobs that lost their worker go again one at a time, so one that kills workers fails alone."""
        for attempt in range(_TRIES):
            async with self._retrying if attempt else nullcontext():
                worker = min(self._load, key=self._load.__getitem__)
                self._load[worker] += 1
                try:
                    if attempt:
                        await self._ready(worker)
                    ran: JobResult = await self._call(worker.run_job.remote(job))
                    return ran
                except (self._ray.exceptions.RayError, TimeoutError) as error:
                    problem = f"Its Ray worker failed {_TRIES} times: {shorten(str(error), 300)}"
                finally:
                    self._load[worker] -= 1
        return JobResult(not_run(job, problem), None)

    async def _ready(self, worker: Any) -> None:
        async with asyncio.timeout(_START_SECONDS):
            while True:
                with suppress(self._ray.exceptions.ActorUnavailableError):  # it is being made again
                    await self._call(worker.run_job.options(max_task_retries=_TRIES).remote(None))
                    return
                await asyncio.sleep(0.2)

    async def _call(self, pending: Any) -> Any:
        try:
            result = await pending
        except asyncio.CancelledError:
            self._ray.cancel(pending)
            raise
        if isinstance(result, RatchetError):
            raise result
        return result


def _address() -> str | None:
    address = os.environ.get("RAY_ADDRESS")
    return None if address == "local" else address


def _import_ray() -> Any:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # or `uv run` uploads the whole folder
    if not _address():
        # Despite its name, this is the switch that keeps Ray on loopback. It is read at import.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    try:
        import ray
    except ImportError:
        raise RatchetError("--executor ray needs Ray. Install Ratchet with its `ray` extra.") from None
    return ray


def _start(ray: Any) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if address := _address():
        ray.init(address, **quiet)
        return
    # Even with the dashboard and usage statistics off, Ray's API server asks cloud metadata addresses
    # where it is, and so may its search for TPUs. Neither is needed, and there is no setting for the first.
    with mock.patch("ray._private.node.Node.start_api_server"):
        ray.init(
            "local",
            include_dashboard=False,
            num_gpus=0,
            resources={"TPU": 0},
            object_store_memory=1 << 27,
            **quiet,
        )
