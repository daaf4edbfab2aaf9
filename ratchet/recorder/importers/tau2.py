"""tau2-bench results: `{info, tasks, simulations}`. The simulated user's own tool calls become events."""

from collections.abc import Iterator

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.recorder.importers.base import FoundEpisode, repeat_of
from ratchet.recorder.importers.chat import reference_calls
from ratchet.records import Episode, Step, StopReason
from ratchet.values import (
    Json,
    bounded,
    dig,
    elapsed_ms,
    label,
    mapping,
    moment,
    number,
    objects,
    outcome,
    text,
)

NAME = "tau2"

_STOPS: dict[str, StopReason] = {
    "user_stop": "answered",
    "agent_stop": "answered",
    "max_steps": "max_steps",
    "too_many_errors": "no_progress",
    "timeout": "max_seconds",
    "context_window_exceeded": "context_overflow",
    "agent_error": "crashed",
    "user_error": "harness_error",
    "infrastructure_error": "harness_error",
}


def accepts(record: Json, header: Json) -> bool:
    return "task_id" in record and "termination_reason" in record and "messages" in record


def read(record: Json, header: Json) -> Iterator[FoundEpisode]:
    environment = mapping(dig(header, "info", "environment_info"))
    model = label(dig(header, "info", "agent_info", "llm"))
    steps = list(_steps(objects(record["messages"], "messages"), model))
    if (policy := environment.get("policy")) and steps and steps[0].kind != "system":
        steps.insert(0, Step("system", text(policy), source_index=-1))
    reward = mapping(record.get("reward_info"))
    task = next((t for t in objects(header.get("tasks")) if t.get("id") == record["task_id"]), None)
    criteria = mapping(dig(task, "evaluation_criteria"))
    checked = [mapping(check.get("action")) for check in objects(reward.get("action_checks"))]
    actions = objects(criteria.get("actions")) if criteria else checked
    own = [action for action in actions if action.get("requestor", "assistant") == "assistant"]
    unsaid = [text(c.get("info")) for c in objects(reward.get("communicate_checks")) if not c.get("met")]
    scores = outcome(reward)
    stop = _STOPS.get(text(record["termination_reason"]))
    domain, duration = label(environment.get("domain_name")), number(record.get("duration"))
    tools = environment.get("tool_defs")
    episode = Episode(
        "",
        steps=tuple(messages.named(steps)),
        stop=None if stop != "answered" and any(score.value for score in scores) else stop,
        output=messages.last_answer(steps),
        scores=scores,
        tools=messages.tool_schemas(list(tools.values()) if isinstance(tools, dict) else tools),
        model=model,
        case_id=label(record["task_id"]),
        repeat=repeat_of(record),
        tags=(domain,) if domain else (),
        expected=bounded(criteria.get("communicate_info")) or None,
        expected_calls=reference_calls(own) if criteria or checked else None,
        started_at=moment(record.get("start_time")),
        latency_ms=None if duration is None else duration * 1000,
        cost=number(record.get("agent_cost")) or None,  # 0 stands for a model with no known price
        meta={"missing_outputs": unsaid} if unsaid else {},
    )
    yield FoundEpisode(episode, f"{domain} {text(dig(header, 'info', 'agent_info'))}")


def _steps(listed: list[Json], model: str | None) -> Iterator[Step]:
    """A message is stamped when it is complete, so it began when the one before it ended."""
    began = None
    for index, message in enumerate(listed):
        ended = moment(message.get("timestamp"))
        for part in objects(message.get("tool_messages")) or [message]:
            for step in messages.message_steps(part):
                step = replace(step, source_index=index, started_at=began or ended)
                if part.get("requestor") == "user":
                    step = replace(step, kind="event", name="user_result", call_id=None, error=None)
                elif step.kind == "user" and (calls := objects(part.get("tool_calls"))):
                    made = text([{"name": c.get("name"), "arguments": c.get("arguments")} for c in calls])
                    step = replace(step, kind="event", name="user_call", content=step.content + made)
                elif step.kind == "assistant" and index == 0 and not (step.calls or part.get("usage")):
                    step = replace(step, given=True)  # the scripted greeting
                elif step.kind == "assistant":
                    reason, cost = dig(part, "raw_data", "finish_reason"), number(part.get("cost")) or None
                    took = elapsed_ms(began, ended)
                    step = messages.finished(step, reason, model=model, cost=cost, latency_ms=took)
                elif step.kind == "tool":
                    step = replace(step, latency_ms=elapsed_ms(began, ended))
                yield step
        began = ended
