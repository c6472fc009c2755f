"""How one replicate is drawn.

With normal noise, the compressed data can be drawn directly, at a cost that does not depend on n. The rows,
when wanted, are then a random rotation of them, so that both describe the same replicate.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import cholesky, matmul
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows, as_rows
from jaxreg.base.shapes import Floats, Matrix, Square
from jaxreg.core.compressed import Compressed, Mean
from jaxreg.core.triangle import from_triangle
from jaxreg.selection.tuned import Tuned
from jaxreg.simulation.draws import any_key, chi_squared, normal, with_flat_normals
from jaxreg.simulation.programs import Program
from jaxreg.simulation.scenario import LinearModel, Scenario


def _working_bytes(cells: int, rows: int, methods: list[Any]) -> int:
    """A rough bound on the temporaries of one replicate. Tuning holds dozens of values of lam at once."""
    tunes = any(isinstance(method, Tuned) for method in methods)
    return 8 * (8 * cells + tunes * (200 * rows + 20 * cells))


@record
class FunctionSampler:
    draw: Program = static()
    varying: dict[str, Any]

    @staticmethod
    def of(scenario: Scenario) -> "FunctionSampler":
        settings = {
            name: np.asarray(value) if isinstance(value, list) else value for name, value in scenario.settings.items()
        }

        def traced(varying: dict[str, Any]) -> FunctionSampler:
            def draw(key: jax.Array, varying: dict[str, Any]) -> Any:
                return with_flat_normals(lambda key: scenario.draw(key, **settings | varying), key)

            return FunctionSampler(Program(draw, any_key(), varying), varying)

        varying = {name: value for name, value in settings.items() if isinstance(value, float | np.ndarray | jax.Array)}
        try:
            return traced(varying)
        except (TypeError, ValueError):
            # Whole numbers in an array may be a shape, which tracing must see.
            return traced(
                {
                    name: value
                    for name, value in varying.items()
                    if not jnp.issubdtype(jnp.result_type(value), np.integer)
                }
            )

    def data(self, key: jax.Array) -> Any:
        return self.draw(key, self.varying)

    def rows(self, key: jax.Array) -> Rows:
        data = self.data(key)
        if not isinstance(data, tuple) or len(data) != 2:
            raise ValueError("jaxreg's estimators need the scenario's function to return the pair (X, y).")
        return as_rows(*data)

    reduced = rows

    def row_shapes(self) -> Rows:
        return shapes_of(self, "rows")

    def working_bytes(self, methods: list[Any]) -> int:
        leaves = jax.tree.leaves(shapes_of(self, "data"))
        return _working_bytes(sum(leaf.size for leaf in leaves), max(leaves[0].shape[:1], default=1), methods)


@partial(jax.jit, static_argnums=2)
def _draw(sampler: Any, key: jax.Array, form: str) -> Any:
    return getattr(sampler, form)(key)


def shapes_of(sampler: Any, form: str) -> Any:
    return _draw.eval_shape(sampler, any_key(), form)


@record
class RowSampler:
    """A `LinearModel`, row by row."""

    model: LinearModel
    factor: Square | None  # The upper Cholesky factor of the rows' covariance.

    def data(self, key: jax.Array) -> tuple[Matrix, Floats]:
        rows = self.rows(key)
        return jnp.asarray(rows.X), rows.y[:, 0]

    def rows(self, key: jax.Array) -> Rows:
        model, (x_key, noise_key), dtype = self.model, jax.random.split(key), self.model.beta.dtype
        X = model.X
        if X is None:
            X = self._correlate(normal(x_key, (model.n, len(model.beta)), dtype))
        if model.noise is None:
            return self._respond(X, normal(noise_key, (model.n,), dtype))
        return self._respond(X, model.noise.draw(noise_key, model.n, dtype))

    def reduced(self, key: jax.Array) -> Rows | Compressed:
        """The cheapest form that is enough for an estimator that does not need the rows."""
        return self.rows(key)

    def row_shapes(self) -> Rows:
        model, dtype = self.model, self.model.beta.dtype
        X, y = (jax.ShapeDtypeStruct((model.n, columns), dtype) for columns in (len(model.beta), 1))
        return Rows(X, y, None, single=True)  # type: ignore[arg-type]

    def working_bytes(self, methods: list[Any]) -> int:
        columns = len(self.model.beta) + 1
        needs_rows = type(self) is RowSampler or any(getattr(method, "needs_rows", True) for method in methods)
        rows = self.model.n if needs_rows else columns
        return _working_bytes(rows * columns, rows, methods)

    def _correlate(self, standard: Floats) -> Floats:
        return standard if self.factor is None else matmul(standard, self.factor)

    def _respond(self, X: Matrix, noise: Floats) -> Rows:
        mean, sd = self.model.moments_at(X)
        return Rows(X, (mean + sd * noise)[:, None], None, single=True)


@record
class TriangleSampler(RowSampler):
    """Bartlett's decomposition: the triangle of centred Gaussian rows has independent normal and chi entries."""

    def _standard(self, key: jax.Array) -> tuple[Floats, Floats]:
        """The triangle and the means of standard normal columns: those of X, and last the noise."""
        n, size, dtype = self.model.n, len(self.model.beta) + 1, self.model.beta.dtype
        normal_key, chi_key, _ = jax.random.split(key, 3)
        above = np.triu_indices(size, 1)
        normals = normal(normal_key, (len(above[0]) + size,), dtype)
        source = np.full((size, size), len(normals) + size, np.int32)
        np.fill_diagonal(source, len(normals) + np.arange(size))
        source[above] = size + np.arange(len(above[0]))
        chi = jnp.sqrt(chi_squared(chi_key, n - 1 - np.arange(size), dtype))
        triangle = jnp.concatenate([normals, chi, jnp.zeros(1, dtype)])[source]
        return jax.lax.optimization_barrier(triangle), normals[:size] / n**0.5

    def reduced(self, key: jax.Array) -> Compressed:
        model, (triangle, means) = self.model, self._standard(key)
        rows, x_mean = self._correlate(triangle[:-1, :-1]), self._correlate(means[:-1])
        targets = matmul(rows, model.beta) + model.sigma * triangle[:-1, -1]
        y_mean = model.intercept + matmul(x_mean, model.beta) + model.sigma * means[-1]
        residual = (model.sigma * triangle[-1, -1]) ** 2
        return from_triangle(rows, targets[:, None], residual[None], x_mean, y_mean[None], model.n)

    def rows(self, key: jax.Array) -> Rows:
        triangle, means = self._standard(key)
        directions = normal(jax.random.split(key, 3)[2], (self.model.n, len(means)), means.dtype)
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
        normals = normal(normal_key, (p + 1,), dtype)
        return normals[:-1], normals[-1] / n**0.5, chi_squared(chi_key, np.array([n - 1 - p]), dtype)

    def reduced(self, key: jax.Array) -> Compressed:
        (inside, mean, outside), sigma, data = self._standard(key), self.model.sigma, self.noiseless
        return replace(
            data,
            targets=data.targets + sigma * inside[:, None],
            residual=sigma**2 * outside,
            y_mean=Mean(data.y_mean.origin, sigma * mean[None]),
        )

    def rows(self, key: jax.Array) -> Rows:
        inside, mean, outside = self._standard(key)
        direction = normal(jax.random.split(key, 3)[2], (len(self.basis),), inside.dtype)
        for _ in range(2):
            direction -= direction.mean() + matmul(self.basis, matmul(direction, self.basis))
        rest = direction * jnp.sqrt(outside / (direction**2).sum())
        return self._respond(self.model.X, matmul(self.basis, inside) + mean + rest)


def _centred_basis(columns: Matrix) -> tuple[Matrix, Square]:
    """QR of the centred columns, with a positive diagonal so that Q is uniform when they are Gaussian."""
    basis, triangle = jnp.linalg.qr(jnp.hstack([jnp.ones_like(columns[:, :1]), columns]))
    signs = jnp.where(triangle.diagonal() < 0, -1, 1).astype(columns.dtype)
    return (basis * signs)[:, 1:], (triangle * signs[:, None])[1:, 1:]


def sampler_for(scenario: LinearModel | Scenario) -> Any:
    return FunctionSampler.of(scenario) if isinstance(scenario, Scenario) else _linear_sampler(scenario.traced())


@jax.jit
def _linear_sampler(model: LinearModel) -> RowSampler:
    factor = None if model.cov is None else cholesky(model.cov)
    if model.n <= len(model.beta) + 1 or (model.noise, model.noise_scale, model.mean) != (None, None, None):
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
