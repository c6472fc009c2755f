"""Minimisers of a `System` plus `2 * level * sum(weights * abs(b))`, for a grid of levels.

They are piecewise linear in the level. Following them from one change of the active set to the next is exact, and
takes no longer for correlated columns, on which coordinate descent crawls.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.base.arrays import (
    cholesky,
    epsilon,
    invert_triangle,
    matmul,
    namespace,
    reciprocal,
    sum_squares,
    with_entry,
    with_rows,
)
from jaxreg.base.branches import either, repeat_while
from jaxreg.base.record import record
from jaxreg.base.shapes import Count, Flag, Floats, PerColumn, Scalar
from jaxreg.core.active_set import ActiveSet, System, first_largest

_TRIAL_STEPS = 0.5 ** np.arange(24)


@record
class Progress:
    """One row of `coef` and `df` per level. Those below `reached` hold the solution at `reached`."""

    coef: Floats
    df: Floats
    reached: Scalar
    steps: Count


@record
class _Walk:
    progress: Progress
    active: ActiveSet
    signs: PerColumn
    df: Scalar
    changed: Count
    going: Flag


def follow_path(system: System, weights: PerColumn, levels: Floats, capacity: int, max_steps: int) -> Progress:
    """Walks down from the largest level, until the least or until more than `capacity` columns are active."""
    xp, p, dtype = namespace(levels), len(weights), levels.dtype
    columns, lowest, top = xp.arange(p), levels.min(), xp.asarray(np.finfo(dtype).max, dtype)

    def step(walk: _Walk) -> _Walk:
        active, before = walk.active, walk.progress
        push = matmul(active.directions, (walk.signs * weights)[active.column_at])
        # On this segment the coefficients are `end - level * speed`, and the correlations `pull + level * drift`.
        (fitted, end), (turn, speed) = active.fit(system), active.combine(push)
        pull, drift = matmul(system.target - fitted, system.rows), matmul(turn, system.rows)
        side, members = xp.sign(pull), active.members
        moves = xp.where(members, (walk.signs * end < 0) & (weights > 0), ~active.blocked & (abs(pull) > system.noise))
        rate = xp.where(members, -walk.signs * speed, weights - side * drift)
        events = xp.minimum(xp.where(rate > 0, abs(xp.where(members, end, pull)) / rate, top), before.reached)
        # Only rounding could undo the last change at once, and the walk would then never end.
        events = xp.where(moves & ((columns != walk.changed) | (events < before.reached)), events, 0)
        column, level = first_largest(events), events.max()

        stuck = (before.steps + 1 >= max_steps) | (active.full & ~members[column])
        passed = ((levels < before.reached) | (before.steps == 0)) & ((levels >= level) | stuck)
        allowed = walk.signs * (weights > 0)

        def solution(levels: Floats) -> Floats:
            coef = end - xp.maximum(levels, level)[:, None] * speed
            return xp.where(members & (allowed * coef >= 0), coef, 0)

        coef = with_rows(before.coef, passed, solution, levels)
        progress = Progress(coef, xp.where(passed, walk.df, before.df), level, before.steps + 1)
        active, image = active.toggle(system, column)
        df = walk.df + xp.where(members[column], -matmul(image, image), matmul(image, image))
        return _Walk(
            progress, active, with_entry(walk.signs, column, side[column]), df, column, (level > lowest) & ~stuck
        )

    progress = Progress(xp.zeros((len(levels), p), dtype), xp.zeros_like(levels), top, np.int32(0))  # type: ignore[arg-type]
    blank: Any = (xp.zeros(p, dtype), xp.zeros((), dtype), np.int32(-1), np.True_)
    return repeat_while(
        lambda walk: walk.going, step, _Walk(progress, ActiveSet.empty(system, capacity), *blank)
    ).progress


def _shrink(values: Floats, by: Floats) -> Floats:
    return values - namespace(values).clip(values, -by, by)


def duality_gap(system: System, coef: Floats, thresholds: Floats, tol: Scalar) -> Floats:
    """A bound on how far the objective is above its minimum, for coefficients along the last axis.

    A correlation counts as within its threshold if it is within `tol` of it. Otherwise a threshold of 0 could
    never be met.
    """
    xp, misses = namespace(coef), system.misses(coef)
    pull, rounding = matmul(misses, system.rows), 16 * epsilon(coef) * (1 + abs(coef).sum(-1, keepdims=True))
    limits = thresholds + rounding + tol
    scale = 1 / xp.maximum(xp.where(system.ridge > 0, 0, abs(pull) / limits).max(-1), 1)
    pull = pull * scale[..., None]
    terms = 2 * (thresholds - rounding) * abs(coef) + (system.ridge * coef - 2 * pull) * coef
    terms += _shrink(pull, limits) ** 2 * reciprocal(system.ridge)
    return (1 - scale) ** 2 * (misses * misses).sum(-1) + xp.maximum(terms, 0).sum(-1)


def finish_in_dual(
    system: System, weights: PerColumn, levels: Floats, start: Progress, tol: Scalar, max_steps: int
) -> Progress:
    """The levels that the walk did not reach, for an elastic net with many more active columns than rows.

    Its dual is smooth and has one unknown per row, the residual, so Newton's method costs the same however many
    columns are active. Columns with no ridge term borrow one, centred on their last values.
    """
    xp, rows, dtype = namespace(levels), system.rows, levels.dtype
    borrowed = (system.ridge == 0).astype(dtype) * epsilon(levels) ** 0.4
    curvature, trials = system.ridge + borrowed, xp.asarray(_TRIAL_STEPS, dtype)[:, None]

    def step(state: Any) -> Any:
        progress, pending, residual, centre = state
        index = xp.where(pending, levels, -1).argmax()
        thresholds, pull = levels[index] * weights, matmul(residual, rows) + borrowed * centre
        coef = _shrink(pull, thresholds) / curvature
        active = coef != 0
        scaled = rows[:, active] / np.sqrt(curvature[active]) if xp is np else rows * (active / xp.sqrt(curvature))
        inverse = invert_triangle(cholesky(xp.eye(len(rows), dtype=dtype) + matmul(scaled, scaled.T)))
        move = matmul(inverse, matmul(system.misses(coef) - residual, inverse))
        tried = _shrink(pull + trials * matmul(move, rows), thresholds) / curvature
        values = sum_squares((residual + trials * move - system.target).T) + matmul(tried**2, curvature)
        settled = (xp.sign(tried[0]) == xp.sign(coef)).all()
        best = xp.where(settled, 0, values.argmin())
        solved = settled & (duality_gap(system, tried[0], thresholds, tol) <= tol)
        coefs = with_entry(progress.coef, index, tried[best])
        dfs = with_entry(progress.df, index, len(rows) - sum_squares(inverse).sum())
        progress = Progress(coefs, dfs, progress.reached, progress.steps + 1)
        pending = with_entry(pending, index, ~solved)
        return progress, pending, residual + trials[best] * move, either(settled, lambda: tried[0], lambda: centre)

    def unfinished(state: Any) -> Any:
        return state[1].any() & (state[0].steps < max_steps) & xp.isfinite(state[2]).all()

    last = start.coef[levels.argmin()].copy()
    state = (replace(start, df=start.df.copy()), levels < start.reached, system.misses(last), last)
    return repeat_while(unfinished, step, state)[0]
