"""What went wrong in a fit, as flags that survive `jit` and `vmap`."""

import enum
import os
import sys
import warnings
from typing import Any

import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.record import record
from jaxreg.base.shapes import Count, Flag
from jaxreg.base.tracing import is_traced


class FitWarning(UserWarning):
    """An eager call returned a usable result that carries a flag."""


class Trouble(enum.IntFlag):
    invalid_input = 1
    rank_deficient = 2
    not_converged = 4
    grid_edge = 8
    leverage_one = 16
    no_residual_df = 32
    exact_row = 64
    tied_components = 128
    few_clusters = 256


_ADVICE = {
    Trouble.rank_deficient: (
        "X is rank deficient: some columns are constant or collinear, or there are too few rows. These are "
        "the minimum-norm coefficients; ask for them with Ridge(0.0), or use a positive lam."
    ),
    Trouble.not_converged: (
        "the iterations did not converge. Raise max_steps or tol; for WeightDecay, change the optimizer or its "
        "learning rate, or use Ridge. Decoupled decay, as in AdamW, is not ridge and never gets there."
    ),
    Trouble.tied_components: (
        "the last component kept has the same variance as the first one dropped, so the choice between them is "
        "arbitrary. Use a number of components that keeps or drops both."
    ),
    Trouble.no_residual_df: "the fit leaves no residual degrees of freedom, so there are no standard errors.",
    Trouble.exact_row: (
        "a row has leverage 1, so its residual says nothing about its variance. HC2 and HC3 are NaN, and the "
        "other robust standard errors are too small for the terms that depend on it."
    ),
    Trouble.few_clusters: (
        "the clusters do not determine the variance of some terms, which rest on a single cluster, as its own "
        "indicator does. Their standard errors are NaN."
    ),
    Trouble.grid_edge: "the best setting is at the edge of the grid. Widen the grid, or leave it out.",
    Trouble.leverage_one: (
        "a row has leverage 1, so the other rows do not determine its prediction. It is the limit as lam goes to 0."
    ),
}


def flag(trouble: Trouble, raised: Any) -> Count:
    """The status code with `trouble` set where `raised`. Combine codes with `|`."""
    return (np if isinstance(raised, bool) else namespace(raised)).asarray(raised, dtype=np.int32) * int(trouble)


def any_of(codes: Any) -> Count:
    """The flags that are set anywhere in `codes`."""
    return sum(flag(trouble, (codes & int(trouble)).any()) for trouble in Trouble)  # type: ignore[return-value]


@record
class Status:
    """Named flags of a result. Each has the result's batch shape, and `ok` means that none is set."""

    code: Count

    @property
    def ok(self) -> Flag:
        return self.code == 0

    @property
    def invalid_input(self) -> Flag:
        """NaN or infinity in the data, a negative weight or penalty, or no weight at all."""
        return self.has(Trouble.invalid_input)

    @property
    def rank_deficient(self) -> Flag:
        """The data do not identify every coefficient of an unpenalised fit."""
        return self.has(Trouble.rank_deficient)

    @property
    def not_converged(self) -> Flag:
        """An iterative estimator stopped short of its tolerance."""
        return self.has(Trouble.not_converged)

    @property
    def grid_edge(self) -> Flag:
        """Tuning picked an end of the given grid, so a better value may lie beyond it."""
        return self.has(Trouble.grid_edge)

    @property
    def leverage_one(self) -> Flag:
        """A leave-one-out prediction is the limit as `lam` goes to 0, since the row has leverage 1."""
        return self.has(Trouble.leverage_one)

    @property
    def no_residual_df(self) -> Flag:
        """Nothing is left to estimate the noise from, so standard errors are NaN."""
        return self.has(Trouble.no_residual_df)

    @property
    def exact_row(self) -> Flag:
        """A robust covariance was asked for, but some row is fitted exactly whatever its value."""
        return self.has(Trouble.exact_row)

    @property
    def tied_components(self) -> Flag:
        """`PCR` cut between components of equal variance, so the data do not say which to keep."""
        return self.has(Trouble.tied_components)

    @property
    def few_clusters(self) -> Flag:
        """The clusters do not determine the variance of some coefficient, so its standard error is NaN."""
        return self.has(Trouble.few_clusters)

    def has(self, trouble: Trouble) -> Flag:
        return (self.code & int(trouble)) != 0

    def __repr__(self) -> str:
        if is_traced(self) or not hasattr(self.code, "dtype"):
            return f"Status({self.code})"
        return f"Status({', '.join(str(trouble.name) for trouble in troubles(self)) or 'ok'})"


def troubles(status: Status) -> Trouble:
    """The flags set in any lane; none under `jit` and `vmap`, where they cannot be read."""
    code: Any = status.code
    if is_traced(code):
        code = code.to_concrete_value()  # type: ignore[attr-defined]
    if code is None:
        return Trouble(0)
    code = np.asarray(code)
    return Trouble(int(np.bitwise_or.reduce(code, axis=None) if code.ndim else code))


def warn(raised: Trouble) -> None:
    package = os.path.dirname(os.path.dirname(__file__))
    for trouble in raised:
        warnings.warn(_ADVICE[trouble], FitWarning, stacklevel=_frames_inside(package))


def _frames_inside(folder: str) -> int:
    """The stack level of the user's own line."""
    frame: Any = sys._getframe(1)
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(folder + os.sep):
        frame, level = frame.f_back, level + 1
    return level
