"""Reviewing episodes one after another, with one key for each."""

from collections.abc import Callable, Mapping, Sequence

import msgspec
import streamlit as st

from ratchet.analyzer.report import Finding
from ratchet.dashboard import keyboard, queues, sample, url
from ratchet.dashboard.actions import READ_ONLY, last_outcome
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.data import Data
from ratchet.dashboard.drawing import show
from ratchet.dashboard.filters import Selected, caveat, selection
from ratchet.dashboard.queues import Queue
from ratchet.dashboard.transcript import as_text
from ratchet.dashboard.views import choose_queue, review
from ratchet.dashboard.views.episode import marked_transcript
from ratchet.errors import RatchetError
from ratchet.evalsets.judges.sample import sample_progress
from ratchet.recorder.store.reviews import label_verdicts
from ratchet.records import Episode
from ratchet.reporting.markup import (
    Content,
    Html,
    badge,
    details,
    heading,
    joined,
    link,
    muted,
    notice,
    split_badge,
    tag,
    ticked,
)
from ratchet.text import plural, shorten

_MOVES = {"j": "next", "k": "previous"}
_ACTIONS = {"p": "pass", "f": "fail", "c": "comment", "a": "correct answer", "u": "remove label"}
_IN_A_BOX = {"Ctrl+Enter": "save the box", "Esc": "leave it"}
_MOST_FINDINGS = 3
_LONGEST = 5000  # characters of an answer


def view(data: Data) -> None:
    if not any(map(url.get, queues.PARAMETERS)):
        choose_queue.view(data)
    elif url.get("queue") == sample.RANDOM:
        _random(selection(data))
    else:
        selected = selection(data)
        no_rate = selected.state is not None and muted(
            "These were not picked at random, so they give no pass rate. ",
            link(sample.address(selected.state.run.id), "A random sample does"),
            ".",
        )
        _queue(selected, queues.chosen_queue(selected), no_rate)


def _random(selected: Selected) -> None:
    data, state = selected.data, selected.state
    if state is None:
        raise RatchetError("A random sample is of one run. Choose a run.")
    progress = sample_progress(data.store, state.run.id)
    standing = sample.standing(progress, state.run.id, state.episodes)
    if progress is None:
        show(_title(selected, "Random sample"), tag("p", standing), last_outcome())
        show(not data.site.writable and READ_ONLY)
        sample.draw_button(data, state.run.id, None)
        return
    queue = Queue("Random sample", progress.sample)
    _queue(selected, queue, standing, lambda: sample.draw_button(data, state.run.id, progress))


def _title(selected: Selected, title: str, *beside: Content) -> Html:
    run = selected.state is not None and muted(" in ", selected.data.run_name(selected.state.run.id))
    return heading((link(selected.to("review"), "Review"), muted(" / "), ticked(title), run), *beside)


def _queue(
    selected: Selected, queue: Queue, standing: Content, when_done: Callable[[], None] = lambda: None
) -> None:
    data, ids = selected.data, queue.ids
    if not ids:
        show(_title(selected, queue.title), notice("plain", "There is no episode to review here."))
        return
    verdicts = label_verdicts(data.store)
    waiting = [name for name in ids if name not in verdicts]
    current = url.get("id") or (waiting or ids)[0]
    episode = data.store.episode(current)
    if current not in ids:
        ids = [current, *ids]  # its label has taken it out of the queue since the address was made
    place = ids.index(current)
    run = selected.state.run.id if selected.state else url.EVERY_RUN
    kept = {name: url.get(name) for name in (*url.FILTERS, *queues.PARAMETERS)} | {"run": run}

    def advance() -> None:
        """To the next episode that has no label, from the start again if need be."""
        labelled = label_verdicts(data.store)
        following = next((name for name in ids[place + 1 :] + ids[:place] if name not in labelled), current)
        st.query_params.from_dict({name: value for name, value in kept.items() if value} | {"id": following})

    stepper = keyboard.stepper(place, len(ids), lambda n: url.to("review", **kept, id=ids[n]))
    show(
        _title(selected, queue.title, stepper),
        _progress(ids, verdicts, standing),
        selected.state is not None and selected.state.run.kind == "optimize" and caveat(selected.state),
    )
    # In a random sample, labels measure the scorers, whose verdicts would sway them.
    blind = queue.report is None and episode.label() is None
    findings = queue.findings(current)
    left, right = st.columns([5, 2.3], gap="small")
    with left:
        focus = queue.steps.get(current) if url.get("at") is None else url.number("at")
        show(_about(episode, blind), marked_transcript(episode, "part", findings, focus).conversation())
    with right:
        review.form(data, episode, advance)
        show(keyboard.legend(_MOVES | _ACTIONS | _IN_A_BOX if data.site.writable else _MOVES))
        show(last_outcome(), not waiting and notice("good", tag("b", "Every episode here has a label.")))
        if not waiting:
            when_done()
        show(
            _found(findings),
            _references(episode),
            review.scores(episode, blind=blind),
            blind
            and bool(episode.current_scores())
            and tag(".entry.muted", "Scores show once it has a label."),
        )
        if data.project.config.suites:
            review.add_to_suite(data, episode)


def _progress(ids: Sequence[str], verdicts: Mapping[str, bool | None], standing: Content) -> Html:
    labels = [verdicts[name] for name in ids if name in verdicts]
    counts = bool(labels) and muted(f": {labels.count(True):,} passed, {labels.count(False):,} failed")
    return tag(
        ".progress",
        tag("span", f"{len(labels):,} of {len(ids):,} labelled", counts),
        share_bar(len(labels), len(ids), "info"),
        tag("span", standing),
        role="status",
    )


def _about(episode: Episode, blind: bool) -> Html:
    name = f"Case {shorten(episode.case_id, 50)}" if episode.case_id else f"Episode {shorten(episode.id, 40)}"
    outcome = None if blind or episode.outcome == "unscored" else badge(episode.outcome)
    stop = episode.error and notice("warn", tag("b", "Stopped: "), shorten(episode.error, 300))
    whole = link(url.to("episodes", run=episode.run_id, id=episode.id), "Open")
    title = joined([name, outcome, split_badge(episode.split)], " ")
    return tag("", heading(title, muted(plural(len(episode.steps), "step")), whole, level=3), stop)


def _found(findings: Sequence[Finding]) -> Content:
    return [
        tag(".entry", ticked(one.pattern.title), one.detail and tag(".muted.small", shorten(one.detail, 200)))
        for one in findings[:_MOST_FINDINGS]
    ]


def _references(episode: Episode) -> Content:
    """What the answer should be, and the answer itself if the conversation does not end with it."""
    last = next((step.content for step in reversed(episode.steps) if step.kind == "assistant"), None)
    texts = {
        "Answer": None if episode.output == last else episode.output,
        "Expected answer": episode.expected,
        "Expected calls": msgspec.to_builtins(episode.expected_calls),
    }
    return [
        details(
            title, tag("pre", (value if isinstance(value, str) else as_text(value))[:_LONGEST]), opened=True
        )
        for title, value in texts.items()
        if value not in (None, "", [])
    ]
