"""Derivatives of a sparse fit: those of its optimality conditions, with the zeros and the signs held fixed."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import epsilon, frozen, matmul, reciprocal
from jaxreg.base.record import record
from jaxreg.base.shapes import Coefficients, Floats, PerColumn, Scalar
from jaxreg.core.derivatives import change
from jaxreg.core.problem import Problem


@record
class SupportEquations:
    """`(X'X + diag(l2)) b = X'y - l1 * sign(b) / 2` on the columns where `start`, the frozen solution, is not 0.

    `problem` has one target. With no `l2`, the support is independent, and so no larger than the number of rows.
    """

    problem: Problem
    start: PerColumn
    l1: PerColumn
    l2: PerColumn | None

    @property
    def _ridge(self) -> PerColumn:
        return jnp.zeros_like(self.start) if self.l2 is None else self.l2

    @property
    def _unit(self) -> PerColumn:
        return reciprocal(jnp.hypot(self.problem.norms, jnp.sqrt(frozen(self._ridge)))) * (self.start != 0)

    def _product(self, coef: Coefficients) -> Coefficients:
        rows, changes = self.problem.rows, self.problem.changes
        product = matmul(rows.T, matmul(rows, coef)) + self._ridge[:, None] * coef
        return product if changes is None else product + matmul(changes.gram, coef)

    def _scaled_product(self, unknown: Coefficients) -> Coefficients:
        unit = self._unit[:, None]
        return unit * self._product(unit * unknown) + unknown * (unit == 0)

    def _frozen_solver(self) -> Callable[[Any, Coefficients], Coefficients]:
        fixed: SupportEquations = frozen(self)
        unit, rows = fixed._unit, fixed.problem.rows
        if self.problem.wide and self.l2 is not None:
            # The support may hold every column, too many to factorise.
            return lambda _, side: jax.scipy.sparse.linalg.cg(fixed._scaled_product, side, tol=epsilon(side))[0]
        chosen = jnp.argsort(unit == 0)[: len(rows)]
        diagonal = (jnp.sqrt(fixed._ridge) * unit + (unit == 0))[chosen]
        triangle = jnp.linalg.qr(jnp.vstack([(rows * unit)[:, chosen], jnp.diag(diagonal)]), mode="r")
        return lambda _, side: side.at[chosen].set(jax.scipy.linalg.cho_solve((triangle, False), side[chosen]))

    def solve(self, right_side: Coefficients) -> Coefficients:
        unit, solver = self._unit[:, None], self._frozen_solver()
        return unit * jax.lax.custom_linear_solve(self._scaled_product, unit * right_side, solver, symmetric=True)

    def coefficients(self) -> Coefficients:
        problem, start = self.problem, self.start[:, None]
        pull = matmul(problem.rows.T, problem.targets) - self._product(start) - self.l1[:, None] * jnp.sign(start) / 2
        return start + self.solve(change(pull) + (0 if problem.changes is None else problem.changes.cross))

    def df(self) -> Scalar:
        if self.l2 is None:
            return jnp.zeros((), self.start.dtype)
        if self.problem.wide:
            return (self.problem.rows.T * self.solve(self.problem.rows.T)).sum()
        shrunk: Floats = self.solve(jnp.diag(self.l2))
        return -jnp.trace(shrunk)
