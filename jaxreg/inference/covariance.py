"""The covariance of a fit, in factored form, so that contrasts and intervals keep their digits."""

from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import epsilon, frozen, matmul, namespace, poison, reciprocal, safe_sqrt, sum_squares
from jaxreg.base.record import record
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats, PerColumn, PerRow, Scalar, Square
from jaxreg.core.blocks import map_blocks, sum_over_blocks
from jaxreg.core.compressed import Mean
from jaxreg.core.problem import Problem

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}


@record
class Frame:
    """Coordinates in which least squares is orthonormal: the mean first, then the whitened columns."""

    whitening: Floats
    x_mean: Mean  # Zero without an intercept, as is the next.
    mean_scale: Scalar

    def place(self, intercepts: Floats, deviations: Floats) -> Floats:
        """Of the combinations `intercepts * (fitted value at the mean) + deviations @ coef`."""
        xp = namespace(deviations)
        return xp.hstack([(intercepts * self.mean_scale)[:, None], matmul(deviations, self.whitening)])

    def of_rows(self, X: Floats, weights: PerRow) -> Floats:
        return self.place(namespace(weights).ones_like(weights), self.x_mean.centre(X)) * safe_sqrt(weights)[:, None]


@record
class Covariance:
    frame: Frame
    middle: Square  # The covariance in the frame's coordinates.
    unseen: Square  # Takes a combination to the part that the data do not identify.
    norms: PerColumn

    def of(self, intercepts: Floats, deviations: Floats, full: bool = False) -> Floats:
        """The combinations' variances, or their covariance; NaN for one that is not estimable."""
        xp, placed = namespace(deviations), self.frame.place(intercepts, deviations)
        unit, missed = reciprocal(self.norms), frozen(matmul(deviations, self.unseen))
        dependent = sum_squares((missed * unit).T) > epsilon(unit) * sum_squares((deviations * unit).T)
        constant = (self.norms == 0) & (
            abs(missed) > 8 * epsilon(unit) * abs(intercepts[:, None] * self.frame.x_mean.value)
        )
        placed = poison((dependent | constant.any(1))[:, None], placed)
        spread = matmul(placed, self.middle)
        return matmul(spread, placed.T) if full else xp.maximum((spread * placed).sum(1), 0)


def unseen_part(problem: Problem, whitening: Floats, deficient: Any) -> Square:
    xp, (problem, whitening) = namespace(whitening), frozen((problem, whitening))
    seen = matmul(whitening, matmul(matmul(problem.rows, whitening).T, problem.rows))
    return (xp.eye(len(seen), dtype=seen.dtype) - seen) * deficient


def row_diagnostics(
    frame: Frame, rows: Rows, weights: PerRow, coef: PerColumn, centre: Scalar
) -> tuple[PerRow, PerRow]:
    """Leverages and residuals. `centre` is the fitted value at the mean."""

    def diagnose(block: Any) -> tuple[PerRow, PerRow]:
        X, y, weights = block
        X = frame.x_mean.centre(X)
        leverage = weights * (frame.mean_scale**2 + sum_squares(matmul(X, frame.whitening).T))
        return namespace(X).where(weights > 0, leverage, 0), (y[:, 0] - centre) - matmul(X, coef)

    return map_blocks(diagnose, (rows.X, rows.y, weights))


def weighted_products(frame: Frame, X: Floats, weights: PerRow, factors: PerRow) -> Square:
    """The sum of each row's outer product in the frame, times the square of its factor."""

    def products(block: Any) -> Square:
        scores = frame.of_rows(*block[:2]) * block[2][:, None]
        return matmul(scores.T, scores)

    return sum_over_blocks(products, (X, weights, factors))


def cluster_products(
    frame: Frame, X: Floats, weights: PerRow, factors: PerRow, labels: np.ndarray
) -> tuple[Square, Any]:
    """The same with each cluster's rows added up first, and the number of clusters that have weight."""
    xp, count = namespace(weights), int(labels.max()) + 1
    scores = xp.hstack([weights[:, None], frame.of_rows(X, weights) * factors[:, None]])
    if xp is np:
        totals: Any = np.zeros((count, scores.shape[1]), scores.dtype)
        np.add.at(totals, labels, scores)
    else:
        totals = jax.ops.segment_sum(scores, labels, count)
    return matmul(totals[:, 1:].T, totals[:, 1:]), (totals[:, 0] > 0).sum().astype(scores.dtype)
