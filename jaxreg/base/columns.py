"""A tall data frame's columns, read as a matrix one block of rows at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Columns:
    """Copying a large frame whole takes longer than fitting it. Only NumPy kernels that go by blocks take this."""

    ndim = 2

    def __init__(self, columns: Sequence[np.ndarray], dtype: np.dtype, names: tuple[str, ...] | None) -> None:
        self.columns, self.dtype, self.names = columns, dtype, names
        self.shape = (len(columns[0]), len(columns))
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.array([column[rows] for column in self.columns], self.dtype).T

    def subset(self, rows: slice) -> "Columns":
        return Columns([column[rows] for column in self.columns], self.dtype, self.names)

    def astype(self, dtype: Any, copy: Any = None) -> np.ndarray:
        return self[:].astype(dtype, copy=False)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.astype(dtype or self.dtype)


def dense(matrix: Any) -> Any:
    return np.asarray(matrix) if isinstance(matrix, Columns) else matrix
