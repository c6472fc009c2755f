"""Tails and quantiles from SciPy, also inside a trace, where JAX has no quantile and loses digits in the tails."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # It loads `special`, which is slow to import, at first use.

from jaxreg.base.arrays import frozen
from jaxreg.base.shapes import Floats
from jaxreg.base.tracing import is_traced
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.search import follow_root

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(48)


@functools.cache
def _in_float64(function: Callable[..., Any], dtype: np.dtype) -> Callable[..., np.ndarray]:
    """Cached, since a program with a new callback is compiled again."""
    return lambda *arguments: np.asarray(function(*(np.asarray(each, np.float64) for each in arguments)), dtype)


def _elementwise(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    call = _in_float64(function, first.dtype)
    if not is_traced((first, rest)):
        return call(first, *rest)
    arguments = jnp.broadcast_arrays(*frozen((first, *rest)))
    result = jax.ShapeDtypeStruct(arguments[0].shape, first.dtype)
    return jax.pure_callback(call, result, *arguments, vmap_method="broadcast_all")


@functools.cache
def _t_quantile(level: float) -> Callable[..., Any]:
    return lambda df: scipy.special.stdtrit(df, (1 + level) / 2)


def _t_mass(t: Floats, df: Floats) -> Floats:
    """Between -t and t, by quadrature in `asinh(t / sqrt(df))`: JAX's `betainc` has no derivative in `df`."""
    end = jnp.arcsinh(t / jnp.sqrt(df))
    points = end[..., None] * (_NODES.astype(t.dtype) + 1) / 2
    heights = jnp.exp(-df[..., None] / 2 * jnp.log1p(jnp.sinh(points) ** 2))
    scale = jnp.exp(jax.lax.lgamma((df + 1) / 2) - jax.lax.lgamma(df / 2)) / np.pi**0.5
    return scale * end * (heights * _WEIGHTS.astype(t.dtype)).sum(-1)


def t_critical(df: Floats, level: float) -> Floats:
    def smooth(critical: Floats, df: Floats) -> Floats:
        return follow_root(lambda t: _t_mass(t, df) - level, critical, True)

    critical = _elementwise(_t_quantile(level), df)
    return with_derivatives_of(smooth, critical, critical, df)


def _f_upper(statistic: Any, constraints: Any, df: Any) -> Any:
    return scipy.special.fdtrc(constraints, df, statistic)


def f_tail(statistic: Floats, constraints: Any, df: Floats) -> Floats:
    """The two-sided tail of t is that of its square, with one constraint."""

    def smooth(statistic: Floats, constraints: Any, df: Floats) -> Floats:
        constraints, df = frozen((constraints, df))
        return jax.scipy.special.betainc(df / 2, constraints / 2, df / (df + constraints * statistic))

    tail = _elementwise(_f_upper, statistic, constraints, df)
    return with_derivatives_of(smooth, tail, statistic, constraints, df)
