"""A request in the format of Gemini's own API."""

from collections.abc import Iterator

from ratchet.llm.jsontext import decode
from ratchet.llm.request import Request
from ratchet.llm.wire import chat_api
from ratchet.llm.wire.images import Content, as_parts, inline, text_of
from ratchet.values import Json, dig, mapping, unwrap

# Chat completions' parameters, by their names in `generationConfig`.
GENERATION = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "seed": "seed",
    "n": "candidateCount",
    "max_tokens": "maxOutputTokens",
    "max_completion_tokens": "maxOutputTokens",
    "max_output_tokens": "maxOutputTokens",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "stop": "stopSequences",
}
_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
# Gemini 3 refuses a call that it did not sign, unless it has this in place of the signature.
_UNSIGNED = "skip_thought_signature_validator"


def body(request: Request, stream: bool) -> Json:
    """The model, and whether to stream, go in the path."""
    system: list[Json] = []
    turns: list[Json] = []
    waiting: list[Json] = []  # the calls of the latest turn that have no result yet
    for message in request.messages:
        role = "model" if message["role"] == "assistant" else "user"
        waiting = list(message.get("tool_calls", ())) or waiting
        parts = [_result(message, waiting)] if message["role"] == "tool" else list(_parts(message))
        if message["role"] in ("system", "developer") and not turns:
            system += parts
        elif turns and turns[-1]["role"] == role:
            turns[-1]["parts"] += parts
        elif parts:
            turns.append({"role": role, "parts": parts})
    prompt = {"systemInstruction": {"parts": system}} if system else {}
    return _settings(chat_api.settings(request, stream)) | prompt | {"contents": turns}


def _settings(sent: Json) -> Json:
    """Those of chat completions, under this API's names. Its own pass as they are."""
    for name in ("model", "stream", "stream_options", "parallel_tool_calls"):
        sent.pop(name, None)
    if isinstance(sent.get("stop"), str):
        sent["stop"] = [sent["stop"]]
    generation = {GENERATION[name]: sent.pop(name) for name in GENERATION if name in sent}
    if effort := sent.pop("reasoning_effort", None):
        generation["thinkingConfig"] = {"thinkingLevel": effort}
    if (wanted := sent.pop("response_format", None)) and wanted["type"] != "text":
        generation["responseMimeType"] = "application/json"
        if schema := dig(wanted, "json_schema", "schema"):
            generation["responseJsonSchema"] = schema
    if generation:
        sent["generationConfig"] = mapping(sent.get("generationConfig")) | generation
    if choice := sent.pop("tool_choice", None):
        name = dig(choice, "function", "name")
        calling = {"mode": "ANY", "allowedFunctionNames": [name]} if name else {"mode": _MODES.get(choice)}
        sent["toolConfig"] = {"functionCallingConfig": calling}
    if "tools" in sent:
        declared = [
            {"name": f["name"], "description": f["description"], "parametersJsonSchema": f["parameters"]}
            for f in (tool["function"] for tool in sent["tools"])
        ]
        sent["tools"] = [{"functionDeclarations": declared}]
    return sent


def _parts(message: Json) -> Iterator[Json]:
    yield from _content(message.get("content") or "")
    for n, call in enumerate(message.get("tool_calls", ())):
        part: Json = {"functionCall": _named(call) | {"args": decode(call["function"]["arguments"] or "{}")}}
        signature = dig(call, "extra_content", "google", "thought_signature")
        yield part | {"thoughtSignature": signature or _UNSIGNED} if signature or n == 0 else part


def _named(call: Json) -> Json:
    return {"name": call["function"]["name"]} | ({"id": call["id"]} if call["id"] else {})


def _result(message: Json, waiting: list[Json]) -> Json:
    """A result must name its tool, and be an object. Without ids, they come in the order of the calls."""
    said = text_of(message["content"])
    if not waiting:
        return {"text": said}
    call = next((call for call in waiting if call["id"] == message["tool_call_id"]), waiting[0])
    waiting.remove(call)
    return {"functionResponse": _named(call) | {"response": mapping(unwrap(said)) or {"output": said}}}


def _content(content: Content) -> Iterator[Json]:
    for part in as_parts(content):
        if url := dig(part, "image_url", "url"):
            if image := inline(url):
                yield {"inlineData": {"mimeType": image["type"], "data": image["data"]}}
            else:
                yield {"fileData": {"fileUri": url}}
        elif part["text"]:
            yield {"text": part["text"]}
