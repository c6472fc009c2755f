"""Validation by refitting, for every estimator that has no shortcut."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import matmul, namespace
from jaxreg.base.inputs import as_numbers, peek
from jaxreg.base.progress import with_progress
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Count, Floats
from jaxreg.base.status import any_of
from jaxreg.base.tracing import host_or_compiled, is_traced, to_numpy
from jaxreg.core.blocks import map_in_chunks, map_leading, stack
from jaxreg.core.compress import compress_rows, row_weights
from jaxreg.core.compressed import Compressed
from jaxreg.core.equations import residual_squares
from jaxreg.core.merge import all_but_each
from jaxreg.core.problem import pose
from jaxreg.estimators.contract import Data, Estimator
from jaxreg.selection.criterion import settings_at_once
from jaxreg.selection.folds import held_out, in_pieces, map_compressed_folds, map_folds, summarise_folds
from jaxreg.selection.schemes import LOO, Split

Coefficients = tuple[Floats, Floats, Count]  # (settings, p, targets), (settings, targets), flags

_MOST_SHARED_COLUMNS = 32


def unpack(result: Any, rows: Data, settings: int = 1) -> Coefficients:
    """A `Fit`, or the bare slopes that a user's function returned."""
    shape = (settings, rows.columns, rows.responses)
    if isinstance(result, Fit):
        coef, intercept, code = result.coef, result.intercept, any_of(result.status.code)
    else:
        coef = as_numbers(result, "The function's result")
        intercept, code = np.zeros(rows.responses, rows.dtype), np.int32(0)  # type: ignore[assignment]
    if coef.size != np.prod(shape) or (
        coef.ndim == 2 and settings == 1 and not rows.single and coef.shape != shape[1:]
    ):
        expected = shape[1:2] if rows.single else shape[1:]
        raise ValueError(f"The function must return a Fit, or slopes of shape {expected}, but gave shape {coef.shape}.")
    return coef.reshape(shape).astype(rows.dtype), intercept.reshape(settings, -1).astype(rows.dtype), code


def fold_fits(estimator: Any, cv: Split, rows: Rows, grid: Floats | None) -> tuple[Coefficients, Rows, Any]:
    """The fits stacked by fold, the rows that they apply to, and each row's index into the stack."""
    fold_of_row, count = cv.folds(rows)
    if not isinstance(estimator, Estimator):
        return _function_fits(estimator, rows, fold_of_row, count), rows, _dense(fold_of_row)
    if isinstance(cv, LOO) and estimator.standardize:
        scale: Any = pose(compress_rows(rows), estimator.intercept, standardize=True).scale
        estimator, rows = estimator.unstandardised(), replace(rows, X=rows.X / scale)
    fits = _estimator_fits(estimator, rows, fold_of_row, [None] * count, grid)
    return fits, rows, fold_of_row if len(fits[2]) == count else _dense(fold_of_row)


def _dense(fold_of_row: Any) -> np.ndarray:
    """Loops on the host skip the folds that have no rows."""
    fold_of_row = np.asarray(fold_of_row)
    return np.where(fold_of_row < 0, -1, np.searchsorted(np.unique(fold_of_row[fold_of_row >= 0]), fold_of_row))


@host_or_compiled
def _estimator_fits(estimator: Estimator, rows: Rows, fold_of_row: Any, folds: list[None], grid: Any) -> Coefficients:
    return map_folds(lambda train, _: _refit(estimator, train, grid), rows, fold_of_row, len(folds))


def _function_fits(function: Callable[..., Any], rows: Rows, fold_of_row: Any, count: int) -> Coefficients:
    """A function gets just the training rows, so their number must be known."""
    fold_of_row, weights = peek(fold_of_row), None if rows.weights is None else peek(rows.weights)
    if fold_of_row is None or (weights is None and rows.weights is not None):
        raise ValueError("To validate a function, the folds and the weights must be known at trace time.")
    weighted = weights is not None and not np.isin(weights, (0, 1)).all()
    if weighted and "weights" not in inspect.signature(function).parameters:
        raise ValueError("To be validated with weights, the function needs a keyword argument named weights.")
    used = True if weights is None else weights > 0
    fits = []
    for fold in with_progress(np.unique(fold_of_row[fold_of_row >= 0]).tolist(), "folds"):
        train = rows.subset(np.flatnonzero((fold_of_row != fold) & used))
        X, y = (jnp.asarray(part, rows.dtype) for part in (train.X, train.y[:, 0] if rows.single else train.y))
        fits.append(unpack(function(X, y, **({"weights": train.weights} if weighted else {})), rows))
    return stack(fits)


def held_out_predictions(estimator: Any, cv: Split, rows: Rows) -> tuple[Floats, Count]:
    data = in_pieces(estimator, cv, rows)
    if isinstance(data, Rows):
        fits, rows, place = fold_fits(estimator, cv, rows, None)
    else:
        fits = stack([_refit(estimator, train, None) for train in all_but_each(data.pieces)])
        fold_of_row = np.asarray(cv.folds(rows)[0])
        with_weight = np.isin(fold_of_row, fold_of_row[np.asarray(row_weights(rows)) > 0])
        place = _dense(np.where(with_weight, fold_of_row, -1))
    return _predictions(fits, rows, place), any_of(fits[2])


@host_or_compiled
def _predictions(fits: Coefficients, rows: Rows, place: Any) -> Floats:
    xp, coef, intercept = namespace(place), fits[0][:, 0], fits[1][:, 0]
    if len(coef) * rows.responses <= _MOST_SHARED_COLUMNS:
        # One product for all folds is quicker than gathering each row's own coefficients.
        every = matmul(rows.X.astype(rows.dtype, copy=False), xp.moveaxis(coef, 1, 0).reshape(rows.columns, -1))
        own = every.reshape(len(place), len(coef), -1)[xp.arange(len(place)), place]
    else:
        own = map_in_chunks(
            lambda at: matmul(rows.X[at].astype(rows.dtype)[:, None], coef[place[at]])[:, 0],
            xp.arange(len(place)),
            settings_at_once(coef[0]),
        )
    return xp.where(place[:, None] < 0, np.nan, own + intercept[place])


def refit_errors(
    estimator: Any, cv: Split, data: Data, grid: Floats | None, pooled: bool
) -> tuple[Floats, Floats, Count]:
    data = in_pieces(estimator, cv, data)
    if isinstance(data, Rows):
        fits, rows, place = fold_fits(estimator, cv, data, grid)
        return *summarise_folds(*_fold_squares(fits, rows, place), pooled), any_of(fits[2])
    squares, weights, codes = _piece_squares(estimator, data, grid)
    return *summarise_folds(squares, weights, pooled), any_of(codes)


def _refit(estimator: Estimator, train: Data, grid: Floats | None) -> Coefficients:
    fit = estimator.fit(train) if grid is None else estimator.path(train, grid)
    return unpack(fit if is_traced(fit) else to_numpy(fit), train, 1 if grid is None else len(grid))


@host_or_compiled
def _piece_squares(estimator: Estimator, data: Compressed, grid: Any) -> Any:
    def one_fold(train: Compressed, held: Compressed, weight: Floats) -> tuple[Floats, Floats, Count]:
        coef, _, code = _refit(estimator, train, grid)
        return residual_squares(held_out(held, train, estimator.intercept), coef), weight, code

    return map_compressed_folds(one_fold, data, None, 0)


@host_or_compiled
def _fold_squares(fits: Coefficients, rows: Rows, place: Any) -> tuple[Floats, Floats]:
    xp, all_weights = namespace(rows.y), row_weights(rows)

    def one_fold(fold: Any) -> tuple[Floats, Floats]:
        index, coef, intercept = fold
        X, y, weights = rows.X, rows.y, all_weights * (place == index)
        if xp is np:
            X, y, weights = (part[weights > 0] for part in (X, y, weights))
        fitted = matmul(X.astype(rows.dtype), xp.moveaxis(coef, 1, 0).reshape(rows.columns, -1))
        misses = y[:, None] - fitted.reshape(len(y), len(coef), rows.responses) - intercept
        misses = xp.where(weights[:, None] > 0, misses.reshape(fitted.shape), 0)
        return matmul(weights, misses * misses).reshape(len(coef), -1), weights.sum()

    return map_leading(one_fold, (xp.arange(len(fits[0])), *fits[:2]), "folds")
