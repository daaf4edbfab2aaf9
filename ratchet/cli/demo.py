import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import chdir, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import note, say
from ratchet.text import shorten

if TYPE_CHECKING:
    from ratchet.api.demo import Proposal
    from ratchet.records import Episode

_SHOWN = 4  # cases that the patch fixed
_BUDGET = 130  # for optimize, which reuses the training episodes of the eval before it


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to put the project.")] = Path(
        "ratchet-demo"
    ),
    model: Annotated[str | None, typer.Option(help="Instead of the embedded granite-4.0-350m.")] = None,
    base_url: Annotated[
        str | None, typer.Option(help="The OpenAI-compatible endpoint that serves it.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a small project and run eval, analyze and optimize on it, with a real model."""
    from ratchet.api.demo import set_up

    concurrency = set_up(folder, model, base_url)
    with chdir(folder):
        proposals = _go_round(concurrency, as_json)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        print("\nNext:")
        # `uv run` puts the command on the path only while it runs.
        if "UV_RUN_RECURSION_DEPTH" in os.environ and (activate := Path(sys.prefix, "bin/activate")).exists():
            print(f"  source {shlex.quote(os.path.relpath(activate))}")
        print(f"  cd {shlex.quote(str(folder))}")
        for step, why in _next_steps(proposals):
            print(f"  {step:38}# {why}")


def _go_round(concurrency: int | None, as_json: bool) -> Sequence["Proposal"]:
    """Each step is announced as the command that does the same."""
    import ratchet
    from ratchet.api.demo import SUITE
    from ratchet.cli import analyze, eval, optimize

    def announce(command: str) -> None:
        sys.stdout.flush()
        note(f"\n$ ratchet {command}")

    batch = f" --concurrency {concurrency}" if concurrency else ""
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        announce(f"eval {SUITE} --split train --name before{batch}")
        eval.show(before := ratchet.evaluate(SUITE, split="train", name="before", concurrency=concurrency))
        if before.exit_status:
            raise typer.Exit(before.exit_status)
        announce("analyze before")
        analyze.show(ratchet.analyze("before"), "ratchet analyze before")
        announce(f"optimize {SUITE} --budget {_BUDGET}{batch}")
        outcome = ratchet.optimize(SUITE, budget=_BUDGET, concurrency=concurrency)
    optimize.show(outcome, as_json)
    if outcome.exit_status:
        raise typer.Exit(outcome.exit_status)
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        for proposal in (proposal for proposal in outcome.proposals if proposal.passed):
            _show_what_it_taught(proposal)
    return outcome.proposals


def _show_what_it_taught(proposal: "Proposal") -> None:
    """The edits, and some held-out requests of different kinds with the response before and after."""
    from ratchet.api.demo import fixed_cases

    say("\nThe patch:")
    for edit in proposal.edits[:_SHOWN]:
        say(f"  {edit}")
    if len(proposal.edits) > _SHOWN:
        say(f"  and {len(proposal.edits) - _SHOWN} more edits")
    say("\nWhat it taught the agent, on requests that the search never saw:")
    for before, after in fixed_cases(proposal)[:_SHOWN]:
        say(f"  {after.input}\n      before: {_response(before)}\n      after:  {_response(after)}")


def _response(episode: "Episode") -> str:
    calls = [
        f"{call.name}({', '.join(map(str, (call.arguments or {}).values()))})" for call, *_ in episode.calls()
    ]
    return shorten(" ".join(calls) or episode.output or "", 80)


def _next_steps(proposals: Sequence["Proposal"]) -> list[tuple[str, str]]:
    steps = []
    for proposal in proposals[:1]:
        steps.append((f"ratchet proposals show {proposal.id}", "the diff and the evidence"))
        how = "apply it" if proposal.passed else "refused without --force, as it did not pass"
        steps.append((f"ratchet proposals accept {proposal.id}", how))
    return [
        *steps,
        ("ratchet eval --split holdout", "measure the agent"),
        ("ratchet dashboard", "browse the traces"),
    ]
