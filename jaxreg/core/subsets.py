"""The best subset of each size, by visiting them all depth first: each is one projection away from its parent."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import epsilon, matmul, reciprocal, sum_squares
from jaxreg.base.shapes import Count
from jaxreg.core.active_set import System, first_largest

_MOST_WORK = 5e9  # Cells updated: some seconds.
_CELLS_PER_VISIT = 500  # What a visit costs beyond its cells.


@functools.cache
def largest_size(rows: int, columns: int) -> int:
    """The largest size that can be searched in reasonable time. A visit scores every extension of one subset."""
    visits, rows = 0, min(rows, columns)
    for size in range(rows):
        visits += math.comb(columns - 1, size)
        if size and visits * (rows * columns + _CELLS_PER_VISIT) > _MOST_WORK:
            return size
    return rows


@functools.partial(jax.jit, static_argnums=2)
def best_subsets(system: System, size: Count, capacity: int) -> Any:
    """Row k is a mask of the best subset of k columns, for each k up to `size`, which is at most `capacity`."""
    p, dtype = len(system.unit), system.rows.dtype
    columns, margin = jnp.arange(p), 1 - 256 * epsilon(system.rows)

    def visit(state: Any) -> Any:
        """Each level of `stack` holds the columns and the target, less their part in the span of the path so far.

        Its last row is the rounding noise of each.
        """
        depth, path, stack, least, best = state
        last, parent = path[depth], stack[jnp.maximum(depth - 1, 0)]
        pivot, pivot_noise = parent[:-1, last], parent[-1, last]
        squares = sum_squares(pivot)
        shares = matmul(pivot, parent[:-1]) * reciprocal(squares) * ((squares > pivot_noise**2) & (depth > 0))
        rest, noise = parent[:-1] - pivot[:, None] * shares, jnp.sqrt(parent[-1] ** 2 + (pivot_noise * shares) ** 2)
        lengths = sum_squares(rest)
        gains = matmul(rest[:, -1], rest) ** 2 * reciprocal(lengths) * (lengths > noise**2)
        column = first_largest(jnp.where(columns > last, gains[:-1], -1))
        rss = lengths[-1] - gains[column]
        better = rss < least[depth] * margin
        found = jnp.where(jnp.arange(capacity + 1) > depth, column, path)
        best = best.at[depth].set(jnp.where(better, found, best[depth]))
        least = least.at[depth].set(jnp.where(better, rss, least[depth]))

        # The last column has no extensions, so it never goes on the path.
        room, deeper = last + 2 < p, depth + 1 < size
        following = jnp.where(room, depth + deeper, depth - 1)
        path = path.at[following].set(jnp.where(room, last, path[following]) + 1)
        return following.astype(depth.dtype), path, stack.at[depth].set(jnp.vstack([rest, noise])), least, best

    table = jnp.vstack([jnp.column_stack([system.rows, system.target]), jnp.append(system.noise, 0)])
    state = (
        jnp.int32(0),
        jnp.full(capacity + 1, -1, jnp.int32),
        jnp.broadcast_to(table, (capacity, *table.shape)),
        jnp.full(capacity, jnp.inf, dtype),
        jnp.full((capacity, capacity + 1), -1, jnp.int32),
    )
    best = jax.lax.while_loop(lambda state: (state[0] > 0) | (state[1][0] < 0) & (state[0] == 0), visit, state)[-1]
    return jnp.vstack([jnp.zeros(p, bool), (best[:, 1:, None] == columns).any(1)])
