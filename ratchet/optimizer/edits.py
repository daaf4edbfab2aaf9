"""A patch is a few itemised edits to an `AgentSpec`, each tied to the pattern that prompted it."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pydantic import ValidationError

from ratchet.optimizer import prompt_text
from ratchet.records import Record
from ratchet.runtime.examples import example_text
from ratchet.spec import AgentSpec
from ratchet.text import digest, plural, shorten

PROMPT_EDITS = ("add_rule", "replace_text", "add_example", "remove_example")


class Refused(Exception):
    """A patch may not be tried. The message says why."""


class Edit(Record, frozen=True):
    """`target` is the prompt text to replace, the tool to describe, or a setting such as params.top_p.

    The value of `retrieve` is the settings of `agent.retrieval`, with the `examples` to add to its pool.
    That of `edit_file` is a `FileEdit`, and its `target` the file's name.
    """

    kind: Literal[
        "add_rule",
        "replace_text",
        "add_example",
        "remove_example",
        "describe",
        "set",
        "retrieve",
        "edit_file",
    ]
    value: Any = None
    target: str = ""
    argument: str | None = None
    proposer: str = ""
    pattern: str | None = None  # the id of the failure pattern it aims at
    prompt: str | None = None  # the named prompt that it edits. An example goes into its text.
    was: Any = None  # for an intercepted agent, the description or setting that its source has now
    specific: bool = False  # its text has keywords or requests from the training cases
    reason: str = ""  # why it should help, in its proposer's words

    @property
    def quotes_cases(self) -> bool:
        return self.specific or self.kind in ("add_example", "retrieve")

    @property
    def is_stock(self) -> bool:
        """Whether its text comes from a template, and so is not in the prompt's own voice."""
        return self.proposer in ("rules", "descriptions")

    @property
    def id(self) -> str:
        return digest([self.kind, self.target, self.argument, self.value, self.prompt])

    def __str__(self) -> str:
        return f"Prompt {self.prompt}: {self._summary()}" if self.prompt else self._summary()

    def _summary(self) -> str:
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
            case "retrieve":
                added = (
                    f" (adds {plural(len(pool), 'training case')})"
                    if (pool := self.value["examples"])
                    else ""
                )
                return (
                    f"Show the {self.value['count']} examples in {self.value['file']} that are closest to "
                    f"each request, by {self.value['model'] or 'wording'}, as {self.value['form']}{added}"
                )
            case "edit_file":
                return f"{'Delete' if self.value['hunks'] is None else 'Edit'} {self.target}"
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
            case _ if edit.prompt:
                _edit_named_prompt(data["prompts"], edit.prompt, edit)
            case "add_rule":
                data["prompt"] = prompt_text.with_rule(data["prompt"], edit.value)
            case "replace_text":
                data["prompt"] = _replaced(data["prompt"], edit.target, edit.value or "")
            case "add_example" if edit.value not in data["examples"]:
                data["examples"].append(edit.value)
            case "remove_example" if edit.value in data["examples"]:
                data["examples"].remove(edit.value)
            case "describe":
                _describe(data["descriptions"], edit)
            case "retrieve":
                data["retrieval"] = {key: value for key, value in edit.value.items() if key != "examples"}
                pooled = {example["input"] for example in data["pool"]}
                data["pool"] += [
                    example for example in edit.value["examples"] if example["input"] not in pooled
                ]
            case "edit_file":
                data["files"][edit.target] = edit.value
            case "set":
                block, name = _setting(data, edit.target)
                block[name] = edit.value
        if edit.was is not None:
            path = ["descriptions"] if edit.kind == "describe" else []
            data["replaces"].setdefault(".".join(filter(None, [*path, edit.target, edit.argument])), edit.was)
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


def _replaced(prompt: str, old: str, new: str) -> str:
    if not old or prompt.count(old) != 1:
        raise Refused(f'"{shorten(old, 60)}" is not in the prompt exactly once')
    return prompt_text.replaced(prompt, old, new)


def _edit_named_prompt(prompts: dict[str, str], name: str, edit: Edit) -> None:
    if name not in prompts or edit.kind not in PROMPT_EDITS:
        raise Refused(f"it is not an edit to the text of a prompt in agent.prompts ({name})")
    text = prompts[name]
    match edit.kind:
        case "add_rule":
            text = prompt_text.before_the_input(text, lambda head: prompt_text.with_rule(head, edit.value))
        case "add_example":
            text = prompt_text.before_the_input(text, lambda head: prompt_text.with_example(head, edit.value))
        case "replace_text":
            text = _replaced(text, edit.target, edit.value or "")
        case "remove_example":
            text = text.replace(f"\n\n{example_text(edit.value)}", "")
    prompts[name] = re.sub("\r\n?", "\n", text).strip()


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
    """Characters in the prompt, the descriptions and the examples that a request has on average."""
    data = spec.to_dict()
    parts = (data[key] for key in ("examples", "descriptions") if key in data)
    prompts = (spec.prompt, *spec.prompts.values())
    retrieved = 0
    if spec.retrieval and spec.pool:
        retrieved = len(json.dumps(data["pool"], ensure_ascii=False)) * spec.retrieval.count // len(spec.pool)
    return (
        sum(map(len, prompts)) + sum(len(json.dumps(part, ensure_ascii=False)) for part in parts) + retrieved
    )
