"""Where a review starts: the queues that the selected episodes offer."""

from collections.abc import Collection, Sequence

from ratchet.api import audited, review
from ratchet.api.episodes import FLAGGED, Queue, Wanted, list_episodes
from ratchet.api.workspace import Selected
from ratchet.dashboard import controls, url
from ratchet.dashboard.filters import filter_bar, nothing_matches
from ratchet.dashboard.views import sample
from ratchet.dashboard.visit import Visit
from ratchet.reporting.markup import Content, Html, button, heading, muted, tag
from ratchet.text import plural

_QUEUES: dict[Queue, str] = {
    "disputed": "One reviewer labelled these passed, and another failed. The latest label counts.",
    "likeliest": "Nothing has judged these, and each shows a sign of trouble. The gravest come first.",
    "failed": "Check that they did fail, say why, and give the correct answer.",
    "all": "In the order they came. Any pattern, topic or search can be reviewed too, from its own page.",
}


def view(visit: Visit) -> Content:
    selected, bar = filter_bar(visit)
    labelled = review.label_verdicts(visit.store)
    found = {name: list_episodes(selected, Wanted(queue=name)) for name in _QUEUES}
    if not found["all"].ids:
        return bar, nothing_matches()
    cards = (
        _card(queue.group, _QUEUES[name], _start(url.filtered("review", queue=name), queue.ids, labelled))
        for name, queue in found.items()
        if queue.ids
    )
    return (
        bar,
        heading("Choose what to review", muted("One key for each episode"), level=1),
        _random(visit, selected, labelled),
        tag(".cards", _flagged(visit, selected, labelled), cards),
    )


def _card(title: str, about: Content, *start: Content) -> Html:
    return tag(".card", tag("h3", title), tag("p.muted", about), start)


def _start(address: str, ids: Sequence[str], labelled: Collection[str], *, primary: bool = False) -> Content:
    done = sum(name in labelled for name in ids)
    start = button(address, f"Review {plural(len(ids), 'episode')}", primary=primary)
    return tag("p", start, done > 0 and muted(f"\u2002{done:,} labelled"))


def _flagged(visit: Visit, selected: Selected, labelled: Collection[str]) -> Html | None:
    if not (selected.state and audited.findings_of(visit, selected.state.run.id)):
        return None
    ids = list_episodes(selected, Wanted(audit=FLAGGED)).ids
    about = "A model labelled these as failed. Confirm or reject each, at the step that it marks."
    start = _start(url.filtered("review", audit=FLAGGED), ids, labelled, primary=True)
    return _card("The audit's findings", about, start) if ids else None


def _random(visit: Visit, selected: Selected, labelled: Collection[str]) -> Html:
    title, state = "Random sample", selected.state
    about = "Only this gives a pass rate. It is of the whole run, whatever the filters. "
    if state is None:
        return _card(title, about + "Choose one run above.")
    progress = review.sample_progress(visit.store, state.run.id)
    drawing = sample.renew_button(state, progress) if progress else sample.draw_button(state, None)
    return _card(
        title,
        about,
        tag("p", sample.standing(state, progress)),
        progress is not None
        and _start(sample.address(state.run.id), progress.sample, labelled, primary=True),
        visit.site.writable and controls.form(drawing),
    )
