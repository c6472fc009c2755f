"""Small data that are plainly well conditioned need none of the safeguards, which cost more than the fit."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import cholesky, epsilon, invert_triangle, matmul, namespace, squares_are_safe, sum_squares
from jaxreg.base.record import record
from jaxreg.base.shapes import Flag, Floats, PerRow, Scalar, Square
from jaxreg.core.compressed import Compressed
from jaxreg.core.refine import Estimate, Guide
from jaxreg.core.triangle import weakest_allowed

_MOST_ELIMINATED_COLUMNS = 16


@record
class Table:
    """Weighted `[X, y]`, less `mean`, which is zero without an intercept."""

    values: Floats
    mean: Floats
    total: Scalar
    residual: Any = 0.0

    @staticmethod
    def of_rows(values: Floats, weights: PerRow | None, intercept: bool) -> "Table":
        xp = namespace(values)
        share = xp.ones(len(values), values.dtype) if weights is None else weights
        total, mean = share.sum(), xp.zeros_like(values[0])
        if intercept:
            mean = matmul(share, values) / total
            values = values - mean
            mean += matmul(share, values) / total
        return Table(values if weights is None else values * xp.sqrt(weights)[:, None], mean, total)

    @staticmethod
    def of_compressed(data: Compressed, intercept: bool) -> "Table":
        values, mean = jnp.hstack([data.rows, data.targets]), jnp.hstack([data.x_mean.value, data.y_mean.value])
        if not intercept:
            values, mean = jnp.vstack([values, mean * jnp.sqrt(data.weight)]), 0 * mean
        return Table(values, mean, data.weight, data.residual)


def _whitening(matrix: Square) -> Square:
    """The inverse of the upper Cholesky factor."""
    size = len(matrix)
    if isinstance(matrix, np.ndarray) or size > _MOST_ELIMINATED_COLUMNS:
        return invert_triangle(cholesky(matrix))

    # Under vmap, a LAPACK call for each lane costs several times the arithmetic.
    def eliminate(index: Any, table: Square) -> Square:
        """Columns up to `index` hold the inverse so far, and the later ones what is left of the matrix."""
        places = jnp.arange(size)
        scale = jax.lax.rsqrt(table[index, index])
        row = jnp.where(places == index, 1, table[index]) * scale
        below = jnp.where(places > index, row, 0)[:, None]
        return jnp.where((places == index)[:, None], row * (places <= index), table * (places != index) - below * row)

    return jax.lax.fori_loop(0, size, eliminate, matrix).T


def screened_ridge(table: Table, columns: int, penalty: Any, standardize: bool) -> tuple[Estimate, Floats, Guide, Flag]:
    """The normal equations: the estimate, its df without the intercept, its factors, and whether to trust it.

    A constant column, a NaN, a large offset or extreme units all fail the screen. Standardising needs an intercept.
    """
    values, mean, total, xp = table.values, table.mean, table.total, namespace(table.values)
    moments: Any = matmul(values.T, values)
    gram, cross = moments[:columns, :columns], moments[:columns, columns:]
    squares = gram.diagonal()
    plain = whitening = _whitening(gram)
    if penalty is None:
        penalty = xp.zeros_like(squares)
    else:
        penalty = penalty * squares / total if standardize else penalty + 0 * squares
        whitening = _whitening(gram + xp.diag(penalty))

    coef = matmul(whitening, matmul(whitening.T, cross))
    rss = table.residual + sum_squares(values[:, columns:] - matmul(values[:, :columns], coef))
    estimate = Estimate(coef, mean[columns:] - matmul(mean[:columns], coef), rss)
    df = xp.maximum(columns - (penalty * sum_squares(whitening.T)).sum(), 0)

    # The error of the mean enters the Gram matrix squared, beside the error of its own products.
    gram_error = squares + epsilon(values) * 10 * total * mean[:columns] ** 2
    weakness = xp.where(squares_are_safe(xp.sqrt(squares)), gram_error * sum_squares(plain.T), xp.inf).sum()
    trusted = weakness * weakest_allowed(values) + 0 * (rss.sum() + df) < 1
    return estimate, df, Guide(whitening, xp.sqrt(penalty), xp.sqrt(squares), mean[:columns], total), trusted


def unit_variances_of(table: Table, guide: Guide) -> Floats:
    """The coefficients' variances for noise of variance 1."""
    inverse = matmul(guide.whitening, guide.whitening.T)
    gram = matmul(table.values.T, table.values)[: len(inverse), : len(inverse)]
    return (matmul(inverse, gram) * inverse).sum(1)
