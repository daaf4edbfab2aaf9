"""Reads a file as `import` does, without a store."""

import io
import json
from collections import defaultdict

from ratchet.config.prices import Prices
from ratchet.recorder.importers.staging import Stage
from ratchet.recorder.otel.assembly import assemble
from ratchet.recorder.store.helpers import Helpers


def read_file(*paths):
    """The episodes, and what was said about the file."""
    stage = Stage(io.BytesIO(), paths, Prices({}), Helpers(wanted=False))
    episodes, traces = [], defaultdict(list)
    for part in stage.parts:
        episodes += [staged.episode().totalled() for staged in stage.episodes(part, part.episodes)]
        for span, _ in stage.spans(part):
            traces[span.trace].append(span)
    episodes += [e.totalled() for spans in traces.values() if (e := assemble(spans, "", 0))]
    return episodes, stage.problems + stage.notes


def read_one(folder, document):
    path = folder / "one.json"
    path.write_text(json.dumps(document))
    episodes, problems = read_file(path)
    assert problems == []
    (episode,) = episodes
    return episode


def outline(episode):
    return [(step.kind, step.content, *(call.name for call in step.calls)) for step in episode.steps]


def results(episode):
    """Each call, with its result and that result's error."""
    answers = ((call, episode.steps[result]) for call, _, result in episode.calls())
    return [(call.name, call.arguments, step.content, step.error) for call, step in answers]


def chat(question, answer="ok", **fields):
    return {
        "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    } | fields
