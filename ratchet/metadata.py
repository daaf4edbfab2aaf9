"""The keys that Ratchet gives a meaning in `Step.data`, `Episode.meta` and `Run.meta`.

They are for the type checker. At run time the fields are plain dicts, so keys from users, from imported
traces and from other versions survive being stored and read.
"""

from collections.abc import Mapping
from typing import Any, TypedDict


def unchecked(values: Mapping[str, Any]) -> Any:
    """For keys that come from a user or a trace, which the type checker cannot know."""
    return values


class StepData(TypedDict, total=False):
    subagent: str  # the step is this subagent's
    to_model: bool  # an event that the model reads
    shown: str  # what the model read, where that is not `content`
    cached: bool
    images: dict[str, dict[str, Any]]  # of a case's message, by the marker for each in its text
    # Of the request behind a reply, where it is known
    api: str  # chat, responses, messages or gemini
    requested_model: str  # `Step.model` is the name in the reply, which a server may not take
    params: dict[str, Any]  # such as temperature, as that API spells them. Empty if it set none
    tools: list[str]  # those that it offered, if they are not the episode's
    replaces: bool  # of a system step: it takes the place of the prompt before it
    # Replies
    items: list[dict[str, Any]]  # the parts that Ratchet does not understand, with long strings cut
    reasoning: str
    reasoning_content: Any  # this and the next four go back to the server as they came
    reasoning_details: Any
    reasoning_items: Any
    thinking_blocks: Any
    extra_content: list[Any]  # one for each call
    raw: str  # the text that the calls were read from
    prompts: list[str]  # the named prompts that its request held
    problem: str  # why the reply cannot be used, in words for the model
    off_schema: bool
    clarify: bool  # the content is a question for the user
    # Tool results
    temporary: bool  # trying again may work
    outcome_unknown: bool  # the call may have taken effect
    earlier_errors: list[str]
    repeated: bool
    shortened: bool
    from_person: bool
    # Events
    id: str  # of a planned task
    answer: Any  # a person's
    embedded: int  # texts, in a request for embeddings
    removed: int  # steps that a summary replaced
    error: str  # of the reply that the event records
    content: str  # this and the next: the reply that an escalation set aside
    calls: list[Any]


class EpisodeMeta(TypedDict, total=False):
    task: str  # a hash of what the case asks
    attempt: int
    cached: int  # replies that came from the cache
    state: dict[str, Any]  # as the tools left it
    redacted: bool
    rubrics: dict[str, str]  # of its judges, by score name
    failed_layer: str  # of the plan strategy
    conversation: str
    user: str
    resumable: bool
    contexts: list[str]  # the passages that an external agent says it retrieved
    reached: bool  # whether the patch changed any request of an intercepted agent
    patch: str  # the diff that a coding agent submitted
    exit_status: str  # how its harness says that it ended
    missing_outputs: list[Any]  # what a benchmark expected the agent to say


class RunMeta(TypedDict, total=False):
    experiment: str  # a hash of all that must be equal for shards to merge
    cases_hash: str
    scorer_hash: str
    selection: Any
    repeats: int
    shard: list[int]
    shards: list[Any]
    confirms: str  # the run whose changed cases this one repeats
    optimize: str  # the search that made the run
    stage: str
    rescored: dict[str, Any]  # by which suite and scorers, and since when
    unrecorded: dict[str, int]  # requests that the proxy relayed and does not read, by path
    format: str  # this and the next two: of an import
    files: list[str]
    names: list[str]
    warnings: list[str]  # that the import may have missed calls or errors
