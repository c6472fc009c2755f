"""The built-in scenario."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxreg.base.inputs import as_count, as_floats, as_nonnegative, as_numbers, peek, working_dtype
from jaxreg.base.record import record, static
from jaxreg.base.rows import as_design
from jaxreg.base.shapes import ArrayLike, Square


@record
class LinearModel:
    """`y = intercept + X @ beta + sigma * noise`, with standard normal noise.

    Attributes:
        beta: The true slopes, `(p,)`.
        sigma: The noise's standard deviation.
        n: The number of Gaussian rows, drawn afresh for each replicate.
        cov: Their covariance, `(p, p)`; the identity by default.
        X: A fixed design, in place of `n`.
        intercept: The true intercept.
    """

    beta: ArrayLike
    sigma: ArrayLike = 1.0
    n: Any = static(default=None)
    cov: ArrayLike = None
    X: ArrayLike = None
    intercept: ArrayLike = 0.0

    def checked(self) -> Self:
        """Refuse bad settings, and turn the rest into arrays in the precision of X, or else of beta."""
        if self.X is None and self.n is None:
            raise ValueError("LinearModel needs n, for Gaussian rows, or a fixed X.")
        if self.X is not None and self.cov is not None:
            raise ValueError("cov describes Gaussian rows, so it cannot go with a fixed X.")
        name, leading = ("beta", self.beta) if self.X is None else ("X", self.X)
        dtype = working_dtype(**{name: (leading, as_numbers(leading, name))})
        beta = as_floats(self.beta, "beta", dtype)
        if beta.ndim > 1 or not beta.size:
            raise ValueError(f"beta must be a vector of slopes, but has shape {beta.shape}.")
        X = None if self.X is None else as_floats(as_design(self.X), "X", dtype)
        if X is not None and X.shape[1] != beta.size:
            raise ValueError(f"beta has {beta.size} slopes, but X has {X.shape[1]} columns.")
        if X is not None and self.n not in (None, len(X)):
            raise ValueError(f"n is {self.n}, but X has {len(X)} rows. With a fixed X, leave n out.")
        sigma, intercept = as_nonnegative(self.sigma, "sigma", dtype), as_floats(self.intercept, "intercept", dtype)
        if sigma.ndim or intercept.ndim:
            raise ValueError(
                f"sigma and intercept must be numbers, but have shapes {sigma.shape} and {intercept.shape}."
            )
        return replace(
            self,
            beta=beta.reshape(-1),
            sigma=sigma,
            n=as_count(self.n, "n") if X is None else len(X),
            cov=None if self.cov is None else _as_covariance(self.cov, beta.size, dtype),
            X=X,
            intercept=intercept,
        )


def _as_covariance(cov: ArrayLike, columns: int, dtype: np.dtype) -> Square:
    matrix = as_floats(cov, "cov", dtype)
    if matrix.shape != (columns, columns):
        raise ValueError(f"cov must have shape ({columns}, {columns}), like beta, but has shape {matrix.shape}.")
    values = peek(matrix)
    if values is not None:
        sd = np.sqrt(abs(values.diagonal()))
        if (abs(values - values.T) > 1e3 * np.finfo(dtype).eps * sd * sd[:, None]).any():
            raise ValueError("cov must be symmetric.")
        try:
            np.linalg.cholesky(values)
        except np.linalg.LinAlgError:
            raise ValueError("cov must be positive definite.") from None
    return matrix
