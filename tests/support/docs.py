"""Runs the examples of a page under docs/, so that they stay true."""

import os
import re
import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
_BLOCK = re.compile(r"^```(\w+)([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def run_page(name, folder, env=None):
    """Go through the page's fenced blocks in order, in `folder`, and return what the runs printed.

    A block opened with ```yaml title="ratchet.yaml" is written to that file. One opened with ```sh run or
    ```python run is run and must succeed. Other blocks are left alone.
    """
    printed = []
    for language, options, body in _BLOCK.findall((DOCS / name).read_text()):
        if title := re.search(r'title="([^"]+)"', options):
            (folder / title[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / title[1]).write_text(body)
        elif "run" in options.split():
            program = [sys.executable, "-c"] if language == "python" else ["bash", "-ec"]
            done = subprocess.run(
                [*program, body], cwd=folder, env=os.environ | (env or {}), capture_output=True, text=True
            )
            assert done.returncode == 0, f"{name}:\n{body}\n{done.stdout}\n{done.stderr}"
            printed.append(done.stdout)
    assert printed, f"{name} has no block marked `run`"
    return printed
