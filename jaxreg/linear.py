"""Estimators that are linear in y, as their weights: `estimate = d @ y`. With these, check Gauss-Markov.

>>> import jaxreg as jr
>>> weights(jr.OLS(), [0, 1, 2, 3]).slopes.round(3).tolist()
[[-0.3, -0.1, 0.1, 0.3]]
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxreg.base.alignment import require_aligned, require_aligned_settings, require_column_order
from jaxreg.base.arrays import epsilon, matmul, namespace
from jaxreg.base.inputs import as_covariance, as_floats, as_nonnegative, cast, working_dtype
from jaxreg.base.results import Risk
from jaxreg.base.rows import Rows, as_named_design, as_weights
from jaxreg.base.schema import Schema
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.status import Trouble, warn
from jaxreg.base.tracing import broadcasting, host_or_compiled, known
from jaxreg.core.compress import compress_checked, compress_rows, row_weights
from jaxreg.core.whitening import whitening
from jaxreg.estimators import penalties
from jaxreg.estimators.generalised import GLS
from jaxreg.estimators.ridge import OLS, Quadratic
from jaxreg.theory.risk import require_linear


class Weights(NamedTuple):
    """`coef = slopes @ y`, and the fitted intercept is `intercept @ y`."""

    slopes: Floats
    intercept: Floats


def _design(X: ArrayLike, intercept: bool = True) -> tuple[Floats, Schema]:
    design, schema = as_named_design(X, intercept=intercept)
    return as_floats(design, "X", working_dtype(X=(X, design))), schema


@broadcasting
def weights(estimator: Any, X: ArrayLike, *, weights: ArrayLike = None) -> Weights:
    """The weights on y of any estimator that `risk` takes. The keyword gives the rows' weights."""
    design, schema = _design(X, getattr(estimator, "intercept", True))
    require_aligned(X, weights, "weights")
    require_aligned_settings(estimator, X, schema)
    rows = Rows(design, np.zeros((len(design), 1), design.dtype), as_weights(weights, len(design), design.dtype), True)  # type: ignore[arg-type]
    if isinstance(estimator, GLS):
        fit = estimator.checked(rows).fit(Rows(design, jnp.eye(len(design), dtype=design.dtype), None))
        result, rank, estimator = (
            Weights(jnp.asarray(fit.coef), jnp.asarray(fit.intercept)),
            fit.rank,
            estimator.ordinary,
        )
    else:
        estimator = require_linear(estimator).checked(rows)
        result, rank = _weights(estimator, rows, compress_checked(rows))
    if isinstance(estimator, OLS) and known(rank < rows.columns):
        warn(Trouble.rank_deficient)
    return result


@host_or_compiled
def _weights(estimator: Any, rows: Rows, data: Any) -> tuple[Weights, Any]:
    share = row_weights(rows)
    X = data.x_mean.centre(rows.X) if estimator.intercept else cast(rows.X, rows.dtype)
    setting = penalties.strength(estimator.penalty(data)).reshape(())
    if isinstance(estimator, Quadratic):
        factor = whitening(estimator.problem(data), setting)
        slopes = matmul(factor, matmul(X, factor).T) * share
    else:
        # Each row of the identity is a target.
        identity = namespace(X).eye(len(X), dtype=X.dtype)
        slopes = estimator.solve(compress_rows(Rows(rows.X, identity, rows.weights))).coef
    intercept = (share / data.weight - matmul(data.x_mean.value, slopes)) * estimator.intercept
    return Weights(slopes, intercept), estimator.solve(data).rank


def _setting(d: ArrayLike, X: ArrayLike, target: ArrayLike, beta: ArrayLike = None) -> tuple[Floats, Floats, Floats]:
    """d as rows, X with a column of ones first, and the combinations of `(intercept, *beta)` that d aims at."""
    design, schema = _design(X)
    require_column_order(schema.names, beta, "beta")
    require_column_order(schema.names, target, "target", -1)
    (n, p), dtype = design.shape, design.dtype
    rows = jnp.atleast_2d(as_floats(d, "d", dtype))
    if rows.ndim != 2 or rows.shape[1] != n:
        raise ValueError(f"d needs one weight per row of X, {n}, in its last axis, but has shape {rows.shape}.")
    if isinstance(target, str):
        if target != "intercept":
            raise ValueError(f"target must be a contrast of the slopes, or 'intercept', but is {target!r}.")
        aim = jnp.eye(1, p + 1, dtype=dtype)
    else:
        slopes = jnp.eye(p, dtype=dtype) if target is None else jnp.atleast_2d(as_floats(target, "target", dtype))
        aim = jnp.pad(slopes, ((0, 0), (1, 0)))
    if aim.shape != (len(rows), p + 1):
        raise ValueError(
            f"d gives {len(rows)} estimates, so target must say what they estimate: shape ({len(rows)}, {p})."
        )
    return rows, jnp.hstack([jnp.ones((n, 1), dtype), design]), aim


@broadcasting
def risk(
    d: ArrayLike,
    X: ArrayLike,
    beta: ArrayLike,
    sigma: ArrayLike,
    *,
    target: ArrayLike = None,
    intercept: ArrayLike = 0.0,
    cov: ArrayLike = None,
) -> Risk:
    """The exact risk of `d @ y` when `y = intercept + X @ beta + noise`, summed over the rows of d.

    Args:
        d: `(n,)` or `(q, n)`.
        X: `(n, p)`.
        beta: The true slopes.
        sigma: The noise has covariance `sigma**2 * cov`.
        target: What d estimates: by default the slopes; contrasts of them, `(p,)` or `(q, p)`; or `"intercept"`.
        intercept: The true intercept.
        cov: `(n, n)`; the identity by default.
    """
    rows, design, aim = _setting(d, X, target, beta)
    truth = jnp.append(as_floats(intercept, "intercept", rows.dtype), as_floats(beta, "beta", rows.dtype))
    if len(truth) != design.shape[1]:
        raise ValueError(f"beta needs one entry per column of X, {design.shape[1] - 1}, but has {len(truth) - 1}.")
    bias = matmul(matmul(rows, design) - aim, truth)
    spread = rows if cov is None else matmul(rows, as_covariance(cov, len(design), rows.dtype))
    variance = as_nonnegative(sigma, "sigma", rows.dtype) ** 2 * (spread * rows).sum()
    return Risk((bias**2).sum(), variance, (bias**2).sum() + variance, bias)


@broadcasting
def is_unbiased(d: ArrayLike, X: ArrayLike, *, target: ArrayLike = None, intercept: bool = True) -> Any:
    """Whether `d @ y` is unbiased whatever the truth, to within rounding. `intercept=False` says that it is 0."""
    rows, design, aim = _setting(d, X, target)
    if intercept:
        # An offset in X would widen the allowance for rounding until it hid a real bias.
        mean = design.mean(0).at[0].set(0)
        design, aim = design - mean, aim - aim[:, :1] * mean
    size = jnp.linalg.norm(rows, axis=1)[:, None] * jnp.linalg.norm(design, axis=0)
    within = abs(matmul(rows, design) - aim) <= epsilon(rows) ** 0.75 * size
    return within[:, (0 if intercept else 1) :].all()
