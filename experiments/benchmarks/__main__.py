"""Time jaxreg beside its peers, check that the answers agree, and print a Markdown table."""

import argparse
import sys

from experiments.benchmarks import fitting, inference, interfaces, rivals, simulation, tuning
from experiments.benchmarks.harness import describe_machine, print_races

ROWS = [row for module in (fitting, tuning, simulation, inference, rivals, interfaces) for row in module.ROWS]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose name contains one of these")
    parser.add_argument("--skip", nargs="+", default=[], metavar="WORD", help="leave out the rows that contain one")
    options = parser.parse_args()
    print(f"{describe_machine()}\n")
    rows = [row for row in ROWS if any(word in row.work for word in options.words or [""])]
    return 0 if print_races([row for row in rows if not any(word in row.work for word in options.skip)]) else 1


if __name__ == "__main__":
    sys.exit(main())
