"""Small fits from host memory, where Python's overhead and compilation are the whole cost."""

from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.branches import without_fallbacks
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats
from jaxreg.base.status import Status
from jaxreg.base.tracing import on_host, to_jax, to_numpy
from jaxreg.core.refine import CHEAP_CELLS, refine
from jaxreg.core.screened import Table, screened_ridge
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data
from jaxreg.estimators.lasso import Absolute
from jaxreg.estimators.ridge import OLS, Quadratic

_SMALL: Any = (Quadratic, Absolute)
_MOST_CELLS = 2**19
_MOST_WIDTH = 128
_MOST_ROWS = 2**14  # One product over more rows would add up too much rounding error.


def fit_if_small(estimator: Any, data: Data) -> Fit | None:
    """The screened fit, or for tiny data one compiled call; None if the data are larger or need any care."""
    if not (isinstance(data, Rows) and isinstance(estimator, _SMALL)):
        return None
    rows, width = len(data.y), data.columns + data.responses
    if rows * width > _MOST_CELLS or width > _MOST_WIDTH or rows > _MOST_ROWS or not on_host((estimator, data)):
        return None
    tiny, tall = 2 * rows * width <= CHEAP_CELLS, rows > data.columns
    if tall and can_screen(estimator, data):
        with jax.core.eval_context():
            fit = (_compiled if tiny else _in_numpy)(estimator, *_table(data, tiny), data.columns, data.single)
        return None if np.asarray(fit.status.code) else fit if tiny else to_jax(fit)
    if not tiny:
        return None
    return _general(estimator, _as_rows(*_table(data, True), data.columns, data.single) if tall else data)


def can_screen(estimator: Any, data: Data) -> bool:
    if not isinstance(estimator, Quadratic) or isinstance(estimator.penalty(data), penalties.PerTarget):
        return False
    return estimator.intercept or not estimator.standardize


def _table(data: Rows, padded: bool) -> tuple[Any, Any]:
    """Padding adds rows of zero weight up to a power of two, so that most new values of n compile nothing."""
    rows = len(data.y)
    length = max(128, 1 << (rows - 1).bit_length()) if padded else rows
    table = np.zeros((length, data.columns + data.responses), data.dtype)
    table[:rows, : data.columns], table[:rows, data.columns :] = data.X, data.y
    if not padded:
        return table, data.weights
    weights = np.zeros(length, data.dtype)
    weights[:rows] = 1 if data.weights is None else data.weights
    return table, weights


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


@without_fallbacks
def _general(estimator: Quadratic, data: Rows) -> Fit:
    return estimator.fit(data)
