"""People's labels on a run's episodes, from the store or from a file."""

from collections import defaultdict
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ratchet.errors import RatchetError
from ratchet.evalsets.judges.sheets import filled_rows
from ratchet.plain import bare
from ratchet.recorder.store.reviews import Review, Verdict
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Score

ID_PREFIX = "id:"  # keeps a spreadsheet from reading an id such as 12e45 as a number
LABEL_WORDS: dict[Verdict, str] = {True: "pass", False: "fail", None: "can't tell"}
_WORDS: dict[str, Verdict] = dict.fromkeys(("pass", "passed", "true", "yes", "1", "1.0"), True)
_WORDS |= dict.fromkeys(("fail", "failed", "false", "no", "0", "0.0"), False)
_WORDS |= dict.fromkeys(map(bare, ("can't tell", "can’t tell", "cant tell", "cannot tell", "unsure")), None)
_COMMENT_COLUMNS = ("comment", "comments", "note", "notes", "critique", "feedback")


class Label(NamedTuple):
    passed: Verdict
    comment: str = ""


def bare_episodes(store: Store, run_id: str) -> list[Episode]:
    """A run's episodes with their scores and without their steps, which are slow to read."""
    in_run = "SEMI JOIN (FROM data.counted WHERE run_id = ?)"
    scores = defaultdict(list)
    with store.read() as connection:
        select = (
            f'SELECT * EXCLUDE (late, position) FROM data.scores {in_run} USING (episode_id) ORDER BY "at"'
        )
        for name, *score in connection.execute(select, [run_id]).fetchall():
            scores[name].append(Score(*score))
        select = f"""SELECT id, stop, case_id, case_hash, "group", repeat
            FROM data.episodes {in_run} USING (ep) ORDER BY ep"""
        found = connection.sql(select, params=[run_id]).to_arrow_table().to_pylist()
    return [Episode(**fields, scores=tuple(scores[fields["id"]])) for fields in found]


def scored_episodes(store: Store, run_id: str) -> dict[str, Episode]:
    """`bare_episodes` by id.

    If only a part of the run was rescored, the rest loses its scores of the same names: another judge's.
    """
    since = store.run(run_id).meta.get("rescored", {}).get("since", 0.0)
    episodes = bare_episodes(store, run_id)
    if not since:
        return {episode.id: episode for episode in episodes}
    renewed = {score.name for e in episodes for score in e.current_scores() if score.at >= since}

    def is_outdated(score: Score) -> bool:
        return score.source == "scorer" and score.at < since and score.name in renewed

    return {e.id: replace(e, scores=tuple(filterfalse(is_outdated, e.scores))) for e in episodes}


def unit_of(episode: Episode) -> str:
    return episode.group or episode.case_id or episode.id


def score_of(episode: Episode, scorer: str) -> Score | None:
    return next((score for score in episode.current_scores() if score.name == scorer), None)


def known_labels(episodes: dict[str, Episode], review: Review) -> dict[str, Label]:
    """Those in the store, with the comments beside them, and those that earlier commands read from files."""
    labels = {name: Label(passed) for name, passed in review.from_file.items() if name in episodes}
    for episode in episodes.values():
        if given := [score for score in episode.scores if score.source == "label"]:
            latest = episode.label() or given[-1]
            comments = [score.reason for score in episode.scores if score.name == "comment"]
            labels[episode.id] = Label(latest.passed, " ".join([latest.reason, *comments]).strip())
    return labels


def scorer_names(store: Store, run_id: str) -> list[str]:
    select = """SELECT DISTINCT name FROM data.scores JOIN data.counted USING (episode_id)
        WHERE run_id = ? AND source = 'scorer' ORDER BY name"""
    return [row["name"] for row in store.query(select, [run_id])]


def read_labels(path: Path, episodes: dict[str, Episode]) -> dict[str, Label]:
    """Rows with a `label` and an `episode`, or a `case` that has one episode."""
    by_case = defaultdict(list)
    for episode in episodes.values():
        by_case[episode.case_id].append(episode.id)
    labels: dict[str, Label] = {}
    for place, row in filled_rows(path, "label"):
        if (word := bare(row["label"])) not in _WORDS:
            raise RatchetError(f"{place}: the label is {row['label']!r}. Write pass, fail or can't tell.")
        passed = _WORDS[word]
        if (name := row.get("episode")) is None:
            named = by_case[row.get("case") or row.get("id") or ""]
        else:
            named = [name if name in episodes else name.removeprefix(ID_PREFIX)]
        if len(named) != 1 or named[0] not in episodes:
            raise RatchetError(
                f"{place} names no single episode of this run. Check its `episode` and the run."
            )
        comment = " ".join(row[column] for column in _COMMENT_COLUMNS if column in row)
        if labels.setdefault(named[0], Label(passed, comment)).passed != passed:
            raise RatchetError(f"{place} contradicts an earlier label of the same episode. Remove one.")
    return labels
