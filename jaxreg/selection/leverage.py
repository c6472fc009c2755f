"""Each row's place in the span of X, and how far its least-squares leverage is from 1."""

from typing import Any

import numpy as np

from jaxreg.base.arrays import matmul, namespace, reciprocal, sum_squares, with_entry
from jaxreg.base.branches import unless
from jaxreg.base.record import record
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats, PerRow, Scalar
from jaxreg.core.blocks import map_blocks, sum_over_blocks
from jaxreg.core.compress import row_weights, unrotate
from jaxreg.core.compressed import Compressed, Mean
from jaxreg.core.problem import Problem
from jaxreg.core.spectrum import Spectrum

_STORED_CELLS = 2**20
_TIGHT = 0.02  # Below this, one minus the leverage has lost too many digits to subtraction.


@record
class Geometry:
    """Gives U, the left singular vectors of the weighted rows. Large tall data form it a block at a time."""

    stored: Floats | None
    to_basis: Floats | None
    x_mean: Mean | None
    y_mean: Mean | None
    coordinates: Floats  # U'y
    per_weight: Scalar  # The intercept's leverage per unit of weight.

    @staticmethod
    def of(rows: Rows, data: Compressed, problem: Problem, spectrum: Spectrum, intercept: bool) -> "Geometry":
        x_mean, y_mean = (data.x_mean, data.y_mean) if intercept else (None, None)
        common = (x_mean, y_mean, matmul(spectrum.left.T, problem.targets), intercept / data.weight)
        if problem.wide:
            return Geometry(unrotate(spectrum.left, row_weights(rows), data.anchor), None, *common)
        geometry = Geometry(None, spectrum.right * reciprocal(spectrum.values), *common)
        if rows.X.size > _STORED_CELLS:
            return geometry
        return Geometry(geometry.place(geometry.blocks(rows))[0], None, *common)

    def blocks(self, rows: Rows) -> Any:
        return rows.X if self.stored is None else self.stored, rows.y, rows.weights

    def basis(self, block: Any) -> tuple[Floats, PerRow]:
        """U and the weights."""
        X, y, weights = block
        xp = namespace(y)
        if self.stored is None:
            X = matmul(X.astype(y.dtype, copy=False) if self.x_mean is None else self.x_mean.centre(X), self.to_basis)
            X = X if weights is None else X * xp.sqrt(weights)[:, None]
        return X, xp.ones(len(y), y.dtype) if weights is None else weights

    def place(self, block: Any) -> tuple[Floats, Floats, PerRow]:
        """U, the weighted least-squares residuals, and the weights."""
        (basis, weights), y = self.basis(block), block[1]
        y = (y if self.y_mean is None else self.y_mean.centre(y)) * namespace(y).sqrt(weights)[:, None]
        return basis, y - matmul(basis, self.coordinates), weights


@record
class Slack:
    values: PerRow  # One minus the leverage; exactly 0 where dropping the row would lower the rank.
    slot: Any  # The row of `residuals` that replaces this row's, or -1.
    residuals: Floats
    stuck: Any  # Leverage 1 at every lam, through an unpenalised column.
    free_part: Floats | None  # From coordinates to those of the unpenalised coefficients.


def measure_slack(geometry: Geometry, rows: Rows, problem: Problem, spectrum: Spectrum) -> Slack:
    xp, n = namespace(rows.y), len(rows.y)

    def rough(block: Any) -> Floats:
        basis, weights = geometry.basis(block)
        return 1 - weights * geometry.per_weight - sum_squares(basis.T)

    values = map_blocks(rough, geometry.blocks(rows))
    # Leverages add up to the rank, which bounds how many rows can be tight.
    count = max(1, int((values < _TIGHT).sum())) if xp is np else min(n, int((rows.columns + 1) / (1 - _TIGHT)))
    tight = xp.argpartition(values, count - 1)[:count].astype(np.int32)
    zeros, nowhere = xp.zeros((count, rows.responses), rows.dtype), xp.zeros(count, bool)

    def careful() -> tuple[Floats, Floats, Any]:
        if spectrum.right is None:  # Only wide data of full rank leave it out, and they have no slack.
            return zeros[:, 0], zeros, nowhere
        return _remeasure(geometry, rows, problem, spectrum, tight)

    needed = (values < _TIGHT).any()
    slack, residuals, stuck = unless(needed, (values[tight], zeros, nowhere), careful)
    slot = with_entry(
        xp.full(n, -1, np.int32), tight, xp.where(values[tight] < _TIGHT, xp.arange(count, dtype=np.int32), -1)
    )
    free_part = None
    if problem.factors is not None and spectrum.right is not None:
        metric = (problem.factors == 0) * (1 if problem.scale is None else problem.scale**2)
        free_part = matmul(spectrum.right.T * metric.astype(rows.dtype), spectrum.right)
    return Slack(xp.where(slot < 0, values, slack[slot]), slot, residuals, (slot >= 0) & stuck[slot], free_part)


def _remeasure(geometry: Geometry, rows: Rows, problem: Problem, spectrum: Spectrum, tight: Any) -> Any:
    """Slack as the squared length of a row's indicator outside the span, in which errors are of second order."""
    xp, blocks = namespace(rows.y), geometry.blocks(rows)

    def with_mean(block: Any) -> tuple[Floats, Floats]:
        basis, residual, weights = geometry.place(block)
        return xp.hstack([basis, xp.sqrt(weights * geometry.per_weight)[:, None]]), residual

    own = with_mean([None if part is None else part[tight] for part in blocks])[0]

    def moments(block: Any) -> tuple[Floats, ...]:
        basis, residual = with_mean(block[0])
        outside = (block[1][:, None] == tight) - matmul(basis, own.T)
        return sum_squares(outside), matmul(basis.T, outside), matmul(outside.T, residual), matmul(basis.T, residual)

    length, inside, along, drift = sum_over_blocks(moments, (blocks, xp.arange(len(rows.y), dtype=np.int32)))
    slack = length - sum_squares(inside)
    influence = matmul(spectrum.right * problem.noise[:, None], (own[:, :-1] * reciprocal(spectrum.values)).T)
    floor = sum_squares(influence) + (4 * np.finfo(rows.dtype).eps) ** 2
    some = slack > floor
    stuck = ~some & (sum_squares((own[:, :-1] * spectrum.penalised).T) <= floor)
    return slack * some, (along - matmul(inside.T, drift)) * some[:, None], stuck
