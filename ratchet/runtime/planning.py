"""The planning strategy: goal, plan, execute, validate.

Each layer is an event in the trace. If the episode fails, `meta["failed_layer"]` names the one it failed in.
"""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from ratchet.llm.errors import ContextOverflow
from ratchet.records import AGENT_FAULTS, Step
from ratchet.runtime.decisions import Halt, Stop
from ratchet.runtime.history import as_prose, is_event
from ratchet.runtime.loop import consult, react
from ratchet.runtime.session import Session

MAX_PLANS = 3
MAX_ATTEMPTS = 2  # at one task

_Planned = dict[str, Any]


def _object(*optional: str, **properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [k for k in properties if k not in optional],
    }


def _tasks(**more: Any) -> dict[str, Any]:
    task = _object("depends_on", "subtasks", id={"type": "integer"}, task=_TEXT, depends_on=_IDS, **more)
    return {"type": "array", "items": task, "maxItems": 12}


_TEXT = {"type": "string"}
_IDS = {"type": "array", "items": {"type": "integer"}}
_LAYERS = {
    "goal": (
        "State the goal of the user's latest request, and the criteria that will show that it is met.",
        '{"goal": "...", "success_criteria": ["..."]}',
        _object(goal=_TEXT, success_criteria={"type": "array", "items": _TEXT, "maxItems": 6}),
    ),
    "plan": (
        "Break the goal into as few tasks as will meet it with these tools. depends_on lists the ids of the "
        "tasks whose results a task needs. Give a task subtasks only if it is large. Leave out what is done.",
        '{"tasks": [{"id": 1, "task": "..."}, {"id": 2, "task": "...", "depends_on": [1]}]}',
        _object(tasks=_tasks(subtasks=_tasks())),
    ),
    "validation": (
        "Judge from the tool results whether the work did what was asked. If not, choose what comes next: "
        "retry the task, use other_tool, or replan.",
        '{"reason": "...", "ok": true or false}',
        _object(
            "next", reason=_TEXT, ok={"type": "boolean"}, next={"enum": ["retry", "other_tool", "replan"]}
        ),
    ),
}


async def plan_and_act(session: Session) -> Stop:
    planner, meta = _Planner(session), session.episode.meta
    try:
        stop = await planner.run()
        if stop.reason not in AGENT_FAULTS:
            del meta["failed_layer"]
        return stop
    except Halt as halt:
        if halt.stop.reason not in AGENT_FAULTS:
            del meta["failed_layer"]
        raise
    finally:
        if meta.get("failed_layer", "answer") != "answer":
            planner.hand_over()


class _Planner:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._goal: list[str] = []
        self._done: list[str] = []
        self._workers: list[Session] = []

    def hand_over(self) -> None:
        """Leave the calls of an unfinished turn in the history, or the next turn would make them again."""
        if calls := [s for worker in self._workers for s in worker.added if s.calls or s.kind == "tool"]:
            self._session.tell("results", f"The work stopped short, after these calls:\n{as_prose(calls)}")

    async def _fitted(self, work: Callable[[], Awaitable[Stop]]) -> Stop:
        """Every layer is shown the conversation, so that is what gives way when a request is too long."""
        while True:
            try:
                return await work()
            except ContextOverflow:
                if not any([await hook.make_room() for hook in self._session.hooks]):
                    raise

    def _enter(self, layer: str) -> None:
        self._session.episode.meta["failed_layer"] = layer

    async def _ask(self, layer: str, question: str = "", parent: int | None = None) -> Any:
        self._enter(layer)
        instruction, shape, schema = _LAYERS[layer]
        # The shape comes last, as small models otherwise answer the user or repeat the schema.
        ending, session = f"{instruction} Reply with JSON in this shape: {shape}", self._session
        stop = await self._fitted(
            lambda: consult(session, layer, session.prompt, self._brief(question, ending), schema, parent)
        )
        if stop.reason != "answered":
            raise Halt("plan_failed", f"The {layer} layer gave no usable reply. {stop.error}")
        return json.loads(stop.output or "")

    def _brief(self, *more: str) -> str:
        conversation = f"Conversation:\n{as_prose(self._session.history)}"
        done = ["Done so far:", *self._done] if self._done else []
        return "\n\n".join([conversation, *self._goal, *done, *filter(None, more)])

    async def run(self) -> Stop:
        session = self._session
        goal = await self._ask("goal")
        self._goal = [f"Goal: {goal['goal']}\nSuccess criteria: {'; '.join(goal['success_criteria'])}"]
        tools = "\n".join(f"- {tool.name}: {tool.description}" for tool in session.schemas())
        failure = None
        for _ in range(MAX_PLANS):
            setback = f"\n\nThe last plan failed: {failure}" if failure else ""
            plan = await self._ask("plan", f"Tools:\n{tools}{setback}")
            failure = _flaw(plan["tasks"]) or await self._execute(
                plan["tasks"], len(session.episode.steps) - 1
            )
            if not failure and self._done:
                verdict = await self._ask("validation", "Are the success criteria met?")
                failure = None if verdict["ok"] else f"The goal is not met: {verdict['reason']}"
                self._enter("plan")  # every task passed, so the plan left something out
            if not failure:
                self._enter("answer")
                if self._done:
                    session.tell("results", "\n\n".join(["This work is done:", *self._done, "Now answer."]))
                return await react(session)
        return Stop("plan_failed", error=f"{MAX_PLANS} plans failed. The last: {failure}")

    async def _execute(self, tasks: list[_Planned], parent: int) -> str | None:
        """Run tasks after those they depend on. Returns why one failed, if one did."""
        for task in _ordered(tasks):
            event = Step("event", task["task"], name="task", parent=parent, data={"id": task["id"]})
            index = self._session.add(event)
            subtasks = task.get("subtasks")
            if failure := await (self._execute(subtasks, index) if subtasks else self._attempt(task, index)):
                return failure
        return None

    async def _attempt(self, task: _Planned, index: int) -> str | None:
        session, tools, advice = self._session, dict(self._session.tools), ""
        for _ in range(MAX_ATTEMPTS):
            self._enter("execute")
            session.consults += 1
            place = session.nesting._replace(parent=index)
            may_ask = tuple(kind for kind in session.spec.may_ask if kind == "approval")
            offered = [tool for name, tool in tools.items() if name in session.episode.tools]
            worker = session.child(f"task{session.consults}", session.prompt, offered, place, may_ask=may_ask)
            self._workers.append(worker)
            order = f"Do only this task, then report its result: {task['task']}{advice}"
            stop = await self._fitted(partial(self._work, worker, order))
            work = f"Task: {task['task']}\n{as_prose(_without_order(worker))}"
            verdict = {"ok": False, "reason": stop.error}
            if stop.reason == "answered":
                verdict = await self._ask("validation", f"Judge this:\n{work}", index)
            if verdict["ok"]:
                self._done.append(work)
                return None
            self._enter("execute")
            if verdict.get("next") == "replan":
                break
            if verdict.get("next") == "other_tool":
                used = [step for step in worker.added if step.kind == "tool"]
                for step in [step for step in used if step.error] or used:
                    tools.pop(step.name or "", None)
            advice = f"\nAn earlier attempt failed ({verdict['reason']}). It went:\n{work}"
        return f"{verdict['reason']}\n{work}"

    async def _work(self, worker: Session, order: str) -> Stop:
        told = Step("event", self._brief(order), name="task", data={"to_model": True})
        worker.rewrite([told, *_without_order(worker)])
        return await react(worker)


def _without_order(worker: Session) -> list[Step]:
    return [step for step in worker.history if not is_event(step, "task")]


def _ordered(tasks: list[_Planned]) -> list[_Planned]:
    """In the plan's own order, as far as the dependencies allow."""
    waiting = {task["id"]: task for task in tasks}
    sorter = TopologicalSorter({task["id"]: task.get("depends_on", ()) for task in tasks})
    sorter.prepare()
    ready: set[int] = set()
    order = []
    while waiting:
        ready.update(sorter.get_ready())
        order.append(waiting.pop(next(key for key in waiting if key in ready)))
        sorter.done(order[-1]["id"])
    return order


def _flaw(tasks: list[_Planned]) -> str | None:
    """Why the tasks cannot be put in order."""
    ids = {task["id"] for task in tasks}
    if len(ids) < len(tasks):
        return "Two tasks have the same id."
    if unknown := {other for task in tasks for other in task.get("depends_on", ())} - ids:
        return f"depends_on names {min(unknown)}, which is not a task of the same list."
    try:
        _ordered(tasks)
    except CycleError:
        return "The tasks depend on each other in a circle."
    return next(filter(None, (_flaw(task.get("subtasks", [])) for task in tasks)), None)
