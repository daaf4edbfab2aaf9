"""Hashes by which a request's history is compared with earlier requests and their replies."""

import hashlib
import re
from collections.abc import Iterator, Sequence

from ratchet.llm.jsontext import without_thinking
from ratchet.recorder.calls import Call
from ratchet.recorder.store.spool import encode
from ratchet.records import Step
from ratchet.values import text

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?")
_COUNTER = re.compile(r"\D*\d{0,3}")  # an id such as `call_0`, which every conversation has
_LONGEST_REPLY = 30  # steps of one reply, in which the provider ran tools

# The same as `fingerprint`, for the latest replies of the run `$run`, each with its user.
STORED_FINGERPRINTS = """
WITH recent AS (SELECT ep, meta FROM data.episodes WHERE run_id = $run ORDER BY ep DESC LIMIT 20000),
first_calls AS (
    SELECT ep, step, arg_min(concat(call_id, name, arguments), call) AS made
    FROM data.tool_calls SEMI JOIN recent USING (ep) GROUP BY ALL
)
SELECT meta ->> 'user', md5(concat(content, made))
FROM data.steps JOIN recent USING (ep) LEFT JOIN first_calls USING (ep, step)
WHERE kind = 'assistant' ORDER BY ep"""


def fingerprint(reply: Sequence[Step]) -> str:
    """What tells whether two calls got the same reply, also across a restart."""
    step = next(step for step in reversed(reply) if step.kind == "assistant")
    written = step.content
    for call in step.calls[:1]:
        written += call.id + call.name + ("" if call.arguments is None else encode(call.arguments).decode())
    return hashlib.md5(written.encode(errors="replace"), usedforsecurity=False).hexdigest()


def _mark(step: Step) -> int:
    """What is left of a step when a client sends it back. Many drop its thinking or reformat its JSON."""
    if step.calls:
        return hash(tuple((call.name, encode(call.arguments, canonical=True)) for call in step.calls))
    said = without_thinking(step.content) if step.kind == "assistant" else step.content
    return hash((step.kind, said.strip()))


def marks_of_reply(reply: Sequence[Step]) -> set[int]:
    """Of the last step that a client may send back for it. Some leave out the tools that the provider ran."""
    turns = [step for step in reply if step.kind == "assistant"]
    whole = Step("assistant", "".join(step.content for step in turns), turns[-1].calls)
    return {_mark(turns[-1]), _mark(whole)}


def server_ids(step: Step) -> list[str]:
    """Those that a server made at random, for the step's calls or for the items that it refers to."""
    references = [item for item in step.data.get("items", ()) if item.get("type") == "item_reference"]
    ids = [*(call.id for call in step.calls), *(text(item.get("id")) for item in references)]
    return [one for one in ids if len(one) >= 8 and not _COUNTER.fullmatch(one)]


class HashedRequest:
    """A request, hashed. A clock in its prompt is nobody's words, and is left out."""

    def __init__(self, call: Call) -> None:
        self._given, sender = call.given, call.sender
        self.marks = list(map(_mark, call.given))
        self.turns = [n for n, step in enumerate(call.given) if step.kind == "assistant"]
        self.length = sum(len(step.content) for step in call.given if step.kind != "system")
        later = call.given[len(call.prompt) :]
        # System messages after the prompt, which clients move about.
        self.notes = frozenset(_timeless(step.content) for step in later if step.kind == "system")
        self.prefixes = [hash((sender.user, sender.session, sender.previous_id, _timeless(call.system)))]
        for step, mark in zip(call.given, self.marks, strict=True):
            self.prefixes.append(
                self.prefixes[-1] if step.kind == "system" else hash((self.prefixes[-1], mark))
            )
        self.request = self.prefixes[-1]

    def requests_before(self, turn: int) -> Iterator[int]:
        """The hashes of the requests that a reply which ends at `turn` may have answered."""
        for start in range(turn, max(turn - _LONGEST_REPLY, -1), -1):
            if self._given[start].kind == "user":
                return
            if self._given[start].kind == "assistant":
                yield self.prefixes[start]

    def question_before(self, turn: int) -> str:
        """What the reply at `turn` answered, unless that was trimmed away."""
        asked = (self._given[n] for n in reversed(range(turn)) if self._given[n].kind in ("user", "tool"))
        return next((step.content.strip() for step in asked), "")


def _timeless(prompt: str) -> int:
    return hash(_TIME_OF_DAY.sub("", prompt))
