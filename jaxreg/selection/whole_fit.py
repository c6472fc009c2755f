"""Criteria that need only the fit to all rows: GCV and the evidence."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import column_of, epsilon, matmul, namespace, sum_squares
from jaxreg.base.record import record
from jaxreg.base.shapes import Count, Floats, PerColumn, Scalar
from jaxreg.base.status import Trouble, flag
from jaxreg.core.compressed import Compressed
from jaxreg.core.equations import DualEquations, residual_squares
from jaxreg.core.problem import Problem
from jaxreg.core.solve import solve_with
from jaxreg.core.spectrum import Spectrum
from jaxreg.selection.criterion import Criterion, Errors, by_setting
from jaxreg.selection.direct import Moments


def is_constant(data: Compressed) -> Any:
    """Whether each target varies by no more than rounding."""
    variance = (data.residual + sum_squares(data.targets)) / data.weight
    return variance <= (epsilon(variance) * data.y_mean.value) ** 2


@record
class _WholeFit(Criterion):
    problem: Problem
    spectrum: Spectrum
    weight: Scalar
    count: Scalar
    freedom: Scalar  # The rows, less one for an intercept.
    constant: Any
    moments: Any = None

    @classmethod
    def of(cls, data: Compressed, problem: Problem, spectrum: Spectrum, intercept: bool) -> Self:
        count = data.count.astype(data.dtype)
        return cls(problem, spectrum, data.weight, count, count - intercept, is_constant(data) & intercept)

    def with_moments(self) -> Self:
        return replace(self, moments=Moments.of(self.problem))

    @property
    def spare(self) -> Scalar:
        """The residual degrees of freedom of least squares."""
        return self.freedom - self.spectrum.rank.astype(self.freedom.dtype)

    def _squares(self) -> tuple[Floats, Floats]:
        """Of the targets' coordinates, and of what is outside the span of X."""
        coordinates = matmul(self.spectrum.left.T, self.problem.targets)
        outside = self.problem.residual + sum_squares(self.spectrum.unexplained(self.problem.targets, coordinates))
        return coordinates**2, outside * (self.spare > 0)


def _contract(filter_values: Floats, squares: Floats) -> Floats:
    """Sum over the directions, to (settings, targets)."""
    if filter_values.shape[-1] == 1:
        return matmul(filter_values[..., 0].T, squares)
    return (filter_values * squares[:, None]).sum(0)


def _no_spread(error: Floats, pooled: bool = False) -> Errors:
    error = error.mean(-1, keepdims=True) if pooled else error
    return error, namespace(error).full_like(error, np.nan)


@record
class GeneralisedError(_WholeFit):
    def spectral(self, lams: Floats, pooled: bool) -> Errors:
        xp, (squares, outside) = namespace(lams), self._squares()
        # Where the fit can interpolate, lam cancels from the ratio, which then has a limit at 0.
        pull = self.spectrum.pull(lams)
        lost = by_setting(
            xp.where(self.spare > 0, self.spectrum.lost(lams), pull / (pull.max(0) + (self.spare > 0))), lams
        )
        rss = outside + _contract(lost**2, squares)
        return _no_spread(self._ratio(rss, self.spare + lost.sum(0)), pooled)

    def _ratio(self, rss: Floats, freedom: Floats) -> Floats:
        return rss / self.weight * (self.count / freedom) ** 2

    def smooth(self, lam: Floats) -> Errors:
        if not self.problem.wide:
            solution = solve_with(self.spectrum, self.problem, lam.reshape(()) if len(lam) == 1 else lam)
            return _no_spread(self._ratio(solution.rss, self.freedom - solution.df))
        spectrum = self.spectrum.completed(self.problem)
        live = jnp.diag(spectrum.live_rows.astype(lam.dtype))
        traces = jax.vmap(lambda one: DualEquations(self.problem, one, spectrum).solve(live)[0].trace())(lam)
        dual = DualEquations(self.problem, lam, spectrum).solve(self.problem.targets)[0]
        return _no_spread(self._ratio(sum_squares(dual), traces))

    def direct(self, lam: PerColumn, target: Any) -> Floats:
        system = self.moments.system(lam)
        rss = residual_squares(self.problem.of_target(target), system.coefficients(target)).sum()
        return jnp.log(self._ratio(rss, self.freedom - system.df()))

    def flags(self, lams: Floats) -> Count:
        return flag(Trouble.leverage_one, (self.spare == 0) & (lams == 0).any())


@record
class NegativeEvidence(_WholeFit):
    """`-2 log(likelihood)` per degree of freedom, up to a constant. Unpenalised terms have flat priors."""

    @property
    def _penalised_freedom(self) -> Scalar:
        spectrum = self.spectrum
        return self.freedom - ((spectrum.values > 0) * (1 - spectrum.penalised)).sum()

    def _value(self, objective: Floats, log_determinant: Floats, constant: Any) -> Floats:
        xp, freedom = namespace(objective), self._penalised_freedom
        return xp.where(constant, 0, xp.log(xp.where(constant, 1, objective) / freedom) + log_determinant / freedom)

    def spectral(self, lams: Floats, pooled: bool) -> Errors:
        xp, spectrum, (squares, outside) = namespace(lams), self.spectrum, self._squares()
        lost = by_setting(spectrum.lost(lams), lams)
        acts = ((spectrum.values > 0) & (spectrum.penalised > 0))[:, None, None]
        value = self._value(outside + _contract(lost, squares), -xp.log(xp.where(acts, lost, 1)).sum(0), self.constant)
        return _no_spread(xp.where(lams > 0, value, np.inf), pooled)

    def _per_target(self, moments: Moments, lam: PerColumn, target: Any) -> Floats:
        system = moments.system(lam)
        coef = system.coefficients(target)
        objective = residual_squares(self.problem.of_target(target), coef) + system.penalty(coef)
        return self._value(objective, system.log_determinant(), column_of(self.constant, target))

    def smooth(self, lam: Floats) -> Errors:
        moments = Moments.of(self.problem)
        factors = jnp.ones_like(moments.unit) if self.problem.factors is None else self.problem.factors
        if len(lam) == 1:
            return _no_spread(self._per_target(moments, lam * factors, None))
        each = jax.vmap(lambda one, target: self._per_target(moments, one * factors, target)[0])
        return _no_spread(each(lam, jnp.arange(len(lam))))

    def direct(self, lam: PerColumn, target: Any) -> Floats:
        return self._per_target(self.moments, lam, target).mean()
