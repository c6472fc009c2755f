"""Random draws that XLA can vectorise.

Its CPU loops run along the last axis, so normals of shape (100, 10) cost over twice as much as a flat 1,000.
The numbers are the same either way.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.shapes import Floats

_TRIES = 2  # With one, some lane of a chunk would nearly always need another round.


def any_key() -> jax.Array:
    """Of the kind that each replicate gets."""
    return jax.random.key(0, impl="threefry2x32")


def normal(key: jax.Array, shape: tuple[int, ...], dtype: Any) -> Floats:
    return jax.lax.optimization_barrier(jax.random.normal(key, (math.prod(shape),), dtype)).reshape(shape)


def with_flat_normals(draw: Callable[[jax.Array], Any], key: jax.Array) -> Any:
    """`draw(key)`, with its direct calls of `jax.random.normal` made by `normal`. Anything else is left alone."""

    def flattened(equation: Any) -> Any:
        if equation.params.get("name") != "_normal" or [each.aval for each in equation.invars] != [jax.typeof(key)]:
            return equation
        result = equation.outvars[0].aval
        body = jax.make_jaxpr(lambda key: normal(key, result.shape, result.dtype))(key)
        return equation.replace(params={**equation.params, "jaxpr": body})

    program, shapes = jax.make_jaxpr(draw, return_shape=True)(key)
    rewritten = program.jaxpr.replace(eqns=list(map(flattened, program.jaxpr.eqns)))
    return jax.tree.unflatten(jax.tree.structure(shapes), jax.core.eval_jaxpr(rewritten, program.consts, key))


def chi_squared(key: jax.Array, degrees: np.ndarray, dtype: Any) -> Floats:
    """Marsaglia and Tsang's method, on the whole vector at once: JAX's own loops over each entry."""
    repeated = np.tile(degrees, _TRIES)
    d = np.asarray(np.maximum(repeated, 2) / 2 - 1 / 3, dtype)

    def attempt(state: Any) -> Any:
        count, values = state
        normal_key, uniform_key = jax.random.split(jax.random.fold_in(key, count))
        z, uniform = normal(normal_key, d.shape, dtype), jax.random.uniform(uniform_key, d.shape, dtype)
        step = z / np.sqrt(9 * d)
        excess = step * (3 + step * (3 + step))
        accept = (step > -1) & (jnp.log(uniform) < z**2 / 2 + d * (jnp.log1p(excess) - excess))
        drawn = jnp.where(repeated == 1, z**2, jnp.where(accept, 2 * d * (1 + excess), -1))
        for each in jax.lax.optimization_barrier(drawn).reshape(_TRIES, -1):
            values = jnp.where(values < 0, each, values)
        return count + 1, values

    start = (0, jnp.full(len(degrees), -1, dtype))
    return jax.lax.while_loop(lambda state: (state[1] < 0).any(), attempt, start)[1]
