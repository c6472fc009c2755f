"""Memory, and growth of time with size: `python -m experiments.benchmarks.scaling`."""

import resource
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import relative_difference, table, timed


def best_time(function: Callable[[], Any]) -> float:
    time.sleep(0.3)
    first = timed(function)[0]
    return first if first > 10 else min(timed(function)[0] for _ in range(3))


def fitting(estimator: Any, *shape: Any) -> Callable[[], Any]:
    X, y = table(*shape)
    return lambda: jr.fit(estimator, X, y).coef


def simulating(replicates: int) -> Callable[[], Any]:
    model, methods = jr.LinearModel(np.ones(10), n=100), {"ols": jr.OLS()}
    return lambda: jr.simulate(jax.random.key(0), model, methods, replicates=replicates, keep=False).risk("ols").mse


def stream(rows: int, columns: int = 20, size: int = 100_000) -> None:
    """It runs first, so that the process's peak is its own."""

    def batches(rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        rng = np.random.default_rng(0)
        for _ in range(rows // size):
            X = rng.random((size, columns)) + rng.random((size, 1)) + 100
            yield X, X.sum(1) + rng.random(size)

    seconds = timed(lambda: jr.fit(jr.Ridge(), jr.compress(batches(rows))).coef)[0]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    part = jr.fit(jr.Ridge(), jr.compress(batches(rows // 10))).coef
    whole = jr.fit(jr.Ridge(), *map(np.concatenate, zip(*batches(rows // 10), strict=True))).coef
    print(
        f"{rows:,} x {columns} from batches: {seconds:.0f} s, drawing included, and {peak / 1e6:.0f} MB for the whole "
        f"process. A tenth of it differs from the fit in memory by {relative_difference(part, whole):.0e}.\n"
    )


def main() -> None:
    stream(50_000_000)
    per_target = jr.Tuned(jr.Ridge(), jr.KFold(5), per_target=True)
    cases = {
        "ridge, 500,000 rows x 100": (lambda n: fitting(jr.Ridge(), n, 100), 500_000),
        "tuned by LOO, 500,000 rows x 100": (lambda n: fitting(jr.Tuned(jr.Ridge()), n, 100), 500_000),
        "5-fold, 5,000 x 100, 5,000 targets": (partial(fitting, per_target, 5000, 100), 5000),
        "summaries of 10,000,000 replicates": (simulating, 10_000_000),
    }
    print("| work | time | over that at a tenth of the size | added memory |\n|---|--:|--:|--:|")
    for name, (prepare, size) in cases.items():
        small, large = prepare(size // 10), prepare(size)
        seconds = best_time(large)
        tracemalloc.start()
        large()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"| {name} | {seconds:.2f} s | {seconds / best_time(small):.1f}x | {peak / 1e6:.0f} MB |", flush=True)


if __name__ == "__main__":
    main()
