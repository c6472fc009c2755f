"""The error of OLS or ridge on held-out folds: one spectrum per fold, and no held-out rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import frozen, matmul, namespace, poison, sum_squares
from jaxreg.base.record import record, static
from jaxreg.base.shapes import Count, Floats, PerColumn, Scalar
from jaxreg.base.status import Trouble, flag
from jaxreg.base.tracing import is_traced
from jaxreg.core.blocks import map_in_chunks, map_leading
from jaxreg.core.compressed import Changes, Compressed
from jaxreg.core.equations import residual_squares
from jaxreg.core.problem import Problem
from jaxreg.core.solve import solve_with
from jaxreg.core.spectrum import Spectrum, factorise
from jaxreg.estimators.contract import Data
from jaxreg.estimators.ridge import OLS, Quadratic
from jaxreg.selection.criterion import Criterion, Errors, by_setting, settings_at_once
from jaxreg.selection.direct import Moments
from jaxreg.selection.folds import held_out, map_compressed_folds, summarise_folds


@record
class _Fold:
    train: Problem
    spectrum: Spectrum
    held: Problem
    weight: Scalar
    turned: Floats  # The held-out rows, in the spectrum's directions.


@record
class FoldError(Criterion):
    folds: _Fold  # Stacked.
    moments: Any = None
    is_ols: bool = static(default=False)

    @staticmethod
    def of(estimator: Quadratic, data: Data, fold_of_row: Any, count: int) -> "FoldError":
        xp, longest = namespace(data.rows if isinstance(data, Compressed) else data.y), None
        if isinstance(data, Compressed):
            longest = max(len(piece.rows) for piece in data.pieces)
        elif xp is np:
            longest = min(data.columns, int(np.bincount(fold_of_row[fold_of_row >= 0]).max()))

        stepwise = xp is jnp and not is_traced((estimator, data))
        prepare = partial(_concrete_fold if stepwise else _fold, estimator, longest)
        return FoldError(map_compressed_folds(prepare, data, fold_of_row, count), is_ols=isinstance(estimator, OLS))

    def spectral(self, lams: Floats, pooled: bool) -> Errors:
        def one_fold(fold: _Fold) -> Floats:
            coordinates, turned = matmul(fold.spectrum.left.T, fold.train.targets), fold.turned

            def some_lams(lams: Floats) -> Floats:
                gain = by_setting(fold.spectrum.gain(lams), lams)
                # A gain that the targets share goes on whichever factor is smaller.
                if lams.shape[1] == 1 and coordinates.shape[1] > len(turned):
                    misses = matmul((turned[:, None] * gain[..., 0].T).reshape(-1, len(gain)), coordinates)
                else:
                    misses = matmul(turned, (gain * coordinates[:, None]).reshape(len(gain), -1))
                misses = misses.reshape(len(turned), len(lams), -1)
                misses -= fold.held.targets[:, None]
                return sum_squares(misses) + fold.held.residual

            return map_in_chunks(some_lams, lams, settings_at_once(coordinates), threaded=True)

        return summarise_folds(map_leading(one_fold, self.folds, "folds"), self.folds.weight, pooled)

    def smooth(self, lam: Floats) -> Errors:
        def one_fold(fold: _Fold) -> Floats:
            solution = solve_with(fold.spectrum, fold.train, lam.reshape(()) if len(lam) == 1 else lam)
            return residual_squares(fold.held, solution.coef)[None]

        error, std_error = summarise_folds(jax.lax.map(one_fold, self.folds), self.folds.weight, False)
        return error[0], std_error[0]

    def with_moments(self) -> "FoldError":
        return replace(self, moments=jax.vmap(Moments.of)(self.folds.train))

    def direct(self, lam: PerColumn, target: Any) -> Floats:
        def one_fold(moments: Moments, held: Problem) -> Floats:
            return residual_squares(held.of_target(target), moments.system(lam).coefficients(target)).sum()

        totals = jax.lax.map(lambda fold: one_fold(*fold), (self.moments, self.folds.held))
        return jnp.log(jnp.where(self.folds.weight > 0, totals, 0).sum())

    def flags(self, lams: Floats) -> Count:
        ranks = (self.folds.spectrum.values > 0).sum(-1)
        return flag(Trouble.rank_deficient, (ranks < self.folds.train.rows.shape[-1]).any() & self.is_ols)


def _fold(estimator: Quadratic, longest: int | None, train: Compressed, held: Compressed, weight: Scalar) -> _Fold:
    problem, tested = estimator.problem(train), held_out(held, train, estimator.intercept)
    tested = tested if longest is None else _padded(tested, longest + 1)
    spectrum = factorise(problem)
    turned = spectrum.project(*frozen((problem, tested.rows)))
    # Folds are stacked, and only some may have formed their right vectors.
    if namespace(turned) is np and problem.wide and problem.factors is None:
        spectrum = replace(spectrum, right=None)
    else:
        spectrum = spectrum.completed(problem)
    return _Fold(problem, spectrum, tested, poison(~train.valid_design, weight), turned)


@partial(jax.jit, static_argnums=1)
def _concrete_fold(estimator: Quadratic, longest: int, train: Compressed, held: Compressed, weight: Scalar) -> _Fold:
    """Concrete data have no derivatives, and the zeros that would carry them take half the memory."""
    fold = _fold(estimator, longest, train, held, weight)
    return replace(fold, train=replace(fold.train, changes=None), held=replace(fold.held, changes=None))


def _padded(problem: Problem, length: int) -> Problem:
    """Zero rows, so that folds of any size stack."""
    xp, changes = namespace(problem.rows), problem.changes
    rows, targets = (xp.pad(part, ((0, length - len(part)), (0, 0))) for part in (problem.rows, problem.targets))
    if xp is jnp and changes is None:
        changes = Changes.none(problem.rows, problem.targets)
    return replace(problem, rows=rows, targets=targets, changes=changes, conditioning=None, wide=False)
