"""Small data that are plainly well conditioned need none of the safeguards, which cost more than the fit."""

from typing import Any

from jaxreg.base.arrays import (
    cholesky,
    epsilon,
    invert_triangle,
    matmul,
    namespace,
    squares_are_safe,
    sum_squares,
)
from jaxreg.base.shapes import Flag, Floats, PerRow
from jaxreg.core.refine import Estimate, Guide
from jaxreg.core.triangle import weakest_allowed


def screened_ridge(
    table: Floats, weights: PerRow | None, columns: int, penalty: Floats, intercept: bool, standardize: bool
) -> tuple[Estimate, Floats, Guide, Flag]:
    """The normal equations on `table = [X, y]`: the estimate, its df, its factors, and whether it can be trusted.

    A constant column, a NaN, a large offset or extreme units all fail the screen. Standardising needs an intercept.
    """
    xp = namespace(table)
    share = xp.ones(len(table), table.dtype) if weights is None else weights
    total = share.sum()
    mean = matmul(share, table) / total if intercept else xp.zeros_like(table[0])
    table = table - mean
    if intercept:
        mean += matmul(share, table) / total
    if weights is not None:
        table *= xp.sqrt(weights)[:, None]
    moments: Any = matmul(table.T, table)
    gram, cross = moments[:columns, :columns], moments[:columns, columns:]
    squares = gram.diagonal()
    penalty = penalty * squares / total if standardize else penalty + 0 * squares
    plain, whitening = (invert_triangle(cholesky(matrix)) for matrix in (gram, gram + xp.diag(penalty)))

    coef = matmul(whitening, matmul(whitening.T, cross))
    rss = sum_squares(table[:, columns:] - matmul(table[:, :columns], coef))
    estimate = Estimate(coef, mean[columns:] - matmul(mean[:columns], coef), rss)
    df = xp.maximum(columns - (penalty * sum_squares(whitening.T)).sum(), 0) + intercept

    # The error of the mean enters the Gram matrix squared, beside the error of its own products.
    gram_error = squares + epsilon(table) * 10 * total * mean[:columns] ** 2
    weakness = xp.where(squares_are_safe(xp.sqrt(squares)), gram_error * sum_squares(plain.T), xp.inf).sum()
    trusted = weakness * weakest_allowed(table) + 0 * (rss.sum() + df) < 1
    guide = Guide(whitening, xp.sqrt(penalty), xp.sqrt(squares), mean[:columns], total)
    return estimate, df, guide, trusted
