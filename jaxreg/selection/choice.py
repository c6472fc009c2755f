"""From a validation curve to a setting."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.base.arrays import matmul, namespace, reciprocal
from jaxreg.base.shapes import Floats
from jaxreg.core.spectrum import Spectrum
from jaxreg.estimators.ridge import log_grid

_DENSE_POINTS = 60
_MARGIN = math.log(1e4)
# Nearly noiseless data want a lam far below the spectrum. The curve has one dip at most there, so few points do.
_TAIL = np.array([-26.0, -18.0, -11.0, -5.0])
_OFFSETS = np.arange(-3.0, 4.0)
_TO_POWERS = np.linalg.inv(np.vander(_OFFSETS, increasing=True))


def search_grid(spectrum: Spectrum) -> Floats:
    """log(lam). It moves with the spectrum, so the units of X do not change the search."""
    dense = log_grid(spectrum, _DENSE_POINTS, _MARGIN, _MARGIN)
    return namespace(dense).concatenate([dense[0] + _TAIL.astype(dense.dtype), dense])


def _pick(table: Floats, index: Any) -> Floats:
    return namespace(table).take_along_axis(table, index[None], 0)[0]


def best_index(grid: Floats, error: Floats, std_error: Floats, rule: str) -> Any:
    """One index per column. Ties, and the one-standard-error rule, go to the largest setting."""
    xp = namespace(error)
    error = xp.where(xp.isnan(error), np.inf, error)
    allowed = error.min(0) + (_pick(std_error, error.argmin(0)) if rule == "1se" else 0)
    return xp.where(error <= allowed, grid[:, None], -np.inf).argmax(0)


def at_edge(grid: Floats, index: Any) -> Any:
    """Nothing lies beyond 0, and a grid of one value has no inside."""
    chosen = grid[index]
    return ((chosen == grid.max()) | ((chosen == grid.min()) & (chosen > 0))) & (grid.max() > grid.min())


def refined_minimum(logs: Floats, error: Floats, evaluate: Callable[[Floats], Floats]) -> tuple[Floats, Any]:
    """The log(lam) of least error for each column, and whether it is a stationary point.

    Parabolas rank the dips of the coarse curve. Around the lowest, one more evaluation gives a polynomial that
    is exact to about seven digits, and Newton's method finds the zero of its derivative.
    """
    xp, spacing = namespace(error), logs[-1] - logs[-2]
    dense = error[len(_TAIL) :]
    low, middle, high = dense[:-2], dense[1:-1], dense[2:]
    shift = (low - high) * reciprocal(2 * (low - 2 * middle + high))
    depth = xp.where((middle < low) & (middle <= high), middle - (low - high) * shift / 4, np.inf)
    dip = depth.argmin(0)
    inside = depth.min(0) <= error.min(0)
    coarse = logs[best_index(logs, error, error, "min")]
    centre = xp.where(inside, logs[len(_TAIL) + 1 + dip] + spacing * _pick(shift, dip), coarse)

    step = spacing / 6
    values = evaluate(centre + step * _OFFSETS[:, None].astype(error.dtype))
    powers = matmul(xp.asarray(_TO_POWERS, error.dtype), values - values[3])
    orders = np.arange(len(_OFFSETS), dtype=error.dtype)[:, None]
    slope_terms = (orders * powers)[1:]
    bend_terms = (orders[:-1] * slope_terms)[1:]
    offset = xp.zeros_like(centre)
    for _ in range(4):
        slope, bend = (_horner(terms, offset) for terms in (slope_terms, bend_terms))
        offset = xp.clip(offset - slope * reciprocal(abs(bend)), -3, 3)
    return centre + xp.where(inside, step * offset, 0), inside


def _horner(terms: Floats, at: Floats) -> Floats:
    total = terms[-1]
    for term in terms[-2::-1]:
        total = total * at + term
    return total
