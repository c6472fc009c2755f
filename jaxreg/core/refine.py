"""The last digits of a tall fit, by refinement against the rows.

The factorisation is good enough to turn an accurate gradient into a correction. The gradient is a small
difference of large sums, so it is formed in extended precision from the data as they were given.
"""

from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import epsilon, matmul, namespace, reciprocal, sum_squares, tolerance
from jaxreg.base.record import record
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Coefficients, Floats, PerResponse
from jaxreg.base.tracing import repeat_while
from jaxreg.core import exact
from jaxreg.core.blocks import sum_over_blocks
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compressed import Compressed
from jaxreg.core.equations import Basis
from jaxreg.core.problem import Problem

_MOST_ROUNDS = 3
_CHEAP_CELLS = 2**16  # Up to this size, a round costs about as much as the call itself.


@record
class Estimate:
    coef: Coefficients
    intercept: PerResponse
    rss: PerResponse


def _whitening(problem: Problem, lam: Floats, basis: Basis) -> Floats:
    """P with `inv(X'X + penalty) = P @ P.T` within the span of X."""
    xp = namespace(basis.values)
    size = xp.hypot(basis.values, basis.penalised * xp.sqrt(lam))
    return basis.vectors * (reciprocal(size) * (basis.values > 0)) * (problem.norms > 0)[:, None]


def refinement_wanted(rows: Rows, problem: Problem, lam: Floats, basis: Basis, solution: Solution) -> Any:
    """Small data are refined once the squared condition number could show, large data once it is sure to."""
    xp, norms = namespace(lam), problem.norms[:, None]
    condition = sum_squares(_whitening(problem, lam, basis) * norms).sum() ** 0.5
    if is_cheap(rows):
        return 2 * epsilon(lam) * condition**2 > tolerance(lam)
    misfit = xp.sqrt(solution.rss * reciprocal(sum_squares(solution.coef * norms))).max()
    return epsilon(lam) * condition * xp.maximum(1, condition * xp.minimum(misfit, 1e3) / 1e3) > tolerance(lam)


def is_cheap(rows: Rows) -> bool:
    return len(rows.y) * (rows.columns + rows.responses) <= _CHEAP_CELLS


def refine(
    start: Estimate, rows: Rows, data: Compressed, problem: Problem, lam: Floats, basis: Basis, intercept: bool
) -> Estimate:
    """Needs 64-bit mode, and frozen arguments."""
    xp, whitening = namespace(lam), _whitening(problem, lam, basis)
    wide_start, data, problem, lam, whitening = jax.tree.map(
        lambda leaf: leaf.astype(np.float64) if leaf.dtype.kind == "f" else leaf, (start, data, problem, lam, whitening)
    )
    root, norms = (xp.sqrt(lam) * problem.root_metric)[:, None], problem.norms[:, None]
    contraction = xp.minimum(epsilon(start.coef) * sum_squares(whitening * norms).sum(), 1)
    goal = (1e-3 * epsilon(start.coef) if is_cheap(rows) else 1e-2 * tolerance(start.coef)) ** 2

    def improve(state: tuple[Any, Estimate, Any]) -> tuple[Any, Estimate, Any]:
        rounds, now, _ = state
        pull, total, rss = _residual_moments(now, rows, data)
        shift = total / data.weight * intercept
        pull = pull - data.x_mean.value[:, None] * total * intercept
        gradient = pull - root * (root * now.coef)
        step = matmul(whitening, matmul(whitening.T, gradient))
        rss = rss - shift * total + (step * (gradient - 2 * pull)).sum(0) - sum_squares(root * step)
        moved = shift - matmul(data.x_mean.value, step) * intercept
        better = Estimate(now.coef + step, now.intercept + moved, xp.maximum(rss, 0))
        unsettled = (sum_squares(step * norms * contraction) > goal * sum_squares(now.coef * norms)).any()
        return rounds + 1, better, unsettled

    state = (0, wide_start, xp.asarray(True))
    _, last, _ = repeat_while(lambda state: state[2] & (state[0] < _MOST_ROUNDS), improve, state)
    usable = xp.isfinite(last.coef).all(0) & xp.isfinite(last.intercept + last.rss)
    return jax.tree.map(lambda new, old: xp.where(usable, new.astype(old.dtype), old), last, start)


def _residual_moments(estimate: Estimate, rows: Rows, data: Compressed) -> tuple[Floats, Floats, Floats]:
    """X'Wr, sum(w * r) and the RSS."""
    xp, root_weight = namespace(estimate.coef), data.weight**0.5
    coef = xp.vstack([estimate.coef, estimate.intercept[None]])
    # Each block's share is split on one grid, set by a bound on the total, so that the shares add up exactly.
    column_bound = xp.append(data.spread + abs(data.x_mean.value) * root_weight, root_weight)
    grid = exact.power_of_two_above(column_bound[:, None] * xp.sqrt(estimate.rss)) * 2.0**-45

    def moments(block: Any) -> tuple[Floats, ...]:
        X, y, weights = jax.tree.map(lambda part: part.astype(np.float64, copy=False), block)
        X = xp.hstack([X, xp.ones_like(X[:, :1])])
        if weights is not None:
            X, y = (xp.where(weights[:, None] > 0, part, 0) for part in (X, y))
        bits = exact.slice_bits(max(X.shape))
        slices, scale = exact.sliced(X, bits)
        fitted, fitted_low = exact.product(slices, coef * scale[:, None], 0, bits)
        residual, low = exact.add_exactly(y, -fitted)
        residual, low = exact.add_exactly(residual, low - fitted_low)
        weighted = residual
        if weights is not None:
            weighted, lost = exact.multiply_exactly(residual, weights[:, None])
            low = low * weights[:, None] + lost
        high, low = exact.product((slices[0].T, slices[1].T, slices[2].T), weighted, low, bits)
        coarse = exact.on_grid(high * scale[:, None], grid)
        return coarse, (high * scale[:, None] - coarse) + low * scale[:, None], (weighted * residual).sum(0)

    coarse, fine, rss = sum_over_blocks(moments, (rows.X, rows.y, rows.weights))
    return (coarse + fine)[:-1], (coarse + fine)[-1], rss
