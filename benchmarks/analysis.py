"""How much the analysis explains, and how often it sees a pattern in noise.

python -m benchmarks.analysis [--data ../shared/data] [--sets 400]
"""

import argparse
import tempfile
from pathlib import Path

from ratchet.analyzer.report import Scope, analyze
from ratchet.config import Config
from ratchet.stats.rates import wilson
from tests.analyzer.airline import agreement, coverage, import_airline
from tests.analyzer.shop import null_episodes, stored


def airline(data: Path) -> None:
    if not data.is_dir():
        print(f"Airline coverage is skipped: {data} is absent.")
        return
    with tempfile.TemporaryDirectory() as folder:
        full, bare = import_airline(data, Path(folder))
        print(f"{'Airline':36}{'with references':>16}{'without':>10}")
        for (name, known), blind in zip(coverage(full).items(), coverage(bare).values(), strict=True):
            print(f"{name:36}{known:16}{blind:10}")
        right, blamed = agreement(full, bare)
        print(f"Without references {blamed} failures are blamed on a tool; the references bear out {right}.")


def null(sets: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = stored(Path(folder), **{str(seed): null_episodes(seed) for seed in range(sets)})
        reports = (analyze(store, Scope(runs=[str(seed)]), Config()) for seed in range(sets))
        alarms = sum(any(pattern.significant for pattern in report.patterns) for report in reports)
    low, high = wilson(alarms, sets) or (0, 1)
    print(
        f"No real pattern, 50 cases x 4 identical repeats: a significant pattern in {alarms} of {sets} "
        f"data sets ({alarms / sets:.1%}, 95% interval {low:.1%} to {high:.1%})."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path(__file__).resolve().parents[2] / "shared/data")
    parser.add_argument("--sets", type=int, default=400)
    options = parser.parse_args()
    airline(options.data)
    null(options.sets)
