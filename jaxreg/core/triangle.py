"""Tall data to a triangle, by one pass over the rows or, when that would lose digits, two.

The first pass forms the Gram matrix, whose Cholesky factor is the triangle. Its error is eps times the size
of the inverse, which is measured. If that is too much, the second pass projects the rows on the weak
eigenvectors of that matrix and squares only afterwards. In that basis the columns are close to orthogonal,
so the result is as accurate as Householder QR, yet needs matrix products only.
"""

from typing import Any

import numpy as np

from jaxreg.base.arrays import (
    cholesky,
    column_norms,
    epsilon,
    finite_or_zero,
    invert_triangle,
    matmul,
    namespace,
    reciprocal,
    squares_are_safe,
    sum_squares,
    tolerance,
    unit_diagonal,
)
from jaxreg.base.branches import unless
from jaxreg.base.record import record
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Coefficients, Flag, Floats, PerColumn, PerResponse, PerRow, Scalar, Square
from jaxreg.core.blocks import sum_over_blocks
from jaxreg.core.compressed import Compressed, Conditioning, Mean
from jaxreg.core.rank import clearly_independent, rounding_noise

_SAMPLE_ROWS = 256
_GRAM_ULPS = 3  # Typical rounding error of an entry of the Gram matrix.


@record
class _Frame:
    """A rough centre and size for each column, which keep squares from cancelling or overflowing."""

    origin: Floats
    unit: Floats | None

    def place(self, block: Any, root: PerRow | None) -> Floats:
        shifted = block.astype(self.origin.dtype, copy=False) - self.origin
        if self.unit is not None:
            shifted /= self.unit
        if root is not None:
            shifted *= root[:, None]
        return shifted

    def to_user(self, values: Floats) -> Floats:
        return values if self.unit is None else values * self.unit


@record
class Moments:
    """The first pass. Columns of X are centred and scaled to norm 1; sums are in the frames' units."""

    x_frame: _Frame
    y_frame: _Frame
    root: PerRow | None  # Square roots of the weights, over that of the largest.
    top_weight: Scalar
    total: Scalar
    per_weight: Scalar  # 1 / total, or 0 if no mean is to be removed.
    x_offset: PerColumn
    y_offset: PerResponse
    norms: PerColumn
    noise: PerColumn  # Relative to the norm; 0 for a constant column.
    correlation: Square
    cross: Coefficients
    y_squares: PerResponse


@record
class Factors:
    triangle: Square
    targets: Coefficients
    residual: PerResponse
    independent: Flag


def _frame(values: Any, weights: PerRow | None, dtype: np.dtype, centred: bool) -> _Frame:
    xp = namespace(values)
    step = len(values) // _SAMPLE_ROWS | 1
    sample = values[::step].astype(dtype, copy=False)
    if weights is None:
        origin = xp.zeros_like(sample[0]) if centred else sample.mean(0)
        size = abs(sample - origin).max(0)
    else:
        # A sample could miss the rows that hold the weight.
        origin = sum_over_blocks(
            lambda block: matmul(block[1], block[0].astype(dtype, copy=False)), (values, weights / weights.sum())
        )
        size = xp.where(weights[::step, None] > 0, abs(sample - origin), 0).max(0)
    size = xp.maximum(size, epsilon(size) * abs(origin))
    if xp is np and (squares_are_safe(size) | (size == 0)).all():
        return _Frame(origin, None)
    return _Frame(origin, xp.where(squares_are_safe(size) | (size == 0), 1, size))


def _column_sums(block: Floats, root: PerRow | None) -> Floats:
    return matmul(namespace(block).ones(len(block), block.dtype) if root is None else root, block)


def _first_pass(data: Rows, removed_level: PerColumn | None) -> Moments:
    """With `removed_level`, the norms of the means, the rows are deviations from those means already."""
    xp, dtype = namespace(data.y), data.dtype
    if data.weights is None:
        top_weight, weights, root, total = xp.ones((), dtype), None, None, xp.asarray(len(data.y), dtype)
    else:
        top_weight = data.weights.max()
        weights = data.weights / top_weight
        root, total = xp.sqrt(data.weights) / xp.sqrt(top_weight), weights.sum()
    centred = removed_level is not None
    x_frame, y_frame = (_frame(part, weights, dtype, centred) for part in (data.X, data.y))

    def products(block: Any) -> tuple[Floats, ...]:
        X, y, root = block
        X, y = x_frame.place(X, root), y_frame.place(y, root)
        return matmul(X.T, X), matmul(X.T, y), sum_squares(y), _column_sums(X, root), _column_sums(y, root)

    gram, cross, y_squares, x_sum, y_sum = sum_over_blocks(products, (data.X, data.y, root))
    per_weight = (not centred) / total
    x_offset, y_offset = x_sum * per_weight, y_sum * per_weight
    gram -= x_sum[:, None] * x_offset
    norms = xp.sqrt(xp.maximum(gram.diagonal(), 0))
    level = x_frame.origin * xp.sqrt(total) if removed_level is None else removed_level
    noise = rounding_noise(norms, level if x_frame.unit is None else level / x_frame.unit, data.columns)
    norms = xp.where(norms <= noise, 0, norms)
    scale = reciprocal(norms)
    return Moments(
        x_frame,
        y_frame,
        root,
        top_weight,
        total,
        per_weight,
        x_offset,
        y_offset,
        norms,
        noise * scale,
        unit_diagonal(gram, scale),
        (cross - x_sum[:, None] * y_offset) * scale[:, None],
        xp.maximum(y_squares - y_sum * y_offset, 0),
    )


def weakest_allowed(like: Floats) -> float:
    """The smallest eigenvalue of the correlation matrix that one pass resolves well enough."""
    return _GRAM_ULPS * epsilon(like) / tolerance(like)


def _factor_gram(moments: Moments) -> tuple[Factors, Flag]:
    """The fast route, and whether it lost too many digits of the coefficients or of the RSS."""
    xp = namespace(moments.cross)
    triangle = cholesky(moments.correlation)
    inverse = invert_triangle(triangle)
    targets = matmul(inverse.T, moments.cross)
    residual = moments.y_squares - sum_squares(targets)
    limit = 1 / weakest_allowed(triangle)
    # Rounding errors are independent, so they add up as the Frobenius norm of the inverse. Its trace is a
    # bound that saves the product.
    weakness = sum_squares(inverse).sum()
    if xp is not np or weakness > limit:
        weakness = xp.sqrt(sum_squares(matmul(inverse, inverse.T)).sum())
    cancelled = moments.y_squares + sum_squares(matmul(inverse, targets))
    inaccurate = ~(weakness <= limit) | (residual * (30 * limit) < cancelled).any()
    factors = Factors(triangle, targets, residual, clearly_independent(inverse, moments.noise))
    return factors, inaccurate & xp.isfinite(moments.norms).all()


def _second_pass(data: Rows, moments: Moments) -> Factors:
    """The robust route."""
    xp, p, eps = namespace(moments.cross), data.columns, epsilon(moments.cross)
    strengths, basis = xp.linalg.eigh(finite_or_zero(moments.correlation))
    cross = matmul(basis.T, moments.cross)
    # Removing a first fit from y keeps a small RSS from cancelling. Huge coefficients would undo the gain.
    first_fit = cross / xp.maximum(strengths, p * eps)[:, None]
    first_fit = xp.where(abs(first_fit) < 8 * xp.sqrt(moments.y_squares), first_fit, 0)
    first_fit = matmul(basis, first_fit)

    # On the host only the weak directions need projecting. Compiled shapes cannot depend on their number.
    weak = p
    if xp is np:
        error = np.sqrt(np.cumsum(np.maximum(strengths[::-1], eps) ** -2.0))
        weak = int((error * weakest_allowed(basis) > 0.5).sum())
        weak = p if 3 * weak > p else weak
    scale = reciprocal(moments.norms)[:, None]
    directions, fitted = basis[:, :weak] * scale, first_fit * scale

    def products(block: Any) -> tuple[Floats, ...]:
        X, y, root = block
        X, y = moments.x_frame.place(X, root), moments.y_frame.place(y, root)
        projected, left = matmul(X, directions), y - matmul(X, fitted)
        columns = projected if weak == p else X
        sums = (_column_sums(part, root) for part in (projected, left))
        inner = () if weak == p else (matmul(projected.T, projected), matmul(projected.T, left))
        return matmul(columns.T, projected), matmul(columns.T, left), sum_squares(left), *sums, *inner

    gram, cross, squares, x_sum, y_sum, *inner = sum_over_blocks(products, (data.X, data.y, moments.root))
    sums = x_sum
    if weak < p:
        strong = (basis[:, weak:] * scale).T
        sums = xp.concatenate([x_sum, matmul(strong, moments.x_offset) * moments.total])
        gram, cross = (xp.vstack([top, matmul(strong, rest)]) for top, rest in zip(inner, (gram, cross), strict=True))
    gram = gram - sums[:, None] * x_sum * moments.per_weight
    cross = cross - sums[:, None] * y_sum * moments.per_weight
    squares = squares - y_sum * y_sum * moments.per_weight
    if weak < p:
        gram = xp.hstack([gram, xp.vstack([gram[weak:].T, np.diag(strengths[weak:])])])
    constant = moments.norms == 0
    if weak == p:
        # Constant columns keep their placeholder 1, so that the triangle has an empty row for each.
        gram = gram + matmul(basis.T * constant, basis)
    else:
        gram[:weak] += matmul(basis[:, :weak].T * constant, basis)
        gram[weak:, :weak] = gram[:weak, weak:].T

    sizes = xp.sqrt(xp.maximum(gram.diagonal(), 0))
    values, vectors = xp.linalg.eigh(finite_or_zero(unit_diagonal(gram, reciprocal(sizes))))
    roots = xp.sqrt(xp.where(values > p * eps, values, 0))[:, None]
    # The symmetric root keeps the weak directions in rows of their own, which QR then meets last.
    rotation, triangle = xp.linalg.qr(matmul(matmul(vectors, roots * vectors.T) * sizes, basis.T)[::-1])
    explained = reciprocal(roots) * matmul(vectors.T, cross * reciprocal(sizes)[:, None])
    # Rounding can explain more than there is. The excess comes off where the error is: the barely resolved parts.
    doubt, excess = reciprocal(roots**2), xp.maximum(sum_squares(explained) - squares, 0)
    explained = explained * xp.sqrt(xp.maximum(1 - excess * doubt * reciprocal((doubt * explained**2).sum(0)), 0))
    explained = matmul(vectors, explained)[::-1]
    return Factors(
        triangle,
        matmul(triangle, first_fit) + matmul(rotation.T, explained),
        xp.maximum(squares - sum_squares(explained), 0),
        clearly_independent(invert_triangle(triangle), moments.noise),
    )


def _in_user_units(data: Rows, moments: Moments, factors: Factors) -> Compressed:
    xp, x_frame, y_frame = namespace(moments.cross), moments.x_frame, moments.y_frame
    root_top = xp.sqrt(moments.top_weight)
    spread = x_frame.to_user(moments.norms) * root_top
    return Compressed(
        rows=factors.triangle * spread,
        targets=y_frame.to_user(factors.targets) * root_top,
        residual=y_frame.to_user(y_frame.to_user(factors.residual) * moments.top_weight),
        x_mean=Mean(x_frame.origin, x_frame.to_user(moments.x_offset)),
        y_mean=Mean(y_frame.origin, y_frame.to_user(moments.y_offset)),
        spread=spread,
        weight=moments.total * moments.top_weight,
        count=count_rows(data),
        conditioning=Conditioning(moments.correlation, factors.independent),
        anchor=None,
        single=data.single,
    )


def from_triangle(
    triangle: Square, targets: Coefficients, residual: PerResponse, x_mean: PerColumn, y_mean: PerResponse, rows: Any
) -> Compressed:
    """For a caller that has the triangle of one target's unweighted rows without a pass over them."""
    xp, dtype = namespace(triangle), triangle.dtype
    weight, norms = xp.asarray(rows, dtype), column_norms(triangle)
    noise = rounding_noise(norms, x_mean * xp.sqrt(weight), len(norms))
    norms = xp.where(norms <= noise, 0, norms)
    scaled = triangle * reciprocal(norms)
    independent = clearly_independent(invert_triangle(scaled + xp.diag(norms == 0)), noise * reciprocal(norms))
    return Compressed(
        rows=triangle,
        targets=targets,
        residual=residual,
        x_mean=Mean(x_mean, xp.zeros_like(x_mean)),
        y_mean=Mean(y_mean, xp.zeros_like(y_mean)),
        spread=norms,
        weight=weight,
        count=xp.asarray(rows, np.int32),
        conditioning=Conditioning(unit_diagonal(matmul(scaled.T, scaled), xp.ones_like(norms)), independent),
        anchor=None,
        single=True,
    )


def count_rows(data: Rows) -> Any:
    if data.weights is None:
        return namespace(data.y).asarray(len(data.y), np.int32)
    return (data.weights > 0).sum(dtype=np.int32)


def reduce_to_triangle(data: Rows, removed_level: PerColumn | None = None) -> Compressed:
    moments = _first_pass(data, removed_level)
    factors, inaccurate = _factor_gram(moments)
    return _in_user_units(data, moments, unless(inaccurate, factors, lambda: _second_pass(data, moments)))
