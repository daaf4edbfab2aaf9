"""All of one step's text, a part at a time."""

import msgspec

from ratchet.dashboard import controls, url
from ratchet.dashboard.transcript import Marks, Transcript
from ratchet.dashboard.visit import Visit
from ratchet.errors import RatchetError
from ratchet.records import Episode
from ratchet.reporting.markup import (
    Content,
    details,
    heading,
    joined,
    link,
    muted,
    split_badge,
    tag,
)
from ratchet.reporting.steps import arguments_text, as_text
from ratchet.text import plural, shorten

PART = 50_000  # characters of one text on a page


def step_text(episode: Episode, index: int) -> str:
    if not 0 <= index < len(episode.steps):
        raise RatchetError(f"This episode has {plural(len(episode.steps), 'step')}, counted from 0.")
    step = episode.steps[index]
    return "\n\n".join(filter(None, [step.content, *(f"{c.name} {arguments_text(c)}" for c in step.calls)]))


def whole_step(visit: Visit, episode: Episode) -> Content:
    index = url.number("step") or 0
    text, step, start = step_text(episode, index), episode.steps[index], url.offset(size=PART)
    fields = {k: v for k, v in msgspec.to_builtins(step).items() if k not in ("content", "calls")}
    label = Transcript(episode, "part", Marks()).label(index).capitalize()
    file = url.to("step.txt", id=episode.id, step=index, token=visit.site.token)
    return (
        link(url.here(step=None, page=None, part=None, part_only=None, at=index), "← The episode"),
        heading(
            joined([f"{label}: {step.kind} {shorten(step.name or '', 60)}", split_badge(episode.split)], " "),
            muted(plural(len(text), "character")),
            tag("a.button", "Download the whole text", href=file, download=f"step-{index}.txt"),
            level=1,
        ),
        details("What else was recorded", tag("pre", as_text(fields)[:PART])),
        controls.pager(len(text), start, PART),
        tag("pre.pane", text[start : start + PART]),
    )
