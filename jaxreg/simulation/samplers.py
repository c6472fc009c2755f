"""How one replicate is drawn.

With normal noise, the compressed data can be drawn directly, at a cost that does not depend on n. The rows,
when wanted, are then a random rotation of them, so that both describe the same replicate.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import cholesky, matmul
from jaxreg.base.record import record
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats, Matrix, Square
from jaxreg.core.compress import compress_rows
from jaxreg.core.compressed import Compressed, Mean
from jaxreg.core.triangle import from_triangle
from jaxreg.simulation.scenario import LinearModel


@record
class RowSampler:
    """Draws the rows and compresses them."""

    model: LinearModel
    factor: Square | None  # The upper Cholesky factor of the rows' covariance.

    def rows(self, key: jax.Array) -> Rows:
        model, (x_key, noise_key) = self.model, jax.random.split(key)
        X = model.X
        if X is None:
            X = self._correlate(jax.random.normal(x_key, (model.n, len(model.beta)), model.beta.dtype))
        return self._respond(X, jax.random.normal(noise_key, (len(X),), X.dtype))

    def compressed(self, key: jax.Array) -> Compressed:
        return compress_rows(self.rows(key))

    def _correlate(self, standard: Floats) -> Floats:
        return standard if self.factor is None else matmul(standard, self.factor)

    def _respond(self, X: Matrix, noise: Floats) -> Rows:
        y = self.model.intercept + matmul(X, self.model.beta) + self.model.sigma * noise
        return Rows(X, y[:, None], None, single=True)


@record
class TriangleSampler(RowSampler):
    """Bartlett's decomposition: the triangle of centred Gaussian rows has independent normal and chi entries."""

    def _standard(self, key: jax.Array) -> tuple[Floats, Floats]:
        """The triangle and the means of standard normal columns: those of X, and last the noise."""
        n, size, dtype = self.model.n, len(self.model.beta) + 1, self.model.beta.dtype
        normal_key, chi_key, _ = jax.random.split(key, 3)
        above = np.triu_indices(size, 1)
        normals = jax.random.normal(normal_key, (len(above[0]) + size,), dtype)
        source = np.zeros((size, size), np.int32)
        source[above] = size + np.arange(len(above[0]))
        chi = jnp.sqrt(chi_squared(chi_key, n - 1 - np.arange(size), dtype))
        return jnp.triu(normals[source], 1) + jnp.diag(chi), normals[:size] / n**0.5

    def compressed(self, key: jax.Array) -> Compressed:
        model, (triangle, means) = self.model, self._standard(key)
        rows, x_mean = self._correlate(triangle[:-1, :-1]), self._correlate(means[:-1])
        targets = matmul(rows, model.beta) + model.sigma * triangle[:-1, -1]
        y_mean = model.intercept + matmul(x_mean, model.beta) + model.sigma * means[-1]
        residual = (model.sigma * triangle[-1, -1]) ** 2
        return from_triangle(rows, targets[:, None], residual[None], x_mean, y_mean[None], model.n)

    def rows(self, key: jax.Array) -> Rows:
        triangle, means = self._standard(key)
        directions = jax.random.normal(jax.random.split(key, 3)[2], (self.model.n, len(means)), means.dtype)
        standard = matmul(_centred_basis(directions)[0], triangle) + means
        return self._respond(self._correlate(standard[:, :-1]), standard[:, -1])


@record
class FixedDesignSampler(RowSampler):
    """Noise is drawn in the design's own basis, so that every replicate shares one factorisation."""

    basis: Matrix
    noiseless: Compressed

    def _standard(self, key: jax.Array) -> tuple[Floats, Floats, Floats]:
        """The noise's coordinates in the basis, its mean, and the squared length of the rest."""
        (n, p), dtype = self.basis.shape, self.basis.dtype
        normal_key, chi_key, _ = jax.random.split(key, 3)
        normals = jax.random.normal(normal_key, (p + 1,), dtype)
        return normals[:-1], normals[-1] / n**0.5, chi_squared(chi_key, np.array([n - 1 - p]), dtype)

    def compressed(self, key: jax.Array) -> Compressed:
        (inside, mean, outside), sigma, data = self._standard(key), self.model.sigma, self.noiseless
        return replace(
            data,
            targets=data.targets + sigma * inside[:, None],
            residual=sigma**2 * outside,
            y_mean=Mean(data.y_mean.origin, sigma * mean[None]),
        )

    def rows(self, key: jax.Array) -> Rows:
        inside, mean, outside = self._standard(key)
        direction = jax.random.normal(jax.random.split(key, 3)[2], (len(self.basis),), inside.dtype)
        for _ in range(2):
            direction -= direction.mean() + matmul(self.basis, matmul(direction, self.basis))
        rest = direction * jnp.sqrt(outside / (direction**2).sum())
        return self._respond(self.model.X, matmul(self.basis, inside) + mean + rest)


def _centred_basis(columns: Matrix) -> tuple[Matrix, Square]:
    """QR of the centred columns, with a positive diagonal so that Q is uniform when they are Gaussian."""
    basis, triangle = jnp.linalg.qr(jnp.hstack([jnp.ones_like(columns[:, :1]), columns]))
    signs = jnp.where(triangle.diagonal() < 0, -1, 1).astype(columns.dtype)
    return (basis * signs)[:, 1:], (triangle * signs[:, None])[1:, 1:]


def chi_squared(key: jax.Array, degrees: np.ndarray, dtype: Any) -> Floats:
    return jax.random.chisquare(key, jnp.asarray(degrees, dtype), dtype=dtype)


@jax.jit
def sampler_for(model: LinearModel) -> RowSampler:
    factor = None if model.cov is None else cholesky(model.cov)
    if model.n <= len(model.beta) + 1:
        return RowSampler(model, factor)
    if model.X is None:
        return TriangleSampler(model, factor)
    shifted = model.X - model.X[0]
    basis, triangle = _centred_basis(shifted)
    x_mean = model.X[0] + shifted.mean(0)
    y_mean = model.intercept + matmul(x_mean, model.beta)
    targets = matmul(triangle, model.beta)[:, None]
    noiseless = from_triangle(triangle, targets, jnp.zeros_like(y_mean)[None], x_mean, y_mean[None], model.n)
    return FixedDesignSampler(model, factor, basis, noiseless)
