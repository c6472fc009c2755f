"""Going through the folds of a split, and summing up their errors."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import namespace, reciprocal, safe_sqrt
from jaxreg.base.progress import with_progress
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Floats, PerRow
from jaxreg.base.tracing import in_host_memory, is_traced, on_cpu, on_host, to_numpy
from jaxreg.core.blocks import stack
from jaxreg.core.compress import compress_rows, row_weights
from jaxreg.core.compressed import Compressed
from jaxreg.core.merge import all_but_each, merge_pieces
from jaxreg.core.problem import Problem, pose

T = TypeVar("T")

_FEW_CELLS = 2**16


def held_indices(fold_of_row: np.ndarray, weights: Any) -> list[np.ndarray]:
    """The rows of positive weight in each fold that has any."""
    usable = np.flatnonzero((fold_of_row >= 0) & (weights > 0))
    ordered = usable[np.argsort(fold_of_row[usable], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(fold_of_row[ordered])) + 1)


def map_folds(function: Callable[[Rows, PerRow], T], rows: Rows, fold_of_row: Any, count: int) -> T:
    """`function(training rows, which rows are held out)` for each fold. Shapes stay fixed: weights do the dropping."""
    weights = row_weights(rows)

    def one_fold(fold: Any) -> T:
        held = fold_of_row == fold
        return function(replace(rows, weights=weights * ~held), held)

    if isinstance(weights, np.ndarray):
        folds = np.unique(fold_of_row[fold_of_row >= 0]).tolist()
        return stack([one_fold(fold) for fold in with_progress(folds, "folds")])
    return jax.lax.map(one_fold, jnp.arange(count))


def map_compressed_folds(
    function: Callable[[Compressed, Compressed, Any], T], rows: Rows | Compressed, fold_of_row: Any, count: int
) -> T:
    """`function(training data, held-out data, held-out weight)` for each fold."""
    if isinstance(rows, Compressed):
        return _map_pieces(function, rows.pieces, all_but_each(rows.pieces))
    weights = row_weights(rows)
    if not isinstance(weights, np.ndarray):

        def masked(train: Rows, held: PerRow) -> T:
            weight = (weights * held).sum()
            # An empty fold counts for nothing, but must not bring NaN into the sums.
            held_rows = replace(rows, weights=weights * (held | (weight == 0)))
            return function(compress_rows(train), compress_rows(held_rows), weight)

        return map_folds(masked, rows, fold_of_row, count)

    folds = held_indices(fold_of_row, weights)
    pieces = [compress_rows(rows.subset(indices)) for indices in folds]
    if len(pieces) > 1 and len(weights) > rows.columns:
        trains = all_but_each(pieces)
    else:
        masks = (fold_of_row != fold_of_row[indices[0]] for indices in folds)
        trains = (compress_rows(replace(rows, weights=weights * mask)) for mask in masks)
    return _map_pieces(function, pieces, trains)


def in_pieces(estimator: Any, cv: Any, data: Rows | Compressed) -> Rows | Compressed:
    """Large concrete rows with each fold compressed once, which then gives the whole and every training set."""
    if not isinstance(data, Rows) or getattr(estimator, "needs_rows", True) or not getattr(cv, "partitions", False):
        return data
    if data.X.size <= _FEW_CELLS or len(data.y) <= 4 * data.columns or is_traced((cv, data)):
        return data
    if on_cpu() and not in_host_memory(data):
        return data  # Sharded rows.
    with jax.core.eval_context():
        data = to_numpy(data) if in_host_memory(data) else data
        folds = held_indices(*to_numpy((to_numpy(cv).folds(data)[0], row_weights(data))))
        if on_host(data):
            pieces = tuple(compress_rows(data.subset(indices)) for indices in folds)
        else:
            pieces = tuple(_piece_on_device(data, indices, max(map(len, folds))) for indices in folds)
        return replace(merge_pieces(pieces), pieces=pieces)


def _piece_on_device(data: Rows, indices: np.ndarray, longest: int) -> Compressed:
    """Rows of zero weight give every fold one shape, and so one compiled kernel."""
    rows = jax.device_put(data.subset(indices))
    rows = replace(rows, weights=row_weights(rows))
    if missing := longest - len(indices):
        rows = jax.tree.map(lambda leaf: jnp.pad(leaf, [(0, missing)] + [(0, 0)] * (leaf.ndim - 1)), rows)
    return replace(compress_rows(rows), changes=None)


def _map_pieces(function: Callable[..., T], pieces: Sequence[Compressed], trains: Iterator[Compressed]) -> T:
    return stack([function(next(trains), piece, piece.weight) for piece in with_progress(pieces, "folds")])


def held_out(held: Compressed, train: Compressed, intercept: bool) -> Problem:
    """Measured from the training means, so that the RSS of any slopes is their error of prediction."""
    if intercept:
        held = replace(held, x_mean=held.x_mean.minus(train.x_mean), y_mean=held.y_mean.minus(train.y_mean))
    return pose(held, intercept=False, standardize=False)


def summarise(total: Floats, squares: Floats, weight: Any, folds: Any) -> tuple[Floats, Floats]:
    """The mean of the folds' errors and its standard error, from the weighted sums of them and their squares."""
    mean = total / weight
    xp = namespace(mean)
    variance = xp.maximum(squares / weight - mean**2, 0) / xp.maximum(folds - 1, 1).astype(mean.dtype)
    return mean, xp.where(folds < 2, np.nan, safe_sqrt(variance))


def summarise_folds(sums_of_squares: Floats, weights: Floats, pooled: bool) -> tuple[Floats, Floats]:
    """`sums_of_squares` is (folds, settings, targets). Pooling averages over the targets first."""
    totals = sums_of_squares.mean(-1, keepdims=True) if pooled else sums_of_squares
    weights = weights[:, None, None]
    totals = totals * (weights > 0)
    mean = totals.sum(0) / weights.sum()
    gaps = (totals * reciprocal(weights) - mean) * reciprocal(mean)
    spread = summarise(0 * mean, (weights * gaps**2).sum(0), weights.sum(), (weights > 0).sum())[1]
    return mean, mean * spread
