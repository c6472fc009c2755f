"""Principal components regression, and gradient descent stopped early."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxreg.base.arrays import namespace, poison
from jaxreg.base.inputs import as_setting, as_sizes
from jaxreg.base.record import record
from jaxreg.base.shapes import ArrayLike, Count, Floats
from jaxreg.base.status import Trouble, flag
from jaxreg.base.tracing import known
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compressed import Compressed
from jaxreg.core.filters import Descended, Truncated
from jaxreg.core.spectrum import Spectrum
from jaxreg.estimators.contract import Data
from jaxreg.estimators.spectral import Spectral

_STEP_POINTS = 100


@record
class PCR(Spectral):
    """Least squares on the leading principal components of X, or on all that it has if those are fewer.

    >>> import jaxreg as jr
    >>> float(jr.fit(PCR(1), [[0, 0], [1, 2], [2, 1], [3, 3]], [1, 3, 2, 6]).df)
    2.0
    """

    components: ArrayLike = 1
    setting = "components"

    def checked(self, data: Data) -> Self:
        components = as_sizes(as_setting(self.components, "components", data.dtype), "components", data.columns)
        return replace(super().checked(data), components=components)

    def checked_grid(self, grid: ArrayLike, data: Data) -> Floats | None:
        return as_sizes(super().checked_grid(grid, data), "grid", data.columns)

    def penalty(self, data: Data) -> Floats:
        return self.components

    def filtered(self, spectrum: Spectrum, data: Compressed) -> Spectrum:
        return Truncated.of(spectrum)

    def grid_for(self, spectrum: Spectrum) -> Floats:
        return namespace(spectrum.values).arange(len(spectrum.values) + 1, dtype=spectrum.values.dtype)

    def flags(self, data: Compressed, solution: Solution, spectrum: Any) -> Count:
        return flag(Trouble.tied_components, spectrum.splits_a_tie(self.components))


@record
class GradientDescent(Spectral):
    """Where plain gradient descent on the mean squared error stands after `steps`, from zero slopes.

    It is computed in closed form, so a billion steps cost no more than one. The intercept is always at its best.

    Attributes:
        steps: Any number from 0; the result is smooth in it.
        learning_rate: As for `optax.sgd`. By default, half of 1 over the loss's largest curvature.
    """

    steps: ArrayLike = 100
    learning_rate: ArrayLike = None
    setting = "steps"

    def checked(self, data: Data) -> Self:
        rate = None if self.learning_rate is None else as_setting(self.learning_rate, "learning_rate", data.dtype)
        return replace(super().checked(data), steps=as_setting(self.steps, "steps", data.dtype), learning_rate=rate)

    def penalty(self, data: Data) -> Floats:
        return self.steps

    def filtered(self, spectrum: Spectrum, data: Compressed) -> Spectrum:
        rate = self.learning_rate
        descended = Descended.of(spectrum, None if rate is None else poison(~(rate >= 0), rate) * 2 / data.weight)
        if rate is not None and known(descended.diverges):
            raise ValueError(
                f"Gradient descent diverges on these data for any learning_rate above "
                f"{data.weight / spectrum.values[0] ** 2}. Lower it, or leave it out."
            )
        return descended

    def grid_for(self, spectrum: Any) -> Floats:
        """From no step to as many as bring the weakest direction within 0.1% of least squares."""
        xp, dtype = namespace(spectrum.values), spectrum.values.dtype
        first = spectrum.kept(xp.ones((), dtype))[:, 0]
        most = xp.log(7 / xp.maximum(xp.where(first > 0, first, 1).min(), np.finfo(dtype).tiny * 10))
        places = xp.arange(_STEP_POINTS, dtype=dtype)
        return xp.maximum(xp.floor(xp.exp(most * places / (_STEP_POINTS - 1))) - 1, places)

    def flags(self, data: Compressed, solution: Solution, spectrum: Any) -> Count:
        return flag(Trouble.not_converged, spectrum.diverges) | flag(
            Trouble.invalid_input, ~(solution.df == solution.df)
        )
