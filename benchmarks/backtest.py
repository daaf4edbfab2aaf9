"""How often a backtest passes a change whose truth is known, and a backtest of tau-bench's airline logs.

python benchmarks/backtest.py calibration [--scale 1]
python benchmarks/backtest.py airline ../shared/data/traces/tau-bench/gpt-4o-airline.json

The models are simulated or scripted, so this measures the method and the plumbing, and no gain.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import ratchet
from ratchet.stats.rates import wilson

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import airline_logs
from tests.support import simulated_logs as desk
from tests.support.server import ScriptedServer

# Each has the change, the conversations to test, the backtests to run, and the rest of the set-up.
SCENARIOS = {
    "No effect": (desk.USUAL, 100, 300, {}),
    "No effect, logs from an older model": (desk.USUAL, 100, 300, {"logged": desk.OLDER_MODEL}),
    "No effect, an analyst that errs 10%": (desk.USUAL, 100, 200, {"misjudged": 0.1}),
    "Fault from 30% to 10%, 50": (desk.FIXED, 50, 100, {}),
    "Fault from 30% to 10%, 100": (desk.FIXED, 100, 100, {}),
    "Fault from 30% to 10%, 200": (desk.FIXED, 200, 100, {}),
    "Does nothing": (desk.DOES_NOTHING, 100, 50, {}),
    "Stalls": (desk.STALLS, 100, 50, {}),
    "Gives up a rare tool, 100 in the run": (desk.GIVES_UP_VOUCHERS, 100, 50, {}),
    "Gives up a rare tool, 300 in the run": (desk.GIVES_UP_VOUCHERS, 100, 50, {"in_the_run": 300}),
}


def calibration(options):
    print("| Change | Passed | 95% interval | Blocked | Conversations replayed |")
    for name, (habits, conversations, runs, more) in SCENARIOS.items():
        runs = round(runs * options.scale)
        results = [desk.backtest(habits, conversations, f"{name} {seed}", **more) for seed in range(runs)]
        passed, blocked = sum(one.passed for one in results), sum(one.blocked for one in results)
        low, high = wilson(passed, runs)
        replayed = sum(one.cases for one in results) / runs
        print(
            f"| {name} | {passed} of {runs} | {low:.1%} to {high:.1%} | {blocked} | {replayed:.0f} |",
            flush=True,
        )


def airline(options):
    rows = json.loads(options.logs.read_text())
    server = ScriptedServer(model := airline_logs.LoggedModel(rows))
    os.environ["OPENAI_BASE_URL"] = server.url
    with tempfile.TemporaryDirectory() as folder:
        print(ratchet.backtest("logs", **airline_logs.set_up(rows, Path(folder))).report().text())
    print(dict(model.seen))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = parser.add_subparsers(required=True)
    part = parts.add_parser("calibration")
    part.add_argument("--scale", type=float, default=1, help="multiplies the number of backtests")
    part.set_defaults(run=calibration)
    part = parts.add_parser("airline")
    part.add_argument("logs", type=Path)
    part.set_defaults(run=airline)
    options = parser.parse_args()
    options.run(options)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
