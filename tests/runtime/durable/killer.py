"""Kills an episode at each point in turn with SIGKILL, resumes it, and prints what came of each.

Run it in a project. It forks after one run, to import only once. A kill comes before each write to the
journal, the store or the conversation, before the journal is deleted, and on both sides of a tool's effect.
That leaves the disk in every state that it passes through.
"""

import asyncio
import gc
import itertools
import json
import os
import shutil
import signal
import sys
import traceback
from pathlib import Path

import ratchet
from ratchet.recorder.store.store import Store
from ratchet.runtime.durable import journal
from ratchet.runtime.durable.conversations import ConversationStore

left = -1


def point():
    global left
    left -= 1
    if left == 0:
        os.kill(os.getpid(), signal.SIGKILL)


def after_point(function):
    def wrapped(*args, **kwargs):
        point()
        function(*args, **kwargs)

    return wrapped


def effects():
    return Path("effects").read_text().split() if Path("effects").exists() else []


@after_point
def effect(name):
    with Path("effects").open("a") as file:
        file.write(f"{name}\n")


async def play(number):
    async with ratchet.Agent() as agent:
        if waiting := journal.resumable(Path()):
            episode = await agent.resume(waiting[0])
        else:
            episode = await agent.run(f"Trial {number}", conversation="c")
        asked = 0
        while episode.stop == "awaiting_approval":  # a person looks at what really happened
            asked += 1
            happened = any(f'"{name}"' in episode.output for name in effects())
            episode = await agent.resume(episode.id, "paid" if happened else True)
    steps = [
        [s.kind, s.name, s.content, s.parent is None] for s in episode.steps if s.name != "unknown_result"
    ]
    history = ConversationStore(ratchet.config.Project.load()).load(None, "c")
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
    os.fsync = lambda _: None  # it guards against a power cut, which a kill is not
    asyncio.run(play(0))
    gc.freeze()
    journal.EpisodeJournal.write = after_point(journal.EpisodeJournal.write)
    Path.unlink = after_point(Path.unlink)
    Store.write = after_point(Store.write)
    ConversationStore.append = after_point(ConversationStore.append)
    for number in itertools.count(1):
        shutil.rmtree(".ratchet", ignore_errors=True)
        Path("effects").unlink(missing_ok=True)
        if not forked(number, number):
            sys.exit()
        for empty in (path for path in journal.folder(Path()).glob("*") if not path.stat().st_size):
            empty.unlink()  # it died before it began
        forked(number, -1)
