"""Keeps the history inside the model's window by summarising or dropping old turns."""

from contextlib import suppress

from ratchet.llm.errors import ContextOverflow
from ratchet.llm.jsontext import encode
from ratchet.llm.request import CHARS_PER_TOKEN
from ratchet.records import Step
from ratchet.runtime.history import as_prose, is_event, shown
from ratchet.runtime.loop import consult
from ratchet.runtime.session import Ask, Hook, Session
from ratchet.spec import Context

FULL = 0.8
_SUMMARIZE = (
    "Summarise this conversation for the assistant that will carry it on. Keep what the user wants, "
    "names, numbers and ids, what has been done, and what is left. Be brief."
)


def _tokens(step: Step) -> int:
    return 4 + (len(shown(step)) + len(encode(step.calls))) // CHARS_PER_TOKEN


class Compaction(Hook):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings = session.spec.context or Context()

    async def on_model(self, model: str, proceed: Ask) -> Step:
        window, history = self._settings.window, self.session.history
        if len(history) >= self._settings.max_messages or (window and self._size(model) >= FULL * window):
            await self.make_room()
        while True:
            try:
                return await proceed(model)
            except ContextOverflow:
                if not await self.make_room():
                    raise

    def _size(self, model: str) -> int:
        """The server's latest count plus an estimate for what came after, or else an estimate of it all."""
        since = 0
        for step in reversed(self.session.history):
            if step.given or step.kind == "event":
                break
            if step.input_tokens is not None and step.output_tokens is not None:
                return step.input_tokens + step.output_tokens + since
            since += _tokens(step)
        return self.session.request(model).characters() // CHARS_PER_TOKEN

    async def make_room(self) -> bool:
        """Keep the current request and the newest half at most. False if there is nothing else to remove."""
        session, history = self.session, self.session.history
        cut = self._cut(history)
        asked = [i for i, step in enumerate(history) if step.kind == "user" or is_event(step, "task")]
        request = [history[i] for i in asked[-1:] if i < cut]
        removed = cut - len(request)
        if removed <= is_event(history[0], "summary"):
            return False
        note = f"({removed} earlier messages were removed to save space.)"
        if self._settings.summarize:
            earlier = [step.content for step in history[:cut] if is_event(step, "summary")]
            note = await self._summary(history[:cut]) or " ".join([*earlier, note])
        session.add(Step("event", note, name="summary", data={"to_model": True, "removed": removed}))
        session.rewrite([session.history.pop(), *request, *history[cut:]])
        return True

    async def _summary(self, steps: list[Step]) -> str | None:
        """If the steps do not fit either, the long ones are read only in part."""
        texts = dict.fromkeys(
            "\n".join(as_prose([step])[: None if is_event(step, "summary") else most] for step in steps)
            for most in (None, 2000, 200)
        )
        for text in texts:
            with suppress(ContextOverflow):
                summary = await consult(self.session, "summarize", _SUMMARIZE, text)
                return summary.output and f"Summary of the conversation so far: {summary.output}"
        return None

    def _cut(self, history: list[Step]) -> int:
        """Where the kept part begins. Never at a tool result, which must stay with its call."""
        sizes = list(map(_tokens, history))
        room = min(sum(sizes) / 2, (self._settings.window or sum(sizes)) * FULL)
        count = min(len(history), self._settings.max_messages) // 2
        starts = [i for i, step in enumerate(history) if step.kind != "tool"]
        return next((i for i in starts if len(history) - i <= count and sum(sizes[i:]) <= room), starts[-1])
