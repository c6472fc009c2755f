"""Tails and quantiles from SciPy, also inside a trace, where JAX has no quantile and loses digits in the tails."""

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


def _elementwise(function: Callable[..., Any], first: Any, *rest: Any) -> Any:
    def call(*arguments: Any) -> np.ndarray:
        return np.asarray(function(*(np.asarray(each, np.float64) for each in arguments)), first.dtype)

    if not is_traced((first, rest)):
        return call(first, *rest)
    arguments = jnp.broadcast_arrays(*frozen((first, *rest)))
    result = jax.ShapeDtypeStruct(arguments[0].shape, first.dtype)
    return jax.pure_callback(call, result, *arguments, vmap_method="broadcast_all")


def t_critical(df: Floats, level: float) -> Floats:
    return _elementwise(lambda df: scipy.special.stdtrit(df, (1 + level) / 2), df)


def f_tail(statistic: Floats, constraints: Any, df: Floats) -> Floats:
    """The two-sided tail of t is that of its square, with one constraint."""

    def smooth(statistic: Floats, constraints: Any, df: Floats) -> Floats:
        constraints, df = frozen((constraints, df))
        return jax.scipy.special.betainc(df / 2, constraints / 2, df / (df + constraints * statistic))

    tail = _elementwise(lambda f, q, df: scipy.special.fdtrc(q, df, f), statistic, constraints, df)
    return with_derivatives_of(smooth, tail, statistic, constraints, df)
