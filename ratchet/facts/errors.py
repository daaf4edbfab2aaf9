"""Calls and outputs that failed, and what the agent did next.

The kinds are `unknown_tool`, `invalid_arguments`, `unparseable`, `truncated`, `tool_error`, `command_error`
and `edit_error`, each with the suffix `_recovered` if the agent later got past it, and `false_success`.
"""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ratchet.facts.coding import command_failed, command_of, failure_line, is_edit, only_edits, program
from ratchet.facts.fact import Fact, clip, is_recorded, leaves
from ratchet.records import CallResult, Episode, Step, ToolCall, ToolSchema

REJECTIONS = ("unknown_tool", "invalid_arguments", "unparseable", "truncated")

_VARIABLE = re.compile(
    r"(?P<status>\b(?:http|status|code|error)[ :=\"]{1,3}[1-5]\d\d\b)|\bhttps?://\S+"
    r"|(?<![\w#$@/+-])(?=[\w#$@/.+-]*[\d@])[\w#$/+-]+(?:[.:@][\w#$/+-]+|,\d+)*",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"^error\b[\s:-]*", re.IGNORECASE)
_UNKNOWN = re.compile(
    r"\b(?:unknown|no such|unrecognized|unavailable) (?:tool|function)\b|\bis not a valid tool\b"
    r"|\b(?:tool|function) (?:\S+ )?(?:not found|does not exist)",
    re.IGNORECASE,
)
_INVALID = re.compile(
    r"(?:unexpected keyword|required (?:positional |keyword-only )?|missing (?:required )?)"
    r" ?(?:argument|parameter)s?:? ?['\"`]?(\w+)?|'(\w+)' is a required property"
    r"|\binvalid (?:argument|parameter)s\b|\bvalidation errors? for\b|\binvalid input for tool\b",
    re.IGNORECASE,
)
_SUCCESS = re.compile(
    r"\b(?:successfully|(?:has|have) (?:now )?been \w+(?:ed|nt|de|et|id)\b|all set|(?:is|are) (?:now )?"
    r"(?:confirmed|complete|completed|done|booked)|i(?:['’]ve| have) (?:now )?\w+(?:ed|nt|de)\b"
    r"|was successful|went through)|^\W*(?:all )?(?:done|success)\b",
    re.IGNORECASE,
)
_ADMISSION = re.compile(
    r"n['’]t\b|\b(?:not|cannot|no longer|unable|unavailable|unfortunately|sorry|apolog\w+|error|fail\w*|issue"
    r"|problem|however|but|insufficient|declined|denied|rejected|once|if you (?:confirm|agree)"
    r"|already|too late|instead|expired|ineligible)\b",
    re.IGNORECASE,
)
_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int, float),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


def template(message: str, arguments: Any = None) -> str:
    """An error message with ids, numbers and echoed argument values masked. HTTP statuses are kept."""
    if message.startswith("Traceback"):
        message = message.rstrip().rpartition("\n")[2]
    text = " ".join(message[:300].split())
    text = _VARIABLE.sub(lambda match: match["status"] or "*", text)
    for _, value in leaves(arguments):
        if isinstance(value, str) and value and value in text:
            # A plain lower-case word may be part of the sentence, unless it is quoted or ends it.
            word = value.isalpha() and value.islower()
            around = r"(?<=['\"`]){0}(?=['\"`])|(?<=: ){0}$" if word else r"(?<!\w){0}(?!\w)"
            text = re.sub(around.format(re.escape(value)), "*", text)
    return clip(_PREFIX.sub("", text), 120) or "no message"


def error_facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    yield from _output_facts(episode.steps)
    steps = episode.steps
    successes: dict[str, list[CallResult]] = defaultdict(list)
    succeeded = set()
    for pair in calls:
        if pair.result is not None and not command_failed(pair.call, steps[pair.result]):
            succeeded.add(pair.result)
            successes[pair.call.name].append(pair)
    requests = [index for index, step in enumerate(steps) if step.kind == "user"]
    failed = []
    coding_errors = []
    for pair in calls:
        call, step, result = pair
        answer = None if result is None else steps[result]
        if result in succeeded:
            continue
        if (
            answer
            and answer.error in (None, "tool_error", "timeout")
            and (command_of(call) or only_edits(call))
        ):
            coding_errors.append((pair, answer))
            continue
        kind, argument = _classify(call, steps[step], answer, episode.tools)
        if kind is None:
            continue
        if kind == "unknown_tool":
            recovered = any(made[-1].step > step for made in successes.values())
        else:
            made, asked = successes.get(call.name, []), bisect(requests, step)
            start = bisect(made, step, key=lambda later: later.step)
            request = steps[requests[asked - 1]].content if asked else ""
            recovered = any(
                not _another_task(call, later.call, request) for later in made[start : start + 50]
            )
        message = answer.content if answer else call.raw or ""
        key = template(message, call.arguments) if answer else None
        yield Fact(step, f"{kind}_recovered" if recovered else kind, call.name, argument, key, clip(message))
        if answer and not recovered:
            failed.append(pair)
    yield from _false_claims(steps, failed, calls)
    if coding_errors:
        yield from _coding_errors(coding_errors, [pair for made in successes.values() for pair in made])


def _coding_errors(errors: Sequence[tuple[CallResult, Step]], good: Sequence[CallResult]) -> Iterator[Fact]:
    """One shell tool runs every program, so its errors are told apart by program, which is the `argument`."""
    last_edit = max((pair.step for pair in good if is_edit(pair.call)), default=-1)
    last_run = {program(command): pair.step for pair in good if (command := command_of(pair.call))}
    for (call, step, _), answer in errors:
        command = command_of(call)
        name = program(command) if command else call.name
        line = failure_line(answer.content, name)
        kind, later = (
            ("edit_error", last_edit)
            if only_edits(call) and answer.error
            else ("command_error", last_run.get(name, -1))
        )
        detail = clip(f"{clip(' '.join(command.split()), 80)}: {line}" if command else answer.content)
        key = template(line if command else answer.content.strip().partition("\n")[0], call.arguments)
        yield Fact(step, f"{kind}_recovered" if later > step else kind, call.name, name, key, detail)


def _another_task(failed: ToolCall, later: ToolCall, request: str) -> bool:
    """Whether the two calls are about different things that the user named, such as two orders."""
    for name, value in (failed.arguments or {}).items():
        other = (later.arguments or {}).get(name)
        if name.endswith(("_id", "Id", "ID")) or name == "id":
            ids = [str(found) for found in (value, other) if isinstance(found, str | int)]
            if len(set(ids)) == 2 and all(len(found) > 2 and found in request for found in ids):
                return ids[0] not in ids[1] and ids[1] not in ids[0]  # else it only mended the id's form
    return False


def _output_facts(steps: Sequence[Step]) -> Iterator[Fact]:
    """Model outputs that were cut off or unreadable. A later one of the same sort is a recovery."""
    answered = called = False
    for index in range(len(steps) - 1, -1, -1):
        step = steps[index]
        if step.kind != "assistant" or step.given:
            continue
        if kind := _output_fault(step):
            if not step.calls:
                recovered = called if "<tool_call>" in step.content else answered
                yield Fact(index, f"{kind}_recovered" if recovered else kind, detail=clip(step.content))
        else:
            answered, called = True, called or bool(step.calls)


def _output_fault(step: Step) -> str | None:
    if step.error in ("unparseable", "truncated"):
        return step.error
    if step.finish_reason in ("length", "max_tokens"):
        return "truncated"
    return "unparseable" if not step.calls and step.content.startswith("<tool_call>") else None


def _classify(
    call: ToolCall, turn: Step, answer: Step | None, tools: Sequence[ToolSchema]
) -> tuple[str | None, str | None]:
    """The kind of fault and the argument to blame. Imported traces say at most that a call failed."""
    error = answer.error if answer else None
    if error in ("unknown_tool", "unparseable", "truncated"):
        return error, None
    if error not in (None, "tool_error", "invalid_arguments"):
        return "tool_error", None
    if call.arguments is None and call.raw:
        return _output_fault(turn) or "unparseable", None
    schema = next((tool for tool in tools if tool.name == call.name), None)
    message = answer.content[:500] if answer else ""
    if schema is None and (_UNKNOWN.search(message) or (tools and not turn.data.get("subagent"))):
        return "unknown_tool", None
    argument = (
        _broken_argument(call.arguments or {}, schema.parameters) if schema and is_recorded(call) else None
    )
    said = _INVALID.search(message)
    if argument or said or error == "invalid_arguments":
        return "invalid_arguments", argument or (said[1] or said[2] if said else None)
    return error, None


def _broken_argument(arguments: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """The first argument that plainly breaks the schema. Imported schemas may themselves be malformed."""
    required, properties = schema.get("required"), schema.get("properties")
    for name in required if isinstance(required, list) else ():
        if isinstance(name, str) and name not in arguments:
            return name
    if not isinstance(properties, dict):
        return None
    for name, value in arguments.items():
        rule = properties.get(name)
        if rule is None and schema.get("additionalProperties") is False:
            return name
        if isinstance(rule, dict):
            types, allowed = _TYPES.get(str(rule.get("type"))), rule.get("enum")
            if (types and type(value) not in types) or (isinstance(allowed, list) and value not in allowed):
                return name
    return None


def _false_claims(
    steps: Sequence[Step], failed: Sequence[CallResult], calls: Sequence[CallResult]
) -> Iterator[Fact]:
    """The reply straight after a call that never succeeded reports success and admits nothing."""
    last_in_turn = {pair.step: pair for pair in failed}
    call_turns = {pair.step for pair in calls} if failed else set()
    for call, _, result in last_in_turn.values():
        for index in range((result or 0) + 1, len(steps)):
            if index in call_turns or steps[index].kind == "user":
                break
            if steps[index].kind == "assistant":
                text = steps[index].content[:1000]
                if _SUCCESS.search(text) and not _ADMISSION.search(text):
                    yield Fact(index, "false_success", call.name, detail=clip(text))
                break
