"""Chat messages and tools as tokens, by the model's own chat template."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ratchet.errors import RatchetError
from ratchet.llm.local.files import ModelFiles
from ratchet.llm.tokenizer import load_tokenizer, special_tokens
from ratchet.llm.wire import text_protocol
from ratchet.llm.wire.chat_api import function
from ratchet.llm.wire.images import text_of
from ratchet.records import ToolSchema
from ratchet.values import objects

Messages = Sequence[Mapping[str, Any]]


def template_text(files: ModelFiles) -> str:
    template = files.json("tokenizer_config.json").get("chat_template")
    if isinstance(template, str):
        return template
    if file := files.find("chat_template.jinja", required=False):
        return file.read_text(encoding="utf-8")
    raise RatchetError(f"local:{files.name} has no chat template. Use the model's Instruct version.")


def has_tools(template: str) -> bool:
    """Whether the template lists tools, and the model writes its calls in the tags that Ratchet reads."""
    return "tools" in template and text_protocol.OPEN in template


class Chat:
    """A model's tokenizer and chat template."""

    def __init__(self, files: ModelFiles) -> None:
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        settings, template = files.json("tokenizer_config.json"), template_text(files)
        marks = {key: settings.get(key) or "" for key in ("bos_token", "eos_token")}
        marks = {key: mark["content"] if isinstance(mark, dict) else mark for key, mark in marks.items()}
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        # Jinja's own filter sorts keys and escapes HTML, which is not what models are trained on.
        jinja.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False} | options
        )
        self._template = jinja.from_string(template, globals=marks)
        self._tokenizer = load_tokenizer(str(files.find("tokenizer.json")))
        self._special = re.compile("|".join(map(re.escape, special_tokens(self._tokenizer))) or "(?!)")
        ends = files.config.get("eos_token_id")
        self.ends = {
            *(ends if isinstance(ends, list) else [ends]),
            self._tokenizer.token_to_id(marks["eos_token"]),
        }
        self.has_tools = has_tools(template)

    def encode(
        self, messages: Messages, tools: Sequence[ToolSchema] = (), reply_start: str = ""
    ) -> list[int]:
        """The prompt for the next reply, which begins with `reply_start`."""
        text = self._template.render(
            messages=self._plain([_turn(message) for message in messages]),
            tools=self._plain([{"type": "function", "function": function(tool)} for tool in tools]) or None,
            add_generation_prompt=True,
        )
        text = (text + reply_start).encode(errors="replace").decode()
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(tokens))

    def _plain(self, value: Any) -> Any:
        """A zero-width space keeps any text in the value from being read as the template's own markers."""
        if isinstance(value, dict):
            return {self._plain(key): self._plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        if isinstance(value, str):
            return self._special.sub(lambda mark: f"{mark[0][0]}\u200b{mark[0][1:]}", value)
        return value


def _turn(message: Mapping[str, Any]) -> dict[str, Any]:
    """A chat-completions message as templates expect it: its content as text, and arguments as objects."""
    if any("image_url" in part for part in objects(message.get("content"))):
        raise RatchetError("A local model cannot see images. Use a served model for cases that have them.")
    content = text_of(message.get("content"))
    role = "system" if message["role"] == "developer" else message["role"]
    turn: dict[str, Any] = {"role": role, "content": content}
    for call in message.get("tool_calls") or ():
        called = dict(call["function"])
        with suppress(ValueError, TypeError):
            called["arguments"] = json.loads(called["arguments"])
        turn.setdefault("tool_calls", []).append({"type": "function", "function": called})
    return turn
