"""Steps as the messages that a model is sent, under either protocol."""

from collections.abc import Sequence
from typing import Any

from ratchet.llm.jsontext import encode
from ratchet.llm.models import LOCAL
from ratchet.llm.request import Request
from ratchet.llm.wire import text_protocol
from ratchet.llm.wire.images import content_of, joined
from ratchet.llm.wire.replies import SENT_BACK
from ratchet.records import Step, ToolSchema
from ratchet.runtime.examples import example_steps, examples_text
from ratchet.spec import AgentSpec, Example

Message = dict[str, Any]


def is_visible(step: Step) -> bool:
    """Of the events, the model sees only those written to it, such as a nudge."""
    return step.kind != "event" or bool(step.data.get("to_model"))


def is_event(step: Step, name: str) -> bool:
    """A tool may have the same name."""
    return step.kind == "event" and step.name == name


def shown(step: Step) -> str:
    """What the model reads of a step. The trace may hold more."""
    text: str = step.data.get("shown", step.content)
    return f"Error: {text}" if step.kind == "tool" and step.error and not text.startswith("Error") else text


def as_prose(steps: Sequence[Step]) -> str:
    """A history for a model to read about, and not to continue."""
    return "\n".join(
        f"{step.name or step.kind}: {text_protocol.write(shown(step), step.calls)}" for step in steps
    )


def examples_shown(spec: AgentSpec, retrieved: Sequence[Example]) -> str:
    """For the trace: what the model reads between the prompt and the conversation."""
    as_text = bool(retrieved and spec.retrieval and spec.retrieval.form == "text")
    turns = spec.examples if as_text else (*spec.examples, *retrieved)
    parts = [examples_text(retrieved)] if as_text else []
    parts += [as_prose(list(example_steps(one, 0, calls_need_results=False))) for one in turns]
    return "\n\n".join(parts)


class History:
    """The messages for one model. Each step is converted once."""

    def __init__(
        self,
        spec: AgentSpec,
        model: str,
        system: str,
        tools: tuple[ToolSchema, ...],
        *,
        is_text: bool = False,
        retrieved: Sequence[Example] = (),
    ) -> None:
        self.is_text = is_text
        self._model, self._params, self._tools = model, spec.params, tools
        if self.is_text and tools:
            system = f"{system}\n\n{text_protocol.instructions(tools)}".lstrip()
            self._params, self._tools = {"stop": [text_protocol.CLOSE], **spec.params}, ()
        self._messages: list[Message] = [{"role": "system", "content": system}] if system else []
        if retrieved and spec.retrieval and spec.retrieval.form == "text":
            self._shared = len(self._messages)
            self._add_to_prompt(examples_text(retrieved))
            self._show(spec.examples, 0)
        else:
            self._show(spec.examples, 0)
            self._shared = len(self._messages)
            self._show(retrieved, len(spec.examples))
        self._converted = 0

    def request(self, history: Sequence[Step]) -> Request:
        for step in history[self._converted :]:
            self._append(step)
        self._converted = len(history)
        return Request(self._model, self._messages.copy(), self._tools, self._params, self._shared)

    def _add_to_prompt(self, text: str) -> None:
        """Some servers allow one system message. The embedded engine reads a shared first one only once."""
        if self._messages and not self._model.startswith(LOCAL):
            text = f"{self._messages.pop()['content']}\n\n{text}"
        self._messages.append({"role": "system", "content": text})

    def _show(self, examples: Sequence[Example], first_number: int) -> None:
        served = not (self.is_text or self._model.startswith(LOCAL))  # servers refuse a call with no result
        for number, example in enumerate(examples, first_number):
            for step in example_steps(example, number, calls_need_results=served):
                self._append(step)

    def _append(self, step: Step) -> None:
        message = _as_text(step) if self.is_text else _as_native(step)
        last = self._messages[-1] if self._messages else None
        if last and last["role"] == message["role"] == "user":  # many chat templates insist on alternation
            self._messages[-1] = {"role": "user", "content": joined(last["content"], message["content"])}
        else:
            self._messages.append(message)


def _as_text(step: Step) -> Message:
    if step.kind == "assistant":
        return {"role": "assistant", "content": text_protocol.write(step.content, step.calls)}
    if step.kind == "tool":
        return {"role": "user", "content": f"<tool_response>{shown(step)}</tool_response>"}
    return {"role": "system" if step.kind == "system" else "user", "content": content_of(step, shown(step))}


def _as_native(step: Step) -> Message:
    if step.kind == "tool":
        return {"role": "tool", "tool_call_id": step.call_id, "content": shown(step)}
    if step.kind != "assistant":
        return _as_text(step)
    message: Message = {"role": "assistant", "content": step.content}
    if step.calls:
        # Arguments that could not be read go back as {}: servers refuse a history with broken JSON in it.
        message["content"] = step.content or None
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.name or "unnamed",
                    "arguments": encode(call.arguments or {}).decode(),
                },
            }
            for call in step.calls
        ]
        for sent, extra in zip(message["tool_calls"], step.data.get("extra_content", ()), strict=False):
            if extra:
                sent["extra_content"] = extra
    return message | {key: value for key, value in step.data.items() if key in SENT_BACK}
