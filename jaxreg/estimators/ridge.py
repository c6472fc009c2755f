"""Ordinary least squares and ridge."""

import math
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from jaxreg.base.arrays import frozen, namespace
from jaxreg.base.branches import unless
from jaxreg.base.record import record
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Count, Floats
from jaxreg.base.status import Trouble, flag
from jaxreg.base.tracing import host_or_compiled
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compressed import Compressed
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.refine import Estimate, Guide, is_cheap, refine, refinement_wanted
from jaxreg.core.solve import solve
from jaxreg.core.spectrum import Spectrum
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, compressed
from jaxreg.estimators.penalties import Penalty
from jaxreg.estimators.spectral import Spectral

_PATH_POINTS = 100
_PATH_MARGIN = math.log(1e3)  # At both ends, the fit is within 0.1% of its limit.


class Quadratic(Spectral):
    """Least squares with a quadratic penalty, solved in closed form."""

    def plain_penalty(self, data: Data) -> Floats | None:
        """A number, one per column, or None for OLS. Not for `PerTarget`."""
        lam: Any = self.penalty(data)
        factors = penalties.column_factors(lam)
        return None if isinstance(self, OLS) else lam if factors is None else factors

    def solve(self, data: Compressed) -> Fit:
        return fit_compressed(self, data, None)

    def fit(self, data: Data) -> Fit:
        return fit_compressed(self, compressed(data), data if isinstance(data, Rows) else None)

    def flags(self, data: Compressed, solution: Solution, spectrum: Spectrum | None) -> Count:
        return flag(Trouble.rank_deficient, (solution.rank < data.columns) & isinstance(self, OLS))


@record
class OLS(Quadratic):
    """Least squares: minimises `sum(w * (y - intercept - X @ b)**2)`.

    If X is rank deficient, the result is the limit of ridge as `lam` goes to 0, and it is flagged.

    >>> import jaxreg as jr
    >>> round(float(jr.fit(OLS(), [0, 1, 2, 3], [1, 3, 2, 6]).coef[0]), 6)
    1.4
    """

    def penalty(self, data: Data) -> Penalty:
        return namespace(data.rows if isinstance(data, Compressed) else data.y).zeros((), data.dtype)

    def path(self, data: Data, grid: Floats | None) -> Fit:
        if grid is not None:
            raise self.no_setting()
        return jax.tree.map(lambda leaf: leaf[None], self.fit(data))


@record
class Ridge(Quadratic):
    """Minimises `sum(w * (y - intercept - X @ b)**2) + lam * sum(b**2)`. `lam` is scikit-learn's `alpha`.

    Attributes:
        lam: A number, `PerFeature`, `PerTarget` or `PerGroup`. `Ridge(0.0)` is the minimum-norm least-squares
            fit, with no flag for rank.

    >>> import jaxreg as jr
    >>> jr.fit(Ridge(1.0), [0, 1, 2, 3], [1, 3, 2, 6]).intercept.round(3).tolist()
    1.25
    """

    lam: Penalty = 1.0

    def checked(self, data: Data) -> Self:
        return replace(super().checked(data), lam=penalties.checked_penalty(self.lam, data))

    def penalty(self, data: Data) -> Penalty:
        return self.lam

    def at(self, setting: Floats) -> Self:
        return replace(self, lam=penalties.on_grid(self.lam, setting))

    def grid_for(self, spectrum: Spectrum) -> Floats:
        return default_lams(spectrum)


@host_or_compiled
def fit_compressed(estimator: Quadratic, data: Compressed, rows: Rows | None) -> Fit:
    """With the rows, the fit is refined against them where that is worth it."""
    problem, lam = estimator.problem(data), penalties.strength(estimator.penalty(data))
    solution, basis = solve(problem, lam)
    fit = estimator.finish(data, solution)
    if rows is None or basis is None:
        return fit
    rough = Estimate(fit.coef, fit.intercept, fit.rss)
    start = frozen(Estimate(fit.coef.reshape(data.columns, -1), fit.intercept.reshape(-1), fit.rss.reshape(-1)))
    rows, guide = frozen((rows, Guide.of(data, problem, lam, basis, estimator.intercept)))
    # Small OLS fits are always refined: they are the ones that get compared digit by digit.
    wanted = (isinstance(estimator, OLS) and is_cheap(rows)) or refinement_wanted(start, rows, guide)
    best = unless(wanted, start, lambda: refine(start, rows, guide, estimator.intercept))
    best = jax.tree.map(lambda new, old: new.reshape(old.shape), best, rough)
    best = with_derivatives_of(lambda rough: rough, best, rough)
    return replace(fit, coef=best.coef, intercept=best.intercept, rss=best.rss)


def log_grid(spectrum: Spectrum, points: int, below: float, above: float) -> Floats:
    """log(lam) over the spectrum and a margin on each side, within the float range."""
    xp, info, (low, high) = namespace(spectrum.values), np.finfo(spectrum.values.dtype), spectrum.lam_range()
    ends = (xp.clip(end, math.log(info.tiny) + 1, math.log(info.max) - 1) for end in (low - below, high + above))
    return xp.linspace(*ends, points, dtype=info.dtype)


def default_lams(spectrum: Spectrum) -> Floats:
    return namespace(spectrum.values).exp(log_grid(spectrum, _PATH_POINTS, _PATH_MARGIN, _PATH_MARGIN))
