"""`import` beside another version's, on the same file, in turns. Prints JSON.

    python benchmarks/importing.py OTHER/.venv/bin/python --episodes 100000

The file is that of scale.py. The counts of rows show that both did the same work.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import duckdb
from scale import command, generate

TABLES = ("episodes", "steps", "tool_calls", "scores", "facts")


def measure(python, source):
    with tempfile.TemporaryDirectory() as folder:
        used = command(folder, "import", str(source), python=python)
        with duckdb.connect(f"{folder}/.ratchet/traces.duckdb", read_only=True) as store:
            rows = {
                table: store.sql(f"SELECT count(*) FROM data.{table}").fetchall()[0][0] for table in TABLES
            }
    return used | {"rows": rows}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", type=Path, help="the Python that has the other version")
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    pythons = {"other": options.other.absolute(), "this": sys.executable}
    results = {name: [] for name in pythons}
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "generated.jsonl")
        generate(source, options.episodes, 25)
        for _ in range(options.rounds):
            for name, python in pythons.items():
                results[name].append(measure(python, source))
    seconds = {name: statistics.median(run["seconds"] for run in runs) for name, runs in results.items()}
    print(json.dumps(results | {"times_faster": round(seconds["other"] / seconds["this"], 2)}, indent=2))


if __name__ == "__main__":
    main()
