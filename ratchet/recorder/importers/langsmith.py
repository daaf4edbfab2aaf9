"""LangSmith runs, as its SDK, command line and bulk export write them: flat, or nested under `child_runs`."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from ratchet.llm.wire import messages
from ratchet.llm.wire.results import python_literal
from ratchet.llm.wire.usage import read_usage
from ratchet.recorder.importers.scores import OUTCOMES, with_score
from ratchet.recorder.otel.conventions import named_ids
from ratchet.recorder.otel.span_kinds import as_agent, as_model, as_tool, as_whole
from ratchet.recorder.otel.spans import Span
from ratchet.values import (
    BadRecord,
    Json,
    count,
    dig,
    elapsed_ms,
    first,
    label,
    mapping,
    moment,
    number,
    objects,
    text,
    texts,
    unwrap,
)

NAME = "langsmith"

# Which a table holds as text.
_JSON_COLUMNS = (
    *("inputs", "outputs", "extra", "metadata", "tags", "feedback_stats"),
    *("prompt_token_details", "parent_run_ids"),
)


def accepts(record: Json, header: Json) -> bool:
    return "run_type" in record and ("id" in record or "run_id" in record) and "messages" not in record


def read(record: Json, header: Json) -> Iterator[Span]:
    runs: list[tuple[Json, Span | None]] = [(record, None)]
    for run, parent in runs:
        span = _span(run | {key: unwrap(run.get(key)) for key in _JSON_COLUMNS}, parent)
        runs += [(child, span) for child in objects(first(run, "child_runs", "children"))]
        yield span


def _span(run: Json, above: Span | None) -> Span:
    run_id = label(first(run, "id", "run_id"))
    ancestors = texts(run["parent_run_ids"])  # from the root down
    parent = above.id if above else label(run.get("parent_run_id")) or next(reversed(ancestors), None)
    trace = above.trace if above else label(run.get("trace_id")) or next(iter(ancestors), None)
    trace = trace or (None if parent else run_id)
    if not parent and trace != run_id:  # the export left its parent out
        parent = trace
    if not run_id or not trace:
        raise BadRecord(f"a run has no {'trace_id' if run_id else 'id'}")
    failed = text(run.get("status")).lower() == "error"
    span = Span(
        trace,
        run_id,
        parent,
        text(run.get("name")),
        start=moment(run.get("start_time")),
        end=moment(run.get("end_time")),
        error=label(first(run, "error", "error_preview") or (failed and "error") or None),
    )
    metadata = mapping(dig(run, "extra", "metadata")) | mapping(first(run, "metadata", "custom_metadata"))
    session = run.get("thread_id") or first(metadata, "thread_id", "session_id", "conversation_id")
    span = replace(span, meta=named_ids(session=session, user=first(metadata, "user_id", "userId", "user")))
    if not parent:
        span = _root(span, run, metadata)
    kind, given, output = text(run.get("run_type")).lower(), run["inputs"], _inner(run["outputs"])
    if kind in ("llm", "chat_model"):
        return _model(span, run, metadata)
    if kind == "tool":
        if isinstance(written := _inner(given), str):  # LangChain prints the arguments
            given = mapping(python_literal(written)) or given
        if isinstance(output, dict) and output.get("type") == "constructor":
            output = mapping(output.get("kwargs")) | {"type": "tool"}
        return as_tool(span, span.name, text(dig(run, "extra", "tool_call_id")), given, output)
    if kind == "retriever":
        return as_agent(replace(span, kind="retriever"), _inner(given), output)
    return span if parent else as_whole(span, given, run["outputs"])


def _inner(value: Any) -> Any:
    """LangSmith keeps a function's only argument, or its result, under a name."""
    return next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value


def _root(span: Span, run: Json, metadata: Json) -> Span:
    span = replace(
        span,
        case_id=label(metadata.get("case_id") or run.get("reference_example_id")),
        tags=texts(run["tags"]),
    )
    for name, stats in mapping(run["feedback_stats"]).items():
        value = first(mapping(stats), "avg")
        if value is None:
            value = next(iter(mapping(dig(stats, "values"))), None)
        span = with_score(span, name, value, outcomes=(*OUTCOMES, "correct", "correctness"))
    return span


def _model(span: Span, run: Json, metadata: Json) -> Span:
    given, answer = mapping(run["inputs"]), run["outputs"]
    generations = dig(answer, "generations")
    while isinstance(generations, list) and generations:  # a batch of one, with one choice
        generations = generations[0]
    if generation := mapping(generations):
        answer = generation.get("message") or generation.get("text")
    elif not mapping(answer).keys() & {"choices", "content", "candidates"}:
        answer = _inner(answer)
    message = mapping(dig(answer, "kwargs")) or mapping(answer)
    details = dig(run, "prompt_token_details", "raw") or run["prompt_token_details"]
    counted = mapping(run.get("token_usage")) or run | {"prompt_tokens_details": details}
    if not count(first(counted, "prompt_tokens", "input_tokens")):  # it writes 0 for what it did not count
        counted = mapping(message.get("usage_metadata") or metadata.get("usage_metadata"))
    settings = mapping(dig(run, "extra", "invocation_params"))
    measures = read_usage(counted, cache_in_input=True) | {
        "model": label(metadata.get("ls_model_name") or first(settings | given, "model", "model_name")),
        "finish_reason": label(dig(generation, "generation_info", "finish_reason")),
        "cost": number(run.get("total_cost") or dig(run, "costs", "total_cost")) or None,
        "first_token_ms": elapsed_ms(span.start, moment(run.get("first_token_time"))),
    }
    if isinstance(prompts := given.get("prompts"), list):  # for a chat model, the history run together
        inputs = [] if "message" in generation else messages.request_steps(next(iter(prompts), ""))
    else:
        inputs = messages.request_steps(given)
    tools = messages.tool_schemas(given.get("tools") or settings.get("tools"))
    return as_model(span, inputs, answer, tools, measures, settings | given)
