"""The `ratchet` command.

Each public module here is one command: it defines `command` (a function) or `app` (a group), and imports
anything heavy inside its functions so that `--help` stays quick.
"""

import atexit
import gc
import importlib
import io
import json
import os
import pkgutil
import sys

import typer

from ratchet.errors import RatchetError
from ratchet.keys import hide_keys
from ratchet.text import printable


def build_app() -> typer.Typer:
    app = typer.Typer(
        name="ratchet",
        help="Find out why your agent fails, get a fix, and see whether the fix is real.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback(invoke_without_command=True)(_version)
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{found.name}")
            name = found.name.rstrip("_")
            if hasattr(module, "app"):
                app.add_typer(module.app, name=name)
            else:
                app.command(name)(module.command)
    return app


def _version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        from importlib.metadata import version as installed

        print(installed("agent-ratchet"))
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:  # a process of its own, in which collecting the imports' objects is wasted time
        arguments = sys.argv[1:]
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a narrow locale must not end the command
    try:
        build_app()(arguments, prog_name="ratchet")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (RatchetError, OSError) as error:
        message = hide_keys(str(error))
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        print(f"Error: {printable(message)}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        sys.exit(getattr(error, "exit_status", 2))
