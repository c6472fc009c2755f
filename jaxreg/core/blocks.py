"""Passes over the rows in blocks, so that no temporary is the size of X."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.threads import in_threads
from jaxreg.base.tracing import on_cpu

T = TypeVar("T")


def block_length(width: int, on_host: bool = True) -> int:
    """On a CPU a block stays in cache, yet is long enough to pay for adding up its p by p product."""
    if not on_host and not on_cpu():
        return max(8192, 2**26 // width)
    return min(max(2048, 2**17 // width), max(256, 2**23 // width))


def sum_over_blocks(kernel: Callable[[Any], T], rows: Any) -> T:
    """Add up `kernel(block)`, where `rows` is a pytree of arrays that share their first axis."""
    leaves = jax.tree.leaves(rows)
    total, on_host = len(leaves[0]), isinstance(leaves[0], np.ndarray)
    length = block_length(sum(leaf.size // total for leaf in leaves), on_host)
    if total <= length:
        return kernel(rows)
    return (_sum_on_host if on_host else _sum_in_loop)(kernel, rows, total, length)


def _sum_on_host(kernel: Callable[[Any], T], rows: Any, total: int, length: int) -> T:
    leaves, structure = jax.tree.flatten(rows)

    def add_up(starts: range) -> tuple[list[np.ndarray], Any]:
        sums: list[np.ndarray] = []
        for start in starts:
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
