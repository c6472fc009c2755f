"""Choosing lambda."""

import importlib.util
from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import Race, Row, peers, table


def _himalaya() -> tuple[Any, Any]:
    """Its ridge module, and a function that brings its arrays to the host and frees the card."""
    from himalaya import backend, ridge

    if jax.default_backend() != "gpu" or not importlib.util.find_spec("torch"):
        return ridge, backend.set_backend("numpy").to_numpy
    import torch

    to_numpy = backend.set_backend("torch_cuda").to_numpy

    def leave_card(array: Any) -> np.ndarray:
        torch.cuda.empty_cache()
        return to_numpy(array)

    return ridge, leave_card


def leave_one_out(n: int, p: int) -> Race:
    (X, y), grid = table(n, p), np.logspace(-2, 7, 100)
    return Race(
        lambda: jr.fit(jr.Tuned(jr.Ridge(), grid=grid), X, y).coef,
        lambda: peers().RidgeCV(grid).fit(X, y).coef_,
    )


def per_target(n: int, p: int, targets: int, **solver: Any) -> Race:
    (X, Y), grid = table(n, p, targets, np.float32), np.logspace(-1, 6, 20)
    ridge, to_numpy = _himalaya()
    tuned = jr.Tuned(jr.Ridge(), jr.KFold(5), grid, per_target=True)
    return Race(
        lambda: jr.fit(tuned, X, Y).coef,
        lambda: to_numpy(ridge.RidgeCV(grid, fit_intercept=True, cv=5, solver_params=solver).fit(X, Y).coef_),
        tolerance=1e-2,  # In float32, a few targets fall on either side of a tie between two grid points.
    )


def feature_groups(n: int, p: int, targets: int, cv: Any) -> Race:
    """Each target draws on the three groups with strengths of its own. The difference is our excess test error."""
    rng, groups = np.random.default_rng(0), np.arange(p) * 3 // p
    X = rng.normal(size=(2 * n, p)) + 0.5 * rng.normal(size=(2 * n, 1))
    beta = rng.normal(size=(p, targets)) * (10 ** rng.uniform(-3, -1, (3, targets)))[groups]
    Y = X @ beta + rng.normal(size=(2 * n, targets))
    ridge, to_numpy = _himalaya()
    search = {"alphas": np.logspace(-1, 7, 20), "n_iter": 100, "progress_bar": False}
    peer = ridge.GroupRidgeCV(groups, fit_intercept=True, cv=5, solver_params=search, random_state=0)
    tuned = jr.Tuned(jr.Ridge(jr.PerGroup(np.ones(3), groups)), cv, per_target=True)

    def excess_error(ours: Any, theirs: Any) -> float:
        return float(((Y[n:] - ours) ** 2).mean() / ((Y[n:] - theirs) ** 2).mean() - 1)

    return Race(
        lambda: jr.predict(jr.fit(tuned, X[:n], Y[:n]), X[n:]),
        lambda: to_numpy(peer.fit(X[:n], Y[:n]).predict(X[n:])),
        tolerance=0,
        disagreement=excess_error,
    )


ROWS = [
    Row("LOO, 100 lambdas, 50,000 x 200", "scikit-learn `RidgeCV`", 15, partial(leave_one_out, 50_000, 200)),
    Row("LOO, 100 lambdas, 1,000 x 20,000", "scikit-learn `RidgeCV`", 2, partial(leave_one_out, 1000, 20_000)),
    Row("LOO, 100 lambdas, 300 x 15", "scikit-learn `RidgeCV`", None, partial(leave_one_out, 300, 15)),
    Row(
        "5-fold per target, 20 lambdas, 10,000 x 500, 2,000 targets, float32",
        "himalaya `RidgeCV`",
        20,
        partial(per_target, 10_000, 500, 2000),
    ),
    Row(
        "three groups, 5-fold per target, 5,000 x 300, 200 targets",
        "himalaya `GroupRidgeCV`",
        10,
        partial(feature_groups, 5000, 300, 200, jr.KFold(5)),
    ),
]
