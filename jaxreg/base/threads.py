"""Blocks of NumPy work, spread over the cores."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_BLOCKS_PER_THREAD = 4  # Fewer would not pay for a thread, and the buffers would add up to much of X.
_BORROWING = threading.Lock()


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def in_threads(work: Callable[[range], T], blocks: range) -> list[T]:
    """`work` on each thread's share of the blocks.

    BLAS divides a narrow product badly, and NumPy's other steps not at all. So for the length of the call this
    borrows the threads that BLAS was allowed, and gives each its own blocks.
    """
    if len(blocks) < 2 * _BLOCKS_PER_THREAD or _BORROWING.locked():
        return [work(blocks)]
    with _BORROWING:
        allowed = min((library.num_threads for library in _blas().lib_controllers), default=1)
        threads = min(allowed, len(blocks) // _BLOCKS_PER_THREAD)
        if threads == 1 or 2 * threads < allowed:
            return [work(blocks)]

        def quietly(first: int) -> T:
            with np.errstate(all="ignore"):
                return work(blocks[first::threads])

        with _blas().limit(limits=1), ThreadPoolExecutor(threads - 1) as pool:
            others = pool.map(quietly, range(1, threads))
            return [quietly(0), *others]
