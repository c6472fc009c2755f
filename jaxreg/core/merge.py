"""Joining compressed pieces: their own rows, and one more each for its mean."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import frozen, matmul, namespace, safe_sqrt, sum_squares, with_entry
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats
from jaxreg.base.tracing import host_or_compiled
from jaxreg.core.compress import rotate_rows, spread_of
from jaxreg.core.compressed import Changes, Compressed, Mean
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.triangle import reduce_to_triangle

_BRANCHES = 6


def merge_pieces(pieces: Sequence[Compressed]) -> Compressed:
    """Wide pieces stay wide for as long as they have no more rows than columns."""
    wide = all(piece.wide for piece in pieces) and sum(len(piece.rows) for piece in pieces) <= pieces[0].columns
    return pieces[0] if len(pieces) == 1 else (_merge_rows if wide else _merge_to_triangle)(list(pieces))


def with_columns(data: Compressed, kept: np.ndarray) -> Compressed:
    """The same data and folds, without names and with only these columns."""
    rows, x_mean, spread = jax.tree.map(lambda leaf: leaf[..., kept], (data.rows, data.x_mean, data.spread))
    changes = data.changes and Changes(data.changes.gram[kept][:, kept], data.changes.cross[kept])
    narrow = replace(data.bare(), rows=rows, x_mean=x_mean, spread=spread, changes=changes, conditioning=None)
    if not data.wide or len(rows) > len(kept):
        narrow = _merge_to_triangle([narrow])
    return replace(narrow, pieces=tuple(with_columns(piece, kept) for piece in data.pieces), labels=data.labels)


def _between(pieces: list[Compressed]) -> Compressed:
    """The pieces' means, as wide data."""
    xp = namespace(pieces[0].rows)
    weights = xp.stack([piece.weight for piece in pieces])

    def from_heaviest(means: list[Mean]) -> tuple[Floats, Floats]:
        origin = xp.stack([mean.origin for mean in means])[weights.argmax()]
        return origin, xp.stack([(mean.origin - origin) + mean.offset for mean in means])

    x_origin, X = from_heaviest([piece.x_mean for piece in pieces])
    y_origin, y = from_heaviest([piece.y_mean for piece in pieces])
    between = rotate_rows(Rows(X, y, weights, pieces[0].single))
    return replace(
        between,
        x_mean=Mean(x_origin, between.x_mean.value),
        y_mean=Mean(y_origin, between.y_mean.value),
        count=sum((piece.count for piece in pieces[1:]), pieces[0].count),
    )


@host_or_compiled
def _merge_rows(pieces: list[Any]) -> Compressed:
    """Each piece has an empty row, which takes the row for its mean."""
    xp, between = namespace(pieces[0].rows), _between(pieces)
    starts = np.cumsum([0, *(len(piece.rows) for piece in pieces)], dtype=np.int32)
    anchors = xp.stack([piece.anchor for piece in pieces]) + starts[:-1]
    rows = with_entry(xp.vstack([piece.rows for piece in pieces]), anchors, between.rows)
    targets = with_entry(xp.vstack([piece.targets for piece in pieces]), anchors, between.targets)
    spread = spread_of(rows, between.x_mean, between.weight)
    return replace(between, rows=rows, targets=targets, spread=spread, anchor=anchors[between.anchor])


@host_or_compiled
def _merge_to_triangle(pieces: list[Compressed]) -> Compressed:
    xp, between = namespace(pieces[0].rows), _between(pieces)
    X, y = (xp.vstack([getattr(piece, part) for piece in (*pieces, between)]) for part in ("rows", "targets"))
    level = between.x_mean.value * xp.sqrt(between.weight)
    merged = reduce_to_triangle(*frozen((Rows(X, y, None, between.single), level)))
    residual, spread, changes = merged.residual, merged.spread, None
    if xp is jnp:

        def smooth(X: Floats, y: Floats, inner: list[Changes], spread: Floats) -> tuple[Any, ...]:
            gram = sum((each.gram for each in inner), matmul(X.T, X))
            cross = sum((each.cross for each in inner), matmul(X.T, y))
            return Changes(gram, cross), sum_squares(y), safe_sqrt(gram.diagonal() * (spread > 0))

        inner = [piece.changes for piece in pieces if piece.changes is not None]
        values = (Changes.none(X, y), residual, spread)
        changes, residual, spread = with_derivatives_of(smooth, values, X, y, inner, spread)
    return replace(
        merged,
        residual=residual + sum(piece.residual for piece in pieces),
        x_mean=between.x_mean,
        y_mean=between.y_mean,
        spread=spread,
        weight=between.weight,
        count=between.count,
        changes=changes,
    )


def all_but_each(pieces: Sequence[Compressed], outside: Sequence[Compressed] = ()) -> Iterator[Compressed]:
    """For each piece, the triangle of the others. Many pieces share partial merges, and nothing is subtracted."""
    size = -(-len(pieces) // _BRANCHES)
    for start in range(0, len(pieces), size):
        inside = pieces[start : start + size]
        others = _merge_to_triangle([*outside, *pieces[:start], *pieces[start + size :]])
        yield from [others] if len(inside) == 1 else all_but_each(inside, [others])
