"""Data reduced to a size that does not depend on the number of rows."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import column_of, namespace
from jaxreg.base.levels import Levels
from jaxreg.base.record import record, static
from jaxreg.base.schema import NO_SCHEMA, Schema
from jaxreg.base.shapes import Coefficients, Count, Flag, Floats, PerColumn, PerResponse, Scalar, Square


@record
class Mean:
    """A mean in two parts, so that the difference of two means keeps its digits under a large offset."""

    origin: Floats
    offset: Floats

    @property
    def value(self) -> Floats:
        return self.origin + self.offset

    def minus(self, other: "Mean") -> "Mean":
        return Mean(self.origin - other.origin, self.offset - other.offset)

    def centre(self, values: Floats) -> Floats:
        centred = values.astype(self.origin.dtype, copy=False) - self.origin
        centred -= self.offset
        return centred


@record
class Changes:
    """Zeros that carry the derivatives of X'X and X'y.

    A triangle is not a smooth function of rank-deficient rows, but these moments are. So the triangle is
    frozen, and the true X'X is `rows.T @ rows + gram`.
    """

    gram: Square
    cross: Coefficients

    @staticmethod
    def none(rows: Floats, targets: Floats) -> "Changes":
        columns = rows.shape[1]
        return Changes(jnp.zeros((columns, columns), rows.dtype), jnp.zeros((columns, targets.shape[1]), rows.dtype))


@record
class Conditioning:
    """What compressing learned about the triangle, kept so that a solve need not find it again."""

    correlation: Square
    independent: Flag  # The columns that vary are clearly of full rank.


@record
class Compressed:
    """The centred, weighted least-squares problem: `RSS(b) = residual + sum((targets - rows @ b)**2)`.

    With more rows than columns, `rows` is a p by p upper triangle. Otherwise it is a rotation of the n rows,
    in which the mean has left one row zero.
    """

    rows: Floats
    targets: Floats
    residual: PerResponse
    x_mean: Mean
    y_mean: Mean
    spread: PerColumn  # Norms of the centred columns; 0 for a constant one.
    weight: Scalar
    count: Count  # Rows of positive weight.
    conditioning: Conditioning | None  # Triangle only.
    anchor: Count | None  # Rotated rows only: the index of the zero row.
    changes: Changes | None = None
    single: bool = static(default=False)
    pieces: tuple["Compressed", ...] = ()  # One per fold, if `compress` was given folds.
    labels: tuple[Any, ...] = static(default=())  # Those folds' labels.
    schema: Schema = static(default=NO_SCHEMA)
    unused: Levels = static(default=frozenset())  # They keep their columns until a fit, so that parts can merge.

    def bare(self) -> "Compressed":
        """Without folds and names, which kernels do not need and would compile anew for."""
        if not self.pieces and self.schema == NO_SCHEMA:
            return self
        return replace(self, pieces=(), labels=(), schema=NO_SCHEMA, unused=frozenset())

    @property
    def wide(self) -> bool:
        return self.anchor is not None

    @property
    def dtype(self) -> np.dtype:
        return self.rows.dtype

    @property
    def columns(self) -> int:
        return self.rows.shape[-1]

    @property
    def responses(self) -> int:
        return self.targets.shape[-1]

    @property
    def valid_design(self) -> Flag:
        xp = namespace(self.rows)
        return xp.isfinite(self.spread + self.x_mean.offset).all() & (self.weight > 0)

    @property
    def valid_targets(self) -> Floats:
        return namespace(self.rows).isfinite(self.y_mean.value)

    def of_target(self, index: Any) -> "Compressed":
        """The same data with one target, as a column."""
        targets, residual, y_mean = jax.tree.map(
            lambda leaf: column_of(leaf, index), (self.targets, self.residual, self.y_mean)
        )
        changes = self.changes and Changes(self.changes.gram, column_of(self.changes.cross, index))
        return replace(self, targets=targets, residual=residual, y_mean=y_mean, changes=changes, single=True)
