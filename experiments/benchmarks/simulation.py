"""Simulation studies of OLS and ridge. The two sides draw different data, so they agree to Monte Carlo error."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import Race, Row, peers

BETA, LAM = np.linspace(-1, 1, 10), 5.0


def _mses(estimates: Any) -> np.ndarray:
    return np.array([((each - BETA) ** 2).sum(1).mean() for each in estimates])


def _draw(key: jax.Array, n: int) -> Any:
    x_key, noise_key = jax.random.split(key)
    X = jax.random.normal(x_key, (n, len(BETA)))
    return X, X @ BETA + jax.random.normal(noise_key, (n,))


def batched_numpy(n: int, replicates: int) -> np.ndarray:
    rng, chunks = np.random.default_rng(0), []
    for _ in range(replicates // 1000):
        X = rng.standard_normal((1000, n, len(BETA)))
        y = X @ BETA + rng.standard_normal((1000, n))
        X -= X.mean(1, keepdims=True)
        gram, cross = X.mT @ X, X.mT @ y[..., None]
        chunks.append([np.linalg.solve(gram + lam * np.eye(len(BETA)), cross)[..., 0] for lam in (0, LAM)])
    return _mses(np.concatenate(chunks, 1))


def scikit_learn_loop(n: int, replicates: int) -> np.ndarray:
    rng, estimates = np.random.default_rng(0), []
    for _ in range(replicates):
        X = rng.standard_normal((n, len(BETA)))
        y = X @ BETA + rng.standard_normal(n)
        estimates.append([model.fit(X, y).coef_ for model in (peers().LinearRegression(), peers().Ridge(LAM))])
    return _mses(np.swapaxes(estimates, 0, 1))


def study(n: int, replicates: int, own_generator: bool, peer: Any, keep: bool = True, share: int = 1) -> Race:
    scenario = jr.Scenario(_draw, BETA, {"n": n}) if own_generator else jr.LinearModel(BETA, n=n)
    estimators = {"ols": jr.OLS(), "ridge": jr.Ridge(LAM)}

    def ours() -> Any:
        result = jr.simulate(jax.random.key(0), scenario, estimators, replicates=replicates, keep=keep)
        return _mses(result.estimates.values()) if keep else [result.risk(name).mse for name in estimators]

    return Race(ours, partial(peer, n, replicates // share), 3 * (share / replicates) ** 0.5, peer_share=share)


ROWS = [
    Row(
        "simulation, 50,000 replicates of 100 x 10",
        "batched NumPy",
        2,
        partial(study, 100, 50_000, False, batched_numpy),
    ),
    Row(
        "simulation, 20,000 replicates of 1,000 x 10",
        "batched NumPy",
        10,
        partial(study, 1000, 20_000, False, batched_numpy),
    ),
    Row(
        "simulation, own generator, 50,000 of 100 x 10",
        "batched NumPy",
        1,
        partial(study, 100, 50_000, True, batched_numpy),
    ),
    Row(
        "simulation, own generator, 2,000 of 100 x 10",
        "a scikit-learn loop",
        30,
        partial(study, 100, 2000, True, scikit_learn_loop),
    ),
]
