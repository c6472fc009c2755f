"""The results of a simulation."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import matmul
from jaxreg.base.results import Risk
from jaxreg.base.shapes import Floats
from jaxreg.base.status import Status


@dataclass(frozen=True, eq=False)
class Study:
    """Attributes:
    estimates: For each estimator, its slopes: one row per replicate.
    intercepts: Its intercepts.
    status: Its flags.
    truth: The true slopes.
    """

    estimates: dict[str, Floats]
    intercepts: dict[str, Floats]
    status: dict[str, Status]
    truth: Floats

    def risk(self, name: str) -> Risk:
        """Bias, variance and MSE summed over the slopes, with Monte Carlo standard errors in `.mcse`."""
        if name not in self.estimates:
            raise ValueError(f"No estimator is named {name!r}. The study has {', '.join(map(repr, self.estimates))}.")
        return _simulated_risk(self.estimates[name] - self.truth)


@jax.jit
def _simulated_risk(errors: Floats) -> Risk:
    count, bias = len(errors), errors.mean(0)
    centred = errors - bias
    cov = matmul(centred.T, centred) / (count - 1)
    variance, spread = cov.trace(), (cov**2).sum()
    linear = jnp.maximum(matmul(bias, matmul(cov, bias)) - spread / count, 0)
    mcse = Risk(
        jnp.sqrt(4 * linear / count + 2 * spread / count**2),
        (centred**2).sum(1).std(ddof=1) / count**0.5,
        (errors**2).sum(1).std(ddof=1) / count**0.5,
        jnp.sqrt(cov.diagonal() / count),
    )
    # The square of the mean error overstates the squared bias by the variance of that mean.
    return Risk((bias**2).sum() - variance / count, variance, (errors**2).sum(1).mean(), bias, mcse=mcse)
