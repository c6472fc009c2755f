"""Estimators that filter the spectrum of X. They are linear in y, and share their path, df and exact risk."""

import jax

from jaxreg.base.record import record
from jaxreg.base.results import Fit
from jaxreg.base.shapes import Count, Floats
from jaxreg.base.tracing import host_or_compiled
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compressed import Compressed
from jaxreg.core.problem import Problem, pose
from jaxreg.core.solve import solve_with
from jaxreg.core.spectrum import Spectrum, factorise
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Regression, compressed
from jaxreg.estimators.penalties import Penalty


class Spectral(Regression):
    def penalty(self, data: Data) -> Penalty:
        """The setting of the filter."""
        raise NotImplementedError

    def filtered(self, spectrum: Spectrum, data: Compressed) -> Spectrum:
        return spectrum

    def grid_for(self, spectrum: Spectrum) -> Floats:
        raise self.no_setting()

    def flags(self, data: Compressed, solution: Solution, spectrum: Spectrum | None) -> Count:
        raise NotImplementedError

    def problem(self, data: Compressed) -> Problem:
        return pose(data, self.intercept, self.standardize, penalties.column_factors(self.penalty(data)))

    def factorised(self, data: Compressed) -> tuple[Problem, Spectrum]:
        """These do not depend on the setting, so they stay on the host when only that is traced."""
        factors = penalties.column_factors(self.penalty(data))
        problem, spectrum = _factorised(_Options(intercept=self.intercept, standardize=self.standardize), data, factors)
        return problem, self.filtered(spectrum, data)

    def finish(self, data: Compressed, solution: Solution, spectrum: Spectrum | None = None) -> Fit:
        lam, code = self.penalty(data), self.flags(data, solution, spectrum)
        return self.assemble(data, solution, penalties.penalty_values(lam), code, penalties.is_invalid(lam))

    def solve(self, data: Compressed) -> Fit:
        return _solve(self, data, *self.factorised(data))

    def default_grid(self, data: Compressed) -> Floats:
        return self.grid_for(self.factorised(data)[1])

    def path(self, data: Data, grid: Floats | None) -> Fit:
        reduced = compressed(data)
        problem, spectrum = self.factorised(reduced)
        return _path(self, reduced, problem, spectrum, self.grid_for(spectrum) if grid is None else grid)


@record
class _Options(Regression):
    """What of an estimator the factorisation depends on."""


@host_or_compiled
def _factorised(options: _Options, data: Compressed, factors: Floats | None) -> tuple[Problem, Spectrum]:
    problem = pose(data, options.intercept, options.standardize, factors)
    return problem, factorise(problem)


@host_or_compiled
def _solve(estimator: Spectral, data: Compressed, problem: Problem, spectrum: Spectrum) -> Fit:
    return estimator.finish(data, solve_with(spectrum, problem, penalties.strength(estimator.penalty(data))), spectrum)


@jax.jit
def _path(estimator: Spectral, data: Compressed, problem: Problem, spectrum: Spectrum, grid: Floats) -> Fit:
    own = estimator.penalty(data)

    def fit_at(setting: Floats) -> Fit:
        lam = setting * own.values if isinstance(own, penalties.PerTarget) else setting
        return estimator.at(setting).finish(data, solve_with(spectrum, problem, lam), spectrum)

    return jax.vmap(fit_at)(grid)
