"""What one method gives for one replicate."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import matmul, poison, sum_squares
from jaxreg.base.branches import skipping_fallbacks
from jaxreg.base.inputs import as_numbers
from jaxreg.base.record import record, static
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Count, Floats
from jaxreg.core.compressed import Compressed
from jaxreg.core.screened import Table, screened_ridge, unit_variances_of
from jaxreg.core.spectrum import factorise
from jaxreg.estimators import penalties, small
from jaxreg.estimators.contract import Data, Estimator, compressed
from jaxreg.estimators.generalised import GLS
from jaxreg.estimators.ridge import OLS, Quadratic
from jaxreg.inference.covariance import residual_freedom
from jaxreg.inference.infer import as_quadratic
from jaxreg.inference.result import Inference
from jaxreg.simulation.programs import Program

DOUBTFUL = -1  # In place of a status code: the quick solve cannot vouch for this replicate.
_MOST_SCREENED_COLUMNS = 64


@record
class Outcome:
    estimate: Floats
    code: Count
    intercept: Floats | None = None
    stderr: Floats | None = None
    df: Floats | None = None  # Of the t distribution that goes with `stderr`.


@record
class Function:
    """A user's method. It is part of the program, not a leaf."""

    apply: Program = static()

    @staticmethod
    def of(function: Callable[..., Any], data: Any) -> "Function":
        return Function(Program(partial(_apply, function), data))


def _apply(function: Callable[..., Any], data: Any) -> Outcome:
    result = function(*data) if isinstance(data, tuple) else function(data)
    if isinstance(result, Inference):
        return Outcome(result.fit.coef, result.status.code, result.fit.intercept, result.stderr, result.slopes.df)
    if isinstance(result, Fit):
        return Outcome(result.coef, result.status.code, result.intercept)
    parts = result if isinstance(result, tuple) else (result,)
    if not 1 <= len(parts) <= 3:
        raise ValueError("A method must return estimates, (estimates, stderr), (estimates, stderr, df) or a Fit.")
    estimate, stderr, df = (
        None if part is None else jnp.asarray(as_numbers(part, "A method's result")) * 1.0
        for part in (*parts, None, None)[:3]
    )
    if estimate is None or (stderr is not None and stderr.shape != estimate.shape):
        raise ValueError("A method must return estimates, and any standard errors must have their shape.")
    return Outcome(estimate, jnp.int32(0), None, stderr, df)


def quick_outcome(method: Any, data: Data) -> Outcome:
    """The code is DOUBTFUL where only `outcome` can tell."""
    if _can_screen(method, data):
        return _screened_outcome(method, data)
    # Wide data are often rank deficient, and the study would then be compiled and run twice.
    if not _is_tall(data):
        return outcome(method, data)
    result, doubtful = skipping_fallbacks(outcome, method, data)
    return replace(result, code=jnp.where(doubtful, DOUBTFUL, result.code))


def _is_tall(data: Data) -> bool:
    return len(data.y) > data.columns if isinstance(data, Rows) else not data.wide


def _can_screen(method: Any, data: Data) -> bool:
    return _is_tall(data) and data.columns <= _MOST_SCREENED_COLUMNS and data.single and small.can_screen(method, data)


def _screened_outcome(method: Quadratic, data: Data) -> Outcome:
    if isinstance(data, Compressed):
        table = Table.of_compressed(data, method.intercept)
    else:
        table = Table.of_rows(jnp.hstack([data.X.astype(data.dtype), data.y]), None, method.intercept)
    # Without the barrier, XLA builds the table again inside each of its uses.
    table = replace(table, values=jax.lax.optimization_barrier(table.values))
    estimate, df, guide, trusted = screened_ridge(table, data.columns, method.plain_penalty(data), method.standardize)
    fit = (estimate.coef[:, 0], jnp.where(trusted, 0, DOUBTFUL).astype(jnp.int32), estimate.intercept[0])
    variances, lost = sum_squares(guide.whitening.T), None
    if not isinstance(method, OLS):
        variances = unit_variances_of(table, guide)
        lost = matmul(guide.whitening, guide.whitening.T) * guide.root_penalty * guide.root_penalty[:, None]
    return _with_stderr(fit, estimate.rss[0], table.total, df + method.intercept, variances, lost)


def outcome(method: Estimator, data: Data) -> Outcome:
    if isinstance(method, GLS) and isinstance(data, Rows):
        return outcome(method.ordinary, method.decorrelate(data))
    reduced = compressed(data)
    fit = method.solve(reduced) if isinstance(method, Quadratic) else method.fit(data)
    linear = as_quadratic(method, fit)
    if linear is None or not data.single:
        return Outcome(fit.coef, fit.status.code, fit.intercept)
    problem, lam = linear.problem(reduced), penalties.strength(linear.penalty(reduced)).reshape(())
    spectrum = factorise(problem).completed(problem)
    variances = sum_squares((spectrum.right * spectrum.gain(lam)[:, 0]).T)
    lost = None if isinstance(linear, OLS) else spectrum.lost(lam)[:, 0]
    return _with_stderr((fit.coef, fit.status.code, fit.intercept), fit.rss, reduced.count, fit.df, variances, lost)


def _with_stderr(
    fit: tuple[Floats, Count, Floats], rss: Floats, count: Any, df: Floats, variances: Floats, lost: Floats | None
) -> Outcome:
    divisor, freedom = residual_freedom(jnp.asarray(count, rss.dtype), jnp.asarray(df, rss.dtype), lost)
    return Outcome(*fit, poison(divisor == 0, jnp.sqrt(variances * rss / divisor)), freedom)
