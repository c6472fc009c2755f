"""Approximate weights on the candidates, and exact designs by exchange."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import epsilon, matmul, reciprocal
from jaxreg.base.shapes import Floats, Scalar, Square
from jaxreg.designs.criteria import Objective

_SHORTLIST = 384
_STARTS = 12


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


def best_weights(objective: Objective, rows: Floats, runs: int, steps: int, tol: float) -> tuple[Floats, Floats]:
    """Weights that sum to 1, and each candidate's usefulness under them.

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
    _, weights, usefulness, *_ = jax.lax.while_loop(
        lambda state: (state[0] < steps) & (state[-1] > tol), improve, start
    )
    return weights, usefulness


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


def best_runs(
    key: jax.Array, objective: Objective, rows: Floats, runs: int, weights: Floats, usefulness: Floats
) -> Any:
    """Exchange from several starts among the most useful candidates, and then from the best of those among all."""
    shortlist = jax.lax.top_k(usefulness, min(len(rows), max(_SHORTLIST, 4 * runs)))[1]

    def from_start(start: Any) -> tuple[Any, Scalar]:
        order_key, offset_key = jax.random.split(jax.random.fold_in(key, start))
        order = jax.random.permutation(order_key, len(shortlist))
        # Systematic sampling rounds the weights. Every third start ignores them, to reach other local optima.
        cumulative = jnp.cumsum(jnp.where(start % 3 == 2, 1, weights[shortlist][order]))
        places = (jnp.arange(runs, dtype=rows.dtype) + jax.random.uniform(offset_key, dtype=rows.dtype)) / runs
        return _exchange(objective, rows[shortlist], order[jnp.searchsorted(cumulative, places * cumulative[-1])])

    # Few candidates make a start cheap, so they get more.
    designs, losses = jax.lax.map(from_start, jnp.arange(_STARTS * (1 if len(rows) > _SHORTLIST else 4)))
    return jnp.sort(_exchange(objective, rows, shortlist[designs[jnp.nanargmin(losses)]])[0])
