"""`ratchet cases`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from ratchet.cli._output import JsonFlag, note, print_json, say, table
from ratchet.errors import RatchetError
from ratchet.text import listed, plural, shorten

if TYPE_CHECKING:
    from ratchet.config import Project
    from ratchet.evalsets.suite import Suite
    from ratchet.evalsets.traffic.case_files import Added
    from ratchet.recorder.store.store import Store

app = typer.Typer(
    help="Check and list cases, or make new ones from traffic and failures.", no_args_is_help=True
)

Target = Annotated[
    str | None, Argument(metavar="[SUITE_OR_FILE]", help="Not needed if ratchet.yaml has one suite.")
]
RunArgument = Annotated[str | None, Argument(help="A run's id or name. Default: the latest.")]
SuiteOption = Annotated[str | None, Option(help="The suite to add to; not needed if there is one.")]


def _load(target: str | None, *, with_tools: bool = False) -> "Suite":
    """A file that a suite names is read with that suite's settings."""
    from pathlib import Path

    from ratchet.config import Project
    from ratchet.config.suites import SuiteConfig
    from ratchet.evalsets.references import misfits
    from ratchet.evalsets.suite import load_suite, open_suite

    is_file = target is not None and (Path(target).is_file() or "." in target)
    project = Project.load(required=not is_file)
    suites = project.config.suites
    if target is None or target in suites or not is_file:
        suite = load_suite(project, target)
    else:
        named = (name for name in suites if Path(suites[name].cases).resolve() == Path(target).resolve())
        name = next(named, target)
        suite = open_suite(project, name, suites.get(name) or SuiteConfig(cases=target))
    suite.warnings += misfits(suite) if with_tools else []
    for warning in suite.warnings:
        note(f"Warning: {warning}")
    return suite


@app.command()
def check(target: Target = None, as_json: JsonFlag = False) -> None:
    """Read the cases and say what was found, without running them."""
    from ratchet.evalsets.duplicates import sets_in
    from ratchet.splits import describe_leaks

    suite = _load(target, with_tools=True)
    if crossing := describe_leaks(suite.cases):
        suite.warnings.append(crossing)
        note(f"Warning: {crossing}")
    alike = [[case.id for case in same] for same in sets_in(suite.cases)]
    splits = {split: len(suite.select(split=split)) for split in ("train", "validation", "holdout")}
    scorers = Counter(name for case in suite.cases for name in suite.scorers(case))
    unscored = sum(not suite.scorers(case) for case in suite.cases)
    if as_json:
        counts = {"cases": len(suite.cases), "splits": splits, "scorers": scorers, "unscored": unscored}
        print_json(counts | {"warnings": suite.warnings, "near_duplicates": alike})
        return
    say(f"{plural(len(suite.cases), 'case')}: {', '.join(f'{n:,} {split}' for split, n in splits.items())}.")
    if alike:
        copies = f"{sum(map(len, alike)):,} cases are near-duplicates"
        say(f"{copies}, and count as {len(alike):,} in a comparison. --json lists them.")
    if scorers:
        say(f"Scored by: {', '.join(f'{name} ({n:,})' for name, n in scorers.items())}.")
    if unscored:
        say(f"{plural(unscored, 'case')} would be unscored. Add `expected`, `expected_calls` or a scorer.")


@app.command("list")
def list_cases(
    target: Target = None,
    tag: Annotated[list[str] | None, Option(help="Only cases with this tag. Repeatable.")] = None,
    split: Annotated[str | None, Option(help="Only train, validation or holdout.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the cases as they were read."""
    suite = _load(target)
    cases = suite.select(tags=tag or (), split=split)
    if as_json:
        print_json([case.to_dict() for case in cases])
        return
    table(
        ("id", "split", "tags", "scorers", "input"),
        ((c.id, c.split, ", ".join(c.tags), ", ".join(suite.scorers(c)), shorten(c.text, 70)) for c in cases),
    )


@app.command()
def sample(
    run: RunArgument = None,
    count: Annotated[int, Option("--n", min=1, max=100_000, help="How many cases to add.")] = 200,
    suite: SuiteOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Draw cases from a run of traffic, with each topic in proportion and no near-duplicates."""
    from ratchet.api.cases import sample_cases

    project, store = _open()
    _show(sample_cases(project, suite, store.run(run), count), as_json)


@app.command()
def add(
    run: RunArgument = None,
    suite: SuiteOption = None,
    pattern: Annotated[str | None, Option(help="Only the failures of this pattern, by its id.")] = None,
    episode: Annotated[list[str] | None, Option(help="This episode, instead of a run's. Repeatable.")] = None,
    expected: Annotated[str | None, Option(help="The right answer to the one --episode.")] = None,
    drafts: Annotated[bool, Option("--drafts", help="Add the drafts that you have reviewed.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Turn a run's failed episodes into regression cases, always in the train split."""
    import time

    from msgspec.structs import replace

    from ratchet.api.cases import add_cases, failures_of, keep_drafts
    from ratchet.evalsets.traffic.conversion import CORRECTION
    from ratchet.records import Score

    if episode and (run or pattern):
        raise RatchetError("Give --episode alone, without a run or --pattern.")
    if expected is not None and len(episode or ()) != 1:
        raise RatchetError("--expected is the right answer to one episode. Name it with --episode.")
    if drafts and (run or pattern or episode):
        raise RatchetError("Give --drafts alone, without a run, --pattern or --episode.")
    project, store = _open()
    if drafts:
        _show(keep_drafts(project, suite), as_json)
        return
    episodes = list(map(store.episode, episode)) if episode else failures_of(project, store.run(run), pattern)
    if expected:
        correction = Score(CORRECTION, reason=expected, source="feedback", at=time.time())
        episodes = [replace(one, scores=(*one.scores, correction)) for one in episodes]
    result = add_cases(project, suite, episodes)
    if not episodes:
        result.notes.append(
            "The run has no failed episode. Label or `rescore` some, or use `ratchet cases sample`."
        )
    _show(result, as_json)


@app.command()
def draft(
    about: Annotated[str, Argument(metavar="PATTERN_OR_TOPIC", help="A pattern's id, or a topic's title.")],
    run: RunArgument = None,
    count: Annotated[int, Option("--n", min=1, max=200, help="How many to write.")] = 10,
    model: Annotated[str | None, Option(help="Default: the suite's judge_model, or the analyst.")] = None,
    suite: SuiteOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Have a model write new wordings of the training cases of a pattern or topic, for you to review."""
    from ratchet.api.cases import draft_cases

    project, store = _open()
    result = draft_cases(project, suite, store.run(run), about, count, model)
    if result.added:
        result.notes.append(
            "These are model-written, and not in the suite yet. "
            "Correct or delete lines in that file, then run `ratchet cases add --drafts`."
        )
    _show(result, as_json)


def _open() -> tuple["Project", "Store"]:
    from ratchet.config import Project
    from ratchet.recorder.store.store import Store

    project = Project.load()
    return project, Store(project)


def _show(result: "Added", as_json: bool) -> None:
    if as_json:
        print_json(result)
        return
    splits = ", ".join(f"{count:,} {split}" for split, count in result.splits.items() if count)
    say(
        f"Added {plural(len(result.added), 'case')} to {result.file}: {splits}."
        if splits
        else "Added no case."
    )
    for reason, count in Counter(result.skipped.values()).items():
        say(f"Left out {count:,}: {reason}.")
    for line in result.notes:
        say(line)
    for reason in dict.fromkeys(result.doubts.values()):
        ids = [case for case, why in result.doubts.items() if why == reason]
        say(f"Check {listed(ids, 3)}: {reason.removesuffix('.')}.")
    if result.unscored:
        say(
            f"Nothing scores {plural(len(result.unscored), 'case')} yet ({listed(result.unscored, 3)}). "
            "Give the suite `scorers`, or give them `expected` or `expected_calls`."
        )
