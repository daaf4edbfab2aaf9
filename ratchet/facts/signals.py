"""`signal`: signs in a conversation that it went badly, which need no label. They are read from English.

The user's are `corrected`, `repeated`, `complained`, `gave_up` and `asked_for_person`. The opening request
never gives one, since it is no reaction to the agent. The agent's are `refused`, `stalled`, `promised`,
`claimed` and `handed_over`. Of calls, `consent` says whether the user had just agreed, and `empty_result`
that nothing was found.
"""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence

from ratchet.facts.fact import Fact, as_json, clip
from ratchet.records import CallResult, Episode, Step

_READ = 600  # characters of a message
_LOOK_BACK = 3  # messages, for a repeat
_ALIKE = 0.7  # of their words


def _phrase(pattern: str) -> re.Pattern[str]:
    """Matches at the start of a word in `_plain` text, where ¶ opens the message. Faster than \\b."""
    return re.compile(f" (?:{pattern})")


_PERSON = r"(?:human|person|someone|somebody|supervisor|manager|representative|operator|(?:live|real) agent)"
_USER = {
    "corrected": r"¶\W*(?:no\W+(?:i (?:said|meant|asked|wanted)|that's not|not th)|wrong\b|incorrect\b)"
    r"|(?:th(?:at|is)(?:'s| is| was) (?:not (?:right|correct|true|it\b|what|the)|wrong|incorrect|the wrong)"
    r"|(?:isn't|wasn't|not) what i (?:asked|said|meant|wanted|need)|that isn't (?:right|correct)"
    r"|you(?:'re| are) (?:wrong|mistaken)|you (?:misunderstood|misread|made a mistake|forgot|missed|ignored)"
    r"|you(?:'ve| have)? \w+ (?:\w+ )?(?:the wrong|it wrong)|i (?:didn't|did not|never) (?:ask|say)"
    r"|i meant\b|(?:there(?:'s| is)|must be|seems to be) (?:a|some) (?:mistake|misunderstanding))",
    "repeated": r"(?:i(?:'ve)? already (?:told|said|gave|asked|provided)|(?:as|like) i (?:already )?said"
    r"|i just (?:told|gave) you|for the (?:second|third|last) time|i(?:'ll)? (?:repeat|ask again))",
    "complained": r"(?:frustrat|disappoint|unacceptable|ridiculous|useless|unhelpful|annoy|terrible|awful"
    r"|not (?:helpful|helping|happy|satisfied|acceptable|listening)|waste of|wasting my|fed up|wtf\b"
    r"|(?:didn't|doesn't|isn't) help|worst (?:service|support|bot))",
    "gave_up": r"(?:never ?mind|forget (?:it|about it)|i give up|i'm giving up|don't bother"
    r"|i'll (?:just )?(?:do|figure|sort|handle|fix) (?:it|this) (?:out )?(?:myself|on my own)"
    r"|(?:go|look|try|take my business) (?:elsewhere|somewhere else))",
    "asked_for_person": rf"(?:(?:speak|talk|chat) (?:to|with)|(?:transfer|connect|put|get|give) me"
    rf"(?: through)?(?: to| with)?|i (?:want|need)) (?:an? |the |your )?(?:real |actual |live )?{_PERSON}\b"
    rf"|(?:speak|talk) (?:to|with) an agent|¶\W*{_PERSON}(?:\W+please)?\W*$|escalate (?:this|my|it)\b",
}
_REACTIONS = {key: _phrase(pattern) for key, pattern in _USER.items()}
_ANY_REACTION = _phrase("|".join(_USER.values()))
_REFUSAL = _phrase(
    r"(?:i|we)(?: (?:can't|cannot|won't be able to)|(?:'m|'re| am| are) (?:unable|not able) to) "
    r"(?!wait|thank)|i don't have (?:access|the ability)"
)
_WAIT = _phrase(r"(?:please (?:hold|wait)|(?:one|a) moment|bear with me|still (?:looking|working|checking))")
_PROMISE = _phrase(
    r"(?:i'll|i will|i'm going to|let me) (?:now |just |go ahead and |proceed (?:to|with) )*"
    r"(?:process|cancel|refund|book|send|updat|chang|issu|creat|submit|schedul|email|forward|escalat|transfer"
    r"|add|remov|delet|reset|appl|arrang|open|file|look (?:\w+ )?(?:up|into)|check|get back)"
)
_CLAIM = _phrase(
    r"(?:i've|i have|(?:has|have) (?:now )?been) (?:now |just |successfully )*"
    r"(?:processed|cancell?ed|refunded|booked|sent|updated|changed|issued|created"
    r"|submitted|scheduled|added|removed|deleted|reset)\b"
)
_CONDITION = re.compile(r"\?| (?:if|once|after|when|before|please (?:confirm|provide)|let me know|need)\b")
_HANDOFF = re.compile(r"human|escalat|operator|live_?agent|supervisor")
_AGREEMENT = _phrase(
    r"(?:yes|yeah|yep|sure|ok|okay|confirm\w*|go ahead|proceed|do (?:it|that|so)|sounds good|let's)\b"
)
_NOTHING = re.compile(r"\[\]|\{\}|null|None|\{\W*\w+\W*: ?\[\]\}|No (?:results?|match\w*|\w+ found)\b.{0,40}")


def signal_facts(episode: Episode, calls: Sequence[CallResult]) -> Iterator[Fact]:
    """Each signal once, where it first shows."""
    turns = [
        (index, step)
        for index, step in enumerate(episode.steps)
        if step.kind in ("user", "assistant") and step.content and not step.data.get("subagent")
    ]
    first: dict[str, int] = {}
    for key, index in (*_user_signals(turns), *_agent_signals(turns, episode, calls)):
        first.setdefault(key, index)
    for key, index in first.items():
        yield Fact(index, "signal", key=key, detail=clip(episode.steps[index].content))
    for call, index, _ in calls:
        if _HANDOFF.search(call.name.lower()):
            yield Fact(index, "signal", key="handed_over", detail=f"called {call.name}")
            break
    yield from _call_facts(episode.steps, calls)


def _call_facts(steps: Sequence[Step], calls: Sequence[CallResult]) -> Iterator[Fact]:
    """At most one `empty_result` for each tool and, in a conversation, one `consent`."""
    requests = [index for index, step in enumerate(steps) if step.kind == "user"]
    found: dict[tuple[str, str], Fact] = {}
    for call, index, result in calls:
        if result is None or steps[result].error:
            continue
        if len(steps[result].content) < 80 and _NOTHING.fullmatch(steps[result].content.strip()):
            detail = f"{call.name}({clip(as_json(call.arguments), 120)})"
            found.setdefault(("empty", call.name), Fact(index, "empty_result", call.name, detail=detail))
        if len(requests) > 1 and (asked := bisect(requests, index)):
            earlier = found.get(("consent", call.name))
            if earlier is None or earlier.key == "given":
                request = steps[requests[asked - 1]]
                agreed = _AGREEMENT.search(_plain(request))
                key, said = (
                    ("given", None) if agreed else ("none", f"the user had said: {clip(request.content)}")
                )
                found["consent", call.name] = Fact(index, "consent", call.name, key=key, detail=said)
    yield from found.values()


def _plain(step: Step) -> str:
    return " ¶ " + step.content[:_READ].lower().replace("’", "'").replace("\n", " ")


def _repeats(text: str, earlier: list[set[str]]) -> bool:
    """Whether the text has much the same words as a recent one. It is added to `earlier`."""
    words = set(text[3:].replace(",", " ").replace(".", " ").replace("?", " ").replace("!", " ").split())
    recent = earlier[-_LOOK_BACK:] if len(words) >= 4 else ()
    earlier.append(words)
    for other in recent:
        shared = len(words & other)
        is_alike = shared >= _ALIKE * (len(words) + len(other) - shared)
        if is_alike and not any(map(str.isdigit, "".join(words - other))):  # the same of another order
            return True
    return False


def _user_signals(turns: Sequence[tuple[int, Step]]) -> Iterator[tuple[str, int]]:
    if sum(step.kind == "user" for _, step in turns) < 2:
        return
    earlier: list[set[str]] = []
    answered = False
    for index, step in turns:
        if step.kind == "assistant":
            answered = not step.given and not step.error  # what follows a rejected reply is the harness
            continue
        text = _plain(step)
        if _repeats(text, earlier) and answered and not text.startswith(("yes", "ok", "sure", "thank"), 3):
            yield "repeated", index
        if answered and _ANY_REACTION.search(text):
            yield from ((key, index) for key, pattern in _REACTIONS.items() if pattern.search(text))


def _agent_signals(
    turns: Sequence[tuple[int, Step]], episode: Episode, calls: Sequence[CallResult]
) -> Iterator[tuple[str, int]]:
    first_call, last_call = (calls[0].step, calls[-1].step) if calls else (len(episode.steps), -1)
    replies = [(n, s) for n, s in turns if s.kind == "assistant" and not (s.given or s.calls or s.error)]
    could_act = bool(calls or episode.tools)  # else the trace may just not record its calls
    questions: list[set[str]] = []
    for index, step in replies:
        text = _plain(step)
        if ("'t " in text or "cannot" in text or "able to" in text) and _REFUSAL.search(text):
            yield "refused", index
        if len(replies) > 1 and "?" in text and "anything else" not in text and _repeats(text, questions):
            yield "stalled", index
        if index > last_call:
            if could_act and _PROMISE.search(text) and not _CONDITION.search(f" {step.content.lower()}"):
                yield "promised", index
            elif index == replies[-1][0] and not calls and _WAIT.search(text):
                yield "stalled", index
        if could_act and index < first_call and _CLAIM.search(text) and not _CONDITION.search(text):
            yield "claimed", index
