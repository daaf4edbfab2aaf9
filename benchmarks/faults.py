"""Episodes under injected faults. From the repository's root: python -m benchmarks.faults"""

import argparse
import json
import sys

from tests.support.faults import inject

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=0.2, help="the share of model calls that go wrong")
    parser.add_argument("--seed", type=int, default=0)
    counts, problems = inject(**vars(parser.parse_args()))
    print(json.dumps(counts | {"problems": problems}, indent=2))
    sys.exit(bool(problems))
