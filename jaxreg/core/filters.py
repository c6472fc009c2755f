"""Filters of the spectrum other than ridge's. The filter's own setting takes the place of `lam`."""

from dataclasses import fields
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import epsilon, finite_or_zero, frozen, matmul, namespace, reciprocal, sum_squares
from jaxreg.base.record import record
from jaxreg.base.shapes import Coefficients, Flag, Floats, Scalar, Square
from jaxreg.core.derivatives import change
from jaxreg.core.problem import Problem
from jaxreg.core.search import value_and_slope
from jaxreg.core.spectrum import Spectrum

_DEFAULT_REACH = 0.5  # The share of the strongest direction's error that one step removes.


class Filtered(Spectrum):
    @classmethod
    def of(cls, spectrum: Spectrum, *more: Any) -> Self:
        return cls(*(getattr(spectrum, field.name) for field in fields(spectrum)), *more)

    def gain(self, lam: Floats) -> Floats:
        return self.kept(lam) * reciprocal(self.values)[:, None]

    def inverse(self, strengths: Floats, top: Scalar, setting: Scalar) -> tuple[Floats, Scalar]:
        """`kept / strengths` as a smooth function, and the least strength on whose scale it bends.

        Strengths are `s**2` over the frozen largest; `top` is 1, with the derivatives of that largest.
        """
        raise NotImplementedError


@record
class Truncated(Filtered):
    """Keeps the leading directions whole, and drops the others."""

    def kept(self, lam: Floats) -> Floats:
        xp = namespace(self.values)
        leading = xp.arange(len(self.values))[:, None] < xp.reshape(lam, (1, -1))
        return (leading & (self.values > 0)[:, None]).astype(self.values.dtype)

    def lost(self, lam: Floats) -> Floats:
        return (self.values > 0)[:, None] - self.kept(lam)

    def splits_a_tie(self, components: Scalar) -> Flag:
        kept, tied = (
            self.kept(components)[:, 0],
            self.values[1:] > self.values[:-1] * (1 - epsilon(self.values) ** 0.75),
        )
        return (tied & (kept[:-1] > kept[1:])).any()

    def inverse(self, strengths: Floats, top: Scalar, setting: Scalar) -> tuple[Floats, Scalar]:
        kept = jnp.arange(len(strengths)) < jnp.minimum(setting, self.rank)
        strengths = jnp.where(kept, strengths, 1)
        return kept / strengths, strengths.min()


@record
class Descended(Filtered):
    """Steps of `b += rate * X'(y - X @ b)` from zero."""

    rate: Scalar | None

    def _reach(self, top: Any = 1) -> Any:
        return _DEFAULT_REACH / top if self.rate is None else self.rate * self.values[0] * self.values[0]

    @property
    def diverges(self) -> Flag:
        return self._reach() * self.values[0] > 2 * self.values[0]

    def _parts(self, steps: Floats) -> tuple[Floats, Floats]:
        shares = self._reach() * (self.values * reciprocal(self.values[0])) ** 2
        return _kept_and_lost(shares[:, None], namespace(shares).reshape(steps, (1, -1)))

    def kept(self, lam: Floats) -> Floats:
        return self._parts(lam)[0]

    def lost(self, lam: Floats) -> Floats:
        return self._parts(lam)[1] * (self.values > 0)[:, None]

    def inverse(self, strengths: Floats, top: Scalar, setting: Scalar) -> tuple[Floats, Scalar]:
        reach, steps = self._reach(top), setting
        shares = reach * strengths
        # The quotient's derivatives cancel near 0, where the binomial series is exact to rounding.
        near_zero, series = shares * jnp.maximum(steps, 1) < 0.01, 1
        for order in range(6, 1, -1):
            series = 1 - series * jnp.where(near_zero, shares, 0) * (steps - order + 1) / order
        shares = jnp.where(near_zero, 0.5, shares)
        quotient = jnp.where(near_zero, steps * series, _kept_and_lost(shares, steps)[0] / shares)
        return reach * quotient, 1 / (reach * jnp.maximum(steps, 1))


def _kept_and_lost(shares: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """`1 - (1 - shares)**steps` and its complement, neither by cancelling."""
    xp, short = namespace(shares), shares < 1
    exponent = steps * xp.log1p(-xp.where(short, shares, 0))
    overshot = xp.cos(np.pi * (steps % 2)) * xp.where(short, 1, shares - 1) ** steps
    return xp.where(short, -xp.expm1(exponent), 1 - overshot), xp.where(short, xp.exp(exponent), overshot)


@record
class FilterEquations:
    """The filter as a function of the smaller Gram matrix, expanded to second order about its frozen value.

    The expansion is in divided differences, which have limits where eigenvalues repeat.
    """

    problem: Problem
    setting: Scalar
    spectrum: Filtered

    @property
    def _unit(self) -> Floats:
        return reciprocal(self.problem.root_metric * frozen(self.spectrum.values[0]))

    def _gram(self) -> Square:
        problem, unit = self.problem, self._unit
        short = problem.rows * unit if problem.wide else (problem.rows * unit).T
        gram = matmul(short, short.T)
        return gram if problem.changes is None else gram + problem.changes.gram * unit * unit[:, None]

    @jax.jit
    def _inverse(self) -> Square:
        gram = self._gram()
        strengths, vectors = (part[..., ::-1] for part in jnp.linalg.eigh(finite_or_zero(frozen(gram))))
        moved, gaps = matmul(vectors.T, matmul(change(gram), vectors)), strengths[:, None] - strengths
        closeness = epsilon(gram) ** (1 / 3)
        top = 1 + moved[0, 0] + matmul(moved[0] ** 2, reciprocal(gaps[0]) * (gaps[0] > closeness))

        def function(strengths: Floats) -> Floats:
            return self.spectrum.inverse(strengths, top, self.setting)[0]

        (value, slope), (_, bend) = value_and_slope(lambda at: value_and_slope(function, at), strengths)
        resolution = frozen(self.spectrum.inverse(strengths, top, self.setting)[1])
        close = abs(gaps) <= closeness * jnp.maximum(jnp.maximum(strengths[:, None], strengths), resolution)
        per_gap = reciprocal(gaps * ~close)
        first = jnp.where(close, (slope[:, None] + slope) / 2, (value[:, None] - value) * per_gap)
        repeated = jnp.where(close, bend[:, None] / 2, (slope[:, None] - first) * per_gap)
        linear = first * moved
        second = (matmul(linear, moved) - matmul(moved, linear)) * per_gap + close * matmul(repeated * moved, moved)
        return matmul(matmul(vectors, jnp.diag(value) + linear + second), vectors.T)

    def _on_targets(self) -> Floats:
        """For wide data, the weights on the targets; for tall data, those on X'y."""
        unit = self._unit[:, None]
        if self.problem.wide:
            return unit * matmul(self.problem.rows.T * unit, self._inverse())
        return unit * self._inverse() * unit.T

    def coefficients(self, start: Coefficients) -> Coefficients:
        problem = self.problem
        side = problem.targets if problem.wide else matmul(problem.rows.T, problem.targets)
        return matmul(self._on_targets(), side if problem.changes is None else side + problem.changes.cross)

    def df(self) -> Scalar:
        return (self._inverse() * self._gram()).sum()

    def variances(self, combinations: Floats | None) -> Floats:
        weights = self._on_targets() if self.problem.wide else self._unit[:, None] * self._inverse()
        weights = weights if combinations is None else matmul(combinations, weights)
        return sum_squares(weights.T) if self.problem.wide else (matmul(weights, self._gram()) * weights).sum(1)
