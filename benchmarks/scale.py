"""Import, fetch and analyze at scale. Prints JSON.

    python benchmarks/scale.py --episodes 10000 100000 --steps 25

The episodes are generated, with no two alike: conversations drawn from a vocabulary, JSON tool results,
reference calls, and a few planted faults. Each command runs as a process, as a user would run it.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ratchet.config import Project
from ratchet.recorder.store.store import Store

AIRPORTS = ["JFK", "SEA", "ORD", "ATL", "DFW", "LAX", "DEN", "BOS", "MIA", "SFO", "PHX", "IAH"]
CABINS = ["economy", "business", "basic_economy"]
LOOKUPS = ["get_booking", "get_customer", "search_flights", "list_fares"]
CHANGES = ["book_flight", "cancel_booking", "change_flights", "add_bags"]


class Writer:
    """Prose is made of phrases with Zipf frequencies, so that it compresses about as a support chat does."""

    def __init__(self, seed):
        self.random = r = random.Random(seed)
        words = ["".join(r.choices("eeettaaoinshrdlucmfwypg", k=r.randint(2, 8))) for _ in range(1500)]
        often = list(itertools.accumulate(1 / rank for rank in range(1, 3001)))
        self.phrases = [
            " ".join(r.choices(words, cum_weights=often[:1500], k=r.randint(2, 7))) for _ in often
        ]
        self.often = often
        self.policy = self.prose(200)

    def prose(self, phrases):
        return " ".join(self.random.choices(self.phrases, cum_weights=self.often, k=phrases)) + "."

    def code(self, length, letters=string.ascii_uppercase + string.digits):
        return "".join(self.random.choices(letters, k=length))

    def flight(self):
        r = self.random
        return {
            "flight_number": f"HAT{r.randrange(300):03d}",
            "origin": r.choice(AIRPORTS),
            "destination": r.choice(AIRPORTS),
            "date": f"2024-05-{r.randint(10, 30)}",
            "status": "available",
            "price": r.randint(50, 900),
        }

    def call(self, name, arguments, result):
        call_id = "call_" + self.code(24, string.ascii_letters + string.digits)
        function = {"name": name, "arguments": json.dumps(arguments)}
        return [
            {"role": "assistant", "content": None, "tool_calls": [{"id": call_id, "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "name": name, "content": result},
        ]

    def episode(self, number, steps):
        r = self.random
        case = random.Random(number // 4)
        booking, change = "".join(case.choices(string.ascii_uppercase, k=6)), case.choice(CHANGES)
        wanted = {"booking_id": booking, "cabin": case.choice(CABINS), "amount": case.randint(50, 900)}
        messages = [
            {"role": "system", "content": self.policy},
            {"role": "user", "content": f"{self.prose(4)} {booking} {wanted['cabin']} {wanted['amount']}"},
        ]
        length = r.randint(steps * 3 // 5, steps * 7 // 5)
        while len(messages) < length - 3:
            if r.random() < 0.45:
                flights = [self.flight() for _ in range(r.randint(1, 8))]
                found = {"booking_id": self.code(6), "cabin": r.choice(CABINS), "flights": flights}
                arguments = {"booking_id": booking, "date": flights[0]["date"]}
                messages += self.call(r.choice(LOOKUPS), arguments, json.dumps(found))
            else:
                messages.append({"role": "assistant", "content": self.prose(r.randint(4, 22))})
                messages.append({"role": "user", "content": self.prose(r.randint(2, 7))})
        fault = r.choices([None, "wrong", "missing", "error"], [55, 20, 15, 10])[0]
        made = wanted | {"amount": r.randint(901, 999)} if fault in ("wrong", "error") else wanted
        if fault != "missing":
            refusal = f"Error: the total is {wanted['amount']}, but {made['amount']} was paid"
            messages += self.call(change, made, refusal if fault == "error" else json.dumps(made))
        messages.append({"role": "assistant", "content": self.prose(8)})
        info = {"task": {"actions": [{"name": change, "kwargs": wanted}]}}
        head = {"task_id": number // 4, "trial": number % 4, "reward": float(fault is None)}
        return head | {"info": info, "traj": messages}


def generate(path, episodes, steps):
    writer, total = Writer(0), 0
    with path.open("w") as file:
        for number in range(episodes):
            episode = writer.episode(number, steps)
            total += len(episode["traj"])
            file.write(json.dumps(episode) + "\n")
    return total


def command(folder, *arguments, python=sys.executable):
    began = time.perf_counter()
    process = subprocess.Popen([python, "-m", "ratchet", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"ratchet {arguments[0]} failed")
    return {
        "seconds": round(time.perf_counter() - began, 2),
        "cpu_seconds": round(used.ru_utime + used.ru_stime, 2),
        "peak_mb": round(used.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)),
    }


def fetch_ms(store):
    times = []
    for row in store.query("SELECT id FROM data.episodes USING SAMPLE 21 ROWS (reservoir, 1)"):
        began = time.perf_counter()
        store.episode(row["id"])
        times.append((time.perf_counter() - began) * 1000)
    return round(statistics.median(times), 1)


def measure(folder, episodes, steps):
    folder.mkdir(parents=True)
    source = folder / "generated.jsonl"
    total = generate(source, episodes, steps)
    imported = command(folder, "import", source.name)
    source.unlink()
    store = Store(Project.load(folder, required=False))
    return {
        "episodes": episodes,
        "steps": total,
        "import": imported | {"steps_per_second": round(total / imported["seconds"])},
        "bytes_per_episode": round(store.path.stat().st_size / episodes),
        "analyze": command(folder, "analyze", "--json"),
        "fetch_ms": fetch_ms(store),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--episodes", type=int, nargs="+", default=[10_000])
    parser.add_argument("--steps", type=int, nargs="+", default=[25], help="mean steps in an episode")
    parser.add_argument("--keep", type=Path, help="keep the stores in this folder, as EPISODESxSTEPS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sizes = itertools.product(options.episodes, options.steps)
        results = [measure((options.keep or Path(scratch)) / f"{n}x{steps}", n, steps) for n, steps in sizes]
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
