"""Everything to measure on a GPU, as tables for the manual: `python -m experiments.gpu`.

It runs the numerical tests, checks float32 accuracy, and races the GPU workloads against the peers that are installed.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

# This process and the tests' both use the card, so neither may reserve it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks import simulation, tuning
from experiments.benchmarks.harness import Row, describe_machine, print_races, relative_difference, table

_TESTS = "accelerator cases fit derivatives risk validation tuned lasso subsets shrinkage infer simulate"
# Without batches himalaya needs over 100 GB.
_HIMALAYA_BATCHES = {"n_targets_batch": 10_000, "n_targets_batch_refit": 5000, "n_alphas_batch": 5}
_FLOAT32_LIMIT = 1e-4


def run_tests() -> bool:
    if absent := [name for name in ("pytest", "hypothesis", "mpmath") if not importlib.util.find_spec(name)]:
        print(f"Numerical tests: **not run**, for want of {', '.join(absent)}.\n")
        return False
    files = [f"tests/test_{name}.py" for name in _TESTS.split()]
    options = ["-o", "addopts=", "-q", "--tb=short", "--on-device", "-m", "not thorough"]
    if importlib.util.find_spec("xdist"):
        options += ["-n", "auto", "--maxprocesses", "16", "--dist", "worksteal"]
    command = [sys.executable, "-m", "pytest", *options, *files]
    result = subprocess.run(command, cwd=Path(__file__).parent.parent, stdout=subprocess.PIPE, text=True)
    print(f"Numerical tests: {result.stdout if result.returncode else result.stdout.splitlines()[-1]}\n")
    return result.returncode == 0


def check_float32() -> bool:
    """Products with only three digits, which is a GPU's default, would fail every row."""
    estimators = {
        "OLS": jr.OLS(),
        "ridge": jr.Ridge(10.0),
        "ridge by 5-fold": jr.Tuned(jr.Ridge(), jr.KFold(5), grid=[0.0, 1e6]),
        "lasso": jr.Lasso(100.0),
        "PCR": jr.PCR(1),
    }
    cases = {f"{name}, 20,000 x 100": (each, 20_000, 100) for name, each in estimators.items()}
    cases["ridge, 200 x 3,000"] = (jr.Ridge(10.0), 200, 3000)
    print(f"| float32, under `jit` | error against float64 (limit {_FLOAT32_LIMIT:.0e}) |\n|---|--:|")
    errors = []
    for name, (estimator, n, p) in cases.items():
        X, y = table(n, p, dtype=np.float32)
        narrow = jax.jit(lambda X, y, estimator=estimator: jr.fit(estimator, X, y).coef)(X, y)
        errors.append(relative_difference(narrow, np.asarray(jr.fit(estimator, np.float64(X), y).coef)))
        print(f"| {name} | {errors[-1]:.0e} |", flush=True)
    print()
    return all(error <= _FLOAT32_LIMIT for error in errors)


def batched_torch(n: int, replicates: int) -> np.ndarray:
    import torch

    options: Any = {"dtype": torch.float64, "device": "cuda" if torch.cuda.is_available() else "cpu"}
    beta, chunk, totals = torch.tensor(simulation.BETA, **options), min(replicates, 100_000), 0
    for _ in range(replicates // chunk):
        X = torch.randn(chunk, n, len(beta), **options)
        y = X @ beta + torch.randn(chunk, n, **options)
        X -= X.mean(1, keepdim=True)
        gram, cross, identity = X.mT @ X, X.mT @ y[..., None], torch.eye(len(beta), **options)
        fits = torch.stack([torch.linalg.solve(gram + lam * identity, cross)[..., 0] for lam in (0, simulation.LAM)])
        totals = totals + ((fits - beta) ** 2).sum((1, 2))
    return np.asarray((totals / replicates).cpu())


def races(shrink: int) -> list[Row]:
    n, p, targets, replicates = 50_000 // shrink, 4000 // shrink, 50_000 // shrink, 10_000_000 // shrink
    study = partial(simulation.study, 100, replicates, False, keep=False)
    return [
        Row(
            f"5-fold per target, {n:,} x {p:,}, {targets:,} targets",
            "himalaya",
            10,
            partial(tuning.per_target, n, p, targets, **_HIMALAYA_BATCHES),
        ),
        Row(f"simulation, {replicates:,} replicates", "batched torch", 2, partial(study, batched_torch)),
        Row(
            f"simulation, {replicates:,} replicates",
            "batched NumPy",
            100,
            partial(study, simulation.batched_numpy, share=20),
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m experiments.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", help="any of tests, accuracy and speed; by default all")
    parser.add_argument("--cpu", action="store_true", help="try the command without a GPU, at a twentieth of the size")
    options = parser.parse_args()
    parts = {
        "tests": run_tests,
        "accuracy": check_float32,
        "speed": lambda: print_races(races(20 if options.cpu else 1)),
    }
    if unknown := set(options.parts) - parts.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    if jax.default_backend() != "gpu" and not options.cpu:
        parser.error('JAX finds no GPU. Install ".[cuda]", or pass --cpu.')
    print(f"{describe_machine()}\n")
    return 0 if all([parts[name]() for name in options.parts or parts]) else 1


if __name__ == "__main__":
    sys.exit(main())
