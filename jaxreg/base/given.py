"""A user's data set, with the names and the dropped rows that its results must carry."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.base.alignment import require_aligned
from jaxreg.base.arrays import poison
from jaxreg.base.columns import Columns, dense
from jaxreg.base.frames import is_frame, read_frame
from jaxreg.base.inputs import as_numbers, peek, require_finite
from jaxreg.base.levels import unused_levels, without_levels
from jaxreg.base.rows import NoRows, Rows, as_rows, read_design
from jaxreg.base.schema import NO_SCHEMA, Schema
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.tracing import gathered


class Given(NamedTuple):
    data: Any  # Rows, or Compressed.
    schema: Schema = NO_SCHEMA
    incomplete: np.ndarray | None = None  # The dropped rows. They keep their places, with a weight of 0.

    def dense(self) -> "Given":
        """With an X that every kernel can read: one array, and whole on each device of an explicit mesh."""
        if not isinstance(self.data, Rows) or type(self.data.X) is np.ndarray:
            return self
        rows = jax.tree.map(lambda leaf: gathered(dense(leaf)), self.data)
        if isinstance(self.data.X, Columns):
            require_finite(rows.X, "X", self.schema.names)
        return self._replace(data=rows)

    def by_row(self, values: Floats) -> Floats:
        """NaN for the dropped rows."""
        return values if self.incomplete is None else poison(self.incomplete, values.T).T


def drops_missing(missing: str) -> bool:
    if missing not in ("error", "drop"):
        raise ValueError(f"missing must be 'error' or 'drop', but is {missing!r}.")
    return missing == "drop"


def incomplete_rows(*arrays: Any) -> np.ndarray:
    values = [peek(array) for array in arrays]
    if any(each is None for each in values):
        raise ValueError("missing='drop' must see the data, so it cannot be traced. Use weights of 0 instead.")
    return np.logical_or.reduce([np.isnan(each).reshape(len(each), -1).any(1) for each in values])


def filled(array: Any, incomplete: np.ndarray) -> Any:
    """With a complete row, if there is one, in place of each of the others."""
    values = peek(array).copy()
    values[incomplete] = np.nan_to_num(values[incomplete.argmin()])
    return values


def read_rows(
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike,
    missing: str = "error",
    *,
    intercept: bool = True,
    like: Schema | None = None,
    every_level: bool = False,
) -> Given:
    """X may come back as `Columns`. The keywords are those of `read_frame`."""
    drop, schema = drops_missing(missing), NO_SCHEMA
    if is_frame(X):
        require_aligned(X, y, "y")
        require_aligned(X, weights, "weights")
        X, schema = read_design(X, like=like, intercept=intercept, every_level=every_level, check=not drop)
    if is_frame(y):
        y, targets = read_frame(y, "y", like and Schema(like.targets))
        y, schema = dense(y), replace(schema, targets=targets.columns)
        if not drop:
            require_finite(y, "y", schema.targets)
    if not drop:
        return Given(as_rows(X, y, weights), schema)
    given = _without_incomplete(X, y, weights, schema)
    if every_level or not (unused := unused_levels(given.data, schema)):
        return given
    schema, kept = without_levels(given.schema, unused)
    return given._replace(data=replace(given.data, X=given.data.X[:, kept]), schema=schema)


def _without_incomplete(X: ArrayLike, y: ArrayLike, weights: ArrayLike, schema: Schema) -> Given:
    rows = as_rows(dense(X), y)
    weights = np.ones(len(rows.y), rows.dtype) if weights is None else as_numbers(weights, "weights")
    incomplete = incomplete_rows(rows.X, rows.y, *([weights] if weights.shape == (len(rows.y),) else []))
    if incomplete.all():
        raise NoRows("Every row has a missing value, which leaves none to fit.", len(incomplete))
    X, y = filled(rows.X, incomplete), filled(rows.y[:, 0] if rows.single else rows.y, incomplete)
    require_finite(X, "X", schema.names)
    weights = np.where(incomplete, 0, weights) if weights.shape == incomplete.shape else weights
    return Given(as_rows(X, y, weights), replace(schema, dropped=int(incomplete.sum())), incomplete)
