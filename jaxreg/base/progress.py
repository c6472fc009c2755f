"""Progress bars that appear only once a loop has proved long."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY_SECONDS = 3.0


def with_progress(items: Sequence[T], label: str) -> Iterator[T]:
    """Set TQDM_DISABLE=1 to silence it."""
    deadline = time.monotonic() + DELAY_SECONDS
    for done, item in enumerate(items):
        if time.monotonic() >= deadline:
            yield from tqdm(items[done:], desc=label, initial=done, total=len(items), leave=False)
            return
        yield item
