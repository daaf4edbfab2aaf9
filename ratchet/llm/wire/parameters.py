"""Which API a request went to, and its parameters: what it takes to send that request again."""

from typing import Any, Literal
from urllib.parse import unquote

from ratchet.metadata import StepData
from ratchet.values import Json, bounded, label, mapping, objects

Api = Literal["chat", "responses", "messages", "gemini"]

_PATH_ENDS: dict[str, Api] = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "messages",
    ":rawPredict": "messages",  # Anthropic's models on Vertex
    ":streamRawPredict": "messages",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}
_CONTENT = {
    *("model", "messages", "input", "contents", "prompt", "tools", "functions"),
    *("system", "instructions", "systemInstruction", "system_instruction"),
}
# These say who asks and how the reply travels. They do not change it.
_DELIVERY = {
    *("stream", "stream_options", "background", "store", "previous_response_id", "conversation"),
    *(
        "user",
        "metadata",
        "safety_identifier",
        "prompt_cache_key",
        "session_id",
        "labels",
        "anthropic_version",
    ),
    *("api_key", "api_base", "base_url", "headers", "extra_headers", "extra_body", "timeout"),  # an SDK's
}
_USUAL = {
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop_sequences", "logit_bias"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
    *("tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort", "verbosity"),
    *("generationConfig", "toolConfig", "safetySettings"),
}
_UNLESS_TEXT = {"reasoning", "thinking", "text", "output_config", "stop"}  # as text, they are a log's own


def api_at(path: str) -> Api | None:
    """None if a POST to the path is no model call that can be read."""
    path = unquote(path).rstrip("/")
    if "/threads/" in path or "count-tokens" in path:  # a thread's messages are only stored
        return None
    return next((api for end, api in _PATH_ENDS.items() if path.endswith(end)), None)


def parameters(body: Json) -> Json:
    """Those of a request's body, in its API's own spelling."""
    given = body | mapping(body.get("extra_body"))
    return {
        name: bounded(value)
        for name, value in given.items()
        if value is not None and name not in _CONTENT and name not in _DELIVERY
    }


def usual_parameters(record: Json) -> Json:
    """Those of a log's record, which has other things beside them."""
    return {
        name: bounded(value)
        for name, value in record.items()
        if value not in (None, "")
        and (name in _USUAL or (name in _UNLESS_TEXT and isinstance(value, dict | list)))
    }


def logged_api(request: Json, response: Any) -> Api | None:
    """The API, where the shape of a logged request or of its response shows it."""
    reply = mapping(response)
    if "contents" in request or "candidates" in reply:
        return "gemini"
    if "choices" in reply:
        return "chat"
    if reply.get("object") == "response" or "previous_response_id" in request:
        return "responses"
    tools = objects(request.get("tools"))
    if "stop_reason" in reply or any("input_schema" in tool for tool in tools):
        return "messages"
    return "chat" if any("function" in tool for tool in tools) else None


def request_data(api: Api | None, model: Any, params: Json | None) -> StepData:
    """What a reply keeps of its request. `params` is None if they are unknown."""
    data: StepData = {}
    if api:
        data["api"] = api
    if name := label(model):
        data["requested_model"] = name
    if params is not None:
        data["params"] = params
    return data
