"""A data set, with its shapes checked."""

from typing import Any

import numpy as np

from jaxreg.base.arrays import column_of
from jaxreg.base.columns import Columns, dense
from jaxreg.base.frames import is_frame, read_frame
from jaxreg.base.inputs import (
    as_matrix,
    as_nonnegative,
    as_numbers,
    cast,
    peek,
    require_finite,
    working_dtype,
)
from jaxreg.base.record import record, static
from jaxreg.base.schema import NO_SCHEMA, Schema
from jaxreg.base.shapes import ArrayLike, Matrix, PerRow, Responses
from jaxreg.base.tracing import is_traced


@record
class Rows:
    """`X` keeps the type that it came with, and is cast block by block so that it is never copied whole."""

    X: Matrix
    y: Responses
    weights: PerRow | None
    single: bool = static(default=False)  # The user's y was a vector.

    @property
    def dtype(self) -> np.dtype:
        return self.y.dtype

    @property
    def columns(self) -> int:
        return self.X.shape[1]

    @property
    def responses(self) -> int:
        return self.y.shape[1]

    def subset(self, indices: np.ndarray) -> "Rows":
        """`indices` rise. Evenly spaced ones copy nothing."""
        steps = np.diff(indices)
        even = not steps.size or (steps == steps[0]).all()
        chosen = slice(indices[0], indices[-1] + 1, steps[0] if steps.size else 1) if even else indices
        X = self.X.subset(chosen) if even and isinstance(self.X, Columns) else self.X[chosen]
        return Rows(X, self.y[chosen], None if self.weights is None else self.weights[chosen], self.single)

    def of_target(self, index: Any) -> "Rows":
        return Rows(self.X, column_of(self.y, index), self.weights, single=True)

    def require_finite(self) -> None:
        """Kernels notice bad values for free; this slower scan says where they are."""
        require_finite(self.X, "X", getattr(self.X, "names", None))
        require_finite(self.y[:, 0] if self.single else self.y, "y")


class NoRows(ValueError):
    """An error for a whole data set, but not for one batch of many."""

    def __init__(self, message: str, dropped: int = 0) -> None:
        super().__init__(message)
        self.dropped = dropped


def read_design(
    X: ArrayLike,
    name: str = "X",
    like: Schema | None = None,
    *,
    intercept: bool = True,
    every_level: bool = False,
    check: bool = True,
) -> tuple[Any, Schema]:
    """A matrix, which may be `Columns`, and its schema. With `check`, a frame's bad cell is refused by name."""
    schema = NO_SCHEMA
    if is_frame(X):
        X, schema = read_frame(X, name, like, intercept=intercept, every_level=every_level)
        # Kernels notice the bad cells of a large frame for free, and `Columns` knows its names.
        if check and not isinstance(X, Columns):
            require_finite(X, name, schema.names)
    matrix = X if isinstance(X, Columns) else as_matrix(as_numbers(X, name), name)
    if not len(matrix):
        raise NoRows(f"{name} has no rows: its shape is {matrix.shape}.")
    if not matrix.shape[1]:
        raise ValueError(f"{name} has no columns: its shape is {matrix.shape}.")
    return matrix, schema


def as_named_design(
    X: ArrayLike, name: str = "X", like: Schema | None = None, intercept: bool = True
) -> tuple[Any, Schema]:
    matrix, schema = read_design(X, name, like, intercept=intercept)
    if isinstance(matrix, Columns):
        matrix = dense(matrix)
        require_finite(matrix, name, schema.names)
    return matrix, schema


def as_design(X: ArrayLike, name: str = "X", like: Schema | None = None, intercept: bool = True) -> Any:
    return as_named_design(X, name, like, intercept)[0]


def as_weights(weights: ArrayLike | None, rows: int, dtype: np.dtype) -> PerRow | None:
    if weights is None:
        return None
    checked = as_nonnegative(weights, "weights", dtype)
    if checked.shape != (rows,):
        raise ValueError(f"weights must have one value per row, shape ({rows},), but has shape {checked.shape}.")
    values = peek(checked)
    if values is not None and not values.any():
        raise NoRows("weights are all zero, which leaves no rows to fit.")
    return checked


def as_rows(X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Rows:
    design: Any = X if isinstance(X, Columns) else as_design(X)
    response = as_numbers(y, "y")
    columns = as_matrix(response, "y")
    if len(columns) != len(design):
        raise ValueError(
            f"X has {len(design)} rows but y has {len(columns)}: their shapes are {design.shape} and {response.shape}."
        )
    if columns.shape[1] == 0:
        raise ValueError(f"y has no columns: its shape is {columns.shape}.")
    dtype = working_dtype(X=(X, design), y=(y, response))
    if is_traced((response, weights)):
        design = dense(design)
    if design.dtype.itemsize > dtype.itemsize:
        design = cast(design, dtype)
    return Rows(design, cast(columns, dtype), as_weights(weights, len(design), dtype), response.ndim == 1)
