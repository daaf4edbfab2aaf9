"""How well the audit's real prompts work, with a strong model that is reached through files.

python -m benchmarks.audit FOLDER [tuning | airline | telecom ...] [--data ../shared/data]
python -m benchmarks.audit FOLDER scale

Ratchet audits public conversations, without their outcomes and references, against a server on loopback. That
server saves each request as FOLDER/NAME.request.txt, and replies with FOLDER/NAME.answer.txt. Have the model
write the missing answers, and run this again. It takes three rounds: reading, grouping, and a check in which
the model gets a conversation and only the patterns' titles. A part's outcomes are used only once it is read.

`scale` times an audit of 200 conversations, with a scripted model, in stores of 200 and 100,000 episodes.
"""

import argparse
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import ratchet
from ratchet.analyzer.audit import filing
from ratchet.analyzer.audit.reader import IS_DATA, material, reply_objects
from ratchet.config import Project
from ratchet.recorder.importers.importing import import_files
from ratchet.recorder.store.store import Store
from ratchet.records import Episode, Run, Step
from ratchet.stats.rates import wilson
from ratchet.text import digest
from tests.support.server import ScriptedServer, reply

AIRLINE = "traces/tau-bench/gpt-4o-airline.json"
PARTS = {
    "tuning": (AIRLINE, lambda e: int(e.case_id) % 2 == 0 and e.repeat == 1),
    "airline": (AIRLINE, lambda e: int(e.case_id) % 2 == 1 and e.repeat != 1),
    "telecom": ("traces/tau2/gpt-4.1_telecom_default_gpt-4.1_1trials.json", lambda e: True),
}
CHECK = f"""You sort a logged conversation of an AI agent, thought to have failed, under one of these titles:
{{titles}}

{IS_DATA}

Choose the title that best describes the agent's main mistake. Reply with one JSON object and nothing else:
{{{{"title": its number, or null if none describes a mistake that the agent made}}}}"""


class Files:
    """A model whose answers are files."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.missing, self.readings = folder, 0, []
        folder.mkdir(parents=True, exist_ok=True)

    def answer(self, system: str, user: str) -> str | None:
        text = f"SYSTEM MESSAGE\n{system}\n\nUSER MESSAGE\n{user}\n"
        answer = self.folder / f"{digest(text, 10)}.answer.txt"
        if answer.exists():
            return answer.read_text()
        self.missing += 1
        answer.with_name(answer.name.replace("answer", "request")).write_text(text)
        return None

    def __call__(self, request: dict) -> dict:
        system, user = (message["content"] for message in request["messages"])
        if system == filing.INSTRUCTIONS:
            return reply((not self.missing and self.answer(system, user)) or "No answer yet.")
        answer = self.answer(system, user)
        self.readings.append((system + user, answer))
        return reply(answer or '{"failed": false}')  # which keeps the audit going, and is never reported


def project_in(folder: str, server: ScriptedServer) -> Store:
    Path(folder, "ratchet.yaml").write_text(f"analyst: {{model: reader, base_url: '{server.url}'}}")
    return Store(Project.load(Path(folder)))


def measure(part: str, data: Path, folder: Path) -> None:
    source, is_wanted = PARTS[part]
    model = Files(folder)
    with tempfile.TemporaryDirectory() as scratch, closing(ScriptedServer(model)) as server:
        store = project_in(scratch, server)
        imported = import_files(store, [data / source]).runs[0][0]
        known = {digest([e.case_id, e.repeat]): e for e in store.run_episodes(imported.id) if is_wanted(e)}
        bare = [Episode(name, "bare", e.steps, tools=e.tools, case_id=e.case_id) for name, e in known.items()]
        store.write(runs=[Run("bare", "bare", "import")], episodes=bare)
        found = ratchet.audit("bare", folder=scratch, advance=lambda: None)
    if not all(answer for _, answer in model.readings):
        print(f"{part}: {model.missing} conversations are still to be read, in {folder}.")
        return
    failures = [f for f in found.findings if known[f.episode].outcome == "failed"]
    passes = [f for f in found.findings if known[f.episode].outcome == "passed"]
    pairs = [(f.confidence, p.confidence) for f in failures for p in passes]
    asked, answered = (statistics.mean(map(len, texts)) for texts in zip(*model.readings, strict=True))
    print(
        f"{part}: {found.read} read, {found.unread} unread. "
        f"AUC {statistics.mean((f > p) + (f == p) / 2 for f, p in pairs):.3f}. "
        f"Flagged {share(sum(f.failed for f in failures), len(failures))} failures and "
        f"{share(sum(p.failed for p in passes), len(passes))} passes. "
        f"A request has {asked:,.0f} characters on average, and a reply {answered:,.0f}."
    )
    if part == "tuning":
        for f in found.findings:
            if f.failed != (known[f.episode].outcome == "failed"):
                print(f"  task {f.case} {known[f.episode].outcome}, at {f.confidence}: {f.reason}")
    if model.missing:
        print(f"  The findings are still to be grouped, in {folder}.")
        return
    for pattern in found.patterns:
        print(f"  {pattern.conversations:3}  {pattern.title}")
    if part != "tuning":
        check_titles(model, found.patterns, [f for f in failures if f.failed], known)


def check_titles(model: Files, patterns: list, flagged: list, known: dict) -> None:
    ordered = sorted(patterns, key=lambda pattern: digest(pattern.title))  # their size is no hint
    system = CHECK.format(titles="\n".join(f"{n}. {p.title}" for n, p in enumerate(ordered, 1)))
    numbers = {pattern.id: n for n, pattern in enumerate(ordered, 1)}
    agreed = 0
    for finding in (finding for finding in flagged if finding.pattern):
        chosen = reply_objects(model.answer(system, material(known[finding.episode])) or "", "title")
        agreed += [one["title"] for one in chosen] == [numbers[finding.pattern]]
    if model.missing:
        print(f"  {model.missing} conversations are still to be sorted by title.")
    else:
        unfiled = sum(not finding.pattern for finding in flagged)
        print(f"  Titles fit {share(agreed, len(flagged))} flagged failures; {unfiled} had no pattern.")


def share(part: int, whole: int) -> str:
    low, high = wilson(part, whole)
    return f"{part} of {whole} ({part / whole:.0%}; {low:.0%} to {high:.0%})"


def scale() -> None:
    verdict = json.dumps({"failed": True, "confidence": 0.9, "step": 1, "reason": "It refused a refund."})
    for size in (200, 200, 100_000):  # the first pays for the imports
        with (
            tempfile.TemporaryDirectory() as scratch,
            closing(ScriptedServer(lambda _: reply(verdict))) as server,
        ):
            store = project_in(scratch, server)
            talks = ((Step("user", f"Refund order {n}."), Step("assistant", "No.")) for n in range(size))
            store.write(
                runs=[Run("r", "r", "import")], episodes=[Episode(run_id="r", steps=t) for t in talks]
            )
            store.flush()
            began = time.process_time()
            read = ratchet.audit(folder=scratch, advance=lambda: None).read
            print(f"{read} of {size:,} episodes: {time.process_time() - began:.1f} s of CPU.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["airline", "telecom"])
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data")
    options = parser.parse_args()
    for name in options.parts:
        scale() if name == "scale" else measure(name, options.data, options.folder)
