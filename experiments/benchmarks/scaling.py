"""Memory, and growth of time with size: `python -m experiments.benchmarks.scaling`."""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import table, timed


def best_time(function: Callable[[], Any]) -> float:
    time.sleep(0.3)
    return min(timed(function)[0] for _ in range(3))


def fitting(estimator: Any, *shape: Any) -> Callable[[], Any]:
    X, y = table(*shape)
    return lambda: jr.fit(estimator, X, y).coef


def simulating(replicates: int) -> Callable[[], Any]:
    model, methods = jr.LinearModel(np.ones(10), n=100), {"ols": jr.OLS()}
    return lambda: jr.simulate(jax.random.key(0), model, methods, replicates=replicates, keep=False).risk("ols").mse


def main() -> None:
    per_target = jr.Tuned(jr.Ridge(), jr.KFold(5), per_target=True)
    cases = {
        "ridge, 500,000 rows x 100": (lambda n: fitting(jr.Ridge(), n, 100), 500_000),
        "tuned by LOO, 500,000 rows x 100": (lambda n: fitting(jr.Tuned(jr.Ridge()), n, 100), 500_000),
        "5-fold, 5,000 x 100, 5,000 targets": (partial(fitting, per_target, 5000, 100), 5000),
        "summaries of 1,000,000 replicates": (simulating, 1_000_000),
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
