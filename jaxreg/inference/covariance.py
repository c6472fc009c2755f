"""The covariance of a fit, in factored form, so that contrasts and intervals keep their digits."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import (
    epsilon,
    finite_or_zero,
    frozen,
    matmul,
    namespace,
    poison,
    reciprocal,
    safe_sqrt,
    sum_squares,
)
from jaxreg.base.branches import unless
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
    blind: Square | None  # Its columns span the directions of the frame whose variance the clusters cannot show.

    def of(self, intercepts: Floats, deviations: Floats, full: bool = False) -> Floats:
        """The combinations' variances, or their covariance; NaN for one that the data do not determine."""
        xp, placed = namespace(deviations), self.frame.place(intercepts, deviations)
        unit, missed = reciprocal(self.norms), frozen(matmul(deviations, self.unseen))
        dependent = sum_squares((missed * unit).T) > epsilon(unit) * sum_squares((deviations * unit).T)
        constant = (self.norms == 0) & (
            abs(missed) > 8 * epsilon(unit) * abs(intercepts[:, None] * self.frame.x_mean.value)
        )
        placed = poison((dependent | constant.any(1) | self.is_blind_to(placed))[:, None], placed)
        spread = matmul(placed, self.middle)
        return matmul(spread, placed.T) if full else xp.maximum((spread * placed).sum(1), 0)

    def is_blind_to(self, placed: Floats) -> Any:
        if self.blind is None:
            return np.zeros(len(placed), bool)
        return sum_squares(matmul(placed, self.blind).T) > epsilon(placed) ** 0.5 * sum_squares(placed.T)


def residual_freedom(count: Scalar, df: Scalar, lost: Floats | None) -> tuple[Scalar, Scalar]:
    """The divisor of the RSS, `trace((I - H)**2)`, and Satterthwaite's degrees of freedom; 0 if none are left.

    `lost` is `I - H` on the directions that the fit uses, as a symmetric matrix or its eigenvalues, and None for
    least squares. Expanding the square instead would cancel every digit when the fit nearly interpolates.
    """
    xp, rounding = namespace(df), epsilon(df) ** 0.5
    divisor = freedom = count - df
    exhausted = freedom < rounding * count**0.5
    if lost is not None:
        trace, squared = (lost.sum(), lost**2) if lost.ndim == 1 else (lost.trace(), matmul(lost, lost))
        unused = xp.round(frozen(freedom - trace))
        divisor, fourth = unused + (lost**2).sum(), unused + (squared**2).sum()
        # With more directions than rows, `unused` is negative and the sums do cancel.
        exhausted |= divisor < -unused * rounding
        freedom = xp.maximum(divisor**2 / xp.maximum(fourth, -unused * 16 * epsilon(df)), 1)
    return xp.where(exhausted, 0, divisor), xp.where(exhausted, 0, freedom)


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


def has_leverage_one(frame: Frame, rows: Rows, weights: PerRow, leverage: PerRow, norms: PerColumn) -> Any:
    """To within each row's own rounding error, which grows with its reach into the weak directions."""
    frame, rows, weights, leverage, norms = frozen((frame, rows, weights, leverage, norms))
    close = leverage > 1 - epsilon(leverage) ** 0.5

    def within_rounding() -> Any:
        scaled = frame.whitening * norms[:, None]
        inverse = replace(frame, whitening=matmul(frame.whitening, scaled.T))
        reach = row_diagnostics(inverse, rows, weights, 0 * norms, frame.mean_scale)[0]
        return close & (1 - leverage < 16 * epsilon(leverage) * (reach + sum_squares(scaled.T).max() ** 0.5))

    return unless(close.any(), close, within_rounding)


def weighted_products(frame: Frame, X: Floats, weights: PerRow, factors: PerRow) -> Square:
    """The sum of each row's outer product in the frame, times the square of its factor."""

    def products(block: Any) -> Square:
        scores = frame.of_rows(*block[:2]) * block[2][:, None]
        return matmul(scores.T, scores)

    return sum_over_blocks(products, (X, weights, factors))


def blind_directions(frame: Frame, X: Floats, weights: PerRow, labels: np.ndarray) -> Square:
    """Those that one cluster alone determines. Its residuals are orthogonal to them, whatever its errors are.

    Each cluster's products B add up to at most the identity, so these are where the sum of `B @ B` reaches it.
    """
    xp, placed = namespace(weights), frozen(frame.of_rows(X, weights))
    if xp is np:
        heavy = np.flatnonzero(np.bincount(labels, sum_squares(placed.T)) > 0.5)
        blocks = (placed[labels == label] for label in heavy)
        squares = (np.linalg.matrix_power(matmul(block.T, block), 2) for block in blocks)
        total = sum(squares, np.zeros((placed.shape[1],) * 2, placed.dtype))
    else:

        def square(column: PerRow) -> Square:
            part = jax.ops.segment_sum(placed * column[:, None], labels, int(labels.max()) + 1)
            return matmul(part.T, part)

        total = jax.lax.map(square, placed.T).sum(0)
    values, vectors = xp.linalg.eigh(finite_or_zero(total))
    return vectors * (values > 1 - epsilon(values) ** 0.5)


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
