"""`cv_error`, `cv_curve` and `cv_predict`."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import frozen, matmul, namespace, poison, reciprocal, safe_sqrt
from jaxreg.base.given import Given
from jaxreg.base.results import Curve
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import ArrayLike, Count, Floats
from jaxreg.base.status import Status, Trouble, flag
from jaxreg.base.tracing import broadcasting, host_or_compiled, is_traced, to_jax
from jaxreg.core.compress import row_weights
from jaxreg.core.derivatives import cheap_in_lam
from jaxreg.core.solve import solve_with
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Estimator, compressed, require_estimator
from jaxreg.estimators.fitting import as_given, report
from jaxreg.estimators.ridge import OLS, Quadratic, default_lams
from jaxreg.selection.criterion import errors
from jaxreg.selection.leave_one_out import LeaveOneOut
from jaxreg.selection.refits import held_out_predictions, refit_errors
from jaxreg.selection.schemes import LOO, Evidence, Scheme, Split
from jaxreg.selection.shortcuts import Whole, checked_scheme, criterion_for, uses_whole_fit


@broadcasting
def cv_error(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike = None,
    *,
    cv: Any = None,
    weights: ArrayLike = None,
    missing: str = "error",
) -> Floats:
    """The weighted mean squared held-out error: a number, or one per target. It is differentiable.

    Args:
        estimator: Any estimator, or a function of `(X, y)` that returns slopes or a `Fit`.
        X: As for `fit`.
        y: As for `fit`.
        cv: A scheme. None means `LOO()` for OLS and ridge, and otherwise ten interleaved folds.
        weights: As for `fit`.
        missing: As for `fit`.

    >>> from jaxreg import Ridge
    >>> round(float(cv_error(Ridge(1.0), [0, 1, 2, 3], [1, 3, 2, 6])), 6)
    4.307574
    """
    estimator, cv, (data, *_) = _checked(estimator, cv, X, y, weights, missing)
    error = _validate(estimator, cv, data, None, None).error
    return error[0] if is_traced(error) else to_jax(np.asarray(error)[0])


@broadcasting
def cv_curve(
    estimator: Estimator,
    X: ArrayLike,
    y: ArrayLike = None,
    *,
    cv: Any = None,
    grid: ArrayLike = None,
    weights: ArrayLike = None,
    missing: str = "error",
) -> Curve:
    """`cv_error` and its standard error along a grid, which is read as in `path`."""
    estimator, cv, (data, *_) = _checked(require_estimator(estimator), cv, X, y, weights, missing)
    grid, whole = estimator.checked_grid(grid, data), None
    if isinstance(estimator, OLS):
        raise estimator.no_setting()
    if grid is None and isinstance(estimator, Quadratic):
        whole = whole_fit(estimator, data)
        grid = default_lams(whole[2])
    return _validate(estimator, cv, data, estimator.default_grid(compressed(data)) if grid is None else grid, whole)


@broadcasting
def cv_predict(
    estimator: Any, X: ArrayLike, y: ArrayLike, *, cv: Any = None, weights: ArrayLike = None, missing: str = "error"
) -> Floats:
    """Each row's prediction from the fit that held it out, shaped like y. NaN for a row that is never held out."""
    estimator, cv, given = _checked(estimator, cv, X, y, weights, missing)
    rows = given.data
    if not isinstance(cv, Split) or not isinstance(rows, Rows):
        raise ValueError(f"{type(cv).__name__} holds out no rows, so it has no predictions. Use LOO().")
    if isinstance(estimator, Quadratic) and isinstance(cv, LOO):
        criterion = criterion_for(estimator, cv, rows, whole_fit(estimator, rows))
        predictions, code = loo_predictions(criterion, penalties.strength(estimator.penalty(rows)))
        predictions = poison(penalties.is_invalid(estimator.penalty(rows)), to_jax(predictions))
    else:
        predictions, code = held_out_predictions(estimator, cv, rows)
    rows.require_finite()
    report(Status(code), rows)
    return to_jax(given.by_row(predictions[:, 0] if rows.single else predictions))


def _checked(
    estimator: Any, cv: Any, X: ArrayLike, y: ArrayLike, weights: ArrayLike, missing: str
) -> tuple[Any, Scheme, Given]:
    given = as_given(estimator, X, y, weights, missing, cv).dense()
    data = given.data
    if isinstance(cv, Evidence):
        raise ValueError("Evidence is a criterion for Tuned, not a held-out error.")
    if isinstance(estimator, type) or not callable(estimator):
        estimator = require_estimator(estimator).checked(data)
    return estimator, checked_scheme(cv, estimator, data), given


def whole_fit(estimator: Quadratic, data: Data) -> Whole:
    reduced = compressed(data)
    return reduced, *estimator.factorised(reduced)


def _validate(estimator: Any, cv: Scheme, data: Data, grid: Floats | None, whole: Whole | None) -> Curve:
    if isinstance(estimator, Quadratic):
        whole = whole or (whole_fit(estimator, data) if uses_whole_fit(cv) else None)
        lam = estimator.penalty(data)
        if grid is None:
            lams = penalties.strength(lam).reshape(1, -1)
        else:
            lams = grid[:, None] * lam.values if isinstance(lam, penalties.PerTarget) else grid[:, None]
        error, std_error, code = errors(criterion_for(estimator, cv, data, whole), lams)
        bad: Any = penalties.is_invalid(lam) | ~(lams >= 0)
    else:
        assert isinstance(cv, Split)
        if isinstance(data, Rows):
            data.require_finite()
        (error, std_error, code), bad = refit_errors(estimator, cv, data, grid, False), False
    curve = to_jax(as_curve(data, grid, error, std_error, code, bad))
    report(curve.status, data)
    return replace(curve, setting=getattr(estimator, "setting", "lam"))


def as_curve(data: Data, grid: Any, error: Floats, std_error: Floats, code: Count, bad: Any) -> Curve:
    error = poison(bad, error)
    invalid = namespace(error).isnan(error).any()
    error, std_error = (part[:, 0] if data.single else part for part in (error, std_error))
    return Curve(grid, error, std_error, Status(code | flag(Trouble.invalid_input, invalid)))


@host_or_compiled
def loo_predictions(criterion: LeaveOneOut, lam: Floats) -> tuple[Floats, Count]:
    rows, data, xp, lams = criterion.rows, criterion.data, namespace(lam), lam.reshape(-1)
    if xp is jnp:
        residuals = cheap_in_lam(
            lambda lam, each: frozen(each).spectral_residuals(lam),
            lambda lam, each: each.smooth_residuals(lam),
            lams,
            criterion,
        )
    else:
        residuals = criterion.spectral_residuals(lams)
    weights = row_weights(rows)[:, None]
    predictions = rows.y - residuals * reciprocal(safe_sqrt(weights))
    if rows.weights is not None:
        # A row of zero weight was never in the fit.
        coef = solve_with(criterion.spectrum, criterion.problem, lam).coef
        fitted = (
            matmul(data.x_mean.centre(rows.X), coef) + data.y_mean.value
            if criterion.intercept
            else matmul(rows.X.astype(rows.dtype), coef)
        )
        predictions = xp.where(weights > 0, predictions, fitted)
    return predictions, criterion.flags(frozen(lams))
