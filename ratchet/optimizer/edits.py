"""A patch is a few itemised edits to an `AgentSpec`, each tied to the pattern that prompted it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import ValidationError

from ratchet.records import Record
from ratchet.spec import AgentSpec
from ratchet.text import digest, shorten

_FENCE_OR_HEADING = re.compile(
    r"^ *(?P<fence>```|~~~)(?s:.*?)^ *(?P=fence)|^(?P<marks>#{1,6}) +(?P<title>.+?)[ #]*$", re.M
)
_RULES_HEADING = "Further rules"


class Refused(Exception):
    """A patch may not be tried. The message says why."""


class Edit(Record, frozen=True):
    """`target` is the prompt text to replace, the tool to describe, or a setting such as params.top_p."""

    kind: Literal["add_rule", "replace_text", "add_example", "remove_example", "describe", "set"]
    value: Any = None
    target: str = ""
    argument: str | None = None
    proposer: str = ""
    pattern: str | None = None  # the id of the failure pattern it aims at

    @property
    def id(self) -> str:
        return digest([self.kind, self.target, self.argument, self.value])

    def __str__(self) -> str:
        where = f"{self.target}.{self.argument}" if self.argument else self.target
        match self.kind:
            case "add_rule":
                return f"Add the rule: {self.value}"
            case "replace_text":
                return (
                    f'Replace "{self.target}" with "{self.value}"' if self.value else f"Remove: {self.target}"
                )
            case "add_example" | "remove_example":
                return (
                    f"{self.kind.partition('_')[0].title()} the example: {shorten(self.value['input'], 100)}"
                )
            case "describe":
                return (
                    f"Describe {where} as: {self.value}"
                    if self.value
                    else f"Restore the description of {where}"
                )
        return f"Set {where} to {json.dumps(self.value)}"


def apply(spec: AgentSpec, edits: Iterable[Edit]) -> AgentSpec:
    data = spec.model_dump(mode="json") | {"examples": spec.to_dict().get("examples", [])}
    for edit in edits:
        match edit.kind:
            case "add_rule":
                data["prompt"] = _with_rule(data["prompt"], edit.value)
            case "replace_text":
                data["prompt"] = _replaced(data["prompt"], edit.target, edit.value or "")
            case "add_example" if edit.value not in data["examples"]:
                data["examples"].append(edit.value)
            case "remove_example" if edit.value in data["examples"]:
                data["examples"].remove(edit.value)
            case "describe":
                _describe(data["descriptions"], edit)
            case "set":
                block, name = _setting(data, edit.target)
                block[name] = edit.value
    try:
        return AgentSpec.model_validate(data | {"prompt": re.sub("\r\n?", "\n", data["prompt"]).strip()})
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refused(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None


def setting(spec: AgentSpec, path: str) -> Any:
    """The value at a path such as limits.max_steps; None if it is not set."""
    block, name = _setting(spec.model_dump(mode="json"), path)
    return block.get(name)


def _setting(data: dict[str, Any], path: str) -> tuple[dict[str, Any], str]:
    *outer, name = path.split(".")
    for key in outer:
        if not isinstance(data.get(key), dict):
            raise Refused(f"the agent has no block of settings called {key}")
        data = data[key]
    return data, name


def headings(prompt: str) -> list[re.Match[str]]:
    """Markdown headings outside code fences, each with its `marks` and `title`."""
    return [match for match in _FENCE_OR_HEADING.finditer(prompt) if match["marks"]]


def _with_rule(prompt: str, rule: str) -> str:
    line = f"- {' '.join(rule.split())}"
    if line in prompt.split("\n"):
        return prompt
    # In a prompt with sections, rules get their own, so that they never land in one that is frozen.
    found = headings(prompt)
    if found and found[-1]["title"] != _RULES_HEADING:
        return f"{prompt}\n\n{min(heading['marks'] for heading in found)} {_RULES_HEADING}\n{line}"
    return prompt + ("\n" if prompt.rpartition("\n")[2].startswith("- ") else "\n\n") + line


def _replaced(prompt: str, old: str, new: str) -> str:
    if not old or prompt.count(old) != 1:
        raise Refused(f'"{shorten(old, 60)}" is not in the prompt exactly once')
    if not new:
        prompt = re.sub(rf"^(- )?{re.escape(old)}(\n|\Z)", "", prompt, flags=re.MULTILINE)
    return re.sub(rf"\n+#+ {_RULES_HEADING}\s*\Z", "", prompt.replace(old, new)).strip()


def _describe(descriptions: dict[str, Any], edit: Edit) -> None:
    text = descriptions.setdefault(edit.target, {"description": None, "arguments": {}})
    if edit.argument is None:
        text["description"] = edit.value
    elif edit.value:
        text["arguments"][edit.argument] = edit.value
    else:
        text["arguments"].pop(edit.argument, None)
    if not text["description"] and not text["arguments"]:
        del descriptions[edit.target]


def tidy(spec: AgentSpec, edits: Sequence[Edit]) -> tuple[Edit, ...]:
    """The same patch without the edits, or pairs of edits, that cancel out."""
    wanted = apply(spec, edits)
    kept = list(edits)
    groups: list[tuple[int, ...]] = [(i,) for i in range(len(kept))]
    groups += [(i, j) for j, late in enumerate(kept) if late.proposer == "pruning" for i in range(j)]
    dropped: set[int] = set()
    for group in groups:
        try:
            if apply(spec, (e for i, e in enumerate(kept) if i not in dropped and i not in group)) == wanted:
                dropped.update(group)
        except Refused:
            continue
    return tuple(edit for i, edit in enumerate(kept) if i not in dropped)


def strings(value: Any) -> Iterator[str]:
    """Every string in JSON-like data, keys aside."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


def size(spec: AgentSpec) -> int:
    """Characters in the prompt, the examples and the descriptions."""
    data = spec.to_dict()
    parts = (data[key] for key in ("examples", "descriptions") if key in data)
    return len(spec.prompt) + sum(len(json.dumps(part, ensure_ascii=False)) for part in parts)
