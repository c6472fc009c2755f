"""One factorisation of X that serves every penalty strength and every target."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import (
    cholesky,
    column_norms,
    epsilon,
    finite_or_zero,
    frozen,
    invert_triangle,
    matmul,
    namespace,
    reciprocal,
    squares_are_safe,
    sum_squares,
    tolerance,
    unit_diagonal,
    with_floats,
)
from jaxreg.base.branches import unless
from jaxreg.base.record import record
from jaxreg.base.shapes import Count, Flag, Floats, PerColumn
from jaxreg.base.tracing import has_float64
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.graded_svd import graded_svd
from jaxreg.core.problem import Problem

_FEWEST_WIDENED = 128


@record
class Spectrum:
    """Directions `right` in which X and the penalty are both diagonal. It is frozen: no derivative reaches it.

    `rows @ right = left * values`, and `right.T @ diag(metric) @ right = diag(penalised)`. Past the rank,
    `values` and `left` are zero; for tall data `right` then holds the null directions.

    Methods take `lam` as a scalar or one value per target, and return one column per value.
    """

    left: Floats
    values: Floats
    right: Any  # For wide data on the host it costs more than all the rest, and is None until `completed`.
    penalised: Floats  # 1, or 0 along the columns that have a zero factor.
    spans_rows: Flag  # `left` spans every row that is not zero, so nothing in them is left unexplained.
    live_rows: Floats

    @property
    def rank(self) -> Count:
        return (self.values > 0).sum(dtype=np.int32)

    def gain(self, lam: Floats) -> Floats:
        """`s / (s**2 + lam)`, formed without squares, which could leave the float range."""
        xp = namespace(self.values)
        values = xp.where(self.values > 0, self.values, 1)[:, None]
        return (self.values > 0)[:, None] / (values + self.penalised[:, None] * xp.reshape(lam, (1, -1)) / values)

    def kept(self, lam: Floats) -> Floats:
        """`s**2 / (s**2 + lam)`: the share of each direction that the fit keeps."""
        return self.values[:, None] * self.gain(lam)

    def lost(self, lam: Floats) -> Floats:
        """`1 - kept` within the rank, formed without cancelling."""
        xp, kept = namespace(self.values), self.kept(lam)
        small = self.pull(lam) * xp.reshape(lam, (1, -1))
        # Each form has an accurate derivative on its own side only.
        return xp.where(small > 0.5, 1 - kept, small)

    def pull(self, lam: Floats) -> Floats:
        """`lost / lam`, which has a limit at 0."""
        return self.gain(lam) * (self.penalised * reciprocal(self.values))[:, None]

    def expand(self, problem: Problem, coordinates: Floats) -> Floats:
        """`right @ coordinates`."""
        if self.right is not None:
            return matmul(self.right, coordinates)
        dual = matmul(self.left, coordinates * reciprocal(self.values)[:, None])
        return matmul(problem.rows.T, dual) / problem.metric[:, None]

    def project(self, problem: Problem, rows: Floats) -> Floats:
        """`rows @ right`."""
        if self.right is not None:
            return matmul(rows, self.right)
        return matmul(matmul(rows / problem.metric, problem.rows.T), self.left * reciprocal(self.values))

    def completed(self, problem: Problem) -> "Spectrum":
        if self.right is not None:
            return self
        identity = namespace(self.values).eye(len(self.values), dtype=self.values.dtype)
        return replace(self, right=self.expand(frozen(problem), identity))

    def df(self, lam: Floats) -> Floats:
        return self.kept(lam).sum(0).reshape(lam.shape)

    def lam_range(self) -> tuple[Floats, Floats]:
        """Logarithms of the least and the largest `s**2` that a penalty acts on: where shrinking happens."""
        xp = namespace(self.values)
        acts = (self.values > 0) & (self.penalised > 0)
        logs = 2 * xp.log(xp.where(acts, self.values, 1))
        low, high = xp.where(acts, logs, xp.inf).min(), xp.where(acts, logs, -xp.inf).max()
        return xp.where(acts.any(), low, 0), xp.where(acts.any(), high, 0)

    def unexplained(self, targets: Floats, coordinates: Floats) -> Floats:
        """The part of `targets` outside the span of X, given `left.T @ targets`."""
        outside = targets - matmul(self.left, coordinates)
        return outside * ~(self.spans_rows & self.live_rows)[:, None]

    def solve(self, problem: Problem, lam: Floats) -> Solution:
        coordinates = matmul(self.left.T, problem.targets)
        floor = problem.residual + sum_squares(self.unexplained(problem.targets, coordinates))
        gain, residual = self.gain(lam), self.lost(lam) * coordinates
        coef = self.expand(problem, gain * coordinates)
        if not problem.wide:
            # The small rows of a triangle hold digits that the rotation by `left` rounds away.
            excess = matmul(self.left.T, problem.targets - matmul(problem.rows, coef)) - residual
            coef += matmul(self.right, gain * excess)
        return Solution(coef, floor + sum_squares(residual), self.df(lam), self.rank)


def factorise(problem: Problem) -> Spectrum:
    problem = frozen(problem)
    xp = namespace(problem.rows)
    parts, inaccurate = _by_gram_matrix(problem)
    valid = xp.isfinite(problem.norms + problem.root_metric).all()
    left, values, right, penalised = unless(inaccurate & valid, parts, lambda: _by_graded_svd(problem))
    live_rows = (problem.rows != 0).any(1)
    return Spectrum(left, values, right, penalised, (values > 0).sum() >= live_rows.sum(), live_rows)


def _by_gram_matrix(problem: Problem) -> tuple[tuple[Any, ...], Any]:
    """The fast route: eigenvectors of the smaller Gram matrix, and whether they lost too many digits."""
    xp = namespace(problem.rows)
    spread = 1 / problem.root_metric
    rows = problem.rows if problem.scale is None and problem.factors is None else problem.rows * spread
    short, allowed = rows if problem.wide else rows.T, tolerance(rows)
    if rows.dtype == np.float32 and len(short) >= _FEWEST_WIDENED and has_float64() and not (xp is np and problem.wide):
        # In float32 any correlation among so many columns needs the robust route, which costs far more than this.
        short, allowed = short.astype(np.float64), epsilon(rows)
    gram = matmul(short, short.T)
    # Empty rows or columns get a negative eigenvalue, which keeps them apart from all the others.
    sizes = gram.diagonal()
    strengths, vectors = xp.linalg.eigh(finite_or_zero(gram - xp.diag((sizes == 0) * sizes.max())))
    live = xp.arange(len(sizes)) < (sizes > 0).sum()
    strengths, vectors = strengths[::-1], vectors[:, ::-1] * ((sizes > 0)[:, None] == live)
    values = xp.sqrt(xp.where(live, abs(strengths), 0))
    noise = column_norms((problem.noise * spread)[:, None])[0]
    in_range = (squares_are_safe(problem.norms * spread) | (problem.norms == 0)).all() & xp.isfinite(spread).all()
    weakest, limit = xp.where(live, strengths, xp.inf).min(), allowed / (2 * epsilon(gram))
    resolved, accurate = in_range & (xp.sqrt(weakest) > 2 * noise), strengths[0] < limit * weakest
    if xp is np and problem.wide:
        if resolved and not accurate and strengths[0] < limit**2 * weakest:
            return _by_second_pass(rows, vectors * live, live, spread), np.False_
        return (vectors * live, values, None, np.ones_like(values)), ~(resolved & accurate)
    others = matmul(short.T, vectors * reciprocal(values))
    left, right = (vectors * live, others) if problem.wide else (others, vectors)
    parts = (left, values, right * spread[:, None], xp.ones_like(values))
    return with_floats(parts, rows.dtype), ~(resolved & accurate)


def _by_second_pass(rows: Any, rough_left: Any, live: Any, spread: Any) -> tuple[Any, ...]:
    """Wide rows turned by rough eigenvectors are nearly orthogonal, so their Gram matrix loses nothing."""
    turned = rough_left.T @ rows
    gram = turned @ turned.T
    sizes = np.sqrt(gram.diagonal())
    triangle = cholesky(unit_diagonal(gram, reciprocal(sizes)))
    inner_right, values, inner_left = np.linalg.svd(triangle * sizes)
    right = turned.T @ (reciprocal(sizes)[:, None] * (invert_triangle(triangle) @ (inner_right * live)))
    right *= spread[:, None]
    return rough_left @ inner_left.T * live, values * live, right, np.ones_like(values)


@jax.jit
def _by_graded_svd(problem: Problem) -> tuple[Floats, ...]:
    rows, noise = finite_or_zero(problem.rows), finite_or_zero(problem.noise)
    spread = finite_or_zero(reciprocal(problem.root_metric))
    if problem.factors is None:
        return *_decompose(rows, noise, spread), jnp.ones(min(rows.shape), rows.dtype)

    # Unpenalised columns are fitted first, like an intercept, and the rest see what they leave.
    free_spread = (problem.factors == 0) * (1 if problem.scale is None else 1 / problem.scale)
    free_left, free_values, free_right = _decompose(rows, noise, finite_or_zero(free_spread.astype(rows.dtype)))
    is_free = free_values > 0
    overlap = matmul(free_left.T, rows)
    rest = rows - matmul(free_left, overlap)
    rest -= matmul(free_left, matmul(free_left.T, rest))
    free_inverse = free_right * reciprocal(free_values)
    inherited = column_norms(column_norms(noise[:, None] * free_inverse)[:, None] * overlap)
    left, values, right = _decompose(rest, jnp.hypot(noise, inherited), spread)
    right -= matmul(free_inverse, matmul(overlap, right))

    def joined(free: Any, penalised: Floats) -> Floats:
        return jnp.where(is_free, free, jnp.roll(penalised, is_free.sum(), axis=-1))

    return joined(free_left, left), joined(free_values, values), joined(free_right, right), joined(0, 1 + 0 * values)


def _decompose(rows: Floats, noise: PerColumn, spread: PerColumn) -> tuple[Floats, Floats, Floats]:
    left, values, right = graded_svd(rows, noise, spread)
    if len(rows) < rows.shape[1]:
        right *= values > 0
    return left, values, right * spread[:, None]
