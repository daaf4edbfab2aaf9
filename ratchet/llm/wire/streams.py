"""Joins a streamed reply into the document that would have come without streaming."""

import re
from typing import Any

from ratchet.llm import jsontext
from ratchet.llm.wire.blocks import split_content
from ratchet.values import Json, dig, first, mapping, objects, text

_PATH = re.compile(r"""\[(\d+)\]|\[['"](.*?)['"]\]|\.([^.\[]+)""")


class StreamJoiner:
    """For chat completions, Responses, Anthropic's messages and Gemini, which it tells apart by itself.

    `feed` it server-sent events as they arrive, or `add` events that are already parsed. Neither raises:
    look at `error` and `complete` after `close`.
    """

    def __init__(self) -> None:
        self.complete = False  # the server said that the reply had ended
        self.error: Any = None  # what the server reported, or why an event could not be read
        self._unread: list[bytes] = []
        self._head: Json = {}
        self._choices: dict[int, _Choice] = {}
        self._parts: dict[int, Json] = {}  # Anthropic's blocks, the Responses API's items or Gemini's parts

    def feed(self, data: bytes) -> list[str]:
        """The answer's new text, delta by delta. A delta of thinking or of a call gives an empty string."""
        self._unread.append(data)
        if b"\n" not in data:
            return []
        # Only at line feeds: JSON allows other line separators, such as U+2028, inside a string.
        *lines, rest = b"".join(self._unread).split(b"\n")
        self._unread = [rest]
        return [delta for line in lines if (delta := self._read_line(line)) is not None]

    def close(self) -> Json:
        """Call this when the stream has ended. Returns the document."""
        self.feed(b"\n")
        return self.document()

    def _read_line(self, line: bytes) -> str | None:
        if not line.startswith(b"data:") or not (data := line[5:].strip()):
            return None
        if data == b"[DONE]":
            self.complete = True
            return None
        try:
            return self.add(jsontext.decode(data))
        except (ValueError, RecursionError):
            self.error = self.error or "an event of the stream is not JSON"
            return None

    def add(self, event: Any) -> str | None:
        """The answer's new text, or None if the event is not a delta."""
        try:
            kind = text(event.get("type"))
            if event.get("error") or kind == "error":
                self.error = event.get("error") or event
            if not event.keys().isdisjoint(("candidates", "promptFeedback", "usageMetadata")):
                return self._add_candidates(event)
            if "choices" in event or not kind:
                return self._add_chunk(event)
            return self._add_response(kind, event) if "." in kind else self._add_message(kind, event)
        except (LookupError, TypeError, AttributeError):
            self.error = self.error or "an event of the stream has an unknown shape"
            return None

    def document(self) -> Json:
        """The reply so far."""
        parts = [part for _, part in sorted(self._parts.items())]
        if self._head.get("type") == "message":
            return self._head | {"content": parts}
        if self._head.get("object") == "response":
            return self._head | {"output": self._head.get("output") or parts}
        if "candidates" in self._head:
            return self._head | {"candidates": [self._head["candidates"][0] | {"content": {"parts": parts}}]}
        choices = [choice.document(index) for index, choice in sorted(self._choices.items())]
        return self._head | {"object": "chat.completion", "choices": choices or [_Choice().document(0)]}

    def _add_chunk(self, chunk: Json) -> str | None:
        self._head |= {key: chunk[key] for key in ("id", "model", "created", "usage") if chunk.get(key)}
        if usage := dig(chunk, "x_groq", "usage"):
            self._head.setdefault("usage", usage)
        said = None
        for piece in objects(chunk.get("choices")):
            index = _position(piece.get("index"))
            choice = self._choices.get(index) or self._choices.setdefault(index, _Choice())
            delta = choice.add(piece)
            if index == 0:
                said, self.complete = delta, self.complete or bool(choice.ending)
        return said

    def _add_candidates(self, event: Json) -> str | None:
        """Each of Gemini's events is a whole response, with the next parts and the usage so far."""
        candidate = next((one for one in objects(event.get("candidates")) if not one.get("index")), {})
        self._head |= event | {"candidates": [self._head.get("candidates", [{}])[0] | candidate]}
        self.complete |= bool(candidate.get("finishReason") or dig(event, "promptFeedback", "blockReason"))
        parts = objects(dig(candidate, "content", "parts"))
        for part in parts:
            last = self._parts.get(len(self._parts) - 1, {})
            if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
                last |= part | {"text": last["text"] + part["text"]}
                continue
            if not ("functionCall" in part and dig(last, "functionCall", "willContinue")):
                last = self._parts[len(self._parts)] = dict(part)
            if "functionCall" in part:
                last["functionCall"] = _continued(last["functionCall"], part["functionCall"])
        return "".join(text(part.get("text")) for part in parts if not part.get("thought")) if parts else None

    def _add_response(self, kind: str, event: Json) -> str | None:
        self._head |= mapping(event.get("response")) | {"object": "response"}
        self.complete |= kind in ("response.completed", "response.incomplete", "response.failed")
        self.error = self.error or self._head.get("error")
        index = _position(event.get("output_index"))
        if kind.startswith("response.output_item."):
            self._parts[index] = dict(event["item"])
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            item = self._parts.setdefault(index, {"type": "message", "role": "assistant"})
            item["content"] = item.get("content") or [{"type": "output_text"}]
            return _append(item["content"][-1], "text", event["delta"])
        elif kind == "response.function_call_arguments.delta" and index in self._parts:
            _append(self._parts[index], "arguments", event["delta"])
        return "" if kind.endswith(".delta") else None

    def _add_message(self, kind: str, event: Json) -> str | None:
        delta, index = mapping(event.get("delta")), _position(event.get("index"))
        if kind == "message_start":
            self._head = event["message"] | {"type": "message"}
        elif kind == "message_delta":
            counted = {name: n for name, n in mapping(event.get("usage")).items() if n is not None}
            self._head |= delta | {"usage": mapping(self._head.get("usage")) | counted}
        elif kind == "message_stop":
            self.complete = True
        elif kind == "content_block_start":
            self._parts[index] = dict(event["content_block"])
        elif kind == "content_block_delta":
            block = self._parts[index]
            for key in delta.keys() & {"text", "thinking", "signature", "content"}:
                _append(block, key, delta[key])
            if "partial_json" in delta:  # the input stays JSON text, which may have been cut off
                _append(block, "input", delta["partial_json"])
            return text(delta.get("text"))
        return None


def _position(index: Any) -> int:
    return index if isinstance(index, int) else 0


def _append(target: Json, key: str, piece: Any) -> str:
    target[key] = (target.pop(key, None) or "") + text(piece)
    return text(piece)


def _continued(call: Json, piece: Json) -> Json:
    """Vertex may stream a call's arguments value by value, each with a path such as `$.stops[0].city`."""
    arguments = call.get("args") or {}
    for partial in objects(piece.get("partialArgs")):
        path = [int(n) if n else quoted or name for n, quoted, name in _PATH.findall(partial["jsonPath"])]
        holder: Any = arguments
        for key, inner in zip(path, [*path[1:], None], strict=True):
            if isinstance(holder, list) and key == len(holder):
                holder.append(None)
            known = holder[key] if isinstance(holder, list) else holder.get(key)
            if inner is not None:
                holder[key] = known or ([] if isinstance(inner, int) else {})
                holder = holder[key]
            elif "stringValue" in partial:
                holder[key] = (known or "") + partial["stringValue"]
            else:
                holder[key] = first(partial, "numberValue", "boolValue")
    return call | {"args": arguments, "willContinue": piece.get("willContinue")}


class _Choice:
    """One of a chat completion's alternative replies."""

    def __init__(self) -> None:
        self.ending: Json = {}  # the finish reason, with what OpenRouter adds to it
        self._message: Json = {"role": "assistant", "content": ""}
        self._calls: list[Json] = []
        self._details: list[Json] = []

    def document(self, index: int) -> Json:
        lists = {"tool_calls": self._calls, "reasoning_details": self._details}
        message = self._message | {key: items for key, items in lists.items() if items}
        return {"index": index, "message": message, "finish_reason": None} | self.ending

    def add(self, piece: Json) -> str | None:
        self.ending |= {
            key: piece[key] for key in ("finish_reason", "native_finish_reason", "error") if piece.get(key)
        }
        delta = mapping(piece.get("delta"))
        said, thought = split_content(delta.get("content"))
        texts = {key: delta.get(key) for key in ("reasoning_content", "refusal")}
        texts |= {"content": said, "reasoning": thought or delta.get("reasoning")}
        for key, more in texts.items():
            if more:
                _append(self._message, key, more)
        for detail in objects(delta.get("reasoning_details")):
            self._add_detail(detail)
        legacy = mapping(delta.get("function_call"))
        calls = objects(delta.get("tool_calls")) or ([{"function": legacy}] if any(legacy.values()) else [])
        for call in calls:
            self._add_call(call)
        return said if calls or any(texts.values()) else None

    def _add_detail(self, piece: Json) -> None:
        """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
        last = self._details[-1] if self._details else {}
        if not last or "data" in piece or any(last.get(key) != piece.get(key) for key in ("type", "index")):
            self._details.append(dict(piece))
            return
        for key, value in piece.items():
            if key in ("text", "summary"):
                _append(last, key, value)
            elif value:
                last[key] = value

    def _add_call(self, piece: Json) -> None:
        """`index` may be missing or always 0, and ids may be missing or repeated, so neither is enough."""
        new = mapping(piece.get("function"))
        at_index = [call for call in self._calls if piece.get("index") in (None, call["index"])]
        fits = [call for call in at_index if (piece.get("id") or call["id"]) == call["id"]]
        if not fits and not new.get("name"):  # some servers give each piece an id of its own
            fits = at_index
        if fits and not (new.get("name") and _starts_another(fits[-1]["function"], new)):
            call = fits[-1]
        else:
            call = {"index": piece.get("index"), "id": piece.get("id"), "function": {"name": ""}}
            self._calls.append(call)
        call["function"]["name"] = call["function"]["name"] or text(new.get("name"))
        _append(call["function"], "arguments", new.get("arguments"))
        if piece.get("extra_content"):
            call["extra_content"] = piece["extra_content"]


def _starts_another(known: Json, new: Json) -> bool:
    if known["name"] and known["name"] != new["name"]:
        return True
    try:
        jsontext.decode(known["arguments"])
    except ValueError:
        return False
    return True
