"""A data set, with its shapes checked."""

from typing import Any

import numpy as np

from jaxreg.base.arrays import column_of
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
from jaxreg.base.shapes import ArrayLike, Matrix, PerRow, Responses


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

    def of_target(self, index: Any) -> "Rows":
        return Rows(self.X, column_of(self.y, index), self.weights, single=True)

    def require_finite(self) -> None:
        """Kernels notice bad values for free; this slower scan says where they are."""
        require_finite(self.X, "X")
        require_finite(self.y[:, 0] if self.single else self.y, "y")


def as_design(X: ArrayLike, name: str = "X") -> Any:
    matrix = as_matrix(as_numbers(X, name), name)
    if not all(matrix.shape):
        raise ValueError(f"{name} has no {'columns' if len(matrix) else 'rows'}: its shape is {matrix.shape}.")
    return matrix


def as_weights(weights: ArrayLike | None, rows: int, dtype: np.dtype) -> PerRow | None:
    if weights is None:
        return None
    checked = as_nonnegative(weights, "weights", dtype)
    if checked.shape != (rows,):
        raise ValueError(f"weights must have one value per row, shape ({rows},), but has shape {checked.shape}.")
    values = peek(checked)
    if values is not None and not values.any():
        raise ValueError("weights are all zero, which leaves no rows to fit.")
    return checked


def as_rows(X: ArrayLike, y: ArrayLike, weights: ArrayLike | None = None) -> Rows:
    design = as_design(X)
    response = as_numbers(y, "y")
    columns = as_matrix(response, "y")
    if len(columns) != len(design):
        raise ValueError(
            f"X has {len(design)} rows but y has {len(columns)}: their shapes are {design.shape} and {response.shape}."
        )
    if columns.shape[1] == 0:
        raise ValueError(f"y has no columns: its shape is {columns.shape}.")
    dtype = working_dtype(X=(X, design), y=(y, response))
    if design.dtype.itemsize > dtype.itemsize:
        design = cast(design, dtype)
    return Rows(design, cast(columns, dtype), as_weights(weights, len(design), dtype), response.ndim == 1)
