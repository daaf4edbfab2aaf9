"""A `Worker` in a process of its own. Jobs and results cross a pipe, pickled."""

import asyncio
import os
import pickle
import sys
import threading
from collections.abc import Mapping
from contextlib import AsyncExitStack, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.errors import CannotJudge, RatchetError
from ratchet.evalsets.running.worker import Job, JobResult, Worker, not_run
from ratchet.evalsets.suite import Suite

_HEADER = 8  # bytes, for a message's length
_CLOSING_SECONDS = 10
# This Ratchet is imported first, in case the project's repository holds another.
_MAIN = (
    "import sys; sys.path.insert(0, sys.argv[1]); import ratchet; del sys.path[0]; "
    "from ratchet.gating.arms.process import serve; serve()"
)


class Setup(NamedTuple):
    project: Project
    suite: str
    config: SuiteConfig
    runs_agent: bool  # or else it only scores episodes that were run elsewhere
    patched: bool = False  # the agent has each job's settings, and not those of its files


class _Failure(NamedTuple):
    """Something that would spoil every job."""

    message: str
    exit_status: int


class _Died(Exception):
    pass


class WorkerProcess:
    """An `Executor`. If the process dies, its episodes are errored and the next job starts another."""

    def __init__(self, label: str, setup: Setup, env: Mapping[str, str], folder: Path) -> None:
        self._label, self._setup, self._env, self._folder = label, setup, env, folder
        self._numbers = count()
        self._waiting: dict[int, asyncio.Future[Any]] = {}
        self._starting = asyncio.Lock()
        self._listener: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if not self._listener:
            return
        assert self._process.stdin
        self._process.stdin.close()
        try:
            await asyncio.wait([self._listener], timeout=_CLOSING_SECONDS)
        finally:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.wait()

    async def start(self) -> None:
        """Unless it is running. A broken tool file or entry point is reported here."""
        async with self._starting:
            if self._listener and not self._listener.done():
                return
            pipe, home = asyncio.subprocess.PIPE, str(Path(__file__).parents[3])
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-c", _MAIN, home),
                cwd=self._folder,
                env=self._env,
                stdin=pipe,
                stdout=pipe,
                start_new_session=True,  # Ctrl-C reaches it as the end of its input
            )
            self._listener = asyncio.create_task(self._listen())
            try:
                await self._ask(self._setup)
            except _Died as death:
                raise CannotJudge(f"{self._label}: {death} while it loaded the project.") from None

    async def run_job(self, job: Job) -> JobResult:
        await self.start()
        try:
            result: JobResult = await self._ask(job)
        except _Died as death:
            return JobResult(not_run(job, f"{self._label}: {death}."), None)
        return result

    async def _ask(self, request: Setup | Job) -> Any:
        assert self._process.stdin
        number = next(self._numbers)
        self._waiting[number] = asyncio.get_running_loop().create_future()
        self._process.stdin.write(_framed((number, request)))
        try:
            reply = await self._waiting[number]
        finally:
            del self._waiting[number]
        if isinstance(reply, _Failure):
            kind = CannotJudge if reply.exit_status == CannotJudge.exit_status else RatchetError
            raise kind(f"{self._label}: {reply.message}")
        return reply

    async def _listen(self) -> None:
        output = self._process.stdout
        assert output
        with suppress(asyncio.IncompleteReadError):
            while True:
                size = int.from_bytes(await output.readexactly(_HEADER))
                number, reply = pickle.loads(await output.readexactly(size))
                if (waiting := self._waiting.get(number)) and not waiting.done():
                    waiting.set_result(reply)
        status = await self._process.wait()
        for waiting in self._waiting.values():
            if not waiting.done():
                waiting.set_exception(_Died(f"the process ended with status {status}"))


def _framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(_HEADER) + data


def serve() -> None:
    """The child. The project's code gets no standard input, and what it prints goes to standard error."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    asyncio.run(_serve(requests, replies))


async def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    loop, inbox = asyncio.get_running_loop(), asyncio.Queue[Any]()

    def read() -> None:
        with suppress(EOFError, pickle.UnpicklingError, RuntimeError):
            while header := requests.read(_HEADER):
                loop.call_soon_threadsafe(
                    inbox.put_nowait, pickle.loads(requests.read(int.from_bytes(header)))
                )
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(inbox.put_nowait, None)

    def send(number: int, reply: object) -> None:
        if isinstance(reply, Exception):
            reply = _Failure(str(reply), getattr(reply, "exit_status", RatchetError.exit_status))
        with suppress(BrokenPipeError):
            replies.write(_framed((number, reply)))
            replies.flush()

    async def run_job(number: int, job: Job) -> None:
        try:
            if spec and patched:
                job = job._replace(spec=job.spec.model_copy(update={"code": spec.code, "mcp": spec.mcp}))
            elif spec:
                job = job._replace(spec=spec)
            send(number, await worker.run_job(job))
        except Exception as error:
            send(number, error)

    threading.Thread(target=read, daemon=True).start()
    if not (first := await inbox.get()):
        return
    number, (project, name, config, runs_agent, patched) = first
    async with AsyncExitStack() as stack:
        try:
            worker, spec = Worker(project, Suite(project, name, config, ()), None), None
            if runs_agent:
                spec = project.spec()  # the agent is whatever the copy's files say
                await stack.enter_async_context(worker)
        except (RatchetError, OSError) as error:
            send(number, error)
            return
        send(number, None)
        running: set[asyncio.Task[None]] = set()
        while message := await inbox.get():
            running.add(task := asyncio.create_task(run_job(*message)))
            task.add_done_callback(running.discard)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
