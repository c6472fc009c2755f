"""The global minimum of a smooth function of log(lam)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import epsilon, reciprocal
from jaxreg.base.shapes import Floats

_MOST_REFINEMENTS = 30


def value_and_slope(function: Callable[[Floats], Any], at: Floats) -> tuple[Any, Any]:
    """For a function that acts on each entry of `at` separately."""
    return jax.jvp(function, (at,), (jnp.ones_like(at),))


def minimise(evaluate: Callable[[Floats], Any], grid: Floats, values: Floats, slopes: Floats) -> tuple[Floats, Any]:
    """Refine the lowest dip between grid points. Returns the minimisers, and whether each is inside the grid.

    `values` and `slopes` hold one row per grid point and one column per function; `evaluate` gives both at
    one point per function. Dips are found by the slope's sign, which still shows where values are too flat to
    tell apart.
    """
    points = jnp.broadcast_to(grid[:, None], values.shape)
    dips = (slopes[:-1] < 0) & (slopes[1:] >= 0)
    depth = _cubic_minimum(points[:-1], points[1:], values[:-1], values[1:], slopes[:-1], slopes[1:])
    depth = jnp.where(dips, depth, jnp.inf)
    best = depth.argmin(0)

    def pick(table: Floats, offset: int) -> Floats:
        return jnp.take_along_axis(table, (best + offset)[None], 0)[0]

    # An end wins only if the function still falls towards it.
    first, last = jnp.where(slopes[0] >= 0, values[0], jnp.inf), jnp.where(slopes[-1] < 0, values[-1], jnp.inf)
    inside = depth.min(0) < jnp.minimum(first, last)
    root = _root_of_slope(evaluate, pick(points, 0), pick(points, 1), pick(slopes, 0), pick(slopes, 1), inside)
    return jnp.where(inside, root, jnp.where(first <= last, grid[0], grid[-1])), inside


def _cubic_minimum(left: Floats, right: Floats, low: Floats, high: Floats, fall: Floats, rise: Floats) -> Floats:
    """The Hermite cubic where the slope's chord crosses zero: enough to rank the dips."""
    share = -fall * reciprocal(rise - fall)
    bend = (right - left) * share * (1 - share) * (fall * (1 - share) - rise * share)
    return low + (high - low) * share**2 * (3 - 2 * share) + bend


def _root_of_slope(evaluate: Any, old: Floats, new: Floats, old_slope: Floats, slope: Floats, active: Any) -> Floats:
    """False position with the Anderson-Bjorck correction: it keeps the bracket and converges superlinearly."""

    def refine(state: Any) -> Any:
        count, old, new, old_slope, slope, active = state
        step = jnp.where(active, (old - new) * slope * reciprocal(slope - old_slope), 0)
        next_slope = evaluate(new + step)[1]
        crossed = (next_slope < 0) != (slope < 0)
        damping = 1 - next_slope * reciprocal(slope)
        old_slope = jnp.where(crossed, slope, old_slope * jnp.where(damping > 0, damping, 0.5))
        moving = active & (abs(step) > epsilon(step) ** 0.5)
        return count + 1, jnp.where(crossed, new, old), new + step, old_slope, next_slope, moving

    def unfinished(state: Any) -> Any:
        return (state[0] < _MOST_REFINEMENTS) & state[-1].any()

    return jax.lax.while_loop(unfinished, refine, (0, old, new, old_slope, slope, active))[2]


def follow_root(function: Callable[[Floats], Floats], root: Floats, inside: Any) -> Floats:
    """`root`, with the derivatives that it has in whatever `function` closes over. An end stays put."""

    def divide(linear: Any, right_side: Floats) -> Floats:
        return right_side / linear(jnp.ones_like(right_side))

    return jax.lax.custom_root(
        lambda at: jnp.where(inside, function(at), at - root), root, lambda _, start: start, divide
    )


def follow_minimum(function: Callable[[Floats], Floats], minimiser: Floats, inside: Any) -> Floats:
    return follow_root(lambda at: value_and_slope(function, at)[1], minimiser, inside)
