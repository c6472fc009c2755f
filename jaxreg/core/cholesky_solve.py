"""The fast solve for one penalty: Cholesky, then a step of refinement against the rows.

Refinement squares the factorisation's error, so it is trusted while that error is below the square root of
the promised accuracy, and while the rank is beyond doubt. Anything else goes to the spectrum.
"""

from typing import Any

import numpy as np

from jaxreg.base.arrays import (
    cholesky,
    column_norms,
    epsilon,
    invert_triangle,
    matmul,
    namespace,
    reciprocal,
    squares_are_safe,
    sum_squares,
    tolerance,
    unit_diagonal,
)
from jaxreg.base.branches import either
from jaxreg.base.record import record
from jaxreg.base.shapes import Coefficients, Count, Flag, Floats, PerResponse, Scalar, Square
from jaxreg.core.problem import Problem


@record
class Solution:
    coef: Coefficients
    rss: PerResponse
    df: Floats  # Without the intercept.
    rank: Count


def _trusted(inverse: Square) -> Flag:
    # In float64 the limit is stricter than refinement needs, since df and derivatives are not refined.
    limit = 2e-9 if inverse.dtype == np.float64 else 2.5e-3
    return sum_squares(inverse).sum() * epsilon(inverse) < limit


def solve_tall(problem: Problem, lam: Scalar) -> tuple[Solution, Square, Flag]:
    """The solution; P with `inv(X'X + penalty) = P @ P.T`; and whether they cannot be trusted."""
    assert problem.conditioning is not None
    xp = namespace(problem.rows)
    root = xp.sqrt(lam) * problem.root_metric
    unit = reciprocal(xp.hypot(problem.norms, root))
    system = unit_diagonal(problem.conditioning.correlation, problem.norms * unit)
    inverse = invert_triangle(cholesky(system))
    rows, shrink = problem.rows * unit, (root * unit) ** 2

    def solve(gradient: Floats) -> Floats:
        return matmul(inverse, matmul(inverse.T, gradient))

    coef = solve(matmul(rows.T, problem.targets))
    coef += solve(matmul(rows.T, problem.targets - matmul(rows, coef)) - shrink[:, None] * coef)
    varying = problem.norms > 0
    solution = Solution(
        coef=coef * unit[:, None],
        rss=problem.residual + sum_squares(problem.targets - matmul(rows, coef)),
        df=xp.maximum((varying * (1 - shrink * sum_squares(inverse.T))).sum(), 0),
        rank=varying.sum(dtype=np.int32),
    )
    return solution, inverse * unit[:, None], ~(_trusted(inverse) & problem.conditioning.independent)


def solve_wide(problem: Problem, lam: Scalar) -> tuple[Solution, Flag]:
    """The dual form, `b = X' inv(X X' + lam) y`. A zero factor has none, and comes back untrusted."""
    xp = namespace(problem.rows)
    plain = problem.scale is None and problem.factors is None
    spread = 1 / problem.root_metric
    rows = problem.rows if plain else problem.rows * spread
    kernel = matmul(rows, rows.T)
    sizes = kernel.diagonal()
    live = sizes > 0

    def factor(lam: Any) -> tuple[Floats, Flag]:
        unit = reciprocal(xp.sqrt(sizes + lam)) * live
        inverse = invert_triangle(cholesky(unit_diagonal(kernel, unit)))
        return inverse * unit[:, None], _trusted(inverse)

    def independent_rows() -> Flag:
        unpenalised, resolved = factor(0)
        return resolved & (sum_squares(unpenalised * noise).sum() < 0.25)

    inverse, accurate = factor(lam)
    noise, diagonal = column_norms((problem.noise * spread)[:, None])[0], sum_squares(inverse.T)
    # 1 / trace bounds the least eigenvalue of X X' + lam, which settles the rank unless lam is large.
    settled = (2 * lam + 8 * noise**2) * diagonal.sum() < 1
    full_rank = either(settled, lambda: settled, independent_rows)

    def solve(residual: Floats) -> Floats:
        return matmul(inverse, matmul(inverse.T, residual))

    def refined() -> tuple[Floats, Floats]:
        correction = solve(problem.targets - matmul(rows, coef) - lam * dual)
        return dual + correction, coef + matmul(rows.T, correction)

    dual = solve(problem.targets)
    coef = matmul(rows.T, dual)
    rough = ~((diagonal * sizes).sum() * 10 * epsilon(kernel) < tolerance(kernel))
    dual, coef = either(rough, refined, lambda: (dual, coef))
    residual = xp.where(live[:, None], lam * dual, problem.targets)
    solution = Solution(
        coef=coef * spread[:, None],
        rss=problem.residual + sum_squares(residual),
        df=xp.maximum((live - lam * diagonal).sum(), 0),
        rank=live.sum(dtype=np.int32),
    )
    return solution, ~(full_rank & accurate & squares_are_safe((problem.norms * spread).max()))
