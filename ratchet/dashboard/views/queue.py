"""Reviewing a list of episodes one after another, with one key for each."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain

from ratchet.api import review
from ratchet.api.episodes import Wanted
from ratchet.api.workspace import Selected
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import share_bar
from ratchet.dashboard.filters import experiment_note, selection
from ratchet.dashboard.views import episode, findings, labelling, listing, queues, sample
from ratchet.dashboard.views.step import whole_step
from ratchet.dashboard.visit import Visit
from ratchet.reporting.judges import LABELLED
from ratchet.reporting.markup import Content, Html, heading, link, muted, notice, tag, ticked

_MOVES = {"j": "next", "k": "previous"}


def view(visit: Visit) -> Content:
    wanted = url.wanted()
    if wanted == Wanted():
        return queues.view(visit)
    visit.follows = None
    random = wanted.queue == "random"
    if random:  # which is of the whole run
        url.override(**dict.fromkeys((*url.FILTERS[1:], *url.WANTED)) | {"queue": "random"})
    selected = selection(visit)
    state = selected.state
    url.pin(run=state.run.id if state else None)
    if not random or state is None:
        found = listing.kept(visit, selected, wanted)
        no_rate = state is not None and muted(
            "These were not picked at random, so they give no pass rate. ",
            link(sample.address(state.run.id), "A random sample does"),
            ".",
        )
        return _queue(visit, selected, found.group, found.ids, no_rate)
    progress = review.sample_progress(visit.store, state.run.id)
    standing = sample.standing(state, progress)
    drawing = (
        controls.form(sample.draw_button(state, progress)) if visit.site.writable else controls.READ_ONLY
    )
    if progress is None:
        return _title("Random sample"), tag("p", standing), drawing
    return _queue(visit, selected, "Random sample", progress.sample, standing, drawing)


def _title(name: str, *beside: Content) -> Html:
    return heading(
        (link(url.filtered("review"), "Review"), muted(" / "), ticked(name or "A search")), *beside
    )


def _queue(
    visit: Visit,
    selected: Selected,
    name: str,
    ids: Sequence[str],
    standing: Content,
    when_done: Content = None,
) -> Content:
    if not ids:
        return _title(name), notice("plain", "There is no episode to review here.")
    verdicts = review.label_verdicts(visit.store)
    # The address names the episode, so neither new traffic nor another reviewer can swap it.
    url.pin(id=next((one for one in ids if one not in verdicts), ids[0]))
    current = visit.store.episode(url.get("id") or "")
    if url.get("step"):
        return whole_step(visit, current)
    if current.id not in ids:
        ids = [current.id, *ids]  # its label has taken it out of the list since the address was made
    place = ids.index(current.id)
    following = next((one for one in chain(ids[place + 1 :], ids[:place]) if one not in verdicts), None)
    done = following is None and current.id in verdicts
    # In a random sample, labels measure the scorers, whose verdicts would sway them.
    blind = url.get("queue") == "random" and current.id not in verdicts
    then = following and url.narrowed("review", id=following)
    shown = episode.Shown(visit, selected, current, blind=blind, then=then)
    keys = (findings.KEYS if shown.audited else {}) | labelling.KEYS
    whole = link(url.to("episodes", run=current.run_id, id=current.id), "Open")
    reading = tag(
        "",
        heading(episode.title(current, blind=blind), whole, level=3),
        shown.what_went_wrong(),
        shown.transcript.conversation(),
    )
    panel = tag(
        ".panel",
        labelling.form(visit, current, then),
        controls.legend(_MOVES | keys if visit.site.writable else _MOVES),
        done and (notice("good", tag("b", "Every episode here has a label.")), when_done),
        labelling.scores(current, blind=blind),
    )
    return (
        _title(name, controls.stepper(place, len(ids), lambda n: url.narrowed("review", id=ids[n]))),
        experiment_note(selected.state),
        _progress(ids, verdicts, standing),
        tag(".pair.aside", tag(".panel", reading, shown.expectations()), panel),
    )


def _progress(ids: Sequence[str], verdicts: Mapping[str, bool | None], standing: Content) -> Html:
    given = Counter(verdicts[name] for name in ids if name in verdicts)
    counts = ", ".join(f"{given[verdict]:,} {word}" for verdict, word in LABELLED.items() if given[verdict])
    return tag(
        ".progress",
        tag("span", f"{given.total():,} of {len(ids):,} labelled", counts and muted(f": {counts}")),
        share_bar(given.total(), len(ids), "info"),
        tag("span", standing),
    )
