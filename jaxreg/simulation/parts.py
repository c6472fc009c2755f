"""Covariances and noise distributions. Their parameters are leaves, so a grid over them compiles once."""

from typing import Any

import jax
import numpy as np

from jaxreg.base.record import record
from jaxreg.base.shapes import Floats


@record
class AR1:
    """Columns i and j have correlation `rho**abs(i - j)`."""

    rho: float

    def matrix(self, columns: int) -> np.ndarray:
        return float(self.rho) ** abs(np.arange(columns) - np.arange(columns)[:, None])


@record
class Equicorrelated:
    """Every two columns have correlation `rho`."""

    rho: float

    def matrix(self, columns: int) -> np.ndarray:
        return np.where(np.eye(columns), 1, float(self.rho))


@record
class StudentT:
    """Heavy tails: t with `df` above 2, scaled to variance 1."""

    df: float

    def check(self) -> None:
        if not 2 < self.df < np.inf:
            raise ValueError(
                f"StudentT needs df above 2 to have a variance, but has {self.df}. Pass a function instead."
            )

    def draw(self, key: jax.Array, n: int, dtype: Any) -> Floats:
        return jax.random.t(key, self.df, (n,), dtype) * ((self.df - 2) / self.df) ** 0.5


@record
class Skewed:
    """A gamma distribution with this skewness, centred and scaled. 2 is the exponential."""

    skewness: float = 2.0

    def check(self) -> None:
        if not 0 < abs(self.skewness) < np.inf:
            raise ValueError(f"Skewed needs a finite skewness other than 0, but has {self.skewness}.")

    def draw(self, key: jax.Array, n: int, dtype: Any) -> Floats:
        shape = 4 / self.skewness**2
        return (jax.random.gamma(key, shape, (n,), dtype) - shape) * self.skewness / 2
