"""The lasso and stepwise selection."""

from functools import partial
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from experiments.benchmarks.harness import Race, Row, peers, table

BETA = np.array([2.0, -1, 0.5, 0, 0, 0, 0, 0, 0, 0])


def sparse_table(n: int, p: int, correlated: bool) -> tuple[np.ndarray, np.ndarray]:
    """Twenty slopes are not zero."""
    rng = np.random.default_rng(1)
    X = table(n, p)[0] if correlated else rng.normal(size=(n, p))
    return X, X[:, :20] @ np.linspace(0.5, 1.5, 20) + 2 * rng.normal(size=n)


def tuned_lasso(n: int, p: int, correlated: bool) -> Race:
    """The peer stops at its default duality gap, which is far wider than ours."""
    X, y = sparse_table(n, p, correlated)
    return Race(
        lambda: jr.fit(jr.Tuned(jr.Lasso(), jr.KFold(5)), X, y).coef,
        lambda: peers().LassoCV(cv=5).fit(X, y).coef_,
        tolerance=0.05,  # Its folds hold lam / n fixed, and its grid is another, so the choices differ a little.
    )


def lasso_study(n: int, replicates: int, share: int) -> Race:
    def loop() -> Any:
        rng, errors = np.random.default_rng(0), []
        for _ in range(replicates // share):
            X = rng.normal(size=(n, len(BETA)))
            errors.append(((peers().LassoCV(cv=5).fit(X, X @ BETA + rng.normal(size=n)).coef_ - BETA) ** 2).sum())
        return np.mean(errors)

    model, methods = jr.LinearModel(BETA, n=n), {"lasso": jr.Tuned(jr.Lasso(), jr.KFold(5))}
    return Race(
        lambda: jr.simulate(jax.random.key(0), model, methods, replicates=replicates).risk("lasso").mse,
        loop,
        tolerance=3 / (replicates / share) ** 0.5,
        peer_share=share,
    )


def forward(n: int, p: int, size: int) -> Race:
    """The peer scores on the training rows, as we do, which is five times quicker than its default."""
    from sklearn.feature_selection import SequentialFeatureSelector

    (X, y), rows = sparse_table(n, p, True), np.arange(n)
    peer = SequentialFeatureSelector(peers().LinearRegression(), n_features_to_select=size, cv=[(rows, rows)])
    return Race(
        lambda: 1.0 * (np.asarray(jr.fit(jr.Stepwise("forward", size=size), X, y).coef) != 0),
        lambda: peer.fit(X, y).get_support(),
    )


ROWS = [
    Row(
        "lasso, 5-fold, 100 lambdas, 20,000 x 200", "scikit-learn `LassoCV`", 2, partial(tuned_lasso, 20_000, 200, True)
    ),
    Row(
        "lasso, the same with independent columns",
        "scikit-learn `LassoCV`",
        2,
        partial(tuned_lasso, 20_000, 200, False),
    ),
    Row("tuned lasso, 10,000 replicates of 50 x 10", "a `LassoCV` loop", 10, partial(lasso_study, 50, 10_000, 25)),
    Row("forward selection of 20, 1,000 x 200", "`SequentialFeatureSelector`", 20, partial(forward, 1000, 200, 20)),
]
