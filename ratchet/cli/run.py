import sys
from typing import Annotated

import typer

from ratchet.cli._options import JsonFlag


def command(
    task: Annotated[str | None, typer.Argument(help="Leave it out to hold a conversation.")] = None,
    conversation: Annotated[
        str | None, typer.Option(help="Start or continue the conversation with this id.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Whose conversation and memories these are.")] = None,
    resume: Annotated[
        str | None, typer.Option(metavar="EPISODE", help="Go on with one that died or is waiting.")
    ] = None,
    approve: Annotated[
        bool | None, typer.Option("--approve/--deny", help="Answer the episode's question.")
    ] = None,
    result: Annotated[
        str | None, typer.Option(help="What an interrupted call turned out to have returned.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Give the agent a task, and record what it does.

    Exits with 1 if the agent stops short of an answer, and with 3 if the model cannot be reached.
    """
    import asyncio
    from contextlib import redirect_stdout

    from ratchet.api.run import run_external
    from ratchet.cli._console import Console
    from ratchet.config import Project
    from ratchet.errors import RatchetError

    answer = approve if result is None else result
    if (answer is not None and not resume) or (approve is not None and result is not None):
        raise RatchetError("Give --resume EPISODE with one of --approve, --deny and --result.")
    if resume and (task or conversation or user):
        raise RatchetError("--resume takes no task, conversation or user: the episode has its own.")
    if as_json and task is None and not resume:
        raise RatchetError('--json needs a task: ratchet run "task" --json')
    project = Project.load()
    agent, console = project.config.agent, Console(sys.stdout, as_json)
    with redirect_stdout(sys.stderr):  # what tools print
        if agent.external:
            if not task or conversation or user:
                raise RatchetError(
                    "An agent with an entry, a command or a url takes one task and no options."
                )
            episode = asyncio.run(run_external(project, task))
            for step in episode.steps:
                console.show(step)
        elif task is None and not resume:
            raise typer.Exit(asyncio.run(console.chat(conversation, user)))
        else:
            episode = asyncio.run(console.once(task, conversation, user, resume, answer))
    raise typer.Exit(console.report(episode))
