"""The changes that the reflection model replies with, read as edits."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ratchet.analyzer.patterns import Pattern
from ratchet.llm import jsontext
from ratchet.optimizer.edits import Edit
from ratchet.optimizer.proposers.evidence import Evidence
from ratchet.optimizer.proposers.named_prompts import by_blame
from ratchet.personal import disguise
from ratchet.records import Record
from ratchet.source.folding import wrapped
from ratchet.text import normalize, shorten

FORMAT = """Reply with a JSON list. Each change has "reason" (one sentence for the reviewer, on why the \
agent fails without it), "pattern" (the number of the pattern that it is for, or null), "prompt" (the \
prompt's name, if they have names), and one of:
"replace": "a passage copied from the prompt", "with": "its new wording, or nothing to remove it"
"after": "the sentence or line of the prompt that it follows", "rule": "the text to add"
"tool": "a tool's name", "argument": "an argument's name, or null", "description": "its new description"
A passage must be copied exactly, and occur only once. Start the text to add with line breaks if it needs a \
line or a paragraph of its own."""

_LONGEST = 600  # characters that one change may add: edits, not rewrites
_LONGEST_REASON = 300
_LIST_ITEM = re.compile(r"[-*•] |\d+[.)] ")
_FEWEST_QUOTED = 4  # words in a training request, for a copy of it to be no accident


class _Suggestion(Record, frozen=True):
    reason: str | None = None
    pattern: int | str | None = None
    prompt: str | None = None
    replace: str | None = None
    with_: str | None = msgspec.field(default=None, name="with")
    after: str | None = None
    rule: str | None = None
    tool: str | None = None
    argument: str | None = None
    description: str | None = None


_START = re.compile(rf"\{{\s*[\"'](?:{'|'.join(_Suggestion.__struct_encode_fields__)})[\"']")


def edits_in(reply: str, evidence: Evidence, patterns: Sequence[Pattern]) -> list[Edit]:
    """`patterns` are those that the model was shown, numbered from 1."""
    ids = {str(number): pattern.id for number, pattern in enumerate(patterns, 1)}
    requests = [normalize(case.text) for case in evidence.cases if len(case.text.split()) >= _FEWEST_QUOTED]
    edits = []
    for suggestion in _suggestions(reply):
        text = suggestion.rule or suggestion.with_ or suggestion.description or ""
        is_echo = len(text) > 12 and text in FORMAT
        if is_echo or len(text) - len(suggestion.replace or "") > _LONGEST:
            continue
        pattern = ids.get(str(suggestion.pattern))
        if edit := _edit(suggestion, evidence, pattern):
            edits.append(
                replace(
                    edit,
                    proposer="reflection",
                    pattern=pattern,
                    reason=shorten(disguise(suggestion.reason or ""), _LONGEST_REASON),
                    specific=any(request in normalize(text) for request in requests),
                )
            )
    return edits


def _suggestions(reply: str) -> Iterator[_Suggestion]:
    """Every JSON object in the reply, so that one bad or cut-off item does not lose the rest."""
    position = 0
    while start := _START.search(reply, position):
        try:
            item, position = jsontext.read_value(reply, start.start())
            yield msgspec.convert({key: _encodable(value) for key, value in item.items()}, _Suggestion)
        except ValueError:
            position = max(position, start.end())


def _encodable(value: Any) -> Any:
    return value.encode(errors="replace").decode() if isinstance(value, str) else value


def _edit(suggestion: _Suggestion, evidence: Evidence, pattern: str | None) -> Edit | None:
    if suggestion.tool and suggestion.description:
        return Edit("describe", suggestion.description, suggestion.tool, suggestion.argument or None)
    names = sorted(by_blame(evidence, pattern), key=lambda name: name != suggestion.prompt)
    texts = {name: evidence.spec.prompts[name] for name in names} or {"": evidence.spec.prompt}
    is_replacement = suggestion.replace and suggestion.with_ is not None
    for name, text in texts.items():
        if is_replacement and (found := _passage(text, suggestion.replace)):
            return Edit("replace_text", wrapped(found, suggestion.with_ or ""), found[0], prompt=name or None)
        if suggestion.rule and (found := _passage(text, suggestion.after)):
            extended = found[0] + _gap(found, suggestion.rule) + suggestion.rule.strip()
            return Edit("replace_text", wrapped(found, extended), found[0], prompt=name or None)
    if suggestion.rule:
        return Edit("add_rule", suggestion.rule.strip().removeprefix("- "), prompt=next(iter(texts)) or None)
    return None


def _passage(prompt: str, quoted: str | None) -> re.Match[str] | None:
    """Where the prompt has it once. Models often quote a wrapped line with a space for the break."""
    words = (quoted or "").split()
    found = list(re.finditer(r"\s+".join(map(re.escape, words)), prompt)) if words else []
    return found[0] if len(found) == 1 else None


def _gap(passage: re.Match[str], addition: str) -> str:
    """What goes between a passage and the text added after it. A new line is indented like its own."""
    breaks = addition[: len(addition) - len(addition.lstrip())].count("\n")
    if not breaks and not _LIST_ITEM.match(addition.strip()):
        return " "
    line = passage.string[passage.string.rfind("\n", 0, passage.start()) + 1 :]
    return "\n" * max(1, breaks) + line[: len(line) - len(line.lstrip(" \t"))]
