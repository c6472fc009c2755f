"""Generalised least squares."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import cholesky, matmul, sum_squares
from jaxreg.base.inputs import as_covariance
from jaxreg.base.record import record
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import ArrayLike, Floats, PerRow
from jaxreg.estimators.contract import Data, Regression
from jaxreg.estimators.ridge import OLS


@record
class GLS(Regression):
    """Least squares for errors whose covariance is `sigma**2 * cov`, with `cov` a known `(n, n)` matrix."""

    cov: ArrayLike

    def checked(self, data: Data) -> Self:
        if not isinstance(data, Rows) or data.weights is not None:
            raise ValueError("GLS needs all the rows, and no weights: put unequal variances into cov.")
        return replace(super().checked(data), cov=as_covariance(self.cov, len(data.y), data.dtype))

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def ordinary(self) -> OLS:
        return OLS(intercept=self.intercept, standardize=self.standardize)

    def decorrelate(self, rows: Rows) -> Rows:
        """Rows on which `ordinary` gives this estimator."""
        if rows.weights is not None:
            raise ValueError("GLS cannot be cross-validated, since its rows are not independent.")
        both, weights = _decorrelate(self.cov, jnp.hstack([rows.X.astype(rows.dtype), rows.y]))
        return Rows(both[:, : rows.columns], both[:, rows.columns :], weights, rows.single)

    def fit(self, data: Data) -> Fit:
        assert isinstance(data, Rows)
        return self.ordinary.fit(self.decorrelate(data))


@jax.jit
def _decorrelate(cov: Floats, columns: Floats) -> tuple[Floats, PerRow]:
    """Whiten, and then reflect so that the column of ones is constant again and can stay an intercept."""
    ones = jnp.ones_like(columns[:, :1])
    white = jax.scipy.linalg.solve_triangular(cholesky(cov).T, jnp.hstack([ones, columns - columns[0]]), lower=True)
    level = jnp.sqrt((white[:, 0] ** 2).mean()) * jnp.where(white[:, 0].sum() > 0, -1, 1)
    normal = white[:, 0] - level
    reflected = white[:, 1:] - normal[:, None] * (2 * matmul(normal, white[:, 1:]) / sum_squares(normal))
    return reflected / level + columns[0], level**2 * ones[:, 0]
