"""`ratchet agreement`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli._output import JsonFlag, percent, print_json, say, table
from ratchet.errors import RatchetError
from ratchet.text import listed, plural

if TYPE_CHECKING:
    from ratchet.evalsets.judges.agreement import Agreement
    from ratchet.recorder.store.store import Store

RunArgument = Annotated[str | None, typer.Argument(help="A run's id or name. Default: the latest.")]
LabelsOption = Annotated[
    Path | None,
    typer.Option(exists=True, help="A file with `episode` and `label`. Default: the stored labels."),
]


def command(
    run: RunArgument = None,
    labels: LabelsOption = None,
    scorer: Annotated[str, typer.Option(help="The name of the scores to compare.")] = "judge",
    sample: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Write a random sample of N episodes to label.")
    ] = None,
    random: Annotated[
        bool, typer.Option("--random", help="The labelled episodes are a random sample that you drew.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure how well a judge agrees with your own labels, and correct the pass rate for its errors."""
    from ratchet.config import Project
    from ratchet.evalsets.judges.agreement import measure
    from ratchet.recorder.store.store import Store

    if sample and (labels or random):
        raise RatchetError("Draw the --sample first. Label it, then give the file with --labels alone.")
    store = Store(Project.load(required=False))
    run_id = store.run(run).id
    if sample:
        _offer_sample(store, run_id, sample, scorer, as_json)
        return
    found = measure(store, run_id, scorer, labels, random=random)
    if as_json:
        print_json(found)
    else:
        print_agreement(found, scorer)
        _print_corrected(found)


def _offer_sample(store: "Store", run_id: str, size: int, scorer: str, as_json: bool) -> None:
    from ratchet.evalsets.judges.sample import review_sample, write_sample
    from ratchet.text import digest

    episode_ids = review_sample(store, run_id, size, scorer)
    path = Path(f"labels-{digest(run_id, 6)}-{len(episode_ids)}.csv")
    written = write_sample(store, run_id, episode_ids, path)
    if as_json:
        print_json({"run_id": run_id, "sample": episode_ids, "file": path})
        return
    drawn = f"a random sample of {plural(len(episode_ids), 'episode')}"
    say(f"Wrote {drawn} to {path}." if written else f"{path} already holds {drawn}.")
    option = "" if scorer == "judge" else f" --scorer {scorer}"
    say(f"Write pass or fail in each row, then: ratchet agreement {run_id} --labels {path}{option}")


def print_agreement(found: "Agreement", name: str) -> None:
    kappa = "undefined without both verdicts" if found.kappa is None else f"{found.kappa:.2f}"
    agreed = percent(found.agreement, found.interval)
    say(f"{name} agrees on {agreed} of {plural(found.episodes, 'episode')}. Cohen's kappa is {kappa}.")
    cells = found.confusion
    table(
        ("", f"{found.scorer}: pass", f"{found.scorer}: fail"),
        [
            ("label: pass", cells["true_pass"], cells["false_fail"]),
            ("label: fail", cells["false_pass"], cells["true_fail"]),
        ],
    )
    if found.no_verdict:
        say(f"Left out: {plural(found.no_verdict, 'labelled episode')} with no verdict.")
    if found.drafted_from:
        say(f"Left out: {plural(found.drafted_from, 'label')} that a rubric was drafted from.")
    if found.disagreements:
        say(f"They differ on: {listed(found.disagreements)}.")


def _print_corrected(found: "Agreement") -> None:
    from ratchet.recorder.store.reviews import FEWEST_LABELS

    if rate := found.corrected:
        say(
            f"Pass rate of {plural(rate.episodes, 'episode')}, corrected with {rate.labels} random labels: "
            f"{percent(rate.rate, rate.interval)}."
        )
        alone = percent(rate.labels_rate, rate.labels_interval)
        say(f"By {found.scorer} alone it is {percent(rate.judge_rate)}, and by the labels alone {alone}.")
    elif not found.to_label:
        say(f"A corrected pass rate needs {FEWEST_LABELS} labels from a random sample: use --sample.")
    if found.to_label:
        say(f"The random sample counts up to its first gap. Still to label: {listed(found.to_label)}.")
