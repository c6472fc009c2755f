"""Joining compressed pieces."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxreg.base.rows import Rows
from jaxreg.core.compressed import Compressed, Mean
from jaxreg.core.triangle import reduce_to_triangle

_BRANCHES = 6


def merge_pieces(pieces: Sequence[Compressed]) -> Compressed:
    """The triangle of all the pieces' rows, on the host: their own rows, and one more each for its mean."""
    weights = np.array([piece.weight for piece in pieces])
    total = weights.sum()

    def pooled(means: list[Mean], within: list[np.ndarray]) -> tuple[Mean, np.ndarray]:
        anchor = means[weights.argmax()]
        gaps = np.array([mean.minus(anchor).value for mean in means])
        shift = (weights / total) @ gaps
        between = np.sqrt(weights)[:, None] * (gaps - shift)
        return Mean(anchor.origin, anchor.offset + shift), np.vstack([*within, between])

    x_mean, X = pooled([piece.x_mean for piece in pieces], [np.asarray(piece.rows) for piece in pieces])
    y_mean, y = pooled([piece.y_mean for piece in pieces], [np.asarray(piece.targets) for piece in pieces])
    merged = reduce_to_triangle(Rows(X, y, None, pieces[0].single), x_mean.value * np.sqrt(total))  # type: ignore[arg-type]
    return replace(
        merged,
        residual=merged.residual + sum(piece.residual for piece in pieces),
        x_mean=x_mean,
        y_mean=y_mean,
        weight=total,
        count=sum((piece.count for piece in pieces[1:]), pieces[0].count),
    )


def all_but_each(pieces: Sequence[Compressed], outside: Sequence[Compressed] = ()) -> Iterator[Compressed]:
    """For each piece, the merge of the others. Many pieces share partial merges, and nothing is subtracted."""
    size = -(-len(pieces) // _BRANCHES)
    for start in range(0, len(pieces), size):
        inside = pieces[start : start + size]
        others = merge_pieces([*outside, *pieces[:start], *pieces[start + size :]])
        yield from [others] if len(inside) == 1 else all_but_each(inside, [others])
