"""What `ratchet doctor` checks. Each check uses the part for real. One that fails stops no other."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from ratchet.agents import agent_for
from ratchet.api.doctor_models import model_uses, probe
from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import Suite, load_suite
from ratchet.evalsets.templating import refuse_unfilled
from ratchet.llm.schemas import violations
from ratchet.recorder.store.store import Store
from ratchet.runtime.agent import Runtime
from ratchet.runtime.durable import journal
from ratchet.runtime.durable.conversations import ConversationStore
from ratchet.runtime.tools.calls import ToolFailure
from ratchet.spec import AgentSpec
from ratchet.text import plural


class Diagnostic(NamedTuple):
    name: str
    status: Literal["ok", "warning", "problem"]
    detail: str
    exit_status: int = 0


class _Checks(list[Diagnostic]):
    @contextmanager
    def of(self, name: str) -> Iterator[None]:
        self._name = name
        try:
            yield
        except (RatchetError, ToolFailure, OSError) as error:
            self.append(Diagnostic(name, "problem", str(error), getattr(error, "exit_status", 3)))

    def ok(self, detail: str) -> None:
        self.append(Diagnostic(self._name, "ok", detail))

    def warn(self, detail: str) -> None:
        self.append(Diagnostic(self._name, "warning", detail))


async def examine(offline: bool) -> list[Diagnostic]:
    checks = _Checks()
    with checks.of("settings"):
        project = Project.load()
        config = project.config
        has_only_logs = config.analyst.model and not (config.agent.model or config.agent.external)
        spec = None if has_only_logs else project.spec()
        checks.ok(f"agent version {spec.hash}" if spec else "an analyst, and no agent to run")
    if checks[0].exit_status:
        return checks
    suites = []
    for name in config.suites:
        with checks.of(f"suite {name}"):
            suites.append(load_suite(project, name))
            _suite(checks, spec or AgentSpec(), suites[-1])
    with checks.of("store"):
        checks.ok(plural(len(Store(project).runs()), "run"))
        if waiting := journal.resumable(project.root):
            checks.warn(
                f"Not finished: {', '.join(waiting[:10])}. Go on with `ratchet run --resume EPISODE`."
            )
    if spec and config.agent.external:
        with checks.of("agent"):
            async with agent_for(project):
                checks.ok("found, and not called")
    elif spec:
        with checks.of("agent"):
            async with Runtime(project, spec) as agent:
                with checks.of("tools"):
                    _tools(checks, agent)
        await _services(checks, project, spec)
    for use in () if offline else model_uses(project, spec, suites):
        with checks.of(f"{use.role} {use.served.model}"):
            detail, warnings = await probe(project, use)
            checks.ok(detail)
            for warning in warnings:
                checks.warn(warning)
    return checks


def _suite(checks: _Checks, spec: AgentSpec, suite: Suite) -> None:
    refuse_unfilled(suite.project, spec, suite.cases)
    checks.ok(f"{plural(len(suite.cases), 'case')}, {len(suite.select(split='holdout')):,} held out")
    for warning in suite.warnings:
        checks.warn(warning)


def _tools(checks: _Checks, agent: Runtime) -> None:
    tools, spec = {tool.name: tool.schema for tool in agent.all_tools()}, agent.spec
    checks.ok(", ".join(tools) or "none")
    for name, schema in tools.items():
        if not (schema.description or name in spec.descriptions):
            checks.warn(f"{name} has no docstring, so the model is told nothing about it.")
    for name, text in spec.descriptions.items() if tools else ():
        if name not in tools:
            checks.warn(f"agent.descriptions names {name}, which is not a tool.")
        elif unknown := text.arguments.keys() - tools[name].parameters.get("properties", {}).keys():
            checks.warn(f"agent.descriptions.{name} names {min(unknown)}, which is not an argument.")
    for number, example in enumerate(spec.examples if tools else (), 1):
        for call in example.calls:
            known = tools.get(call.name)
            if problem := violations(known.parameters, call.arguments) if known else "no such tool":
                checks.warn(f"agent.examples, number {number}, calls {call.name} wrongly: {problem}.")


async def _services(checks: _Checks, project: Project, spec: AgentSpec) -> None:
    if "python" in spec.builtins:
        from ratchet.runtime.builtin.sandbox import execute

        with checks.of("sandbox"), tempfile.TemporaryDirectory() as folder:
            checks.ok((await execute("print('bubblewrap runs Python')", Path(folder), spec.sandbox)).strip())
    if project.config.agent.conversations.redis_url:
        with checks.of("conversations"):
            ConversationStore(project).load(None, "doctor")
            checks.ok("Redis answers")
