"""Real agent frameworks, each in an environment of its own that has no Ratchet. Built once, then kept."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from ratchet.text import digest

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ratchet-ci" / "frameworks"
PINNED = {
    "langgraph": ["langgraph==1.3.6", "langchain-core==1.9.6", "langchain-openai==1.8.11", "openai==3.76.1"],
    "openai_agents": ["openai-agents==0.28.0", "openai==3.76.1"],
    "pydantic_ai": ["pydantic-ai-slim[openai]==2.82.0", "openai==3.76.1"],
    "anthropic": ["anthropic==2.25.0"],
    "gemini": ["google-genai==3.12.0"],
    "node": ["openai@6.9.1"],
    "vercel": ["ai@6.0.347", "@ai-sdk/openai@3.0.141", "@ai-sdk/anthropic@3.0.146", "zod@4.6.7"],
}
PINNED["azure"] = PINNED["langgraph"]
ON_NODE = ("node", "vercel")
NO_TELEMETRY = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "DO_NOT_TRACK": "1",
}


def installer(name):
    return shutil.which("npm" if name in ON_NODE else "uv")


def environment(name):
    """The folder of a virtual environment or, for Node, the one that holds node_modules."""
    folder = CACHE / f"{name}-{digest([PINNED[name], sys.version])}"
    folder.mkdir(parents=True, exist_ok=True)
    if name in ON_NODE:
        commands = [
            ["install", "--prefix", folder, "--no-audit", "--no-fund", "--ignore-scripts", *PINNED[name]]
        ]
    else:
        commands = [
            ["venv", "--quiet", "--allow-existing", "--python", sys.executable, folder],
            ["pip", "install", "--quiet", "--python", folder, *PINNED[name]],
        ]
    with FileLock(f"{folder}.lock"):
        if not (folder / "built").exists():
            for command in commands:
                subprocess.run([installer(name), *command], cwd=folder, check=True)
            (folder / "built").touch()
    return folder
