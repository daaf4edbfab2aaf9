"""Patterns, the failures that they explain, and their titles."""

import re
from dataclasses import dataclass

from ratchet.analyzer.detectors.base import Basis, Detector, Kind
from ratchet.stats.summary import Summary
from ratchet.text import digest, plural, shorten

# Kinds and variants that a good agent shows too, and kinds that it shows now and then.
_OFTEN_FINE = (
    "empty_result",
    "command_error",
    "unconfirmed_call",
    "refused",
    "handed_over",
    "asked_for_person",
    "complained",
    "untested",
    "stale_tests",
)
_ONLY_IF_RECURRING = ("recovered_error", "edit_error", "user_reaction", "agent_conduct")


@dataclass(frozen=True, slots=True)
class Failure:
    """An episode and where it went wrong. `pattern` is None if that is unexplained."""

    episode: str
    case: str | None
    pattern: str | None
    step: int | None
    message_index: int | None
    detail: str | None


@dataclass(frozen=True)
class Pattern:
    """A fault that recurs, with its evidence. `failed`, `passed` and `unscored` count episodes with it."""

    id: str
    title: str
    kind: Kind
    tool: str | None  # for `wrong_tool`, the one that was expected
    argument: str | None
    variant: str | None
    basis: Basis
    advice: str
    failed: int
    passed: int
    unscored: int
    cases: int  # with a failure that shows it
    primary: int  # failures that it is the primary pattern of
    fixable: float  # `primary`, less the share that passing episodes suggest is harmless
    examples: tuple[Failure, ...]
    weak: bool = False  # it is often harmless, and is primary only for want of anything stronger
    last_call: tuple[str, int] | None = None  # the tool that most of its failures ended on, and how many
    lift: float | None = None  # its share of failures over its share of passes; None if in no pass
    lift_interval: tuple[float, float | None] | None = None
    p_value: float | None = None
    q_value: float | None = None
    significant: bool = False
    comparable_passes: int = 0  # the passing episodes that could have shown it
    unexplained: int = 0  # for a catch-all such as "Gave a different answer": failures that show nothing more
    harmless: bool = False  # it is about as common in passes as in failures, so it is the cause of none
    prompts: tuple[str, ...] = ()  # the named prompts of the model calls where it shows, commonest first
    question: str | None = None  # this and the next two: of the audit's patterns
    rule: str | None = None  # the sentence of the prompt that was broken
    read: int | None = None  # the episodes that the model looked for it in

    @property
    def is_sign_of_fault(self) -> bool:
        """Whether it says, with no outcome to go by, that something is wrong. A refusal may well be right."""
        if self.harmless or self.id == OTHER_FAULTS or self.kind in _OFTEN_FINE:
            return False
        if self.kind in ("agent_conduct", "user_reaction", "unverified_work") and self.variant in _OFTEN_FINE:
            return False
        return self.kind not in _ONLY_IF_RECURRING or self.failed + self.unscored >= 3

    def reach(self, summary: Summary) -> str:
        """How much it explains, and how far passing episodes bear that out."""
        if summary.mostly_unscored or not self.failed:
            among = plural(self.read or summary.episodes, "episode") + (
                " that were read" if self.read else ""
            )
            seen = f"In {self.failed + self.unscored:,} of {among}"
            judged = f": {self.failed:,} failed and {self.unscored:,} with no outcome" if self.failed else ""
            return f"{seen}{judged}."
        if self.unexplained:
            return f"All that is known of {self.unexplained:,} of {plural(summary.failed, 'failure')}."
        role = "best clue to" if self.weak else "main cause of"
        text = f"The {role} {self.primary:,} of {plural(summary.failed, 'failure')}."
        text += f" Seen in {self.failed:,} failed ({plural(self.cases, 'case')})"
        if not self.comparable_passes:
            return f"{text}."
        some = " that could show it" if self.comparable_passes < summary.passed else ""
        text += f" and {self.passed:,} of {self.comparable_passes:,} passed{some}."
        return f"{text} It is about as common in passes." if self.harmless else text


def pattern_id(kind: Kind, *parts: str | None) -> str:
    return f"{kind}-{digest(parts, 8)}"


def audit_pattern_id(title: str | None) -> str:
    """From the title that it first had. It stays when the title changes."""
    return pattern_id("model_labelled", "model", None, None, title)


def scorer_for(question: str) -> dict[str, dict[str, str]]:
    """An entry for a suite's `scorers` that fails the episodes of which the answer is yes."""
    return {"judge": {"rubric": f"Fail if the answer to this question is yes, else pass: {question}"}}


OTHER_FAULTS = audit_pattern_id(None)  # the audit's findings that fit none of its patterns

_POOLED = {
    "without {argument}": "with an argument left out",
    "`{variant}` instead of {tool}": "the wrong tool",
    "{tool} and {argument}": "calls",
    ", which": " that",
}


def title(detector: Detector, tool: str | None, argument: str | None, variant: str | None) -> str:
    text = detector.title if isinstance(detector.title, str) else detector.title[variant or ""]
    # A part in square brackets is left out when its value is unknown.
    known = {"tool": tool, "argument": argument}
    text = re.sub(r"\[([^]]*\{(\w+)\}[^]]*)\]", lambda match: match[1] if known[match[2]] else "", text)
    if tool is None and "{tool}" in text:  # pooled
        text = re.sub(r"(needed|same|wrong|unwanted|different) \{(\w+)\}", r"\1 \2", text)
        for specific, general in _POOLED.items():
            text = text.replace(specific, general)
        text += " (various tools)"
    text = text.format(
        tool=f"`{shorten(tool, 60)}`" if tool else "a tool",
        argument=f"`{shorten(argument, 80)}`" if argument else "an argument",
        variant=shorten(variant or "", 120),
    )
    return text[0].upper() + text[1:]
