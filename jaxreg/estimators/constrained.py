"""Ridge, with the shrinkage stated as a constraint."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import epsilon, frozen, matmul, namespace, reciprocal, sum_squares
from jaxreg.base.branches import repeat_while
from jaxreg.base.inputs import as_setting
from jaxreg.base.record import record
from jaxreg.base.results import Fit
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.status import Trouble, flag
from jaxreg.base.tracing import host_or_compiled, known
from jaxreg.core.compressed import Compressed
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.equations import residual_squares
from jaxreg.core.problem import Problem
from jaxreg.core.search import follow_root
from jaxreg.core.solve import solve_with
from jaxreg.core.spectrum import Spectrum
from jaxreg.estimators.contract import Data, Regression, compressed
from jaxreg.estimators.ridge import Ridge, default_lams

_FORMS = ("bound", "df", "fraction")
_MOST_NEWTON_STEPS = 200


@record
class ConstrainedRidge(Regression):
    """Minimises the RSS subject to one constraint. `fit.lam` is the penalty with the same solution.

    A slack constraint gives OLS, and a `lam` of 0. One that allows no slopes gives a `lam` of infinity.

    Attributes:
        bound: The most that `sum(b**2)` may be. It is 1 if no constraint is given.
        df: The most that `fit.df` may be, the intercept included.
        fraction: The most that the norm of b may be, as a share of that of OLS.

    >>> import jaxreg as jr
    >>> round(float(jr.fit(ConstrainedRidge(1.0), [0, 1, 2, 3], [1, 3, 2, 6]).lam), 6)
    2.0
    """

    bound: ArrayLike = None
    df: ArrayLike = None
    fraction: ArrayLike = None

    @property
    def setting(self) -> str:  # type: ignore[override]
        return next((form for form in _FORMS if getattr(self, form) is not None), "bound")

    @property
    def ridge(self) -> Ridge:
        return Ridge(intercept=self.intercept, standardize=self.standardize)

    def checked(self, data: Data) -> Self:
        given = [getattr(self, form) for form in _FORMS if getattr(self, form) is not None] or [1.0]
        if len(given) > 1:
            raise ValueError("ConstrainedRidge takes one of bound, df and fraction.")
        return super().checked(data).at(self._attainable(as_setting(given[0], self.setting, data.dtype)))

    def checked_grid(self, grid: ArrayLike, data: Data) -> Floats | None:
        return None if grid is None else self._attainable(super().checked_grid(grid, data))

    def _attainable(self, values: Any) -> Floats:
        if self.df is not None and known((values < self.intercept).any()):
            raise ValueError("df counts the intercept, so it must be at least 1.")
        return values

    def largest_setting(self, data: Compressed) -> float:
        return {"bound": np.inf, "df": data.columns + self.intercept, "fraction": 1}[self.setting]

    def solve(self, data: Compressed) -> Fit:
        return _solve(self, data, *self.ridge.factorised(data))

    def path(self, data: Data, grid: Floats | None) -> Fit:
        reduced = compressed(data)
        factors = self.ridge.factorised(reduced)
        return _path(self, reduced, *factors, _default_grid(self, *factors) if grid is None else grid)

    def default_grid(self, data: Compressed) -> Floats:
        return _default_grid(self, *self.ridge.factorised(data))


@host_or_compiled
def _default_grid(estimator: ConstrainedRidge, problem: Problem, spectrum: Spectrum) -> Floats:
    """The constraints that ridge's default grid meets."""
    xp, lams = namespace(spectrum.values), default_lams(spectrum)[::-1]
    if estimator.df is not None:
        return spectrum.df(lams) + estimator.intercept
    squares = frozen(matmul(spectrum.left.T, problem.targets)) ** 2
    bounds = matmul(spectrum.gain(lams).T ** 2, squares).max(1)
    return bounds if estimator.fraction is None else xp.sqrt(bounds * reciprocal(bounds[-1]))


def _matching_lam(estimator: ConstrainedRidge, problem: Problem, spectrum: Spectrum) -> Floats:
    """Each constraint is `norm(pulls / (s**2 + lam)) <= limit`, in the 1-norm for df and otherwise the 2-norm.

    One over that norm is concave in lam, so Newton's method rises to the root from any start below it.
    """
    xp, top = namespace(spectrum.values), spectrum.values.max()
    values = (spectrum.values * reciprocal(top))[:, None]
    strengths, power = xp.where(values > 0, values**2, 1), 1 if estimator.df is not None else 2
    if estimator.df is not None:
        pulls, limit = values**2, estimator.df - estimator.intercept
    else:
        pulls = abs(values * matmul(spectrum.left.T, problem.targets))
        limit = (
            xp.sqrt(estimator.bound) * top
            if estimator.fraction is None
            else estimator.fraction * xp.sqrt(sum_squares(pulls / strengths))
        )
    pulls = pulls * reciprocal(limit)

    def newton(state: Any) -> Any:
        count, lam, _ = state
        terms = (pulls / (strengths + lam)) ** power
        total = terms.sum(0)
        excess = total ** (1 / power) - 1
        excess = xp.where(excess > 4 * epsilon(lam), excess, 0)
        return count + 1, lam + excess * total * reciprocal((terms / (strengths + lam)).sum(0)), (excess > 0).any()

    start = (0, xp.maximum((pulls - strengths).max(0), 0), xp.asarray(True))
    lam = repeat_while(lambda state: state[2] & (state[0] < _MOST_NEWTON_STEPS), newton, start)[1]
    return lam * top * top


def _fit(estimator: ConstrainedRidge, data: Compressed, problem: Problem, spectrum: Spectrum) -> Fit:
    xp, limit = namespace(spectrum.values), getattr(estimator, estimator.setting)
    least = estimator.intercept and estimator.df is not None
    lam = _matching_lam(*frozen((estimator, problem, spectrum)))
    lam = lam[0] if data.single or estimator.df is not None else lam

    def smooth(lam: Floats, limit: Floats, problem: Problem, spectrum: Spectrum) -> Floats:
        def measure(at: Floats) -> Floats:
            solution = solve_with(spectrum, problem, at)
            if estimator.df is not None:
                return solution.df + least
            return sum_squares(solution.coef * problem.root_metric[:, None]).reshape(at.shape)

        goal = limit if estimator.fraction is None else limit**2 * measure(jnp.zeros_like(lam))
        return follow_root(lambda at: measure(at) - goal, lam, lam > 0)

    lam = with_derivatives_of(smooth, lam, lam, limit, problem, spectrum)
    solution, shut = solve_with(spectrum, problem, lam), limit == least
    total = residual_squares(problem, xp.zeros_like(solution.coef))
    solution = replace(
        solution, coef=solution.coef * ~shut, rss=xp.where(shut, total, solution.rss), df=solution.df * ~shut
    )
    bad = ~((limit >= least) & (limit < np.inf))
    fit = estimator.assemble(data, solution, xp.where(shut, np.inf, lam), flag(Trouble.not_converged, False), bad)
    return replace(fit, setting="lam")


_solve = host_or_compiled(_fit)


@jax.jit
def _path(estimator: ConstrainedRidge, data: Compressed, problem: Problem, spectrum: Spectrum, grid: Floats) -> Fit:
    return jax.vmap(lambda limit: _fit(estimator.at(limit), data, problem, spectrum))(grid)
