"""Passes over the rows in blocks, so that no temporary is the size of X."""

from collections import ChainMap
from collections.abc import Callable
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.columns import dense
from jaxreg.base.progress import with_progress
from jaxreg.base.threads import in_threads
from jaxreg.base.tracing import in_host_memory, on_cpu

T = TypeVar("T")


def _block_length(width: int, on_host: bool) -> int:
    """On a CPU a block stays in cache, yet is long enough to pay for adding up its p by p product."""
    if not on_host and not on_cpu():
        return max(8192, 2**26 // width)
    return min(max(2048, 2**17 // width), max(256, 2**23 // width))


def _layout(rows: Any) -> tuple[int, int, bool]:
    leaves = jax.tree.leaves(rows)
    total, on_host = len(leaves[0]), namespace(leaves[0]) is np
    return total, _block_length(sum(leaf.size // total for leaf in leaves), on_host), on_host


def sum_over_blocks(kernel: Callable[[Any], T], rows: Any) -> T:
    """Add up `kernel(block)`, where `rows` is a pytree of arrays that share their first axis."""
    total, length, on_host = _layout(rows)
    if total <= length:
        return kernel(jax.tree.map(dense, rows))
    return (_sum_on_host if on_host else _sum_in_loop)(kernel, rows, total, length)


def _sum_on_host(kernel: Callable[[Any], T], rows: Any, total: int, length: int) -> T:
    leaves, structure = jax.tree.flatten(rows)

    def add_up(starts: range) -> tuple[list[np.ndarray], Any]:
        sums: list[np.ndarray] = []
        for start in with_progress(starts, "blocks of rows") if starts[0] == 0 else starts:
            example = kernel(jax.tree.unflatten(structure, [leaf[start : start + length] for leaf in leaves]))
            parts = jax.tree.leaves(example)
            if not sums:
                # Running sums in float64 keep float32's error from growing with the number of blocks.
                sums = [np.asarray(part, np.float64) for part in parts]
                continue
            for running, part in zip(sums, parts, strict=True):
                running += part
        return sums, example

    shares = in_threads(add_up, range(0, total, length))
    parts, layout = jax.tree.flatten(shares[0][1])
    totals = (sum(terms[1:], terms[0]) for terms in zip(*(sums for sums, _ in shares), strict=True))
    return jax.tree.unflatten(layout, [np.asarray(each, part.dtype) for each, part in zip(totals, parts, strict=True)])


def _sum_in_loop(kernel: Callable[[Any], T], rows: Any, total: int, length: int) -> T:
    first = total % length or length

    def add_block(state: tuple[T, T], start: Any) -> tuple[tuple[T, T], None]:
        sums, lost = state
        block = jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, start, length), rows)
        # Kahan's summation, for the same reason as float64 on the host.
        part = jax.tree.map(jnp.add, kernel(block), lost)
        added = jax.tree.map(jnp.add, sums, part)
        return (added, jax.tree.map(lambda new, old, term: term - (new - old), added, sums, part)), None

    head = kernel(jax.tree.map(lambda leaf: leaf[:first], rows))
    state = (head, jax.tree.map(jnp.zeros_like, head))
    return jax.lax.scan(add_block, state, jnp.arange(first, total, length))[0][0]


def map_blocks(kernel: Callable[[Any], T], rows: Any) -> T:
    """Like `sum_over_blocks`, for a kernel that returns something for each row."""
    total, length, on_host = _layout(rows)
    if total <= length:
        return kernel(jax.tree.map(dense, rows))
    if on_host:
        starts = with_progress(range(0, total, length), "blocks of rows")
        parts = [kernel(jax.tree.map(itemgetter(slice(start, start + length)), rows)) for start in starts]
        return jax.tree.map(lambda *pieces: np.concatenate(pieces), *parts)

    def one_row(row: Any) -> T:
        return jax.tree.map(itemgetter(0), kernel(jax.tree.map(itemgetter(None), row)))

    return jax.lax.map(one_row, rows, batch_size=length)


def map_leading(function: Callable[[Any], T], stacked: Any, label: str, threaded: bool = False) -> T:
    """`lax.map`, or on the host a loop that shows its progress when it is long. Only pure NumPy may be `threaded`."""
    first = jax.tree.leaves(stacked)[0]
    if not isinstance(first, np.ndarray):
        return jax.lax.map(function, stacked)

    def share(indices: range) -> dict[int, T]:
        shown = with_progress(indices, label) if 0 in indices else indices
        return {index: function(jax.tree.map(itemgetter(index), stacked)) for index in shown}

    entries = range(len(first))
    results = ChainMap(*in_threads(share, entries)) if threaded else share(entries)
    return stack([results[index] for index in entries])


def stack(trees: list[T]) -> T:
    def join(*leaves: Any) -> Any:
        return np.stack(leaves) if in_host_memory(leaves) else jnp.stack(leaves)

    return jax.tree.map(join, *trees)


def map_in_chunks(function: Callable[[Any], T], values: Any, size: int, threaded: bool = False) -> T:
    """`function(values)` for a function that treats rows separately, `size` rows at a time."""
    if size >= len(values):
        return function(values)
    chunks = -(-len(values) // size)
    size = -(-len(values) // chunks)
    padded = values[np.minimum(np.arange(chunks * size), len(values) - 1)].reshape(chunks, size, *values.shape[1:])
    results = map_leading(function, padded, "values of lam", threaded)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[: len(values)], results)
