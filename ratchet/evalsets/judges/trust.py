"""What a result that a judge scored says about that judge."""

from collections.abc import Iterator

from ratchet.evalsets.judges.agreement import Agreement, Judged, agreement_of
from ratchet.evalsets.judges.labels import known_labels, score_of, unit_of
from ratchet.evalsets.scorers.judge import Judge
from ratchet.evalsets.suite import Suite
from ratchet.recorder.store.reviews import load_review
from ratchet.recorder.store.store import Store
from ratchet.records import Run
from ratchet.text import plural

_LABELLED = """
SELECT DISTINCT episode_id FROM data.scores JOIN data.counted USING (episode_id)
WHERE run_id = ? AND source = 'label'"""


def describe_judges(store: Store, suite: Suite, before_run_id: str, after_run_id: str) -> tuple[str, ...]:
    """Sentences for the report of a comparison. There are none if the suite has no judge."""
    judges = suite.judges()
    if not judges:
        return ()
    sentences = [_sentence(name, known_agreement(store, suite, name), after_run_id) for name in judges]
    if any(isinstance(judge, Judge) and judge.policy is True for judge in judges.values()):
        sentences.append(
            "A judge reads the agent's prompt as its policy, so a change to the prompt can sway it."
        )
    review = f"ratchet review {before_run_id} {after_run_id}"
    return (*sentences, f"A change may only please the judge. Compare the changed cases blind: `{review}`.")


def known_agreement(store: Store, suite: Suite, scorer: str) -> Agreement | None:
    """Over every labelled episode that the suite's scorers scored as they are now."""
    return agreement_of(scorer, [one for run in store.runs() for one in _labelled(store, suite, run, scorer)])


def _labelled(store: Store, suite: Suite, run: Run, scorer: str) -> Iterator[Judged]:
    since = _scored_since(run, suite)
    if since is None:
        return
    review = load_review(store, run.id)
    in_store = [row["episode_id"] for row in store.query(_LABELLED, [run.id])]
    episodes = {episode.id: episode for episode in store.episodes(sorted({*in_store, *review.from_file}))}
    for name, label in known_labels(episodes, review).items():
        score = score_of(episodes[name], scorer)
        if score and score.at >= since and not review.taught(name, score):
            yield Judged(name, unit_of(episodes[name]), label.passed, score.passed)


def _scored_since(run: Run, suite: Suite) -> float | None:
    """From when the run's scores are those of the suite's present scorers; None if they never were."""
    if (run.suite, run.meta.get("scorer_hash")) == (suite.name, suite.scorer_hash):
        return 0.0
    rescored = run.meta.get("rescored", {})
    return float(rescored["since"]) if rescored.get("by") == [suite.name, suite.scorer_hash] else None


def _sentence(name: str, known: Agreement | None, run_id: str) -> str:
    if known is None or known.interval is None:
        option = "" if name == "judge" else f" --scorer {name}"
        return (
            f"How well `{name}` agrees with your labels is unknown. "
            f"To find out: `ratchet agreement {run_id} --sample 30{option}`."
        )
    low, high = known.interval
    false_passes = known.confusion["false_pass"]
    failures = false_passes + known.confusion["true_fail"]
    lenience = (
        f"It passed {false_passes} of the {failures} labelled as failed."
        if failures
        else "None is labelled as failed, so whether it catches a failure is unknown."
    )
    return (
        f"`{name}` agrees with {known.agreement:.0%} of {plural(known.episodes, 'label')} "
        f"(95% interval {low:.0%} to {high:.0%}). {lenience}"
    )
