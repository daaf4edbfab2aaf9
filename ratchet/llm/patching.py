"""Turns an agent's request into the one that it would send with a candidate's edits in its source."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

from ratchet.llm.wire.gemini_api import GENERATION
from ratchet.llm.wire.messages import SCHEMA_KEYS, offered_tools
from ratchet.llm.wire.replies import TOKEN_LIMITS
from ratchet.source import templates
from ratchet.spec import AgentSpec
from ratchet.values import Json, dig, first, mapping, objects


class Applied(NamedTuple):
    body: Json  # the same object if nothing changed
    prompts: tuple[str, ...]  # the named prompts that the request holds
    reached: bool  # whether the candidate made any difference to it


class Patch:
    """The differences between the agent as its files are and a candidate, as a function of a request.

    It reads a request in any API that the proxy does. With two equal specs it only names prompts.
    """

    def __init__(self, base: AgentSpec, candidate: AgentSpec) -> None:
        self._base, self._candidate = base, candidate
        self._same = base == candidate
        # Longest first, so that a prompt is not found inside another that happens to contain it.
        self._names = sorted(base.prompts, key=lambda name: -len(base.prompts[name]))

    def apply(self, body: Json) -> Applied:
        patched = body if self._same else copy.deepcopy(body)
        found: set[str] = set()
        for holder, key in texts(patched):
            holder[key] = self._edited(holder[key], found)
        if not self._same:
            self._describe(patched)
            self._set(patched)
        reached = not self._same and patched != body
        return Applied(
            patched if reached else body, tuple(n for n in self._base.prompts if n in found), reached
        )

    def _edited(self, text: str, found: set[str]) -> str:
        taken: list[tuple[int, int, str]] = []
        for name in self._names:
            old = self._base.prompts[name]
            if not (match := templates.find(old, text)):
                continue
            spans = [span for span in match.spans if span]
            if any(start < b and a < end for start, end in spans for a, b, _ in taken):
                continue
            found.add(name)
            before, after = match.runs(old), match.runs(self._candidate.prompts.get(name, old))
            changes = zip(match.spans, before, after, strict=False)
            if len(before) != len(after) or any(was != now and not span for span, was, now in changes):
                after = before  # half an edit would be a change that nobody proposed
            taken += [(*span, run) for span, run in zip(match.spans, after, strict=True) if span]
        for start, end, run in sorted(taken, reverse=True):
            text = text[:start] + run + text[end:]
        return text

    def _describe(self, body: Json) -> None:
        for tool in tools(body):
            if text := self._candidate.descriptions.get(tool["name"]):
                if text.description is not None:
                    tool["description"] = text.description
                for name, schema in arguments(tool).items():
                    if name in text.arguments:
                        schema["description"] = text.arguments[name]

    def _set(self, body: Json) -> None:
        """A setting that is written in the source changes only in requests that show the written value."""
        base, candidate = self._base, self._candidate
        changes = {f"params.{key}": v for key, v in candidate.params.items() if v != base.params.get(key)}
        if candidate.model != base.model:
            changes["model"] = candidate.model
        for path, value in changes.items():
            key, holder = path.removeprefix("params."), body
            if "contents" in body and key in GENERATION:
                key, holder = GENERATION[key], body.setdefault("generationConfig", {})
            elif key in TOKEN_LIMITS:  # SDKs rename it
                key = next((name for name in TOKEN_LIMITS if name in body), key)
            if path not in candidate.replaces or holder.get(key) == candidate.replaces[path]:
                holder[key] = value


def setting(body: Json, name: str) -> Any:
    """The value of a parameter or of `model`, given its name in chat completions."""
    return dig(body, "generationConfig", GENERATION.get(name, name)) if name not in body else body[name]


def texts(body: Json) -> Iterator[tuple[Json, str]]:
    """Each place where a prompt may be, as a dictionary and its key. Replies and tool results are not."""
    places: list[tuple[Json, str]] = [(body, "instructions"), (body, "system")]
    places.append((mapping(first(body, "systemInstruction", "system_instruction")), "parts"))
    if isinstance(body.get("input"), str):
        places.append((body, "input"))
    for message in (*objects(body.get("messages")), *objects(body.get("input"))):
        if message.get("role") in ("system", "developer", "user"):
            places.append((message, "content"))
    places += [(turn, "parts") for turn in objects(body.get("contents")) if turn.get("role") != "model"]
    for holder, key in places:
        if isinstance(holder.get(key), str):
            yield holder, key
        yield from ((part, "text") for part in objects(holder.get(key)) if isinstance(part.get("text"), str))


def tools(body: Json) -> Iterator[Json]:
    """The part of each offered tool that holds its name and description."""
    return offered_tools(body.get("tools") or body.get("functions"))


def arguments(tool: Json) -> dict[str, Json]:
    properties = mapping(dig(first(tool, *SCHEMA_KEYS), "properties"))
    return {name: part for name, part in properties.items() if isinstance(part, dict)}
