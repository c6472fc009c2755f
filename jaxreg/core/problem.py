"""Compressed data with the model's options applied: the penalised problem that every solver sees."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.base.arrays import column_of, frozen, namespace, reciprocal, unit_diagonal
from jaxreg.base.record import record, static
from jaxreg.base.shapes import Floats, PerColumn, PerResponse
from jaxreg.core.compressed import Changes, Compressed, Conditioning
from jaxreg.core.derivatives import change
from jaxreg.core.rank import rounding_noise


@record
class Problem:
    """Minimise `residual + sum((targets - rows @ b)**2) + lam * sum(factors * (scale * b)**2)`.

    `b` is in the user's units throughout. `scale` and `factors` are None where they are all 1. Wide data
    carry their derivatives in `rows` and `targets`, tall data in `changes`.
    """

    rows: Floats
    targets: Floats
    residual: PerResponse
    changes: Changes | None
    scale: PerColumn | None
    factors: PerColumn | None
    norms: PerColumn  # Frozen. 0 for a column that holds only rounding error.
    noise: PerColumn
    conditioning: Conditioning | None
    wide: bool = static()

    @property
    def metric(self) -> PerColumn:
        """The weight of each squared coefficient in the penalty, before `lam`."""
        metric = namespace(self.rows).ones_like(self.norms) if self.factors is None else self.factors
        return metric if self.scale is None else metric * self.scale**2

    @property
    def root_metric(self) -> PerColumn:
        """Its square root, which stays in range for any units. Not differentiable at a zero factor."""
        xp = namespace(self.rows)
        root = xp.ones_like(self.norms) if self.factors is None else xp.sqrt(self.factors)
        return root if self.scale is None else root * self.scale

    def of_target(self, index: Any) -> "Problem":
        """With one target, as a column; with all for an index of None."""
        changes = self.changes and replace(self.changes, cross=column_of(self.changes.cross, index))
        targets, residual = column_of(self.targets, index), column_of(self.residual, index)
        return replace(self, targets=targets, residual=residual, changes=changes)


def pose(data: Compressed, intercept: bool, standardize: bool, factors: PerColumn | None = None) -> Problem:
    xp = namespace(data.rows)
    root_weight = xp.sqrt(data.weight)
    rows, targets, changes, conditioning = data.rows, data.targets, data.changes, data.conditioning
    residual = data.residual
    norms, level = frozen((data.spread, data.x_mean.value * root_weight))
    noise = rounding_noise(norms, level, len(rows))

    scale = None
    if standardize:
        # A constant column has no spread. Without an intercept, its size keeps the fit free of its units.
        stand_in = xp.where(level != 0, abs(data.x_mean.value), 1) if not intercept else 1
        scale = xp.where(norms > 0, data.spread / root_weight, stand_in)

    if not intercept:
        mean_row, mean_target = data.x_mean.value * root_weight, data.y_mean.value * root_weight
        if data.wide:
            slot = (xp.arange(len(rows)) == data.anchor)[:, None]
            rows, targets = xp.where(slot, mean_row, rows), xp.where(slot, mean_target, targets)
        else:
            rows, targets = frozen((xp.vstack([rows, mean_row[None]]), xp.vstack([targets, mean_target[None]])))
            if changes is not None:
                changes = Changes(
                    changes.gram + _product_change(mean_row[:, None], mean_row),
                    changes.cross + _product_change(mean_row[:, None], mean_target),
                )
                residual = residual + _product_change(mean_target, mean_target)
        centred, norms = norms, xp.hypot(norms, level)
        noise = rounding_noise(norms, 0 * level, len(rows))
        if conditioning is not None:
            conditioning = _uncentred(conditioning, centred * reciprocal(norms), level * reciprocal(norms))

    if data.wide and intercept and (xp is not np or not norms.all()):
        # What is left of a constant column is rounding error. It has no value, but it keeps its derivative.
        rows = xp.where(norms == 0, 0 if xp is np else change(rows), rows)
    return Problem(rows, targets, residual, changes, scale, factors, norms, noise, conditioning, data.wide)


def _product_change(left: Floats, right: Floats) -> Floats:
    """`change(left * right)`, without the product, which could overflow."""
    return change(left) * right + frozen(left) * change(right)


def _uncentred(centred: Conditioning, varying: PerColumn, level: PerColumn) -> Conditioning:
    """`varying` and `level` are the parts of each unit column that are off and along the column of ones."""
    xp = namespace(level)
    gram = centred.correlation * varying * varying[:, None] + level * level[:, None]
    constants = ((varying == 0) & (level != 0)).sum()
    # A row more cannot make columns dependent, but it raises their noise with their norm.
    resolved = ((varying == 0) | (varying > 1e3 * np.finfo(level.dtype).eps ** 0.75)).all()
    return Conditioning(unit_diagonal(gram, xp.ones_like(level)), centred.independent & resolved & (constants <= 1))
