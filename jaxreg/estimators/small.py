"""Small fits, where Python's overhead and compilation are the whole cost."""

from dataclasses import replace

import jax
import numpy as np

from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.status import Status
from jaxreg.base.tracing import on_host
from jaxreg.core.cholesky_solve import solve_tall
from jaxreg.core.equations import Basis
from jaxreg.core.refine import refinement_wanted
from jaxreg.core.triangle import factor_gram, first_pass, in_user_units
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Estimator
from jaxreg.estimators.ridge import Quadratic

_MOST_CELLS = 2**15
_MOST_COLUMNS = 64
_RETRY = -1


def fit_if_small(estimator: Estimator, data: Data) -> Fit | None:
    """One compiled call for small tall data in host memory; None for anything else."""
    if not (isinstance(data, Rows) and isinstance(estimator, Quadratic)):
        return None
    rows, columns = data.X.shape
    small = columns < min(rows, _MOST_COLUMNS) and rows * (columns + data.responses) <= _MOST_CELLS
    if not small or isinstance(estimator.penalty(data), penalties.PerTarget) or not on_host((estimator, data)):
        return None
    data = _padded(data)
    with jax.core.eval_context():
        fit = _fast_routes(estimator, data)
        return _all_routes(estimator, data) if np.asarray(fit.status.code) == _RETRY else fit


def _padded(data: Rows) -> Rows:
    """Rows of zero weight up to a power of two, so that most new values of n compile nothing."""
    rows = len(data.X)
    length = max(128, 1 << (rows - 1).bit_length())
    X, y = np.zeros((length, data.columns), data.dtype), np.zeros((length, data.responses), data.dtype)
    weights = np.zeros(length, data.dtype)
    X[:rows], y[:rows], weights[:rows] = data.X, data.y, 1 if data.weights is None else data.weights
    return Rows(X, y, weights, data.single)  # type: ignore[arg-type]


@jax.jit
def _fast_routes(estimator: Quadratic, data: Rows) -> Fit:
    """Leaving out the robust routes saves most of the compilation, and most data never need them."""
    moments = first_pass(data)
    factors, inaccurate = factor_gram(moments)
    reduced = in_user_units(data, moments, factors)
    problem, lam = estimator.problem(reduced), penalties.strength(estimator.penalty(data))
    solution, whitening, untrusted = solve_tall(problem, lam)
    basis = Basis.whitened(whitening)
    fit = estimator.refined(estimator.finish(reduced, solution), data, reduced, basis, False)
    retry = (inaccurate | untrusted | refinement_wanted(data, problem, lam, basis, solution)) & ~fit.status.invalid_input
    return replace(fit, status=Status(jax.numpy.where(retry, _RETRY, fit.status.code)))


@jax.jit
def _all_routes(estimator: Quadratic, data: Rows) -> Fit:
    return estimator.fit(data)
