"""How a race is timed and judged."""

import os
import platform
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module, metadata
from typing import Any

import jax
import numpy as np

_SECONDS_PER_SIDE = 2.0
_ROUNDS = 3
_SLOW_FACTOR = (
    5  # A peer that takes this many times its share of the time gains nothing from warming up, and is timed once.
)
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
    peer_share: int = 1  # The peer is a loop that does one such part of the work, and its time is multiplied.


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


def run(race: Race, seconds: float = _SECONDS_PER_SIDE, rounds: int = _ROUNDS) -> Timing:
    """Medians after a warm-up, with the sides taking turns so that drift in the machine hits both."""
    # The peer goes first, since JAX never hands back a card's memory.
    peer_warm_up, theirs = timed(race.peer)
    time.sleep(_SETTLE_SECONDS)
    first_call, ours = timed(race.ours)
    samples: tuple[list[float], list[float]] = ([], [])
    for _ in range(rounds):
        for side, times in zip((race.ours, race.peer), samples, strict=True):
            if side is race.peer and peer_warm_up > _SLOW_FACTOR * seconds:
                times.append(peer_warm_up)
                continue
            time.sleep(_SETTLE_SECONDS)
            deadline = time.perf_counter() + seconds / rounds
            while time.perf_counter() < deadline:
                times.append(timed(side)[0])
    our_time, peer_time = map(statistics.median, samples)
    return Timing(first_call, our_time, peer_time * race.peer_share, race.disagreement(ours, theirs))


def peers() -> Any:
    """scikit-learn's linear models, loaded on use so that other rows run without them."""
    return import_module("sklearn.linear_model")


def describe_machine() -> str:
    installed = {each.name: each.version for each in metadata.distributions()}
    names = ("jax", "numpy", "scikit-learn", "himalaya", "torch")
    packages = ", ".join(f"{name} {installed[name]}" for name in names if name in installed)
    return f"Device: {jax.devices()[0].device_kind}; {os.cpu_count()} {platform.machine()} cores; {packages}."


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def print_races(rows: list[Row]) -> bool:
    """Whether all the answers agreed."""
    print("| work | peer | peer's time | jaxreg | first call | speed-up | target | difference |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    agreed = True
    for row in rows:
        try:
            race = row.prepare()
            timing = run(race)
        except ModuleNotFoundError as error:
            print(f"| {row.work} | {row.peer} | not run: no {error.name} | | | | | |")
            continue
        agrees = timing.disagreement <= race.tolerance
        agreed &= agrees
        times = " | ".join(map(duration, (timing.peer, timing.ours, timing.first_call)))
        target = "" if row.target is None else f"{row.target:.3g}x"
        difference = f"{timing.disagreement:.0e}" + ("" if agrees else " **disagree**")
        speed_up = (
            f"{timing.peer / timing.ours:,.0f}x"
            if timing.peer > 100 * timing.ours
            else f"{timing.peer / timing.ours:.3g}x"
        )
        print(f"| {row.work} | {row.peer} | {times} | {speed_up} | {target} | {difference} |", flush=True)
    return agreed


def table(n: int, p: int, targets: int | None = None, dtype: Any = np.float64) -> tuple[np.ndarray, np.ndarray]:
    """Columns with correlation 0.5, means of about 3 standard deviations, and noise as strong as the signal."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p), dtype)
    X += rng.standard_normal((n, 1), dtype)
    shape = () if targets is None else (targets,)
    y = X @ (rng.standard_normal((p, *shape), dtype) / p**0.5) + rng.standard_normal((n, *shape), dtype)
    X += 4 * rng.standard_normal(p, dtype)
    return X, y
