"""Time jaxreg beside its peers, check that the answers agree, and print a Markdown table."""

import argparse
import os
import platform
import sys
from importlib.metadata import version

import jax

from experiments.benchmarks import fitting, inference, simulation, tuning
from experiments.benchmarks.harness import run

ROWS = [*fitting.ROWS, *tuning.ROWS, *simulation.ROWS, *inference.ROWS]


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.benchmarks", description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose name contains one of these")
    words = parser.parse_args().words
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "scikit-learn"))
    print(f"Device: {jax.devices()[0].device_kind}; {os.cpu_count()} {platform.machine()} cores; {packages}.\n")
    print("| work | peer | peer's time | jaxreg | first call | speed-up | target | difference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    agreed = True
    for row in ROWS:
        if words and not any(word in row.work for word in words):
            continue
        race = row.prepare()
        timing = run(race)
        agrees = timing.disagreement <= race.tolerance
        agreed &= agrees
        times = " | ".join(map(duration, (timing.peer, timing.ours, timing.first_call)))
        target = "" if row.target is None else f"{row.target:.3g}x"
        difference = f"{timing.disagreement:.0e}" + ("" if agrees else " **disagree**")
        speed_up = f"{timing.peer / timing.ours:.3g}x"
        print(f"| {row.work} | {row.peer} | {times} | {speed_up} | {target} | {difference} |", flush=True)
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
