"""What a reviewer does to a stored episode: a label, a correct answer, a comment."""

import time

from ratchet.errors import RatchetError
from ratchet.evalsets.traffic.conversion import CORRECTION, correction_of
from ratchet.recorder.store.reviews import Verdict, load_review
from ratchet.recorder.store.store import Store
from ratchet.records import HAND_PICKED, Episode, Score

_WAIT_SECONDS = 30.0  # for readers of the store, before a label can be removed


def labels_by_author(episode: Episode) -> dict[str, Score]:
    """Each reviewer's latest label, the oldest first. Labels from the user's code have the author ""."""
    given = sorted((score for score in episode.scores if score.source == "label"), key=lambda s: s.at)
    latest = {score.author: score for score in given}
    return dict(sorted(latest.items(), key=lambda item: item[1].at))


def disputed(store: Store) -> set[str]:
    """The ids of the episodes that one reviewer labels passed and another failed."""
    select = """SELECT episode_id FROM (
        SELECT episode_id, arg_max(passed, "at") AS passed FROM data.scores WHERE source = 'label'
        GROUP BY episode_id, author
    ) GROUP BY episode_id HAVING count(DISTINCT passed) > 1"""
    return {row["episode_id"] for row in store.query(select)}


def save_label(
    store: Store, episode_id: str, passed: Verdict, reason: str = "", correction: str = "", author: str = ""
) -> None:
    """It takes the place of the author's earlier label. Saving the same label again adds nothing."""
    if correction and passed is not False:
        raise RatchetError("A correct answer goes with a fail. Clear it, or label the episode failed.")
    episode, author = store.episode(episode_id), store.redact(author)
    own = labels_by_author(episode).get(author)
    if passed is None and own and own.passed is not None:  # or that verdict would still be the latest
        _delete(store, episode_id, author)
    now, scores = _after(episode), []
    overruled = passed is not None and (label := episode.label()) is not None and label.passed != passed
    if own is None or own.passed != passed or overruled or store.redact(reason) not in ("", own.reason):
        name = "label" if episode.id in load_review(store, episode.run_id).sample else HAND_PICKED
        scores.append(Score(name, passed, reason=reason, source="label", at=now, author=author))
    # A pass withdraws the correction, with an empty one.
    if (passed or correction) and store.redact(correction) != correction_of(episode):
        scores.append(Score(CORRECTION, reason=correction, source="feedback", at=now, author=author))
    if scores:
        store.write(scores=[(episode.id, score) for score in scores])


def save_comment(store: Store, episode_id: str, comment: str, author: str = "") -> None:
    """Saving the same comment again adds nothing."""
    episode = store.episode(episode_id)
    comments = (score for score in episode.scores if (score.name, score.source) == ("comment", "feedback"))
    latest = max(comments, key=lambda score: score.at, default=None)
    if latest is None or (latest.reason, latest.author) != (store.redact(comment), store.redact(author)):
        score = Score("comment", reason=comment, source="feedback", at=_after(episode), author=author)
        store.write(scores=[(episode.id, score)])


def remove_label(store: Store, episode_id: str, author: str = "") -> None:
    """Delete the author's labels and correct answers, or else those that have no author. Comments stay."""
    labels = labels_by_author(store.episode(episode_id))
    whose = next((name for name in (store.redact(author), "") if name in labels), None)
    if whose is None:
        others = f" Only {' or '.join(labels)} can remove theirs." if labels else ""
        raise RatchetError(f"You have no label on this episode.{others}")
    _delete(store, episode_id, whose)


def _delete(store: Store, episode_id: str, author: str) -> None:
    with store.change(_WAIT_SECONDS) as connection:
        connection.execute(
            """DELETE FROM data.scores WHERE episode_id = ? AND author = ?
                AND (source = 'label' OR (source = 'feedback' AND name = ?))""",
            [episode_id, author, CORRECTION],
        )


def _after(episode: Episode) -> float:
    """Now, unless a clock that was ahead gave the episode a later score."""
    return max([time.time(), *(score.at + 0.001 for score in episode.scores if score.source != "scorer")])
