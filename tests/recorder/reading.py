"""Reads a file as `import` does, without a store."""

import json
import tempfile
from collections import defaultdict
from contextlib import contextmanager

from ratchet.config.prices import Prices
from ratchet.recorder.importers.helpers import Helpers
from ratchet.recorder.importers.scratch import Scratch
from ratchet.recorder.importers.staging import Stage
from ratchet.recorder.otel.assembly import assemble


@contextmanager
def staged(*paths):
    with tempfile.TemporaryFile() as file:
        yield Stage(Scratch(file.fileno()), paths, Prices({}), Helpers(False))


def read_file(*paths):
    """The episodes, and what was said about the file."""
    episodes, traces = [], defaultdict(list)
    with staged(*paths) as stage:
        for part in stage.parts:
            episodes += [one.episode().totalled() for one in stage.episodes(part, part.episodes)]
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
