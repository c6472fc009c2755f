"""Independent answers: 250-digit arithmetic, and the textbook formulas differentiated by JAX."""

from types import SimpleNamespace

import jax.numpy as jnp
import mpmath
import numpy as np

B = np.array([0.0, 1, 2, 3]), np.array([1.0, 3, 2, 6])
W = np.array([[1.0, 0, 2, 1], [0, 1, 1, 3], [2, 2, 0, 1]]), np.array([1.0, 2, 4])
FOUR_POINTS = np.array([[-2, -2.5], [-1, -0.5], [0, 0.5], [3, 7.5]]), np.array([-6.25, -3.25, 1.75, 7.75])
U, V = np.array([-1.0, 1, -1, 1]), np.array([-1.0, -1, 1, 1])

# A float has 16 digits, so arithmetic on 250 is exact for our purposes, and much quicker than fractions.
mpmath.mp.dps = 250
VANISHING = mpmath.mpf(10) ** -90  # Stands for the limit as lam goes to 0.


def precise(values):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(values, dtype=float))


def solve_exactly(matrix, right_side):
    """Gauss-Jordan on a positive definite matrix."""
    table = np.column_stack([matrix, right_side])
    for row in range(len(table)):
        table[row] = table[row] / table[row, row]
        for other in range(len(table)):
            if other != row:
                table[other] = table[other] - table[other, row] * table[row]
    return table[:, len(table) :]


def exact_ridge(X, y, lam=0.0, weights=None, intercept=True, standardize=False):
    """`lam` is a number or one per column. `weights_on_y` are the d in `coef = d @ y`."""
    X, y = precise(X).reshape(len(y), -1), precise(y)
    w = precise(np.ones(len(y)) if weights is None else weights)
    x_mean, y_mean = w @ X / w.sum(), w @ y / w.sum()
    metric = precise(np.ones(X.shape[1]))
    if standardize:
        variances = w @ (X - x_mean) ** 2 / w.sum()
        metric = np.array(
            [
                v if v > VANISHING else m * m if m and not intercept else 1
                for v, m in zip(variances, x_mean, strict=True)
            ]
        )
    if intercept:
        X, y = X - x_mean, y - y_mean
    on_y = solve_exactly(
        X.T * w @ X + np.diag((precise(np.broadcast_to(lam, len(metric))) + VANISHING) * metric), X.T * w
    )
    coef = on_y @ y
    return SimpleNamespace(
        coef=coef.astype(float),
        intercept=float(y_mean - x_mean @ coef) if intercept else 0.0,
        rss=float(w @ (y - X @ coef) ** 2),
        df=float(np.trace(on_y @ X)) + intercept,
        weights_on_y=on_y.astype(float),
    )


def textbook_ridge(X, y, lam, weights=None, intercept=True, standardize=False):
    """coef, intercept, rss, df and the weights on y, smooth wherever the matrix is invertible."""
    w = jnp.ones(len(X)) if weights is None else weights
    x_mean, y_mean = w @ X / w.sum(), w @ y / w.sum()
    metric = w @ (X - x_mean) ** 2 / w.sum() if standardize else jnp.ones(X.shape[1])
    if intercept:
        X, y = X - x_mean, y - y_mean
    on_y = jnp.linalg.solve(X.T * w @ X + jnp.diag(lam * metric), X.T * w)
    coef = on_y @ y
    return coef, (y_mean - x_mean @ coef) * intercept, w @ (y - X @ coef) ** 2, jnp.trace(on_y @ X) + intercept, on_y


def relative_error(actual, expected):
    expected = np.asarray(expected, dtype=float)
    return np.linalg.norm(np.ravel(np.asarray(actual, dtype=float) - expected)) / (
        np.linalg.norm(np.ravel(expected)) or 1
    )


def assert_close(actual, expected, tol=1e-11):
    assert np.shape(actual) == np.shape(expected)
    assert relative_error(actual, expected) <= tol, f"{actual} is not {expected}"


def table(rng, n, p, targets=None):
    """Correlated, uncentred columns in different units."""
    X = (rng.normal(size=(n, p)) + rng.normal(size=(n, 1)) + 3 * rng.normal(size=p)) * 10 ** rng.uniform(-1, 1, p)
    shape = () if targets is None else (targets,)
    return X, X / X.std(0) @ rng.normal(size=(p, *shape)) + rng.normal(size=(n, *shape)) + 2
