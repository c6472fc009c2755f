"""How a race is timed and judged."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

_SECONDS_PER_SIDE = 2.0
_ROUNDS = 3
_SLOW_SECONDS = 10  # A peer this slow gains nothing from warming up, and is timed once.
# BLAS threads spin for a while after a call, and would take a core from the other side's pool.
_SETTLE_SECONDS = 0.3


def relative_difference(ours: Any, theirs: Any) -> float:
    return float(np.linalg.norm(np.ravel(ours - theirs)) / np.linalg.norm(np.ravel(theirs)))


@dataclass
class Race:
    """Both sides start from NumPy arrays and end with one, so transfers and waiting count."""

    ours: Callable[[], Any]
    peer: Callable[[], Any]
    tolerance: float = 1e-8
    disagreement: Callable[[Any, Any], float] = relative_difference


@dataclass
class Row:
    work: str
    peer: str
    target: float | None
    prepare: Callable[[], Race]


@dataclass
class Timing:
    first_call: float
    ours: float
    peer: float
    disagreement: float


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = np.asarray(function())
    return time.perf_counter() - start, result


def run(race: Race) -> Timing:
    """Medians after a warm-up, with the sides taking turns so that drift in the machine hits both."""
    first_call, ours = timed(race.ours)
    peer_warm_up, theirs = timed(race.peer)
    samples: tuple[list[float], list[float]] = ([], [])
    for _ in range(_ROUNDS):
        for side, times in zip((race.ours, race.peer), samples, strict=True):
            if side is race.peer and peer_warm_up > _SLOW_SECONDS:
                times.append(peer_warm_up)
                continue
            time.sleep(_SETTLE_SECONDS)
            deadline = time.perf_counter() + _SECONDS_PER_SIDE / _ROUNDS
            while time.perf_counter() < deadline:
                times.append(timed(side)[0])
    return Timing(first_call, *map(statistics.median, samples), race.disagreement(ours, theirs))


def table(n: int, p: int, targets: int | None = None, dtype: Any = np.float64) -> tuple[np.ndarray, np.ndarray]:
    """Columns with correlation 0.5, means of about 3 standard deviations, and noise as strong as the signal."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), dtype)
    X += rng.standard_normal((n, 1), dtype)
    shape = () if targets is None else (targets,)
    y = X @ (rng.standard_normal((p, *shape), dtype) / p**0.5) + rng.standard_normal((n, *shape), dtype)
    X += 4 * rng.standard_normal(p, dtype)
    return X, y
