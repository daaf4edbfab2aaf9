"""The conversations of a run that can be sent again as they were."""

import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ratchet.agents.logged import IsRead, LoggedDecision, decisions_in
from ratchet.analyzer.roles import is_read
from ratchet.analyzer.scope import Scope, rows
from ratchet.cases import Case
from ratchet.errors import RatchetError
from ratchet.files import read_text
from ratchet.keys import BLANK
from ratchet.llm.wire.messages import tool_schemas
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, ExpectedCall, Run, Step, ToolSchema
from ratchet.splits import conversation_split, conversation_unit, shuffled
from ratchet.text import listed, plural
from ratchet.values import mapping

POOL = 1000  # conversations that are read at least, for their prompts and their rare tools
NO_SCHEMAS = "the log lacks the tools' schemas"
_LOST_PART = re.compile(r"^\[(input_)?(image|image_url|file|document|audio)\]$", re.MULTILINE)


class LoggedConversation(NamedTuple):
    case: Case  # what the gate knows of it
    decisions: tuple[LoggedDecision, ...]

    @classmethod
    def of(cls, episode: Episode, decisions: Sequence[LoggedDecision], reads: IsRead) -> "LoggedConversation":
        """Its slices are its tags and the tools that it wrote with."""
        writes = {call.name for one in decisions for call in one.reply.calls if not reads(call.name)}
        case = Case(
            episode.id,
            tuple(Step("user", step.content) for step in episode.steps if step.kind == "user"),
            expected_calls=tuple(map(ExpectedCall, sorted(writes))) or None,
            tags=episode.tags,
            split=conversation_split(episode),
            group=conversation_unit(episode),
            from_traffic=True,
        )
        return cls(case, tuple(decisions))


def distinct(conversations: Sequence[LoggedConversation]) -> list[LoggedConversation]:
    """Copies, such as a health check's, are one piece of evidence. If a proposer may see one, it is kept."""
    first: dict[object, LoggedConversation] = {}
    for one in sorted(
        conversations, key=lambda one: (one.case.split != "train", one.case.split == "holdout")
    ):
        steps = one.decisions[0].episode.steps if one.decisions else ()
        said = [(s.content, [(c.name, c.arguments) for c in s.calls]) for s in steps if s.kind != "system"]
        first.setdefault(repr(said), one)
    kept = {one.case.id for one in first.values()}
    return [one for one in conversations if one.case.id in kept]


@dataclass(frozen=True)
class Logs:
    """A random draw from a run."""

    run: Run
    conversations: list[LoggedConversation]
    left_out: Counter[str]  # conversations, by reason
    is_read: IsRead
    has_schemas: bool  # of its own

    @classmethod
    def load(
        cls,
        store: Store,
        run: Run,
        most: int,
        tools: Sequence[ToolSchema] = (),
        *,
        since: float | None = None,
        also: Collection[str] = (),
    ) -> "Logs":
        """`tools` stand in where the log has no schemas. The episodes in `also` join the draw."""
        where, parameters = Scope(runs=[run.id], since=since).where()
        select = f"SELECT id FROM episodes e WHERE {where}"
        with store.read() as connection:
            drawn = shuffled(run.id, (name for (name,) in rows(connection, select, parameters)), "backtest")
        episodes = store.episodes([name for place, name in enumerate(drawn) if place < most or name in also])
        return cls.of(run, episodes, store.project.config.analysis.mutates, tools)

    @classmethod
    def of(
        cls, run: Run, episodes: Sequence[Episode], mutates: dict[str, bool], tools: Sequence[ToolSchema] = ()
    ) -> "Logs":
        declared = {t.name: t.mutates for e in episodes for t in e.tools if t.mutates is not None} | mutates

        def reads(name: str) -> bool:
            return not declared[name] if name in declared else is_read(name)

        has_schemas = any(map(_has_schemas, episodes))
        # If calls were logged without schemas, a conversation that made none was offered tools too.
        lacking = not has_schemas and bool(tools)
        lacking |= any(_called(episode) and not _has_schemas(episode) for episode in episodes)
        conversations, left_out = [], Counter[str]()
        for episode in episodes:
            if not _has_schemas(episode):
                episode = structs.replace(episode, tools=tuple(tools) if lacking else ())
            decisions = list(decisions_in(episode, reads))
            if why := _why_not(decisions) or (NO_SCHEMAS if lacking and not episode.tools else None):
                left_out[why] += 1
            else:
                conversations.append(LoggedConversation.of(episode, decisions, reads))
        if not conversations:
            fix = " Give the schemas with --tools FILE." if NO_SCHEMAS in left_out else ""
            raise RatchetError(f"Nothing in {run.title} can be sent again. {_told(left_out)}{fix}")
        return cls(run, conversations, left_out, reads, has_schemas)

    @property
    def decisions(self) -> list[LoggedDecision]:
        return [decision for conversation in self.conversations for decision in conversation.decisions]

    def prompts(self) -> list[str]:
        """The system prompts, each once for each conversation that has it."""
        return [
            prompt
            for conversation in self.conversations
            for prompt in dict.fromkeys(p for one in conversation.decisions for p in one.prompts)
        ]

    def under(self, prompts: Collection[str]) -> "Logs":
        """Only the decisions that were made under one of these prompts."""
        kept, left_out = [], self.left_out.copy()
        for _, decisions in self.conversations:
            if under := [one for one in decisions if any(prompt in prompts for prompt in one.prompts)]:
                kept.append(LoggedConversation.of(under[0].episode, under, self.is_read))
            else:
                left_out["the edit does not fit the prompt"] += 1
        return replace(self, conversations=kept, left_out=left_out)

    def with_model(self, chosen: str | None, fallback: str) -> "Logs":
        """`chosen` takes the place of the logged models, and `fallback` that of a missing one."""
        if not (chosen or fallback) and not all(decision.model for decision in self.decisions):
            raise RatchetError(
                "The log does not say which model answered, and the control arm needs it. Name it with "
                "--logged-model, or as agent.model in ratchet.yaml."
            )
        named = [
            one._replace(
                decisions=tuple(replace(d, model=chosen or d.model or fallback) for d in one.decisions)
            )
            for one in self.conversations
        ]
        return replace(self, conversations=named)

    def notes(self) -> list[str]:
        """What the log lacks, and what was made of its tools."""
        lacks = {
            "no request parameters, so the server's defaults are used": lambda d: d.params is None,
            "no system prompt, so none is sent": lambda d: not d.prompts,
        }
        notes = [
            f"For {plural(count, 'conversation')} the log has {what}."
            for what, applies in lacks.items()
            if (count := sum(any(map(applies, one.decisions)) for one in self.conversations))
        ]
        offered = {tool.name for decision in self.decisions for tool in decision.tools}
        called = {name for one in self.conversations for name in _called(one.decisions[0].episode)}
        if missing := sorted(called - offered):
            notes.append(f"The log calls {listed(missing)}, which has no schema and so is not offered.")
        if reads := sorted(filter(self.is_read, offered)):
            notes.append(
                f"Taken for reads, and answered from the log: {listed(reads, 12)}. "
                "If one changes state, say so under analysis.mutates."
            )
        return [*filter(None, [_told(self.left_out)]), *notes]


def read_tools(path: Path) -> tuple[ToolSchema, ...]:
    """A JSON list of tools in any provider's form, alone or under `tools` as in a request."""
    try:
        document = json.loads(read_text(path.parent, path.name))
    except (ValueError, RecursionError) as error:
        raise RatchetError(f"{path} is not JSON: {error}. Save the request's `tools` list in it.") from None
    tools = tool_schemas(mapping(document).get("tools", document))
    bare = [tool.name for tool in tools if not (tool.description or tool.parameters)]
    if bare or not tools:
        problem = f"gives no schema for {listed(bare)}" if bare else "holds no tool"
        raise RatchetError(f"{path} {problem}. Each tool needs its name, description and parameters.")
    return tools


def _why_not(decisions: Sequence[LoggedDecision]) -> str | None:
    if not decisions:
        return "the agent neither answered nor acted"
    sent = [step for decision in decisions for step in (*decision.history, decision.reply)]
    if any(BLANK in step.content or (step.calls and BLANK in repr(step.calls)) for step in sent):
        return "redacted, so not as it was sent"
    if any(step.kind == "user" and _LOST_PART.search(step.content) for step in sent):
        return "an image or a file was not logged"
    return None


def _has_schemas(episode: Episode) -> bool:
    """Some logs give only the tools' names, or their descriptions."""
    takes_arguments = {call.name for call, _, _ in episode.calls() if call.arguments}
    return any(tool.parameters or tool.description for tool in episode.tools) and not any(
        tool.name in takes_arguments and not tool.parameters for tool in episode.tools
    )


def _called(episode: Episode) -> set[str]:
    return {call.name for step in episode.steps if not step.data.get("subagent") for call in step.calls}


def _told(left_out: Counter[str]) -> str:
    return " ".join(f"Left out {plural(n, 'conversation')}: {why}." for why, n in left_out.most_common())
