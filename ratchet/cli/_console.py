"""An agent at the terminal. Answers go to standard output, and everything else to standard error."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

import msgspec

from ratchet.api.run import Answer, Event, Token, in_thread, resumable
from ratchet.api.service import Agent
from ratchet.cli._output import note, print_json
from ratchet.errors import RatchetError
from ratchet.keys import environment_keys, hide_keys
from ratchet.records import OUTSIDE_FAULTS, Episode, new_id
from ratchet.text import printable, shorten

_ANSWERS = ("answered", "clarification", "first_call")


class Console:
    def __init__(self, out: TextIO, as_json: bool) -> None:
        self._out, self._as_json = out, as_json
        self._streamed = ""  # of the latest reply
        self._in_reply = False
        self._keys = environment_keys()
        self._held = ""  # streamed text that may turn out to be the start of a key

    def show(self, event: Event) -> None:
        if isinstance(event, Token):
            self._streamed = (self._streamed if self._in_reply else "") + event.text
            self._in_reply = True
            text = hide_keys(self._held + event.text, self._keys)
            starts = (n for key in self._keys for n in range(1, len(key)) if text.endswith(key[:n]))
            cut = len(text) - max(starts, default=0)
            self._held = text[cut:]
            print(printable(text[:cut]), end="", file=sys.stderr, flush=True)
            return
        if self._in_reply:
            note(self._held)
            self._in_reply, self._held = False, ""
        indent = "  " if event.parent is None else "    "
        if not event.given:
            for call in event.calls:
                written = f"{call.name} {call.raw or msgspec.json.encode(call.arguments).decode()}"
                note(f"{indent}> {shorten(hide_keys(written), 160)}")
            if event.kind in ("tool", "event") and event.name != "model_error":
                label = event.name if event.kind == "event" else f"< {event.error or 'ok'}"
                note(f"{indent}{label}: {shorten(hide_keys(event.content), 160)}")

    async def once(
        self,
        task: str | None,
        conversation: str | None,
        user: str | None,
        resume: str | None,
        answer: Answer | None,
    ) -> Episode:
        async with _opened() as agent:
            if resume:
                episode = await agent.resume(resume, answer, on_event=self.show)
            else:
                episode = await agent.run(
                    task or "", conversation=conversation, user=user, on_event=self.show
                )
            return await self._settle(agent, episode) if sys.stdin.isatty() and not self._as_json else episode

    async def chat(self, conversation: str | None, user: str | None) -> int:
        """Returns the exit status of the last turn."""
        conversation, status = conversation or new_id(), 0
        async with _opened() as agent:
            note(f"Conversation {conversation}. End with Ctrl-D; continue it later with --conversation.")
            while (line := await _read("> ")) is not None:
                if line:
                    episode = await agent.run(line, conversation=conversation, user=user, on_event=self.show)
                    status = self.report(await self._settle(agent, episode))
        return status

    async def _settle(self, agent: Agent, episode: Episode) -> Episode:
        """Put the episode's questions to the person. With no clear answer, it keeps waiting."""
        while episode.stop == "awaiting_approval":
            said = (await _read(f"{episode.output} [y/n] ") or "").lower()
            if said not in ("y", "yes", "n", "no"):
                break
            episode = await agent.resume(episode.id, said.startswith("y"), on_event=self.show)
        return episode

    def report(self, episode: Episode) -> int:
        """Print how it ended, and return the exit status."""
        if self._as_json:
            fields = (
                "stop",
                "output",
                "error",
                "input_tokens",
                "output_tokens",
                "cost",
                "latency_ms",
                "steps",
            )
            with redirect_stdout(self._out):
                print_json(
                    {"episode": episode.id, "run_id": episode.run_id}
                    | {k: getattr(episode, k) for k in fields}
                )
        elif episode.output and not (self._out.isatty() and episode.output == self._streamed):
            print(printable(hide_keys(episode.output)), file=self._out, flush=True)
        if episode.error:
            note(f"Stopped ({episode.stop}): {episode.error}")
        if episode.meta.get("resumable"):
            others = "--deny"
            if any(
                step.name == "unknown_result" and step.content == episode.output for step in episode.steps
            ):
                others += ", or --result TEXT if it did take effect"
            flags = f" --approve (or {others})" if episode.stop == "awaiting_approval" else ""
            note(f"To go on: ratchet run --resume {episode.id}{flags}")
        return 0 if episode.stop in _ANSWERS else 3 if episode.stop in OUTSIDE_FAULTS else 1


@asynccontextmanager
async def _opened() -> AsyncIterator[Agent]:
    """If the command is interrupted, says how to go on."""
    before = resumable(Path())
    try:
        async with Agent() as agent:
            yield agent
    except (asyncio.CancelledError, RatchetError):
        for episode in set(resumable(Path())).difference(before):
            note(f"\nTo go on: ratchet run --resume {episode}")
        raise


async def _read(prompt: str) -> str | None:
    """None at the end of the input."""
    print(printable(hide_keys(prompt)), end="", file=sys.stderr, flush=True)
    line = await in_thread(sys.stdin.readline)
    return line.strip() if line else None
