"""Estimators of a mean and a variance, their exact risk, and loss functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy  # It loads `special`, which is slow to import, at first use.

from jaxreg.base.inputs import as_count, as_floats, as_nonnegative, as_numbers, working_dtype
from jaxreg.base.results import Risk
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.tracing import known

_NODES = 160


class Sums(NamedTuple):
    """Centred sums of squares and products. The least-squares slope is `Sxy / Sxx`."""

    Sxx: Floats
    Syy: Floats
    Sxy: Floats


def _sample(x: ArrayLike, name: str) -> Floats:
    array = as_floats(x, name, dtype := working_dtype(**{name: (x, as_numbers(x, name))}))
    if array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must be a vector that is not empty, but has shape {array.shape}.")
    return jnp.asarray(array, dtype)


def _deviations(x: Floats) -> Floats:
    return (x - x[0]) - (x - x[0]).mean()


def _positive(value: ArrayLike, name: str) -> Floats:
    array = _setting(value, name)
    if known((array == 0).any()):
        raise ValueError(f"{name} must be positive, but is 0.")
    return array


def _setting(value: ArrayLike, name: str) -> Floats:
    dtype = working_dtype(**{name: (value, as_numbers(value, name))})
    return jnp.asarray(as_nonnegative(value, name, dtype), dtype)


def sample_mean(x: ArrayLike) -> Floats:
    values = _sample(x, "x")
    return values[0] + (values - values[0]).mean()


def sums_of_squares(x: ArrayLike, y: ArrayLike) -> Sums:
    dx, dy = _deviations(_sample(x, "x")), _deviations(_sample(y, "y"))
    if dx.shape != dy.shape:
        raise ValueError(f"x has {len(dx)} values but y has {len(dy)}.")
    return Sums((dx * dx).sum(), (dy * dy).sum(), (dx * dy).sum())


def sample_variance(x: ArrayLike, divisor: ArrayLike = None) -> Floats:
    """`Sxx / divisor`. The default, n - 1, is unbiased; n is maximum likelihood."""
    deviations = _deviations(_sample(x, "x"))
    divisor = _positive(len(deviations) - 1 if divisor is None else divisor, "divisor")
    return (deviations**2).sum() / divisor.astype(deviations.dtype)


def mean_risk(n: ArrayLike, sigma: ArrayLike = 1.0) -> Risk:
    """Of the sample mean, for any distribution."""
    variance = _setting(sigma, "sigma") ** 2 / _positive(n, "n")
    return Risk(0 * variance, variance, variance, 0 * variance)


def _variance_of_squares(n: Floats, kurtosis: ArrayLike) -> Floats:
    """The variance of Sxx when sigma is 1."""
    kurtosis = _setting(kurtosis, "kurtosis")
    if known((kurtosis < 1).any()):
        raise ValueError("kurtosis is at least 1. It is the plain kurtosis, 3 for the normal, not the excess.")
    if known((n < 2).any()):
        raise ValueError("A variance needs n of at least 2.")
    return (n - 1) * ((n - 1) * kurtosis - (n - 3)) / n


def variance_risk(
    n: ArrayLike, sigma: ArrayLike = 1.0, *, divisor: ArrayLike = None, kurtosis: ArrayLike = 3.0
) -> Risk:
    """Of `Sxx / divisor` as an estimator of `sigma**2`, for independent draws with this kurtosis.

    >>> round(float(variance_risk(10, divisor=10).mse), 4)
    0.19
    """
    n, truth = _positive(n, "n"), _setting(sigma, "sigma") ** 2
    spread = _variance_of_squares(n, kurtosis)
    divisor = n - 1 if divisor is None else _positive(divisor, "divisor")
    bias, variance = truth * (n - 1 - divisor) / divisor, spread * (truth / divisor) ** 2
    return Risk(bias**2, variance, bias**2 + variance, bias)


def best_divisor(n: ArrayLike, *, kurtosis: ArrayLike = 3.0) -> Floats:
    """The divisor of least MSE: n + 1 for the normal."""
    n = _positive(n, "n")
    return n - 1 + _variance_of_squares(n, kurtosis) / (n - 1)


def squared_loss(estimate: Any, truth: Any) -> Any:
    return (estimate - truth) ** 2


def absolute_loss(estimate: Any, truth: Any) -> Any:
    return abs(estimate - truth)


def stein_loss(estimate: Any, truth: Any) -> Any:
    """For a scale. Unlike squared error, it grows without bound as the estimate falls to 0."""
    return estimate / truth - 1 - jnp.log(estimate / truth)


def variance_loss(
    loss: Callable[[Any, Any], Any], n: int, sigma: ArrayLike = 1.0, *, divisor: ArrayLike = None
) -> Floats:
    """The expected `loss(Sxx / divisor, sigma**2)` for a normal sample, by quadrature. It is differentiable.

    The loss must be smooth, except where the estimate equals the truth.

    >>> round(float(variance_loss(stein_loss, 10)), 3)
    0.115
    """
    half = (as_count(n, "n", 2) - 1) / 2
    divisor = _positive(n - 1 if divisor is None else divisor, "divisor")[..., None]
    truth = _positive(sigma, "sigma")[..., None] ** 2
    # The integral is over log(Sxx / sigma**2), in two pieces that meet at the kink.
    low, high = np.log(2 * scipy.special.gammaincinv(half, 1e-17)), np.log(2 * scipy.special.gammainccinv(half, 1e-22))
    kink, (nodes, weights) = jnp.clip(jnp.log(divisor), low, high), np.polynomial.legendre.leggauss(_NODES)
    total: Any = 0
    for start, end in ((low, kink), (kink, high)):
        logs = start + (end - start) * (nodes + 1) / 2
        density = jnp.exp(half * (logs - np.log(2)) - jnp.exp(logs) / 2 - scipy.special.gammaln(half))
        total += (loss(truth * jnp.exp(logs) / divisor, truth) * density * weights * (end - start) / 2).sum(-1)
    return total
