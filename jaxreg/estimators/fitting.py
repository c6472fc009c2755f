"""`fit`, `path` and `predict`."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.base.alignment import require_aligned_settings
from jaxreg.base.arrays import matmul
from jaxreg.base.columns import dense
from jaxreg.base.frames import is_frame, read_frame
from jaxreg.base.given import Given, drops_missing, filled, incomplete_rows, read_rows
from jaxreg.base.inputs import as_matrix, as_numbers, cast, peek, require_finite, working_dtype
from jaxreg.base.levels import without_levels
from jaxreg.base.results import Fit, Trace
from jaxreg.base.rows import Rows
from jaxreg.base.schema import NO_SCHEMA, Schema
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.status import Status, Trouble, troubles, warn
from jaxreg.base.tracing import broadcasting, host_or_compiled, is_traced, on_host, to_jax
from jaxreg.core.compressed import Compressed
from jaxreg.core.merge import with_columns
from jaxreg.core.shards import compress_shards, row_axes
from jaxreg.estimators.contract import Data, Estimator, require_estimator
from jaxreg.estimators.small import fit_if_small


@broadcasting
def fit(
    estimator: Estimator, X: ArrayLike, y: ArrayLike = None, *, weights: ArrayLike = None, missing: str = "error"
) -> Fit:
    """Fit an estimator.

    Args:
        estimator: Such as `Ridge(1.0)`.
        X: `(n, p)`, an array or a data frame; a vector is one column. Or the result of `compress`, with no `y`.
        y: `(n,)`, or `(n, targets)`.
        weights: `(n,)`, not negative. A zero drops the row.
        missing: `"drop"` leaves out the rows that have a missing value, and counts them in `Fit.dropped`.

    Raises:
        ValueError: For bad shapes, types or values. Under `jit` and `vmap`, bad values give NaN and a flag.
    """
    estimator, data, schema = _prepared(estimator, X, y, weights, missing)
    result = fit_if_small(estimator, data) or to_jax(_trimmed(estimator.fit(data)))
    report(result.status, data)
    return result if schema is NO_SCHEMA else replace(result, schema=schema)


def _prepared(
    estimator: Estimator, X: ArrayLike, y: ArrayLike, weights: ArrayLike, missing: str
) -> tuple[Estimator, Data, Schema]:
    given = as_given(require_estimator(estimator), X, y, weights, missing)
    estimator, data = estimator.checked(given.data), given.data
    if isinstance(data, Rows) and type(data.X) is not np.ndarray:
        if not estimator.needs_rows and row_axes(data.X):
            data = compress_shards(data)
        elif not (estimator.reads_blocks and on_host((estimator, data))):
            data = given.dense().data
    return estimator, data, given.schema


def _trimmed(fit: Fit) -> Fit:
    """Without the steps that were not taken, where their number can be seen."""
    steps = None if fit.history is None and fit.trace is None else peek(fit.steps)
    if steps is None:
        return fit
    taken, trace = int(steps.max()), fit.trace
    if trace is not None:
        trace = Trace(trace.column[:taken], trace.added[:taken], trace.rss[: taken + 1], trace.value[: taken + 1])
    return replace(fit, history=jax.tree.map(lambda series: peek(series)[: taken + 1], fit.history), trace=trace)


@broadcasting
def path(
    estimator: Estimator,
    X: ArrayLike,
    y: ArrayLike = None,
    *,
    grid: ArrayLike = None,
    weights: ArrayLike = None,
    missing: str = "error",
) -> Fit:
    """Fit at every value of a grid, from one factorisation. The `Fit` has a leading grid axis.

    The grid replaces a plain `lam`, and multiplies a `PerFeature`, `PerGroup` or `PerTarget` one. The default
    rises through the setting's whole range, and derivatives hold it fixed.
    """
    estimator, data, schema = _prepared(estimator, X, y, weights, missing)
    result = to_jax(estimator.path(data, estimator.checked_grid(grid, data)))
    report(result.status, data)
    return replace(result, schema=schema)


@broadcasting
def predict(fit: Fit, X: ArrayLike, *, missing: str = "error") -> Floats:
    """Predictions at the rows of X: `(n,)` or `(n, targets)`, after any grid or `vmap` axes of the fit.

    A data frame's columns are matched by name, if the fit has names. With `missing="drop"`, a row with a missing
    value keeps its place, and its prediction is NaN.
    """
    fit = getattr(fit, "fit", fit)
    if not isinstance(fit, Fit):
        raise ValueError(f"predict takes the result of fit, path or infer first, not a {type(fit).__name__}.")
    drop, names = drops_missing(missing), None
    if is_frame(X):
        X, schema = read_frame(X, "X", fit.schema, drop=drop)
        X, names = dense(X), schema.names
    passed = as_numbers(X, "X")
    design = as_matrix(passed, "X")
    columns = fit.coef.shape[fit.rank.ndim]
    if design.shape[1] != columns:
        hint = " A vector is one column; for one row, pass X[None, :]." if passed.ndim == 1 else ""
        raise ValueError(f"The fit has {columns} columns, but X has {design.shape[1]}.{hint}")
    dtype = working_dtype(X=(X, design), fit=(None, fit.coef))
    predictions, finite = _affine(cast(design, dtype), fit.coef, fit.intercept, fit.rank)
    if is_traced(finite) or not finite:
        require_finite(filled(design, incomplete_rows(design)) if drop else design, "X", names)
    return to_jax(predictions)


@host_or_compiled
def _affine(X: Floats, coef: Floats, intercept: Floats, rank: Any) -> tuple[Floats, Floats]:
    single = intercept.ndim == rank.ndim
    coef, intercept = (coef[..., None], intercept[..., None]) if single else (coef, intercept)
    predictions = matmul(X, cast(coef, X.dtype))
    predictions += intercept[..., None, :]
    return predictions[..., 0] if single else predictions, abs(predictions.sum()) < np.inf


def as_given(estimator: Any, X: ArrayLike, y: ArrayLike, weights: ArrayLike, missing: str, cv: Any = None) -> Given:
    intercept = bool(getattr(estimator, "intercept", True))
    if isinstance(X, Compressed):
        given = _from_compressed(X, y, weights, intercept)
    else:
        given = read_rows(X, y, weights, missing, intercept=intercept)
    if given.schema is not NO_SCHEMA:
        require_aligned_settings(estimator, X, given.schema)
        require_aligned_settings(cv, X, given.schema)
    return given


def _from_compressed(X: Compressed, y: ArrayLike, weights: ArrayLike, intercept: bool) -> Given:
    if y is not None or weights is not None:
        raise ValueError("Compressed data already hold y and the weights: pass those to compress instead.")
    if X.schema.categories and not intercept:
        raise ValueError("Compressed categories leave their first level to the intercept, so the model needs one.")
    if X.unused:
        schema, kept = without_levels(X.schema, X.unused)
        return Given(with_columns(X, kept), schema)
    return Given(replace(X, schema=NO_SCHEMA), X.schema)


def report(status: Status, data: Data) -> None:
    """Raise for bad input and warn for flags, as far as tracing lets them be seen.

    Reading the status also waits for the result, so the caller may change its arrays afterwards.
    """
    raised = troubles(status)
    if isinstance(data, Rows) and (Trouble.invalid_input in raised or is_traced(status.code)):
        data.require_finite()
    if Trouble.invalid_input in raised:
        raise ValueError(
            f"The data hold NaN or infinity, or values too far apart in size for {data.dtype}. Rescale them."
        )
    if raised:
        warn(raised)
