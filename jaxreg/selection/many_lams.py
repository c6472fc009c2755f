"""One lam for each group or feature, by gradient descent on their logarithms.

Free lams overfit the validation error: each one gains some deviance by chance. So the move from
the shared lam is shrunk in the manner of James and Stein, by how far the gain exceeds chance. Where the columns
are alike, that leaves the shared lam; where they clearly differ, it changes little.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import epsilon, finite_or_zero, frozen, reciprocal
from jaxreg.base.shapes import Floats, Scalar
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.equations import residual_squares
from jaxreg.estimators import penalties
from jaxreg.selection.direct import Moments

_CHANCE_GAIN = 0.8  # Per free lam. Chance gives about half of that under the prior below.
# As many free lams as rows can bring the error to 0 by chance. This power, set by simulation, times the onset.
_CROWDING = 6
_PRIOR_SD = 3.0  # Of log(lam) about the shared value. It keeps the lam of a useless group finite.
_SETTLED_GAIN = 1e-6  # A descent that runs out of steps with less than this to gain has still converged.
_MOST_STEPS = 200
_LONGEST_STEP = 2.0
_NEAR = 2.5  # In log(lam). A second start that is this close to the first would end in the same place.


@jax.jit
def free_lams(
    criterion: Any, shape: Any, shared: Scalar, moments: Moments, observations: Scalar, pull: Scalar, target: Any
) -> tuple[Floats, Any]:
    """The values for `shape`, a `PerFeature` or `PerGroup`, and whether the descent converged."""

    def objective(moves: Floats, criterion: Any, shape: Any, shared: Scalar, *rest: Any) -> Scalar:
        (observations, pull, target), free = rest, shape.values > 0
        lam = penalties.column_factors(penalties.with_values(shape, shape.values * shared * jnp.exp(moves)))
        spread = (moves - (moves * free).sum() / jnp.maximum(free.sum(dtype=moves.dtype), 1)) * free
        return observations * criterion.direct(lam, target) + pull * (spread**2).sum() / _PRIOR_SD**2

    count = (shape.values > 0).sum(dtype=shared.dtype)
    left = 1 - (jnp.minimum(pull, 1) * (count - 1) * reciprocal(jnp.maximum(observations - 2, 0))) ** _CROWDING
    setting = (criterion, shape, shared, observations, pull, target)
    fixed, zeros = frozen(setting), jnp.zeros_like(shape.values)
    # The derivatives hold only at a stationary point, so the descent goes on to rounding. With no pull the
    # minimum may lie at infinity, where there is no such point.
    noise = jnp.maximum(10 * epsilon(zeros) * frozen(observations), jnp.where(pull > 0, epsilon(zeros), _SETTLED_GAIN))
    noise = jnp.where(left > 0, noise, jnp.inf)
    second_start = _to_noise_over_signal(frozen(shape), frozen(shared), moments, frozen(observations), target)
    moves, start, end, converged = _best_descent(lambda moves: objective(moves, *fixed), second_start, noise)

    def smooth(moves: Floats, *setting: Any) -> tuple[Floats, Scalar]:
        def stationarity(moves: Floats) -> Floats:
            return jnp.where(setting[1].values > 0, jax.grad(objective)(moves, *setting), moves)

        def solve(linear: Any, right_side: Floats) -> Floats:
            return jnp.linalg.solve(jax.jacfwd(linear)(right_side), right_side)

        moves = jax.lax.custom_root(stationarity, moves, lambda _, root: root, solve)
        return moves, objective(0 * moves, *setting) - objective(moves, *setting)

    moves, gain = with_derivatives_of(smooth, (moves, finite_or_zero(start - end)), moves, *setting)
    chance = pull * _CHANCE_GAIN * (count - 1) / jnp.where(left > 0, left, 1)
    trust = jnp.maximum(1 - chance * reciprocal(gain), 0) * (left > 0)
    return shape.values * shared * jnp.exp(trust * moves), converged


def _to_noise_over_signal(shape: Any, shared: Scalar, moments: Moments, observations: Scalar, target: Any) -> Floats:
    """The moves to each lam's Bayesian value, with the variances of noise and slopes taken from a pilot fit."""
    problem, current = moments.problem, shape.values * shared
    scale, varies = 1 if problem.scale is None else problem.scale, problem.norms > 0

    def mean_by_value(terms: Floats) -> Floats:
        return penalties.sum_by_value(shape, jnp.where(varies, terms, 0)) / penalties.sum_by_value(shape, varies + 0)

    # The pilot shrinks a typical slope by half at most, so that a signal can show.
    halving = jnp.exp(2 * mean_by_value(jnp.log(problem.norms / scale)))
    pilot: Any = penalties.column_factors(penalties.with_values(shape, jnp.fmin(current, halving)))
    system = moments.system(pilot)
    coef, df = system.coefficients(target), system.df()
    noise = residual_squares(problem.of_target(target), coef).sum() / jnp.maximum(observations - coef.shape[1] * df, 1)
    signal = mean_by_value((coef**2).mean(1) * scale**2) * varies.sum() / df
    return finite_or_zero(jnp.log(noise / signal / current)).astype(shared.dtype)


def _best_descent(objective: Callable[[Floats], Scalar], second_start: Floats, noise: Scalar) -> Any:
    """From the shared lam, and from a second start.

    The error is flat in a lam that is far above or below the size of its columns. The shared one often is, for
    a useless group beside a strong one, and a descent from there alone would never move it.
    """

    def attempt(index: Any, best: Any) -> Any:
        moves, start, end, converged = _descend(objective, second_start * (index > 0), noise)
        found = (moves, jnp.where(index == 0, start, best[1]), end, converged)
        better = (index == 0) | (end < best[2] - jnp.maximum(noise, _SETTLED_GAIN))
        return jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)

    zero = jnp.zeros((), second_start.dtype)
    return jax.lax.fori_loop(0, 1 + (abs(second_start).max() > _NEAR), attempt, (second_start, zero, zero, False))


def _descend(objective: Callable[[Floats], Scalar], start: Floats, noise: Scalar) -> tuple[Floats, Scalar, Scalar, Any]:
    """L-BFGS with halving. It stops when a step promises to gain less than `noise`."""
    import optax  # It is slow to load, and most fits do without it.

    evaluate, lbfgs = jax.value_and_grad(objective), optax.scale_by_lbfgs(memory_size=10)

    def propose(point: Floats, gradient: Floats, memory: Any) -> tuple[Floats, Any]:
        direction, memory = lbfgs.update(gradient, memory, point)
        direction = finite_or_zero(direction * jnp.sign((direction * gradient).sum()))
        return -direction / jnp.maximum(abs(direction).max() / _LONGEST_STEP, 1), memory

    def advance(state: Any) -> Any:
        steps, point, first, value, gradient, step, memory = state
        next_value, next_gradient = evaluate(point + step)
        accept = (steps == 0) | (next_value <= value + 0.1 * (gradient * step).sum())
        # The error levels off at both ends of each lam. Remembering a concave stretch would send a step out there.
        convex = ((next_gradient - gradient) * step).sum() > 0
        kept = jax.tree.map(lambda old, new: jnp.where(convex, old, new), memory, lbfgs.init(start))
        taken = (point + step, next_value, next_gradient, *propose(point + step, next_gradient, kept))
        chosen = jax.tree.map(
            lambda yes, no: jnp.where(accept, yes, no), taken, (point, value, gradient, step / 3, memory)
        )
        return steps + 1, chosen[0], jnp.where(steps == 0, next_value, first), *chosen[1:]

    def promising(state: Any, least: Any = noise) -> Any:
        return -(state[4] * state[5]).sum() > least

    zero = jnp.zeros((), start.dtype)
    state = (0, start, zero, zero, 0 * start, 0 * start, lbfgs.init(start))
    state = jax.lax.while_loop(
        lambda state: (state[0] == 0) | ((state[0] < _MOST_STEPS) & promising(state)), advance, state
    )
    return state[1], state[2], state[3], ~promising(state, jnp.maximum(noise, _SETTLED_GAIN))
