"""An episode's scores, and what a person can add: a label, a correct answer, a comment, a case."""

import getpass

from ratchet.api import review
from ratchet.api.review import Seen
from ratchet.dashboard import controls
from ratchet.dashboard.actions import AddToSuite, Comment, GiveLabel, RemoveLabel
from ratchet.dashboard.controls import act, box, row
from ratchet.dashboard.views.listing import name_of
from ratchet.dashboard.visit import Visit
from ratchet.records import Episode, Score
from ratchet.reporting import amounts
from ratchet.reporting.judges import LABELLED
from ratchet.reporting.markup import Content, Html, badge, joined, muted, notice, tag
from ratchet.text import shorten

KEYS = {
    "p": "passed",
    "f": "failed",
    "t": "can't tell",
    "c": "comment",
    "a": "correct answer",
    "u": "remove label",
    "Ctrl+Enter": "save the box",
    "Esc": "leave it",
}

_BUTTONS = ((True, "Label passed", "p"), (False, "Label failed", "f"), (None, "Can't tell", "t"))
_LONGEST_SHOWN = 20_000  # characters of a reason
_MOST_SCORES = 100


def form(visit: Visit, episode: Episode, then: str | None = None) -> Html:
    """A label leads on to the address `then`."""
    if not visit.site.writable:
        return controls.READ_ONLY
    seen, about = Seen.of(episode), [visit.site.root, episode.id]
    name = name_of(episode, 50).replace("`", "'")
    verdicts = (
        act(label, GiveLabel(seen, name, verdict), key=key, then=then, moves_on=True)
        for verdict, label, key in _BUTTONS
    )
    reviewer = tag("input", value=getpass.getuser(), data_field="author", data_draft="reviewer")
    suites = {name: name for name in visit.project.config.suites}
    return controls.form(
        tag(".controls.verdicts", verdicts),
        row(box("A comment, or the reason for a label", "comment", about, key="c", saved_by="save")),
        row(box("The correct answer, if it failed", "answer", about, key="a", saved_by="f")),
        row(
            act("Comment", Comment(seen), key="save"),
            act("Remove label", RemoveLabel(seen), key="u", enabled=seen.labelled_at > 0),
        ),
        row(tag("label.grow", "Reviewer", reviewer)),
        bool(suites)
        and row(
            controls.choice("As a training case of", "suite", suites), act("Add to suite", AddToSuite(seen))
        ),
        look=".labelling",
    )


def scores(episode: Episode, *, blind: bool) -> Content:
    """The newest first. A `blind` list leaves out the scorers' verdicts."""
    found, counted = review.reviewed(episode), episode.label()
    verdicts = ", ".join(
        f"{label.author or 'someone'} says {LABELLED[label.passed]}" for label in found.labels
    )

    def title(score: Score) -> str:
        if score.source == "label":
            return "Label" if score in found.labels else "Earlier label"
        return {"comment": "Comment", "correction": "Correct answer"}.get(score.name, shorten(score.name, 40))

    def entry(score: Score) -> Html:
        verdict = "errored" if score.error else LABELLED[score.passed]
        judged = score.error or score.passed is not None or score.source == "label"
        about = [
            tag("b", title(score)),
            judged and badge(verdict, "plain" if score.source == "label" and score != counted else None),
            score.value is not None and score.value != score.passed and f"{score.value:.2f}",
            score.author and f"by {shorten(score.author, 40)}",
            muted(amounts.moment(score.at) if score.at else None),
        ]
        return tag(".entry", tag(".who", joined(about, " ")), tag(".prose", score.reason[:_LONGEST_SHOWN]))

    by_scorers = episode.current_scores()[:_MOST_SCORES]
    return (
        found.disputed and notice("warn", f"Reviewers disagree: {verdicts}. The latest label counts."),
        map(entry, found.entries[:_MOST_SCORES]),
        tag(".entry.muted", "Scores show once it has a label.")
        if blind and by_scorers
        else map(entry, by_scorers),
    )
