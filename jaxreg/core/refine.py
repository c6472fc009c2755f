"""The last digits of a tall fit, by refinement against the rows.

The factorisation is good enough to turn an accurate gradient into a correction. The gradient is a small
difference of large sums, so it is formed in extended precision from the data as they were given.
"""

from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import epsilon, matmul, namespace, reciprocal, sum_squares, tolerance, with_floats
from jaxreg.base.branches import repeat_while
from jaxreg.base.record import record
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Coefficients, Floats, PerColumn, PerResponse, Scalar, Square
from jaxreg.base.tracing import has_float64
from jaxreg.core import exact
from jaxreg.core.blocks import sum_over_blocks
from jaxreg.core.compressed import Compressed
from jaxreg.core.equations import Basis
from jaxreg.core.problem import Problem

_MOST_ROUNDS = 3
CHEAP_CELLS = 2**14  # Up to this size, a round costs about as much as the call itself.


@record
class Estimate:
    coef: Coefficients
    intercept: PerResponse
    rss: PerResponse


@record
class Guide:
    """What refinement takes from the fit that it improves."""

    whitening: Square  # P with `inv(X'X + penalty) = P @ P.T`, within the span of X.
    root_penalty: PerColumn
    norms: PerColumn
    x_mean: PerColumn  # Zero without an intercept.
    weight: Scalar

    @staticmethod
    def of(data: Compressed, problem: Problem, lam: Scalar, basis: Basis, intercept: bool) -> "Guide":
        xp = namespace(lam)
        size = xp.hypot(basis.values, basis.penalised * xp.sqrt(lam))
        whitening = basis.vectors * (reciprocal(size) * (basis.values > 0)) * (problem.norms > 0)[:, None]
        root_penalty = xp.sqrt(lam) * problem.root_metric
        return Guide(whitening, root_penalty, problem.norms, data.x_mean.value * intercept, data.weight)

    @property
    def condition(self) -> Scalar:
        return sum_squares(self.whitening * self.norms[:, None]).sum() ** 0.5


def refinement_wanted(estimate: Estimate, rows: Rows, guide: Guide) -> Any:
    """Small data are refined once the squared condition number could show, large data once it is sure to."""
    xp, condition = namespace(guide.norms), guide.condition
    if is_cheap(rows):
        return 2 * epsilon(condition) * condition**2 > tolerance(condition)
    misfit = xp.sqrt(estimate.rss * reciprocal(sum_squares(estimate.coef * guide.norms[:, None]))).max()
    return epsilon(condition) * condition * xp.maximum(1, condition * misfit / 1e3) > tolerance(condition)


def is_cheap(rows: Rows) -> bool:
    return len(rows.y) * (rows.columns + rows.responses) <= CHEAP_CELLS


def refine(start: Estimate, rows: Rows, guide: Guide, intercept: bool) -> Estimate:
    """The arguments must be frozen. Without 64-bit mode there is nothing to refine with."""
    if not has_float64():
        return start
    xp = namespace(guide.norms)
    wide_start, guide = with_floats((start, guide), np.float64)
    whitening, root, norms = guide.whitening, guide.root_penalty[:, None], guide.norms[:, None]
    contraction = xp.minimum(epsilon(start.coef) * guide.condition**2, 1)
    goal = (1e-3 * epsilon(start.coef) if is_cheap(rows) else 1e-2 * tolerance(start.coef)) ** 2

    def improve(state: tuple[Any, Estimate, Any]) -> tuple[Any, Estimate, Any]:
        rounds, now, _ = state
        pull, total, rss = _residual_moments(now, rows, guide)
        shift = total / guide.weight * intercept
        pull = pull - guide.x_mean[:, None] * total
        gradient = pull - root * (root * now.coef)
        step = matmul(whitening, matmul(whitening.T, gradient))
        rss = rss - shift * total + (step * (gradient - 2 * pull)).sum(0) - sum_squares(root * step)
        moved = shift - matmul(guide.x_mean, step)
        better = Estimate(now.coef + step, now.intercept + moved, xp.maximum(rss, 0))
        unsettled = (sum_squares(step * norms * contraction) > goal * sum_squares(now.coef * norms)).any()
        return rounds + 1, better, unsettled

    state = (0, wide_start, xp.asarray(True))
    _, last, _ = repeat_while(lambda state: state[2] & (state[0] < _MOST_ROUNDS), improve, state)
    usable = xp.isfinite(last.coef).all(0) & xp.isfinite(last.intercept + last.rss)
    return jax.tree.map(lambda new, old: xp.where(usable, new.astype(old.dtype), old), last, start)


def _residual_moments(estimate: Estimate, rows: Rows, guide: Guide) -> tuple[Floats, Floats, Floats]:
    """X'Wr, sum(w * r) and the RSS."""
    xp, root_weight = namespace(estimate.coef), guide.weight**0.5
    coef = xp.vstack([estimate.coef, estimate.intercept[None]])
    # Each block's share is split on one grid, set by a bound on the total, so that the shares add up exactly.
    column_bound = xp.append(guide.norms + abs(guide.x_mean) * root_weight, root_weight)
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
