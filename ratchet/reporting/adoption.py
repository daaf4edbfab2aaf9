"""The wording of what `ratchet init` learnt of an agent."""

from collections.abc import Iterator
from typing import Any

from ratchet.templates.existing import Adopted
from ratchet.text import listed, plural, shorten


def warnings(found: Adopted) -> Iterator[str]:
    for text in found.unplaced:
        yield f'Warning: this prompt is in no file or string that could be found: "{shorten(text, 80)}"'
    for same in found.repeated:
        places = ", ".join(str(prompt.place) for prompt in same[:5])
        yield f'Warning: "{shorten(same[0].text, 50)}" is left out, being written more than once: {places}.'
    if not found.prompts:
        yield "Warning: with no prompt under agent.prompts, it can be evaluated but no prompt can be patched."


def trial_lines(found: Adopted) -> Iterator[str]:
    for episode in found.episodes:
        calls = plural(sum(step.is_model_call for step in episode.steps), "model call")
        result = f"it failed: {episode.error}" if episode.error else f"it answered: {episode.output}"
        yield f"After {calls}, {shorten(result, 200)}"


def tables(found: Adopted) -> Iterator[tuple[list[str], list[tuple[str, ...]]]]:
    if found.prompts:
        rows = [(name, str(one.place), shorten(one.text, 50)) for name, one in found.prompts.items()]
        yield ["Prompt", "Where", "Text"], [*rows]
    if found.tools:
        yield ["Tool", "Where"], [(name, place or "not found") for name, place in found.tools.items()]


def closing_lines(found: Adopted, *, has_cases: bool) -> Iterator[str]:
    yield f"Wrote {listed(found.written, 5)}."
    if found.wrapper:
        yield f"{found.wrapper.file} is a wrapper around your agent. {found.wrapper.reason}"
    add = "" if has_cases else f"Add cases with an `expected` answer to {found.cases}. "
    yield f"{add}Next: ratchet eval"


def document(found: Adopted) -> dict[str, Any]:
    return {
        "written": found.written,
        "kept": [],
        "prompts": {name: str(prompt.place) for name, prompt in found.prompts.items()},
        "tools": found.tools,
        "wrapper": found.wrapper.file if found.wrapper else None,
    }
