"""Rows that are spread over devices: each device compresses its own, and only the pieces travel."""

import functools
from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import NamedSharding, PartitionSpec

from jaxreg.base.rows import Rows
from jaxreg.base.tracing import is_traced
from jaxreg.core.compress import compress_rows
from jaxreg.core.compressed import Compressed
from jaxreg.core.merge import merge_pieces


def row_axes(X: Any) -> tuple[Any, Any] | None:
    """The mesh, and its axes along which the rows are divided; None if they are not."""
    if not isinstance(X, jax.Array):
        return None
    sharding = jax.typeof(X).sharding if is_traced(X) else X.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.size < 2 or sharding.mesh.manual_axes:
        return None
    mesh, axes = sharding.mesh, (*sharding.spec, None)[0]
    if axes is None and is_traced(X) and not mesh.explicit_axes and len(X) % mesh.size == 0:
        axes = mesh.axis_names  # A trace does not show the layout along automatic axes.
    return None if axes is None else (mesh, axes)


def compress_shards(rows: Rows) -> Compressed:
    return _compress_shards(rows, *row_axes(rows.X))  # type: ignore[misc]


@functools.partial(jax.jit, static_argnums=(1, 2))
def _compress_shards(rows: Rows, mesh: Any, axes: Any) -> Compressed:
    def on_each_device(own: Rows) -> Compressed:
        if own.weights is None:
            piece = compress_rows(own)
        else:
            # A shard with no weight counts for nothing, but must not bring NaN into the merge.
            empty = (own.weights == 0).all()
            piece = compress_rows(replace(own, weights=jnp.where(empty, 1, own.weights)))
            sums = {name: getattr(piece, name) * ~empty for name in ("rows", "targets", "residual", "weight", "count")}
            piece = replace(piece, **sums, changes=jax.tree.map(lambda leaf: leaf * ~empty, piece.changes))
        pieces = jax.lax.all_gather(piece, axes)
        return merge_pieces([jax.tree.map(itemgetter(index), pieces) for index in range(len(pieces.rows))])

    if mesh.explicit_axes:
        rows = jax.reshard(rows, NamedSharding(mesh, PartitionSpec(axes)))
    by_rows, everywhere = PartitionSpec(axes), PartitionSpec()
    return jax.shard_map(on_each_device, mesh=mesh, in_specs=by_rows, out_specs=everywhere, check_vma=False)(rows)
