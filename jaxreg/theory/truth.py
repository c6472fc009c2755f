"""The arguments of `risk` and `oracle`, checked and reduced to one form."""

from typing import Any

import numpy as np

from jaxreg.base.alignment import require_aligned, require_aligned_settings, require_column_order
from jaxreg.base.arrays import matmul, namespace
from jaxreg.base.inputs import as_contrast, as_floats, as_matrix, as_nonnegative, cast, working_dtype
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows, as_design, as_named_design, as_weights
from jaxreg.base.shapes import ArrayLike, Coefficients, Floats
from jaxreg.core.compress import compress_checked
from jaxreg.core.compressed import Compressed
from jaxreg.estimators.contract import Estimator
from jaxreg.estimators.ridge import Ridge


@record
class Question:
    """The error of `combinations @ coef`, plus the fixed parts that the intercept adds to a prediction.

    The y of `data` is the true mean less `X @ beta`.
    """

    data: Compressed
    beta: Coefficients
    sigma: Floats
    combinations: Floats | None
    fixed_bias: Floats
    fixed_variance: Floats
    predicts: bool = static()


def as_question(
    estimator: Estimator,
    X: ArrayLike,
    beta: ArrayLike,
    sigma: ArrayLike,
    at: ArrayLike,
    contrast: ArrayLike,
    intercept: ArrayLike,
    mean: ArrayLike,
    mean_at: ArrayLike,
    weights: ArrayLike,
) -> Question:
    if at is not None and contrast is not None:
        raise ValueError("Pass at or contrast, not both.")
    if mean_at is not None and at is None:
        raise ValueError("mean_at is the true mean at the rows of at, so it needs at.")
    design, schema = as_named_design(X, intercept=estimator.intercept)
    require_column_order(schema.names, beta, "beta")
    require_column_order(schema.names, contrast, "contrast", -1)
    require_aligned_settings(estimator, X, schema)
    require_aligned(X, mean, "mean")
    require_aligned(at, mean_at, "mean_at")
    require_aligned(X, weights, "weights")
    (n, p), dtype = design.shape, working_dtype(X=(X, design))
    design, weights = cast(design, dtype), as_weights(weights, n, dtype)

    if mean is not None:
        mean = as_floats(mean, "mean", dtype)
        single, mean = mean.ndim == 1, _with_rows(mean, "mean", n, "row of X")
    if beta is None and mean is not None:
        approximation = Ridge(0.0, intercept=estimator.intercept, standardize=estimator.standardize)
        rows = Rows(design, mean, weights)
        beta = approximation.checked(rows).solve(compress_checked(rows)).coef
    else:
        beta = as_floats(beta, "beta", dtype)
        single, beta = beta.ndim < 2, _with_rows(beta.reshape(1) if not beta.ndim else beta, "beta", p, "column of X")
    targets = beta.shape[1]
    sigma = _per_target(as_nonnegative(sigma, "sigma", dtype), "sigma", targets)
    intercept = _per_target(as_floats(intercept, "intercept", dtype), "intercept", targets)

    def beyond_beta(true_mean: Any, rows: Floats, name: str) -> Floats:
        if true_mean is None:
            return namespace(intercept).broadcast_to(intercept, (len(rows), targets))
        if true_mean.shape[1] != targets:
            raise ValueError(f"{name} has {true_mean.shape[1]} targets, but beta has {targets}.")
        return true_mean - matmul(rows, beta)

    data = compress_checked(Rows(design, beyond_beta(mean, design, "mean"), weights, single))
    zero: Any = np.zeros((), dtype)
    if at is None:
        combinations = None if contrast is None else as_contrast(contrast, p, dtype).reshape(-1, p)
        return Question(data, beta, sigma, combinations, zero, zero, predicts=False)

    new = as_floats(as_design(at, "at", schema), "at", dtype)
    if new.shape[1] != p:
        raise ValueError(f"at must have the {p} columns of X, but has {new.shape[1]}. A vector is one column.")
    if mean_at is not None:
        mean_at = _with_rows(as_floats(mean_at, "mean_at", dtype), "mean_at", len(new), "row of at")
    elif mean is not None and at is not X:
        raise ValueError("With mean and at, pass mean_at too: the true mean at the rows of at.")
    missed = beyond_beta(mean if mean_at is None else mean_at, new, "mean_at")
    if not estimator.intercept:
        return Question(data, beta, sigma, new, -missed, zero, predicts=True)
    centred = data.x_mean.centre(new)
    return Question(data, beta, sigma, centred, data.y_mean.value - missed, 1 / data.weight, predicts=True)


def _with_rows(array: Floats, name: str, rows: int, unit: str) -> Floats:
    matrix = as_matrix(array, name)
    if len(matrix) != rows:
        raise ValueError(f"{name} needs one entry per {unit}, {rows}, but has shape {array.shape}.")
    return matrix


def _per_target(array: Floats, name: str, targets: int) -> Floats:
    if array.shape not in ((), (targets,)):
        raise ValueError(f"{name} must be a number, or one per target ({targets}), but has shape {array.shape}.")
    return array
