"""Leave-one-out for OLS and ridge, from the spectrum.

A row's held-out residual is its residual over one minus its leverage. Both are written as the least-squares
value plus what the penalty adds, so that nothing cancels as lam goes to 0:

    (residual + lam * U @ (pull * U'y)) / (slack + lam * U**2 @ pull)

Where the slack is 0, lam cancels, and the ratio is the dual form.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import column_of, frozen, matmul, namespace, poison, reciprocal, safe_sqrt, sum_squares
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Count, Floats, PerColumn, PerRow
from jaxreg.base.status import Trouble, flag
from jaxreg.core.blocks import map_blocks, map_in_chunks, sum_over_blocks
from jaxreg.core.compress import row_weights, unrotate
from jaxreg.core.compressed import Compressed
from jaxreg.core.equations import DualEquations, equations
from jaxreg.core.problem import Problem
from jaxreg.core.spectrum import Spectrum
from jaxreg.selection.criterion import Criterion, Errors, by_setting, settings_at_once
from jaxreg.selection.direct import Moments
from jaxreg.selection.folds import summarise
from jaxreg.selection.leverage import Geometry, Slack, measure_slack


@record
class LeaveOneOut(Criterion):
    rows: Rows
    data: Compressed
    problem: Problem
    spectrum: Spectrum
    geometry: Geometry
    slack: Slack
    intercept: bool = static()
    moments: Any = None

    @staticmethod
    def of(rows: Rows, data: Compressed, problem: Problem, spectrum: Spectrum, intercept: bool) -> "LeaveOneOut":
        geometry = Geometry.of(frozen(rows), frozen(data), frozen(problem), spectrum, intercept)
        slack = measure_slack(geometry, frozen(rows), frozen(problem), spectrum)
        return LeaveOneOut(rows, data, problem, spectrum, geometry, slack, intercept)

    def _blocks(self) -> Any:
        return self.geometry.blocks(self.rows), self.slack.values, self.slack.slot, self.slack.stuck

    def _held_out(self, block: Any, reduce: Any, lams: Floats) -> Any:
        """`reduce(weighted held-out residuals, weights)`, for (rows, settings, targets) a few settings at a time."""
        xp, spectrum, coordinates = namespace(lams), self.spectrum, self.geometry.coordinates
        rows, slack, slot, stuck = block
        basis, residual, weights = self.geometry.place(rows)
        residual = xp.where(slot[:, None] < 0, residual, self.slack.residuals[slot])[:, None]
        squares, slack = basis * basis, slack[:, None, None]

        def through(matrix: Floats, values: Floats) -> Floats:
            return matmul(matrix, values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

        def some_lams(lams: Floats) -> Any:
            pull = by_setting(spectrum.pull(lams), lams)
            above, below = through(basis, pull * coordinates[:, None]), through(squares, pull)
            strength = lams if xp is np and slack.all() else xp.where(slack > 0, lams, 1)
            above *= strength
            above += residual
            below *= strength
            below += slack
            if self.slack.free_part is not None:
                # Only an unpenalised column explains such a row, so its penalty is what goes to 0.
                free = basis * ((1 - spectrum.penalised) * reciprocal(spectrum.values))
                fitted = by_setting(spectrum.gain(lams), lams) * coordinates[:, None]
                above = xp.where(stuck[:, None, None], through(free, through(self.slack.free_part, fitted)), above)
                below = xp.where(stuck[:, None, None], sum_squares(free.T)[:, None, None], below)
            above /= below
            return reduce(above, weights)

        return map_in_chunks(some_lams, lams, settings_at_once(residual))

    def spectral(self, lams: Floats, pooled: bool) -> Errors:
        def reduce(residuals: Floats, weights: PerRow) -> Errors:
            return self._sums(residuals, weights, pooled)

        return self._summary(sum_over_blocks(lambda block: self._held_out(block, reduce, lams), self._blocks()), pooled)

    def _unit(self, pooled: bool) -> Floats:
        """Errors are summed in units of the targets' variance, since their squares could overflow."""
        variance = frozen((self.problem.residual + sum_squares(self.problem.targets)) / self.data.weight)
        variance = variance.mean(keepdims=True) if pooled else variance
        return namespace(variance).where(variance > 0, variance, 1)

    def _sums(self, residuals: Floats, weights: PerRow, pooled: bool) -> Errors:
        residuals *= residuals
        losses = residuals.mean(-1, keepdims=True) if pooled and residuals.shape[-1] > 1 else residuals
        losses /= self._unit(pooled)
        flat = losses.reshape(len(losses), -1)
        total = matmul(namespace(flat).ones_like(weights), flat)
        flat *= flat
        return total.reshape(losses.shape[1:]), matmul(reciprocal(weights), flat).reshape(losses.shape[1:])

    def _summary(self, sums: Errors, pooled: bool) -> Errors:
        error, std_error = summarise(*sums, self.data.weight, self.data.count)
        return error * self._unit(pooled), std_error * self._unit(pooled)

    def spectral_residuals(self, lam: Floats) -> Floats:
        """Weighted, for one row of `lams`."""

        def one_block(block: Any) -> Floats:
            return self._held_out(block, lambda residuals, _: residuals[:, 0], lam[None])

        return map_blocks(one_block, self._blocks())

    def _centred(self) -> tuple[Floats, Floats, PerRow]:
        """Weighted X and y, and each row's share of the intercept."""
        weights, X, y = row_weights(self.rows), self.rows.X.astype(self.rows.dtype), self.rows.y
        if self.intercept:
            X, y = self.data.x_mean.centre(X), self.data.y_mean.centre(y)
        root = safe_sqrt(weights)[:, None]
        return X * root, y * root, self.intercept * weights / self.data.weight

    def _from_dual(self, dual: Floats, inverse: Floats) -> Floats:
        """`inverse` is (columns, n, n): in the rotated rows, what turns targets into `dual`."""
        weights = row_weights(self.rows)
        turn = unrotate(jnp.eye(len(weights), dtype=weights.dtype), weights, self.data.anchor)
        turn *= ~(self.intercept & (jnp.arange(len(weights)) == self.data.anchor))
        return matmul(turn, dual) * reciprocal((matmul(turn, inverse) * turn).sum(-1).T)

    def smooth_residuals(self, lam: Floats) -> Floats:
        problem, spectrum = self.problem, self.spectrum.completed(self.problem)
        if problem.wide:
            identity = jnp.eye(len(problem.rows), dtype=lam.dtype)
            inverse = jax.vmap(lambda one: DualEquations(problem, one, spectrum).solve(identity)[0])(lam)
            return self._from_dual(DualEquations(problem, lam, spectrum).solve(problem.targets)[0], inverse)
        X, y, share = self._centred()
        coef = equations(problem, lam, spectrum).coefficients(spectrum.solve(*frozen((problem, lam))).coef)
        leverages = jax.vmap(lambda one: equations(problem, one, spectrum).leverages(X), out_axes=1)(lam)  # type: ignore[union-attr]
        undefined = self.slack.stuck[:, None] | ((self.slack.values == 0)[:, None] & (lam == 0))
        return poison(undefined, (y - matmul(X, coef)) / (1 - share[:, None] - leverages))

    def smooth(self, lam: Floats) -> Errors:
        error, std_error = self._summary(
            self._sums(self.smooth_residuals(lam)[:, None], row_weights(self.rows), False), False
        )
        return error[0], std_error[0]

    def with_moments(self) -> "LeaveOneOut":
        return replace(self, moments=(Moments.of(self.problem), None if self.problem.wide else self._centred()))

    def direct(self, lam: PerColumn, target: Any) -> Floats:
        moments, centred = self.moments
        system = moments.system(lam)
        whitening = system.whitening()
        if self.problem.wide:
            inverse = matmul(whitening, whitening.T)
            residuals = self._from_dual(matmul(inverse, column_of(self.problem.targets, target)), inverse[None])
        else:
            X, y, share = centred
            white = matmul(X, moments.unit[:, None] * whitening)
            fitted = matmul(white, matmul(whitening.T, column_of(moments.cross, target)))
            residuals = (column_of(y, target) - fitted) / (1 - share - (white * white).sum(1))[:, None]
        return jnp.log((residuals**2).sum())

    def flags(self, lams: Floats) -> Count:
        return flag(Trouble.leverage_one, ((self.slack.values == 0).any() & (lams == 0).any()) | self.slack.stuck.any())
