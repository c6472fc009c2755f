"""Small fits from host memory, where Python's overhead and compilation are the whole cost."""

from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats
from jaxreg.base.status import Status
from jaxreg.base.tracing import on_host, to_jax, to_numpy
from jaxreg.core.refine import CHEAP_CELLS, refine
from jaxreg.core.screened import Table, screened_ridge
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Estimator
from jaxreg.estimators.ridge import OLS, Quadratic

_MOST_CELLS = 2**19
_MOST_WIDTH = 128
_MOST_ROWS = 2**14  # One product over more rows would add up too much rounding error.


def fit_if_small(estimator: Estimator, data: Data) -> Fit | None:
    """The screened fit if it holds, else one compiled call for tiny data; None for anything else."""
    if not (isinstance(data, Rows) and isinstance(estimator, Quadratic)):
        return None
    rows, width = len(data.y), data.columns + data.responses
    if rows * width > _MOST_CELLS or width > _MOST_WIDTH or rows > _MOST_ROWS or not on_host((estimator, data)):
        return None
    tiny = 2 * rows * width <= CHEAP_CELLS
    with jax.core.eval_context():
        if rows <= data.columns:
            return _general(estimator, data) if tiny else None
        # Rows of zero weight up to a power of two, so that most new values of n compile nothing.
        table = np.zeros((max(128, 1 << (rows - 1).bit_length()) if tiny else rows, width), data.dtype)
        table[:rows, : data.columns], table[:rows, data.columns :] = data.X, data.y
        weights: Any = data.weights
        if tiny:
            weights = np.zeros(len(table), data.dtype)
            weights[:rows] = 1 if data.weights is None else data.weights
        per_target = isinstance(estimator.penalty(data), penalties.PerTarget)
        if not per_target and (estimator.intercept or not estimator.standardize):
            fit = (_compiled if tiny else _in_numpy)(estimator, table, weights, data.columns, data.single)
            if not np.asarray(fit.status.code):
                return fit if tiny else to_jax(fit)
        return _general(estimator, _as_rows(table, weights, data.columns, data.single)) if tiny else None


def _as_rows(table: Any, weights: Any, columns: int, single: bool) -> Rows:
    return Rows(table[:, :columns], table[:, columns:], weights, single)


def _screened(estimator: Quadratic, table: Floats, weights: Any, columns: int, single: bool) -> Fit:
    """The status is nonzero if the screen failed."""
    xp, rows = namespace(table), _as_rows(table, weights, columns, single)
    lam: Any = estimator.penalty(rows)
    centred, penalty = Table.of_rows(table, weights, estimator.intercept), estimator.plain_penalty(rows)
    estimate, df, guide, trusted = screened_ridge(centred, columns, penalty, estimator.standardize)
    if isinstance(estimator, OLS) and table.size <= CHEAP_CELLS:
        estimate = refine(estimate, rows, guide, estimator.intercept)
    parts = (estimate.coef, estimate.intercept, estimate.rss)
    coef, intercept, rss = (part[..., 0] for part in parts) if single else parts
    rank, code = xp.asarray(columns, np.int32), xp.asarray(~trusted, np.int32)
    return Fit(coef, intercept, rss, df + estimator.intercept, rank, penalties.penalty_values(lam), Status(code))


_compiled = jax.jit(_screened, static_argnums=(3, 4))


def _in_numpy(estimator: Quadratic, table: Any, weights: Any, columns: int, single: bool) -> Fit:
    with np.errstate(all="ignore"):
        return _screened(*to_numpy((estimator, table, weights)), columns, single)


@jax.jit
def _general(estimator: Quadratic, data: Rows) -> Fit:
    return estimator.fit(data)
