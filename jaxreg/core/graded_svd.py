"""A singular value decomposition that is right whatever the units of the columns, and that decides the rank.

A plain SVD errs by eps times the largest singular value, which wipes out columns in small units. Here rank
is decided in units of each column's rounding noise, and dependent columns are rewritten as exact
combinations of the others. What is left is small and of full rank, and pivoted QR followed by the QR
algorithm finds its singular values to high relative accuracy.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import qr, solve_triangular

from jaxreg.base.arrays import (
    column_norms,
    epsilon,
    invert_triangle,
    matmul,
    reciprocal,
    sum_squares,
    tolerance,
)
from jaxreg.base.branches import unless
from jaxreg.base.shapes import Floats, PerColumn


def graded_svd(rows: Floats, noise: PerColumn, spread: PerColumn) -> tuple[Floats, Floats, Floats]:
    """U, s and V of `rows * spread`, with s descending and exactly 0 past the rank.

    Past the rank, U is zero. V goes on with the null directions, those of zero `spread` last.
    """
    present = spread > 0
    left, basic, combinations, pivots, kept = _independent_columns(rows * (reciprocal(noise) * present))
    graded = (combinations * (noise * spread)[pivots]).T
    # Householder QR keeps the digits of small rows if it meets the large ones first.
    order = jnp.argsort(-jnp.where(present[pivots], abs(graded).max(1), -1))
    right, upper, swaps = qr(graded[order], mode="economic", pivoting=True)
    right = right[jnp.argsort(pivots[order])]

    rotation, core, turns = qr(  # type: ignore[misc]
        matmul(basic[:, swaps], upper.T), pivoting=True
    )
    sizes = column_norms(rows) * spread
    smallest = jnp.where(sizes > 0, sizes, jnp.inf).min()
    inner_right, values, inner_left = _svd(core.T, kept, sizes.max() > 4 * smallest)
    return (
        matmul(left, matmul(rotation, inner_left.T)) * kept,
        values * kept,
        jnp.where(kept, matmul(right[:, turns], inner_right), right),
    )


def _independent_columns(rows: Floats) -> tuple[Floats, Floats, Floats, Any, Any]:
    """`rows[:, pivots] = left @ basic @ combinations`, up to a noise of norm 1 in each column."""
    left, upper, pivots = qr(rows, mode="economic", pivoting=True)
    size = len(upper)
    identity = jnp.eye(size, upper.shape[1], dtype=upper.dtype)

    def leading(kept: Any) -> Floats:
        return jnp.where(kept & kept[:, None], upper[:, :size], identity[:, :size])

    above_noise = abs(upper.diagonal()) > 1
    inverse = invert_triangle(leading(above_noise))
    # A column inherits noise from those that explain it; a column of the inverse measures the total.
    kept = jnp.cumsum(~(above_noise & (sum_squares(inverse) < 1))) == 0
    basic = leading(kept) * kept
    combinations = solve_triangular(leading(kept), upper * kept[:, None])

    # An entry that is only noise would tie a duplicated column to an unrelated one in far smaller units,
    # and the minimum-norm solution would exploit that tie.
    doubt = 2 * jnp.sqrt(sum_squares(jnp.where(kept, inverse, 0).T))
    doubt = doubt[:, None] * jnp.sqrt(1 + sum_squares(combinations))
    specks = jnp.where(abs(combinations) < doubt, combinations, 0)
    harmless = sum_squares(matmul(basic, specks)) < 4 * (1 + sum_squares(combinations))
    is_basic = jnp.arange(upper.shape[1]) < kept.sum()
    return left, basic, jnp.where(is_basic, identity, combinations - specks * harmless), pivots, kept


def _svd(core: Floats, kept: Any, graded: Any) -> tuple[Floats, Floats, Floats]:
    """Divide and conquer is several times faster than the QR algorithm, but accurate in absolute terms only."""
    diagonal = abs(core.diagonal())
    condition = diagonal[0] / jnp.where(kept, diagonal, jnp.inf).min()
    eps = epsilon(core)
    delicate = (graded & (condition * eps > tolerance(core) / 30)) | (condition * eps > 1e-4)
    quick = tuple(jnp.linalg.svd(core))
    algorithm = jax.lax.linalg.SvdAlgorithm.QR
    return unless(delicate, quick, lambda: tuple(jax.lax.linalg.svd(core, algorithm=algorithm)))  # type: ignore[return-value]
