"""A factor of the inverse, `inv(X'X + penalty) = P @ P.T`, from which covariances and weights on y follow."""

import jax.numpy as jnp

from jaxreg.base.arrays import cholesky, frozen, invert_triangle, matmul, namespace, reciprocal
from jaxreg.base.shapes import Floats, Scalar
from jaxreg.core.derivatives import change, with_derivatives_of
from jaxreg.core.equations import Basis
from jaxreg.core.problem import Problem
from jaxreg.core.solve import solve
from jaxreg.core.spectrum import factorise


def whitening(problem: Problem, lam: Scalar) -> Floats:
    """For wide data P spans the rows of X only, and its derivatives are NaN."""
    xp, (fixed, fixed_lam) = namespace(lam), frozen((problem, lam))
    basis = Basis.of(factorise(fixed).completed(fixed)) if problem.wide else solve(fixed, fixed_lam)[1]
    assert basis is not None
    factor = basis.vectors * reciprocal(xp.hypot(basis.values, basis.penalised * xp.sqrt(fixed_lam)))

    def smooth(problem: Problem, lam: Scalar, factor: Floats) -> Floats:
        if problem.wide:
            return factor * (jnp.nan * (problem.rows.sum() + lam * problem.metric.sum()))
        moved = jnp.diag(change(lam * problem.metric)) + (0 if problem.changes is None else problem.changes.gram)
        identity = jnp.eye(len(factor), dtype=factor.dtype)
        return matmul(factor, invert_triangle(cholesky(identity + matmul(factor.T, matmul(moved, factor)))))

    return with_derivatives_of(smooth, factor, problem, lam, factor)
