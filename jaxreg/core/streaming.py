"""`compress` and `merge`: data that arrive whole, in batches, or as pieces from elsewhere."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.base.alignment import require_aligned
from jaxreg.base.frames import is_frame
from jaxreg.base.given import Given, read_rows
from jaxreg.base.inputs import as_count, peek
from jaxreg.base.labels import numbered
from jaxreg.base.levels import Levels, unused_levels
from jaxreg.base.rows import NoRows, Rows
from jaxreg.base.schema import NO_SCHEMA, Schema
from jaxreg.base.shapes import ArrayLike
from jaxreg.base.tracing import broadcasting, known, on_cpu
from jaxreg.core.compress import compress_rows
from jaxreg.core.compressed import Compressed
from jaxreg.core.merge import merge_pieces
from jaxreg.core.shards import compress_shards, row_axes

_FAN_IN = 8
_BATCH_PARTS = ("X", "y", "weights", "folds")

Pieces = dict[Any, Compressed]  # By fold label; without folds, one piece under None.


@broadcasting
def compress(
    X: Any, y: ArrayLike = None, *, weights: ArrayLike = None, folds: Any = None, missing: str = "error"
) -> Compressed:
    """Reduce data to size p by p. Pass the result to `fit`, `path` or validation as `X`, with no `y`.

    Args:
        X: As for `fit`. Or, with no `y`, an iterable of batches, of which one at a time is in memory. A batch is
            `(X, y)`, `(X, y, weights)`, `(X, y, weights, folds)`, or a dict with those keys.
        y: As for `fit`.
        weights: As for `fit`.
        folds: One label per row, or a number of folds that take the rows in turn. Each fold is kept as a piece of
            its own, so that the result can be cross-validated.
        missing: As for `fit`.

    >>> compress([0, 1, 2, 3], [1, 3, 2, 6]).rows.shape
    (1, 1)
    """
    if isinstance(folds, numbers.Integral):
        folds = as_count(folds, "folds", 2)
    if y is None and isinstance(X, Iterable) and not (hasattr(X, "shape") or is_frame(X)):
        if weights is not None or not isinstance(folds, int | None):
            raise ValueError("Weights and fold labels go in each batch, as (X, y, weights, folds).")
        return _compress_batches(X, folds, missing)
    require_aligned(X, folds, "folds")
    given = read_rows(X, y, weights, missing, every_level=True)
    return _joined(_pieces(given, folds, 0), given.schema, unused_levels(given.data, given.schema))


@broadcasting
def merge(a: Compressed, b: Compressed, *more: Compressed) -> Compressed:
    """The compressed form of all the parts' rows. Folds with the same label are joined."""
    parts, by_label = (a, b, *more), dict[Any, list[Compressed]]()
    for part in parts:
        if not isinstance(part, Compressed):
            raise ValueError(f"merge takes results of compress, not a {type(part).__name__}.")
        _require_alike(a.bare(), a.schema, part.bare(), part.schema, "The parts")
        if bool(part.pieces) != bool(a.pieces):
            raise ValueError("The parts must all have folds, or none.")
        for label, piece in zip(part.labels or (None,), part.pieces or (part.bare(),), strict=True):
            by_label.setdefault(label, []).append(piece)
    schema = replace(a.schema, dropped=sum(part.schema.dropped for part in parts))
    unused = frozenset.intersection(*(part.unused for part in parts))
    return _joined({label: merge_pieces(pieces) for label, pieces in by_label.items()}, schema, unused)


def _require_alike(first: Compressed, first_schema: Schema, other: Compressed, schema: Schema, subject: str) -> None:
    def traits(data: Compressed, schema: Schema) -> dict[str, Any]:
        return {
            "columns": schema.columns,
            "levels": schema.categories,
            "numbers of columns": data.columns,
            "targets": "a vector" if data.single else data.responses,
            "precision": data.dtype.name,
            "target names": schema.targets,
        }

    for (trait, expected), found in zip(
        traits(first, first_schema).items(), traits(other, schema).values(), strict=True
    ):
        if expected != found:
            raise ValueError(f"{subject} differ in their {trait}: {expected} and {found}.")


def _joined(pieces: Pieces, schema: Schema, unused: Levels) -> Compressed:
    whole = replace(merge_pieces(list(pieces.values())), schema=schema, unused=unused)
    return whole if None in pieces else replace(whole, pieces=tuple(pieces.values()), labels=tuple(pieces))


def _pieces(given: Given, folds: Any, rows_before: int) -> Pieces:
    rows: Rows = given.data if on_cpu() else given.dense().data
    if folds is None:
        pieces = {None: compress_shards(rows) if row_axes(rows.X) else compress_rows(rows)}
    else:
        pieces = {label: compress_rows(subset) for label, subset in _by_fold(rows, folds, rows_before)}
    if not all(known(piece.valid_design & piece.valid_targets.all()) for piece in pieces.values()):
        rows.require_finite()
    return pieces


def _by_fold(rows: Rows, folds: Any, rows_before: int) -> Iterator[tuple[Any, Rows]]:
    weights = None if rows.weights is None else peek(rows.weights)
    used = np.arange(len(rows.y)) if weights is None else np.flatnonzero(weights)
    labels: Sequence[Any]
    if isinstance(folds, int):
        codes, labels = (rows_before + np.arange(len(used))) % folds, range(folds)
    else:
        codes, labels = numbered(folds, "folds")
        if len(codes) != len(rows.y):
            raise ValueError(f"folds needs one label per row, {len(rows.y)}, but has {len(codes)} labels.")
        codes = codes[used]
    for code, label in enumerate(labels):
        if (chosen := used[codes == code]).size:
            yield label, rows.subset(chosen)


def _compress_batches(batches: Iterable[Any], folds: int | None, missing: str) -> Compressed:
    """Pieces are merged as a tree, so that rounding error grows with the logarithm of their number."""
    trees: dict[Any, list[list[Compressed]]] = {}
    first, schema, rows_before, dropped = None, NO_SCHEMA, 0, 0
    unused: Levels = frozenset()
    for number, batch in enumerate(batches):
        try:
            X, y, weights, labels = _unpacked(batch)
            if trees and (labels is None and folds is None) != (None in trees):
                raise ValueError("The batches must all have folds, or none.")
            require_aligned(X, labels, "folds")
            given = read_rows(X, y, weights, missing, like=schema, every_level=True)
            pieces = jax.block_until_ready(_pieces(given, folds if labels is None else labels, rows_before))
            if first is None:
                first, schema = next(iter(pieces.values())), given.schema
            _require_alike(first, schema, next(iter(pieces.values())), given.schema, "This batch and the first")
        except NoRows as empty:
            dropped += empty.dropped
            continue
        except ValueError as error:
            raise ValueError(f"In batch {number} (counting from 0): {error}") from error
        if unused or not trees:
            absent = unused_levels(given.data, given.schema)
            unused = unused & absent if trees else absent
        dropped += given.schema.dropped
        rows_before += sum(int(piece.count) for piece in pieces.values()) if folds else 0
        for label, piece in pieces.items():
            _push(trees.setdefault(label, []), piece)
    if not trees:
        raise ValueError("The batches hold no rows to fit. An iterator can be used only once.")
    merged = {label: merge_pieces([piece for level in tree for piece in level]) for label, tree in trees.items()}
    return _joined(merged, replace(schema, dropped=dropped), unused)


def _unpacked(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping) and {"X", "y"} <= batch.keys() <= set(_BATCH_PARTS):
        return [batch.get(part) for part in _BATCH_PARTS]
    if isinstance(batch, tuple | list) and 2 <= len(batch) <= len(_BATCH_PARTS) and not np.isscalar(batch[0]):
        return [*batch, None, None][: len(_BATCH_PARTS)]
    raise ValueError(f"With no y, X must yield batches such as (X, y), not a {type(batch).__name__}.")


def _push(tree: list[list[Compressed]], piece: Compressed) -> None:
    for level in tree:
        level.append(piece)
        if len(level) < _FAN_IN:
            return
        piece = merge_pieces(level)
        level.clear()
    tree.append([piece])
