"""Adding and dropping one column at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.base.arrays import epsilon, matmul, namespace, reciprocal, sum_squares, with_rows
from jaxreg.base.branches import repeat_while
from jaxreg.base.record import record
from jaxreg.base.shapes import Count, Flag, Floats, Scalar
from jaxreg.core.active_set import ActiveSet, System, first_largest


@record
class Walk:
    """`coef` has one row per size asked for. The last three fields hold each step, and `rss` also the start."""

    active: ActiveSet
    rest: Floats | None  # The columns, less their part in the span of the members.
    least: Floats  # The lowest RSS seen at each size.
    pending: Any
    coef: Floats
    steps: Count
    columns: Any
    added: Any
    rss: Floats
    going: Flag = np.True_  # type: ignore[assignment]


def residual_squares_of(system: System, active: ActiveSet, exact: Scalar) -> Scalar:
    return namespace(exact).maximum(system.floor + sum_squares(system.target - active.fit(system)[0]), exact)


def walk(
    system: System,
    start: ActiveSet,
    direction: str,
    criterion: Callable[[Floats, Any], Floats] | None,
    sizes: Floats,
    exact: Scalar,
) -> Walk:
    """Take the best step while it lowers `criterion(rss, size)`, or with no criterion until all `sizes` are passed.

    An RSS below `exact` is rounding error, so no step can improve on it.
    """
    xp, dtype, capacity = namespace(system.rows), system.rows.dtype, len(start.basis)
    places, margin = xp.arange(4 * capacity + 1), 256 * epsilon(system.rows)

    def step(now: Walk) -> Walk:
        active, members, count = now.active, now.active.members, now.active.count
        fitted, coef = active.fit(system)
        misses = system.target - fitted
        rss = system.floor + matmul(misses, misses)
        shifts, allowed = xp.zeros_like(coef), members & (direction != "forward")
        if direction != "forward":
            shifts = coef**2 * reciprocal(active.variances())
        if now.rest is not None:
            lengths = sum_squares(now.rest)
            allowed |= active.candidates & (lengths > system.noise**2) & ~active.full
            shifts = xp.where(members, shifts, -(matmul(misses, now.rest) ** 2) * reciprocal(lengths))
        after, rss = xp.maximum(rss + shifts, exact), xp.maximum(rss, exact)
        least = xp.where(xp.arange(capacity + 1) == count, xp.minimum(now.least, rss), now.least)

        pending = now.pending
        if criterion is not None:
            scores, present = criterion(after, count + xp.where(members, -1, 1)), criterion(rss, count)
            allowed &= scores < present - margin * (1 + abs(present))
        elif direction == "backward":
            scores, pending = after, pending & (count > sizes)
        else:
            # Stepping back is worth it when it beats every set of that size so far.
            backwards = members & allowed & (after < least[count - 1] * (1 - margin))
            scores, pending = after, pending & ((count < sizes) | backwards.any())
            allowed &= xp.where(backwards.any(), backwards, ~members)
        going = allowed.any() & pending.any()
        column = first_largest(xp.where(allowed, -scores, -np.finfo(dtype).max / 2))
        coefs = with_rows(now.coef, now.pending & ~(pending & going), lambda _: coef, sizes)

        active, image = active.toggle(system, column)
        rest = now.rest
        if rest is not None:
            rest += image[:, None] * xp.where(members[column], matmul(image, system.rows), -matmul(image, rest))
        moved, here = going & (active.count != count), places == now.steps
        columns, added = xp.where(here & moved, column, now.columns), now.added | (here & moved & ~members[column])
        history = xp.where(here, rss, now.rss)
        return Walk(active, rest, least, pending, coefs, now.steps + moved, columns, added, history, going)

    rest = None
    if direction != "backward":
        rest = system.rows - matmul(start.images.T, matmul(start.images, system.rows))
    first = Walk(
        active=start,
        rest=rest,
        least=xp.full(capacity + 1, np.inf, dtype),
        pending=xp.ones(len(sizes), bool),
        coef=xp.zeros((len(sizes), len(system.unit)), dtype),
        steps=np.int32(0),  # type: ignore[arg-type]
        columns=xp.full(len(places), -1, np.int32),
        added=xp.zeros(len(places), bool),
        rss=xp.full(len(places), np.nan, dtype),
    )
    return repeat_while(lambda now: now.going, step, first)
