"""The one ridge solve: values by the fastest route that is accurate, derivatives by the equations."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import frozen, namespace
from jaxreg.base.branches import unless
from jaxreg.base.shapes import Flag, Floats
from jaxreg.core.cholesky_solve import Solution, solve_tall, solve_wide
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.equations import Basis, equations, residual_squares
from jaxreg.core.problem import Problem
from jaxreg.core.spectrum import Spectrum, factorise


def solve(problem: Problem, lam: Floats) -> tuple[Solution, Basis | None]:
    """`lam` is a scalar, or one value per target. Tall data with a scalar also give the basis that solved them."""
    if lam.ndim:
        return solve_with(factorise(problem), problem, lam), None
    fixed, fixed_lam = frozen((problem, lam))
    xp = namespace(problem.rows)

    def worth_mending(untrusted: Flag) -> Flag:
        return untrusted & xp.isfinite(fixed.norms + fixed.root_metric * xp.sqrt(fixed_lam)).all()

    if problem.wide:
        solution, untrusted = solve_wide(fixed, fixed_lam)
        solution = unless(worth_mending(untrusted), solution, lambda: factorise(fixed).solve(fixed, fixed_lam))
        return _differentiable(solution, problem, lam, None), None

    def by_spectrum() -> tuple[Solution, Basis]:
        spectrum = factorise(fixed)
        return spectrum.solve(fixed, fixed_lam), Basis.of(spectrum)

    solution, whitening, untrusted = solve_tall(fixed, fixed_lam)
    solution, basis = unless(worth_mending(untrusted), (solution, Basis.whitened(whitening)), by_spectrum)
    return _differentiable(solution, problem, lam, basis), basis


def solve_with(spectrum: Spectrum, problem: Problem, lam: Floats) -> Solution:
    """The same, from a factorisation that many values of `lam` share."""
    return _differentiable(spectrum.solve(*frozen((problem, lam))), problem, lam, spectrum)


def _differentiable(solution: Solution, problem: Problem, lam: Floats, factors: Spectrum | Basis | None) -> Solution:
    def smooth(problem: Problem, lam: Floats, factors: Any, start: Floats) -> tuple[Floats, ...]:
        factors = factorise(problem) if factors is None else factors
        coef = equations(problem, lam, factors).coefficients(start)
        return coef, residual_squares(problem, coef), _df(problem, lam, factors)

    values = (solution.coef, solution.rss, solution.df)
    coef, rss, df = with_derivatives_of(smooth, values, problem, lam, factors, solution.coef)
    return Solution(coef, rss, df, solution.rank)


# It costs p**3 for each lam. The checkpoint defers that until df is really part of a gradient.
@jax.checkpoint
def _df(problem: Problem, lam: Floats, factors: Spectrum | Basis) -> Floats:
    return jnp.vectorize(lambda one: equations(problem, one, factors).df())(lam)
