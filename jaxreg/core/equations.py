"""The ridge equations as smooth functions of the data and the penalty: the source of every derivative.

Each is a `custom_linear_solve` whose product is differentiable and whose solve uses a frozen factorisation.
`lam` is a scalar or one value per target; `df` and `variances` take the scalar only.
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import frozen, matmul, namespace, reciprocal, sum_squares
from jaxreg.base.record import record
from jaxreg.base.shapes import Coefficients, Floats, PerResponse, Scalar, Square
from jaxreg.core.derivatives import change
from jaxreg.core.filters import Filtered, FilterEquations
from jaxreg.core.problem import Problem
from jaxreg.core.spectrum import Spectrum


@record
class Basis:
    """Frozen directions in which `X'X + penalty` is `diag(values**2 + lam * penalised)`."""

    vectors: Square
    values: Floats
    penalised: Floats

    @staticmethod
    def of(spectrum: Spectrum) -> "Basis":
        return Basis(spectrum.right, spectrum.values, spectrum.penalised)

    @staticmethod
    def whitened(whitening: Square) -> "Basis":
        xp = namespace(whitening)
        return Basis(whitening, xp.ones_like(whitening[0]), xp.zeros_like(whitening[0]))


@record
class NormalEquations:
    """`(X'X + penalty) b = X'y` for tall data, as the frozen diagonal system plus zero-valued changes."""

    problem: Problem
    lam: Floats
    basis: Basis

    def _change(self, coef: Coefficients) -> Coefficients:
        """What the data and the penalty's shape add to the matrix, times `coef`."""
        shaped = self.lam * change(self.problem.metric)[:, None] * coef
        return shaped if self.problem.changes is None else shaped + matmul(self.problem.changes.gram, coef)

    def _penalty(self, coef: Coefficients) -> Floats:
        """The penalty on coefficients in the span of X, in the basis.

        It has no part in the null directions. Rounding would give it one, and 1/lam would magnify that.
        """
        pull = matmul(self.basis.vectors.T, frozen(self.problem.metric)[:, None] * coef)
        return pull * (self.basis.values > 0)[:, None]

    def solve(self, right_side: Floats) -> Floats:
        """Both sides are in the basis."""
        vectors, values, penalised = self.basis.vectors, self.basis.values[:, None], self.basis.penalised[:, None]
        diagonal = values**2 + penalised * frozen(self.lam)

        def product(unknown: Floats) -> Floats:
            penalty = self._penalty(matmul(vectors, unknown * (values > 0))) + unknown * (values == 0)
            moved = matmul(vectors.T, self._change(matmul(vectors, unknown)))
            return diagonal * unknown + moved + change(self.lam) * penalty

        return jax.lax.custom_linear_solve(product, right_side, lambda _, b: b * reciprocal(diagonal), symmetric=True)

    def coefficients(self, start: Coefficients) -> Coefficients:
        """`start` is the frozen solution."""
        pull = -self._change(start)
        if self.problem.changes is not None:
            pull += self.problem.changes.cross
        right_side = matmul(self.basis.vectors.T, pull) - change(self.lam) * self._penalty(start)
        return start + matmul(self.basis.vectors, self.solve(right_side))

    def _gram(self) -> Square:
        vectors = self.basis.vectors
        image = matmul(self.problem.rows, vectors) * (self.basis.values > 0)
        gram = matmul(image.T, image)
        if self.problem.changes is None:
            return gram
        return gram + matmul(vectors.T, matmul(self.problem.changes.gram, vectors))

    def leverages(self, rows: Floats) -> Floats:
        """`x @ inv(X'X + penalty) @ x` for each row."""
        turned = matmul(rows, self.basis.vectors).T
        return (turned * self.solve(turned)).sum(0)

    def df(self) -> Scalar:
        return jnp.trace(self.solve(self._gram()))

    def variances(self, combinations: Floats | None) -> Floats:
        """Of `combinations @ b`, or of each coefficient, for noise of variance 1."""
        vectors = self.basis.vectors if combinations is None else matmul(combinations, self.basis.vectors)
        return (matmul(vectors, self.solve(self.solve(self._gram()).T)) * vectors).sum(1)


@record
class DualEquations:
    """`lam * a + X b = y` and `X'a = metric * b` for wide data: regular at lam = 0 and at zero factors."""

    problem: Problem
    lam: Floats
    spectrum: Spectrum

    def solve(self, targets: Floats) -> tuple[Floats, Coefficients]:
        problem, spectrum = self.problem, self.spectrum
        # With more rows than live columns the residual does not vanish with lam, so `a` is the residual itself.
        primal = (self.lam == 0) & (spectrum.rank == (problem.norms > 0).sum())
        upper, lower = jnp.where(primal, 1, self.lam), jnp.where(primal, self.lam, 1)

        def product(unknown: Any) -> Any:
            dual, coef = unknown
            pull = matmul(problem.rows.T, dual) - lower * problem.metric[:, None] * coef
            return upper * dual + matmul(problem.rows, coef), pull

        fixed = frozen((self, upper, lower))
        right_side = (targets, jnp.zeros((len(problem.norms), targets.shape[1]), targets.dtype))
        return jax.lax.custom_linear_solve(
            product, right_side, lambda _, sides: fixed[0]._invert(*fixed[1:], *sides), symmetric=True
        )

    def _invert(self, upper: Floats, lower: Floats, targets: Floats, pull: Floats) -> tuple[Floats, Floats]:
        spectrum, rows = self.spectrum, self.problem.rows
        left, right, penalised = spectrum.left, spectrum.right, spectrum.penalised[:, None]
        gain = spectrum.gain(self.lam)
        inverse = gain * reciprocal(spectrum.values)[:, None]
        along_left, along_right = matmul(left.T, targets), matmul(right.T, pull)

        # The penalty alone holds the directions outside the span of X, while free columns make up for them.
        free = (1 - penalised) * reciprocal(spectrum.values)[:, None]
        outside = pull
        if self.problem.factors is not None:
            outside = pull - matmul(rows.T, matmul(left, free * along_right))
        outside = outside * reciprocal(self.problem.metric)[:, None]
        inside = penalised * along_right
        if self.problem.factors is not None:
            inside += free * matmul(left.T, matmul(rows, outside))

        dual = matmul(left, lower * penalised * inverse * along_left + gain * along_right)
        dual += spectrum.unexplained(targets, along_left) * reciprocal(upper)
        coordinates = gain * along_left - upper * inverse * along_right + reciprocal(lower) * inside
        return dual, matmul(right, coordinates) - reciprocal(lower) * outside

    def coefficients(self, start: Coefficients) -> Coefficients:
        return self.solve(self.problem.targets)[1]

    def _weights(self) -> Floats:
        return self.solve(jnp.eye(len(self.problem.rows), dtype=self.problem.rows.dtype))[1]

    def df(self) -> Scalar:
        return (self.problem.rows.T * self._weights()).sum()

    def variances(self, combinations: Floats | None) -> Floats:
        weights = self._weights()
        return sum_squares((weights if combinations is None else matmul(combinations, weights)).T)


def equations(
    problem: Problem, lam: Floats, factors: Spectrum | Basis
) -> NormalEquations | DualEquations | FilterEquations:
    if isinstance(factors, Filtered):
        return FilterEquations(problem, lam, factors)
    if isinstance(factors, Basis):
        return NormalEquations(problem, lam, factors)
    return (
        DualEquations(problem, lam, factors.completed(problem))
        if problem.wide
        else NormalEquations(problem, lam, Basis.of(factors))
    )


def residual_squares(problem: Problem, coef: Coefficients) -> PerResponse:
    """The RSS of any coefficients, with its derivatives. They may have a leading grid axis."""
    rss = problem.residual + sum_squares((problem.targets - matmul(problem.rows, coef)).swapaxes(0, -2))
    if problem.changes is None:
        return rss
    return rss + (coef * (matmul(problem.changes.gram, coef) - 2 * problem.changes.cross)).sum(-2)
