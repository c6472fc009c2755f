"""Ridge by one Cholesky factorisation, for tuning many penalties, where no spectrum can be shared."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve

from jaxreg.base.arrays import cholesky, column_of, epsilon, frozen, invert_triangle, matmul, reciprocal, sum_squares
from jaxreg.base.record import record
from jaxreg.base.shapes import Floats, PerColumn, Scalar, Square
from jaxreg.core.problem import Problem


@record
class Moments:
    """A problem's X'X and X'y, for columns of norm 1. Wide problems keep their rows instead."""

    problem: Problem
    unit: PerColumn
    gram: Any
    cross: Any

    @staticmethod
    def of(problem: Problem) -> "Moments":
        norms = problem.norms
        unit = reciprocal(norms + (norms == 0) * norms.max())
        if problem.wide:
            return Moments(problem, unit, None, None)
        rows = problem.rows * unit
        gram, cross = matmul(rows.T, rows), matmul(rows.T, problem.targets)
        if problem.changes is not None:
            gram, cross = (
                gram + problem.changes.gram * unit * unit[:, None],
                cross + problem.changes.cross * unit[:, None],
            )
        return Moments(problem, unit, gram, cross)

    def system(self, lam: PerColumn) -> "System":
        problem = self.problem
        shrink = lam * (self.unit if problem.scale is None else self.unit * problem.scale) ** 2
        # A column with no penalty gets one too small to matter, so that the matrix stays positive definite.
        shrink = jnp.where(lam > 0, shrink, epsilon(shrink) ** (0.5 if problem.wide else 0.75))
        if not problem.wide:
            return System(self, shrink, self.gram + jnp.diag(shrink))
        rows = problem.rows * self.unit
        return System(self, shrink, matmul(rows / shrink, rows.T) + jnp.eye(len(rows), dtype=rows.dtype))


@record
class System:
    """`X'X + penalty`, or for wide data `X inv(penalty) X' + I`, whose inverse turns y into residuals."""

    moments: Moments
    shrink: PerColumn
    matrix: Square

    def coefficients(self, target: Any) -> Floats:
        moments, problem = self.moments, self.moments.problem
        factor = cholesky(frozen(self.matrix)).T

        def product(vectors: Floats) -> Floats:
            if problem.wide:
                return matmul(self.matrix, vectors)
            return matmul(moments.gram, vectors) + self.shrink[:, None] * vectors

        right_side = column_of(problem.targets if problem.wide else moments.cross, target)
        solved = jax.lax.custom_linear_solve(
            product, right_side, lambda _, b: cho_solve((factor, True), b), symmetric=True
        )
        if problem.wide:
            solved = matmul(problem.rows.T, solved) * (moments.unit / self.shrink)[:, None]
        return solved * moments.unit[:, None]

    def penalty(self, coef: Floats) -> Floats:
        return matmul(self.shrink, (coef / self.moments.unit[:, None]) ** 2)

    def whitening(self) -> Square:
        """P with `inv(matrix) = P @ P.T`."""
        return invert_triangle(cholesky(self.matrix))

    def df(self) -> Scalar:
        lost = sum_squares(self.whitening().T)
        return len(lost) - (lost if self.moments.problem.wide else lost * self.shrink).sum()

    def log_determinant(self) -> Scalar:
        """Of `X inv(penalty) X' + I`."""
        value = 2 * jnp.log(cholesky(self.matrix).diagonal()).sum()
        return value if self.moments.problem.wide else value - jnp.log(self.shrink).sum()
