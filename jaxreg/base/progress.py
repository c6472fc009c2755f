"""Progress bars that appear only once a loop has proved long."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY_SECONDS = 3.0


def bar(label: str, **options: Any) -> tqdm:
    """Set TQDM_DISABLE=1 to silence it. A log file keeps every redrawing, so there they are rare."""
    return tqdm(desc=label, leave=False, mininterval=0.1 if sys.stderr and sys.stderr.isatty() else 2, **options)


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    deadline = time.monotonic() + DELAY_SECONDS
    for done, item in enumerate(items):
        if time.monotonic() >= deadline:
            yield from bar(label, iterable=items[done:], initial=done, total=len(items))
            return
        yield item
