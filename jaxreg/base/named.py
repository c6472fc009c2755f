"""A data frame that needs no frame library: NumPy columns by name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Coded:
    """A category. Each row has an index into `levels`, or -1 if it is missing."""

    levels: tuple[str, ...]
    codes: np.ndarray

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> "Coded":
        return Coded(self.levels, self.codes[rows])

    def seen(self) -> dict[str, int]:
        """The code of each level that occurs."""
        return {self.levels[code]: code for code in np.unique(self.codes).tolist() if code >= 0}


@dataclass(frozen=True)
class NamedColumns:
    columns: Mapping[str, np.ndarray | Coded]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))
