"""Approximate weights on the candidates, and exact designs by exchange."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import epsilon, matmul, reciprocal
from jaxreg.base.shapes import Floats, Scalar, Square
from jaxreg.designs.criteria import Objective

_POOL = 200
_ROUNDS = 5
_ATTEMPTS = 3  # In each round.
_DISTURBED = 12  # Runs, in each attempt.
_STEPS_ON_ALL = 4


def information(rows: Floats, counts: Any = 1) -> Square:
    return matmul(rows.T * counts, rows)


def _assess(objective: Objective, rows: Floats, runs: int, weights: Floats) -> tuple[Floats, ...]:
    """The weights, each candidate's usefulness, the loss, and how far the best candidate exceeds the average."""
    loss, gradient = jax.value_and_grad(objective.loss)(information(rows, weights * runs))
    usefulness = -runs * (matmul(rows, gradient) * rows).sum(1)
    return weights, usefulness, loss, usefulness.max() - matmul(weights, usefulness)


def tangent_bound(objective: Objective, rows: Floats, runs: int, weights: Floats) -> Scalar:
    """The equivalence theorem: exp(-loss) is concave in the weights, so no design's loss is below this."""
    _, _, loss, gap = _assess(objective, rows, runs, weights)
    return loss - jnp.log1p(gap)


def rough_weights(objective: Objective, rows: Floats, runs: int, steps: int) -> Floats:
    """A guide for exact designs. A few steps show which of many candidates are worth the other steps."""
    size = 4 * max(_POOL, 4 * runs)
    if len(rows) <= size:
        return best_weights(objective, rows, runs, steps, 1e-5)
    kept = jax.lax.top_k(best_weights(objective, rows, runs, _STEPS_ON_ALL, 1e-5).astype(jnp.float32), size)[1]
    return jnp.zeros_like(rows[:, 0]).at[kept].set(best_weights(objective, rows[kept], runs, steps, 1e-5))


def best_weights(objective: Objective, rows: Floats, runs: int, steps: int, tol: float) -> Floats:
    """Weights that sum to 1.

    A multiplicative step moves weight to useful candidates. An exchange between the best and the worst then
    settles the near neighbours, which the first step is slow to tell apart.
    """

    def improve(state: Any) -> Any:
        step, weights, usefulness, *_ = state
        growth = jnp.maximum(usefulness / abs(usefulness).max(), 1e-3)
        weights = weights * (growth if objective.weighting is None else jnp.sqrt(growth))
        weights = jnp.where(weights > 1e-9 * weights.max(), weights, 0)
        weights /= weights.sum()
        best, worst = usefulness.argmax(), jnp.where(weights > 0, usefulness, jnp.inf).argmin()
        matrix, direction = (
            information(rows, weights * runs),
            runs * (information(rows[best][None]) - information(rows[worst][None])),
        )
        slope, bend = jax.value_and_grad(jax.grad(lambda t: objective.loss(matrix + t * direction)))(
            jnp.zeros((), rows.dtype)
        )
        moved = jnp.clip(-slope * reciprocal(abs(bend)) * 0.7, -weights[best], weights[worst])
        return step + 1, *_assess(objective, rows, runs, weights.at[best].add(moved).at[worst].add(-moved))

    start: Any = (0, *_assess(objective, rows, runs, jnp.full(len(rows), 1 / len(rows), rows.dtype)))
    return jax.lax.while_loop(lambda state: (state[0] < steps) & (state[-1] > tol), improve, start)[1]


def _exchange(objective: Objective, rows: Floats, chosen: Any) -> tuple[Any, Scalar]:
    """Fedorov's algorithm: make the best swap until none helps."""

    def swap(state: Any) -> Any:
        chosen, loss, _ = state
        gains = objective.swap_gains(information(rows[chosen]), rows, rows[chosen])
        run = gains.max(1).argmax()
        proposal = chosen.at[run].set(gains[run].argmax().astype(chosen.dtype))
        proposed = objective.loss(information(rows[proposal]))
        better = proposed < loss - 100 * epsilon(loss)
        return jnp.where(better, proposal, chosen), jnp.where(better, proposed, loss), better

    return jax.lax.while_loop(lambda state: state[2], swap, (chosen, objective.loss(information(rows[chosen])), True))[
        :2
    ]


def _partners(objective: Objective, rows: Floats, chosen: Any) -> Any:
    """Each run's best swap among all the candidates."""
    return objective.swap_gains(information(rows[chosen]), rows, rows[chosen]).argmax(1).astype(chosen.dtype)


def best_runs(key: jax.Array, objective: Objective, rows: Floats, runs: int, weights: Floats) -> Any:
    """Exchange within a small pool, from several starts, until no swap with any candidate helps.

    The pool holds the heaviest candidates, and each round adds the best design's runs and their best swaps.
    """
    heaviest = jax.lax.top_k(weights.astype(jnp.float32), min(len(rows), max(_POOL, 4 * runs)))[1].astype(int)

    def start(key: jax.Array, weighted: Any) -> Any:
        """Systematic sampling rounds the weights. Starts that ignore them reach other local optima."""
        order_key, offset_key = jax.random.split(key)
        order = jax.random.permutation(order_key, len(heaviest))
        cumulative = jnp.cumsum(jnp.where(weighted, weights[heaviest][order], 1))
        places = (jnp.arange(runs, dtype=rows.dtype) + jax.random.uniform(offset_key, dtype=rows.dtype)) / runs
        return order[jnp.searchsorted(cumulative, places * cumulative[-1])]

    def one_round(state: Any) -> Any:
        number, chosen, loss, _ = state
        pool = jnp.concatenate([heaviest, chosen, _partners(objective, rows, chosen)])

        def attempt(index: Any, best: tuple[Any, Scalar]) -> tuple[Any, Scalar]:
            start_key, kick_key = jax.random.split(jax.random.fold_in(jax.random.fold_in(key, number), index))
            # Disturbing a few runs of the best design finds a better one in fewer swaps than a fresh start does.
            share = jnp.where(index == 0, 0, jnp.where(few & (index % 2 == 0), 1, min(_DISTURBED / runs, 0.5)))
            moved = jax.random.uniform(kick_key, (runs,)) < share
            found = _exchange(objective, rows[pool], jnp.where(moved, start(start_key, index % 3 < 2), best[0]))
            better = found[1] < best[1] - 100 * epsilon(loss)
            return jnp.where(better, found[0], best[0]), jnp.where(better, found[1], best[1])

        attempts = jnp.where(number < _ROUNDS, _ATTEMPTS * (3 if few else 1), 1)
        places, lower = jax.lax.fori_loop(0, attempts, attempt, (len(heaviest) + jnp.arange(runs), loss))
        return number + 1, pool[places], lower, (lower < loss) | (number + 1 < _ROUNDS)

    few = len(heaviest) == len(rows)  # Starts are cheap then, so there are more.
    first = (0, heaviest[start(key, True)], jnp.full((), jnp.inf, rows.dtype), True)
    return jnp.sort(jax.lax.while_loop(lambda state: state[-1], one_round, first)[1])
