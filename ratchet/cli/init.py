from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ratchet.cli._options import JsonFlag
from ratchet.cli._output import note, print_json, say, table

if TYPE_CHECKING:
    from ratchet.api.init import Adopted


def command(
    folder: Annotated[Path, Argument(help="Where to write the project.")] = Path(),
    template: Annotated[str, Option(help="starter, helpdesk, assistant or travel.")] = "starter",
    model: Annotated[str | None, Option(help="The model, in place of the template's.")] = None,
    base_url: Annotated[str | None, Option(help="An OpenAI-compatible endpoint.")] = None,
    github: Annotated[bool, Option("--github", help="Also write a GitHub Actions workflow.")] = False,
    program: Annotated[
        str | None, Option("--command", help="Your own agent, as in 'python app.py {{input}}'.")
    ] = None,
    entry: Annotated[
        str | None, Option(help="Your own function, graph, Agent or Crew: file.py:name.")
    ] = None,
    python: Annotated[str | None, Option(help="The interpreter for --entry.")] = None,
    requests: Annotated[
        list[str] | None, Option("--input", help="A request to run your agent on. Repeatable.")
    ] = None,
    variables: Annotated[
        list[str] | None,
        Option("--var", metavar="NAME=VALUE", help="A value that your agent needs. Repeatable."),
    ] = None,
    cases: Annotated[str | None, Option(help="Your agent's case file, if it has one.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a small working project, or the settings for an agent that you already have.

    With --command or --entry, it runs your agent on --input and finds the prompts and tools in its source.
    No file is ever overwritten.
    """
    from ratchet.api.init import init_own_agent, write_project

    if program or entry or python or requests or cases or variables:
        settings = {"entry": entry, "python": python, "model": model, "base_url": base_url}
        found = init_own_agent(
            folder,
            requests or (),
            command=program,
            variables=variables or (),
            cases=cases,
            github=github,
            **settings,
        )
        _show(found, has_cases=bool(cases), as_json=as_json)
        return
    written, kept = write_project(folder, template, model=model, base_url=base_url, github=github)
    if as_json:
        print_json({"written": written, "kept": kept})
        return
    for verb, names in (("wrote", written), ("kept ", kept)):
        for name in names:
            say(f"{verb} {folder / name}")
    say(f"Check agent.model in {folder / 'ratchet.yaml'}, then run `ratchet eval` in that folder.")


def _show(found: "Adopted", *, has_cases: bool, as_json: bool) -> None:
    from ratchet.reporting import adoption

    for warning in adoption.warnings(found):
        note(warning)
    if as_json:
        print_json(adoption.document(found))
        return
    say("\n".join([*adoption.trial_lines(found), ""]))
    for header, rows in adoption.tables(found):
        table(header, rows)
        say()
    say("\n".join(adoption.closing_lines(found, has_cases=has_cases)))
