"""What a person does to an episode that is in front of them. It is refused if they saw something else."""

from dataclasses import dataclass

from ratchet.api.cases import add_cases
from ratchet.api.workspace import Workspace
from ratchet.errors import RatchetError
from ratchet.evalsets.judges import reviewing
from ratchet.evalsets.judges.sample import SampleProgress, renew_sample, review_sample, sample_progress
from ratchet.evalsets.traffic.case_files import Added
from ratchet.evalsets.traffic.conversion import CORRECTION, correction_of
from ratchet.recorder.store.reviews import FEWEST_LABELS, Verdict, label_verdicts
from ratchet.records import Episode, Record, Score
from ratchet.reporting.judges import LABELLED

__all__ = [
    "FEWEST_LABELS",
    "SAMPLE_SIZE",
    "Reviewed",
    "SampleProgress",
    "Seen",
    "label_verdicts",
    "renew_sample",
    "review_sample",
    "sample_progress",
]

SAMPLE_SIZE = 30  # episodes drawn at a time
_LONGEST_NAME = 80


class Seen(Record, frozen=True):
    """An episode as it was shown."""

    id: str
    revision: int
    labelled_at: float  # of its latest label

    @staticmethod
    def of(episode: Episode) -> "Seen":
        labels = (score.at for score in episode.scores if score.source == "label")
        return Seen(episode.id, episode.revision, max(labels, default=0.0))


@dataclass(frozen=True)
class Reviewed:
    """What people have made of an episode."""

    labels: list[Score]  # each reviewer's latest
    entries: list[Score]  # every label and comment, and the correct answer; the newest first

    @property
    def disputed(self) -> bool:
        return {True, False} <= {label.passed for label in self.labels}


def reviewed(episode: Episode) -> Reviewed:
    correction = correction_of(episode)
    entries = [
        score
        for score in sorted(episode.scores, key=lambda score: -score.at)
        if score.source != "scorer" and (score.name != CORRECTION or "" != score.reason.strip() == correction)
    ]
    return Reviewed(list(reviewing.labels_by_author(episode).values()), entries)


def label(
    workspace: Workspace, seen: Seen, author: str, verdict: Verdict, reason: str = "", answer: str = ""
) -> None:
    for other in reviewing.labels_by_author(_as_seen(workspace, seen)).values():
        if other.at > seen.labelled_at and other.passed not in (verdict, None):
            raise RatchetError(
                f"Not saved: {other.author or 'someone'} has just labelled this episode "
                f"{LABELLED[other.passed]}. Label it again to record that you disagree."
            )
    reviewing.save_label(workspace.store, seen.id, verdict, reason.strip(), answer.strip(), _signed(author))


def failed_anyway(episode: Episode) -> bool:
    """Whether a scorer or a crash fails it, whatever the audit says."""
    return episode.unlabelled().outcome == "failed"


def judge_finding(
    workspace: Workspace, seen: Seen, author: str, finding: str, right: bool, reason: str, answer: str
) -> None:
    """Labels the episode. To reject a finding is not to overrule a scorer, so there it is only a comment."""
    said = f"{reason.strip()} ({'Confirmed' if right else 'Rejected'} the model-labelled finding: {finding})"
    if right or not failed_anyway(_as_seen(workspace, seen)):
        label(workspace, seen, author, not right, said, answer)
    elif answer.strip():
        label(workspace, seen, author, False, said, answer)
    else:
        comment(workspace, seen, author, said)


def comment(workspace: Workspace, seen: Seen, author: str, text: str) -> None:
    if not text.strip():
        raise RatchetError("Write a comment first.")
    reviewing.save_comment(workspace.store, seen.id, text.strip(), _signed(author))


def remove_label(workspace: Workspace, seen: Seen, author: str) -> None:
    reviewing.remove_label(workspace.store, seen.id, _signed(author))


def add_to_suite(
    workspace: Workspace, seen: Seen, author: str, suite: str, reason: str, answer: str
) -> Added:
    """As a regression case. A correct `answer` is saved first, which labels the episode failed."""
    if answer.strip():
        label(workspace, seen, author, False, reason, answer)
    episode = _as_seen(workspace, seen)
    if episode.outcome == "passed":
        raise RatchetError("Not added: it passed, so it is no regression. Label it failed first.")
    return add_cases(workspace.project, suite, [episode])


def _as_seen(workspace: Workspace, seen: Seen) -> Episode:
    episode = workspace.store.episode(seen.id)
    if episode.revision != seen.revision:
        raise RatchetError(
            "Not saved: this conversation has gone on since it was shown. Read the rest first."
        )
    return episode


def _signed(author: str) -> str:
    if not 0 < len(author.strip()) <= _LONGEST_NAME:
        raise RatchetError(f"Type your name under Reviewer, in at most {_LONGEST_NAME} characters.")
    return author.strip()
