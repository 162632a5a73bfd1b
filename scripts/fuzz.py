"""Optimises the random networks of a range of seeds, and prints each fault as a small model.

python -m scripts.fuzz 0 20000
"""

import argparse
import sys
from collections import Counter

from tests.networks.drawing import draw
from tests.networks.judging import Judge
from tests.networks.shrinking import as_text, shrunk


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, nargs="?", help="the seed after the last")
    parser.add_argument("--brief", action="store_true", help="one line for each fault")
    arguments = parser.parse_args()
    seeds = range(arguments.first, arguments.end or arguments.first + 1)
    kinds: Counter[str] = Counter()
    with Judge() as judge:
        for seed in seeds:
            trial = draw(seed)
            if fault := judge.fault(trial):
                kinds[fault.kind] += 1
                text = fault if arguments.brief else "\n" + as_text(*shrunk(trial, fault, judge))
                print(f"# seed {seed} {text}", flush=True)
    print(f"# {kinds.total()} of {len(seeds)} networks show a fault", dict(kinds) or "")
    for excuse, count in judge.excused.most_common():
        print(f"# {count} excused: {excuse}")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
