"""Rows to `Compressed`, with derivatives."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import column_norms, frozen, matmul, namespace, safe_sqrt, sum_squares
from jaxreg.base.columns import dense
from jaxreg.base.inputs import cast
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats, PerRow
from jaxreg.base.tracing import host_or_compiled, known
from jaxreg.core.compressed import Changes, Compressed, Mean
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.rank import rounding_noise
from jaxreg.core.triangle import count_rows, reduce_to_triangle


def compress_checked(rows: Rows) -> Compressed:
    data = compress_rows(rows)
    if not known(data.valid_design & data.valid_targets.all()):
        rows.require_finite()
    return data


@host_or_compiled
def compress_rows(data: Rows) -> Compressed:
    if len(data.X) <= data.columns:
        return rotate_rows(replace(data, X=dense(data.X)))
    reduced = reduce_to_triangle(frozen(data))
    return reduced if namespace(data.y) is np else _differentiable(reduced, data)


def _differentiable(reduced: Compressed, data: Rows) -> Compressed:
    def smooth(data: Rows, x_origin: Floats, y_origin: Floats, spread: Floats) -> tuple[Any, ...]:
        weights = row_weights(data)
        X, y = cast(data.X, data.dtype) - x_origin, data.y - y_origin
        x_offset, y_offset = (matmul(weights, part) / weights.sum() for part in (X, y))
        X, y = X - x_offset, y - y_offset
        weighted = X * weights[:, None]
        return (
            Changes(matmul(weighted.T, X), matmul(weighted.T, y)),
            matmul(weights, y * y),
            x_offset,
            y_offset,
            jnp.sqrt(jnp.where(spread > 0, (weighted * X).sum(0), 1)),
            weights.sum(),
        )

    x_mean, y_mean = reduced.x_mean, reduced.y_mean
    zeros = Changes.none(reduced.rows, reduced.targets)
    values = (zeros, reduced.residual, x_mean.offset, y_mean.offset, reduced.spread, reduced.weight)
    changes, residual, x_offset, y_offset, spread, weight = with_derivatives_of(
        smooth, values, data, x_mean.origin, y_mean.origin, reduced.spread
    )
    return replace(
        reduced,
        changes=changes,
        residual=residual,
        x_mean=Mean(x_mean.origin, x_offset),
        y_mean=Mean(y_mean.origin, y_offset),
        spread=spread,
        weight=weight,
    )


def row_weights(data: Rows) -> PerRow:
    return namespace(data.y).ones(len(data.y), data.dtype) if data.weights is None else data.weights


def rotate_rows(data: Rows) -> Compressed:
    """Wide data are small already. One reflection removes their mean and leaves the anchor row zero.

    Subtracting the mean would instead leave the rows dependent, in a direction blurred by rounding.
    """
    xp, weights = namespace(data.y), row_weights(data)
    anchor, total = weights.argmax().astype(np.int32), weights.sum()
    root = safe_sqrt(weights)
    share = xp.sqrt(total) / (xp.sqrt(total) + root[anchor])
    others = (xp.arange(len(root)) != anchor)[:, None]

    def reflect(values: Any) -> tuple[Floats, Mean]:
        origin = cast(values[anchor], data.dtype)
        rows = cast(values, data.dtype) - origin
        offset = matmul(weights / total, rows)
        rows -= share * offset
        if xp is np and data.weights is None:
            rows[anchor] = 0
        else:
            rows *= root[:, None] * others
        return rows, Mean(origin, offset)

    (rows, x_mean), (targets, y_mean) = reflect(data.X), reflect(data.y)
    return Compressed(
        rows=rows,
        targets=targets,
        residual=xp.zeros(data.responses, data.dtype),
        x_mean=x_mean,
        y_mean=y_mean,
        spread=spread_of(rows, x_mean, total),
        weight=total,
        count=count_rows(data),
        conditioning=None,
        anchor=anchor,
        single=data.single,
    )


def spread_of(rows: Floats, mean: Mean, weight: Floats) -> Floats:
    """The norms of centred columns; 0 for one that holds only rounding error."""
    xp, spread = namespace(rows), column_norms(frozen(rows))
    spread = xp.where(spread <= rounding_noise(spread, frozen(mean.value * xp.sqrt(weight)), len(rows)), 0, spread)
    return with_derivatives_of(
        lambda rows, spread: jnp.sqrt(jnp.where(spread > 0, sum_squares(rows), 1)), spread, rows, spread
    )


def unrotate(vectors: Floats, weights: PerRow, anchor: Any) -> Floats:
    """The reflection of `rotate_rows`, which is its own inverse, applied to weighted columns."""
    xp = namespace(vectors)
    normal = safe_sqrt(weights / weights.sum()) + (xp.arange(len(weights)) == anchor)
    reflected = vectors - normal[:, None] * (matmul(normal, vectors) / normal[anchor])
    # The anchor row holds the mean with a positive sign, and a reflection gives it a negative one.
    mean_part = (2 * safe_sqrt(weights / weights.sum()))[:, None] * vectors[anchor]
    return reflected + mean_part
