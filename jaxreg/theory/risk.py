"""Exact bias, variance and mean squared error, given X."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.alignment import require_aligned, require_column_order
from jaxreg.base.arrays import epsilon, frozen, matmul, poison, reciprocal
from jaxreg.base.record import record
from jaxreg.base.results import Risk
from jaxreg.base.rows import as_design, as_named_design, as_rows
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.status import Trouble, warn
from jaxreg.base.tracing import broadcasting, known
from jaxreg.core.compressed import Changes
from jaxreg.core.derivatives import cheap_in_lam, with_derivatives_of
from jaxreg.core.equations import equations
from jaxreg.core.problem import Problem
from jaxreg.core.search import follow_minimum, minimise, value_and_slope
from jaxreg.core.spectrum import Spectrum
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Estimator, require_estimator
from jaxreg.estimators.generalised import GLS
from jaxreg.estimators.ridge import OLS, Ridge, log_grid
from jaxreg.estimators.spectral import Spectral
from jaxreg.theory.truth import Question, as_question

_ORACLE_POINTS = 256


@broadcasting
def risk(
    estimator: Estimator,
    X: ArrayLike,
    beta: ArrayLike,
    sigma: ArrayLike,
    *,
    at: ArrayLike = None,
    contrast: ArrayLike = None,
    each: bool = False,
    intercept: ArrayLike = 0.0,
    mean: ArrayLike = None,
    mean_at: ArrayLike = None,
    weights: ArrayLike = None,
) -> Risk:
    """The exact risk of a linear estimator when `y = intercept + X @ beta + noise`, with X fixed.

    The noise is uncorrelated, with standard deviation `sigma`, and may have any distribution. By default the
    errors of the slopes are summed.

    Args:
        estimator: `OLS`, `Ridge`, `PCR`, `GradientDescent`, or `GLS`, whose `cov` is then that of the noise. For
            those that are not linear in y, use `simulate`.
        X: `(n, p)`.
        beta: The true slopes: `(p,)`, or `(p, targets)` for one risk per target. With `mean`, None stands for
            the slopes of the least-squares approximation to it.
        sigma: A number, or one per target.
        at: New rows. The errors of the predictions there are averaged, and `noise` and `prediction_error` set.
        contrast: `(p,)`, for the error of `contrast @ coef`; or `(q, p)`, for the sum over q contrasts.
        each: Give one value for each coefficient, prediction or contrast, not their sum or mean.
        intercept: The true intercept. It matters only to an estimator that fits none.
        mean: The true mean of y at the rows of X, when it lies outside the model.
        mean_at: The true mean at the rows of `at`. Needed with `mean`, unless `at` is X itself.
        weights: Precision weights: the fit uses them, and row i has variance `sigma**2 / weights[i]`.

    >>> from jaxreg import Ridge
    >>> round(float(risk(Ridge(1.0), [0, 1, 2, 3], [1.0], 1.0).mse), 4)
    0.1667
    """
    if isinstance(estimator, GLS):
        mean_at = mean if at is X and mean_at is None else mean_at
        require_aligned(X, mean, "mean")
        require_aligned(X, estimator.cov, "cov")
        X, schema = as_named_design(X, intercept=estimator.intercept)
        require_column_order(schema.names, beta, "beta")
        require_column_order(schema.names, contrast, "contrast", -1)
        at = None if at is None else as_design(at, "at", schema)
        rows = as_rows(X, X[:, 0] if mean is None else mean, weights)
        rows.require_finite()
        rows, estimator = estimator.checked(rows).decorrelate(rows), estimator.ordinary
        X, weights, mean = rows.X, rows.weights, None if mean is None else rows.y[:, 0] if rows.single else rows.y
    linear = require_linear(estimator)
    question = as_question(linear, X, beta, sigma, at, contrast, intercept, mean, mean_at, weights)
    linear = linear.checked(question.data)
    problem, spectrum = _factorised(linear, question)
    if isinstance(linear, OLS) and known(spectrum.rank < question.data.columns):
        warn(Trouble.rank_deficient)
    return jax.block_until_ready(_risk(linear, question, problem, spectrum, each))


@broadcasting
def oracle(
    estimator: Estimator,
    X: ArrayLike,
    beta: ArrayLike,
    sigma: ArrayLike,
    *,
    at: ArrayLike = None,
    contrast: ArrayLike = None,
    intercept: ArrayLike = 0.0,
    mean: ArrayLike = None,
    mean_at: ArrayLike = None,
    weights: ArrayLike = None,
) -> Ridge:
    """The estimator with the `lam` that minimises `risk(...).mse`, which takes the same arguments.

    A `PerFeature` or `PerGroup` penalty keeps its proportions. With many targets, a plain `lam` minimises the
    sum of their risks and a `PerTarget` one each risk. Where less shrinkage is always better the result is 0,
    and where more is always better it is large enough to leave coefficients that round to nothing.

    >>> from jaxreg import Ridge
    >>> round(float(oracle(Ridge(), [0, 1, 2, 3], [1.0], 1.0).lam), 6)
    1.0
    """
    linear = require_linear(estimator)
    if not isinstance(linear, Ridge):
        raise ValueError(f"{type(linear).__name__} has no lam for oracle to choose. Use Ridge().")
    question = as_question(linear, X, beta, sigma, at, contrast, intercept, mean, mean_at, weights)
    linear = linear.checked(question.data)
    return jax.block_until_ready(_oracle(linear, question, *_factorised(linear, question)))


def _factorised(estimator: Spectral, question: Question) -> tuple[Problem, Spectrum]:
    problem, spectrum = estimator.factorised(question.data)
    return problem, spectrum.completed(problem)


def require_linear(estimator: Any) -> Spectral:
    if not isinstance(require_estimator(estimator), Spectral):
        raise ValueError(
            f"{type(estimator).__name__} is not linear in y, so it has no exact risk. Use simulate, "
            "and then study.risk(name)."
        )
    return estimator


@record
class _Setting:
    """`problem` has as its targets the part of the true mean that `beta` leaves."""

    problem: Problem
    spectrum: Spectrum
    beta: Floats
    combinations: Floats | None


def _spectral_errors(lam: Floats, setting: _Setting) -> tuple[Floats, Floats]:
    """Bias, and variance per unit of noise, of the combinations of the slopes."""
    problem, spectrum, beta, combinations = frozen(
        (setting.problem, setting.spectrum, setting.beta, setting.combinations)
    )
    gain = spectrum.gain(lam)
    seen = matmul(spectrum.left.T, matmul(problem.rows, beta)) * reciprocal(spectrum.values)[:, None]
    unseen = (beta - matmul(spectrum.right, seen)) * (spectrum.rank < len(beta))
    shift = gain * matmul(spectrum.left.T, problem.targets) - spectrum.lost(lam) * seen
    vectors = spectrum.right
    if combinations is not None:
        vectors, unseen = matmul(combinations, vectors), matmul(combinations, unseen)
    # Each direction is scaled to order 1 before it is squared, so that extreme units do not overflow.
    vectors_scaled = vectors * reciprocal(spectrum.values)
    return matmul(vectors, shift) - unseen, matmul(vectors_scaled**2, spectrum.kept(lam) ** 2)


def _smooth_errors(lam: Floats, setting: _Setting) -> tuple[Floats, Floats]:
    problem, spectrum, beta, combinations = setting.problem, setting.spectrum, setting.beta, setting.combinations
    if problem.wide:
        noiseless = replace(problem, targets=problem.targets + matmul(problem.rows, beta))
    else:
        fixed = frozen(beta)
        moved = matmul(problem.rows.T, matmul(problem.rows, beta - fixed))
        changes = problem.changes or Changes.none(problem.rows, beta)
        cross = changes.cross + matmul(changes.gram, beta) + moved
        noiseless = replace(
            problem, targets=problem.targets + matmul(problem.rows, fixed), changes=Changes(changes.gram, cross)
        )
    start = spectrum.solve(*frozen((noiseless, lam))).coef
    bias = equations(noiseless, lam, spectrum).coefficients(start) - beta
    variances = jax.vmap(lambda one: equations(problem, one, spectrum).variances(combinations), out_axes=1)
    return (bias if combinations is None else matmul(combinations, bias)), variances(lam.reshape(-1))


def _errors(lam: Floats, question: Question, problem: Problem, spectrum: Spectrum) -> tuple[Floats, Floats]:
    """Bias and variance, with one row per coefficient, prediction or contrast and one column per target."""
    setting = _Setting(problem, spectrum, question.beta, question.combinations)
    bias, variance = cheap_in_lam(_spectral_errors, _smooth_errors, lam, setting)
    return bias + question.fixed_bias, (variance + question.fixed_variance) * question.sigma**2


def _is_invalid(estimator: Spectral, question: Question) -> Any:
    data = question.data
    valid = data.valid_design & data.valid_targets & (question.sigma >= 0)
    return ~valid | penalties.is_invalid(estimator.penalty(data))


@partial(jax.jit, static_argnames="each")
def _risk(estimator: Spectral, question: Question, problem: Problem, spectrum: Spectrum, each: bool) -> Risk:
    lam = penalties.strength(estimator.penalty(question.data))
    bad = _is_invalid(estimator, question)
    bias, variance = (poison(bad, part) for part in _errors(lam, question, problem, spectrum))
    bias2 = bias**2
    if not each:
        bias2, variance = (part.mean(0) if question.predicts else part.sum(0) for part in (bias2, variance))
    result = Risk(bias2, variance, bias2 + variance, bias)
    if question.predicts:
        noise = jnp.broadcast_to(question.sigma**2, bias2.shape)
        result = replace(result, noise=noise, prediction_error=noise + result.mse)
    return jax.tree.map(lambda leaf: leaf[..., 0], result) if question.data.single else result


@jax.jit
def _oracle(estimator: Ridge, question: Question, problem: Problem, spectrum: Spectrum) -> Ridge:
    per_target = isinstance(estimator.lam, penalties.PerTarget)

    def mse(log_lam: Floats, *setting: Any) -> Floats:
        bias, variance = _errors(jnp.exp(log_lam if per_target else log_lam[0]), *setting)
        total = (bias**2 + variance).sum(0)
        return total if per_target else total.sum(keepdims=True)

    fixed = frozen((question, problem, spectrum))

    def evaluate(log_lam: Floats) -> tuple[Floats, Floats]:
        return value_and_slope(lambda at: mse(at, *fixed), log_lam)

    # The best lam follows the signal-to-noise ratio, which may put it far outside the spectrum.
    margin = -math.log(epsilon(spectrum.values))
    grid = log_grid(spectrum, _ORACLE_POINTS, 1.5 * margin, margin)
    lanes = question.data.responses if per_target else 1
    curve = jax.lax.map(lambda at: evaluate(jnp.full(lanes, at)), grid, batch_size=32)
    best, inside = minimise(evaluate, grid, *curve)

    def smooth(best: Floats, inside: Any, *setting: Any) -> Floats:
        return follow_minimum(lambda at: mse(at, *setting), best, inside)

    followed = with_derivatives_of(smooth, best, best, inside, question, problem, spectrum)
    lam = jnp.where(inside | (best > grid[0]), jnp.exp(followed), 0)
    bad = _is_invalid(estimator, question) | ~jnp.isfinite(curve[0][0])
    if per_target:
        return replace(estimator, lam=penalties.PerTarget(poison(bad, lam)))
    return estimator.at(poison(bad.any(), lam[0]))
