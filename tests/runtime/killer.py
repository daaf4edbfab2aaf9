"""Kills an episode at each point in turn with SIGKILL, resumes it, and prints what came of each.

Run it in a project. It forks, so that the imports are paid for once. A point is an event, either side of a
write to the journal, the store or the conversation, or either side of a tool's side effect.
"""

import asyncio
import itertools
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import jsonschema  # noqa: F401
import openai

import ratchet
from ratchet.recorder.store import Store
from ratchet.runtime import journal, remote  # noqa: F401
from ratchet.runtime.conversations import Conversations

openai.AsyncOpenAI(api_key="none")
left = -1


def point(_=None):
    global left
    left -= 1
    if left == 0:
        os.kill(os.getpid(), signal.SIGKILL)


def between_points(function):
    def wrapped(*args, **kwargs):
        point()
        function(*args, **kwargs)
        point()

    return wrapped


def effects():
    return Path("effects").read_text().split() if Path("effects").exists() else []


@between_points
def effect(name):
    with Path("effects").open("a") as file:
        file.write(f"{name}\n")


async def play(number):
    async with ratchet.Agent() as agent:
        if waiting := journal.resumable(Path()):
            episode = await agent.resume(waiting[0])
        else:
            episode = await agent.run(f"Trial {number}", conversation="c", on_event=point)
        asked = 0
        while episode.stop == "awaiting_approval":  # a person looks at what really happened
            asked += 1
            happened = any(f'"{name}"' in episode.output for name in effects())
            episode = await agent.resume(episode.id, "paid" if happened else True)
    steps = [
        [s.kind, s.name, s.content, s.parent is None] for s in episode.steps if s.name != "unknown_result"
    ]
    history = Conversations(ratchet.config.Project.load()).load(None, "c")
    report = {"stop": episode.stop, "steps": steps, "tokens": episode.input_tokens, "asked": asked}
    report |= {"state": episode.meta["state"], "effects": effects(), "history": len(history)}
    print(json.dumps(report).replace(f"Trial {number}", "Trial"), flush=True)


def forked(number, kill_at):
    global left
    if not (pid := os.fork()):
        left = kill_at
        try:
            asyncio.run(play(number))
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    return os.waitpid(pid, 0)[1] == signal.SIGKILL


if __name__ == "__main__":
    journal.Journal.write = between_points(journal.Journal.write)
    Store.write = between_points(Store.write)
    Conversations.append = between_points(Conversations.append)
    for number in itertools.count(1):
        shutil.rmtree(".ratchet", ignore_errors=True)
        Path("effects").unlink(missing_ok=True)
        if not forked(number, number):
            sys.exit()
        for empty in (path for path in journal.folder(Path()).glob("*") if not path.stat().st_size):
            empty.unlink()  # it died before it began
        forked(number, -1)
