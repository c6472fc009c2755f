"""The error of OLS or ridge on held-out folds: one spectrum per fold, and no held-out rows."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import frozen, matmul, namespace, poison, sum_squares
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import Count, Floats, PerColumn, Scalar
from jaxreg.base.status import Trouble, flag
from jaxreg.core.blocks import map_in_chunks, map_leading
from jaxreg.core.compressed import Compressed
from jaxreg.core.equations import residual_squares
from jaxreg.core.problem import Problem, pose
from jaxreg.core.solve import solve_with
from jaxreg.core.spectrum import Spectrum, factorise
from jaxreg.estimators.ridge import OLS, Quadratic
from jaxreg.selection.criterion import CHUNK_CELLS, Criterion, Errors, by_setting
from jaxreg.selection.direct import Moments, columns
from jaxreg.selection.folds import map_compressed_folds, summarise_folds


@record
class _Fold:
    train: Problem
    spectrum: Spectrum
    held: Problem  # Measured from the training means, so that its RSS is the prediction error.
    weight: Scalar
    turned: Floats  # The held-out rows, in the spectrum's directions.


@record
class FoldError(Criterion):
    folds: _Fold  # Stacked.
    moments: Any = None
    is_ols: bool = static(default=False)

    @staticmethod
    def of(estimator: Quadratic, rows: Rows, fold_of_row: Any, count: int) -> "FoldError":
        xp = namespace(rows.y)
        longest = len(rows.y) if xp is not np else int(np.bincount(fold_of_row[fold_of_row >= 0]).max())

        def prepare(train: Compressed, held: Compressed, weight: Scalar) -> _Fold:
            if estimator.intercept:
                held = replace(held, x_mean=held.x_mean.minus(train.x_mean), y_mean=held.y_mean.minus(train.y_mean))
            problem, tested = estimator.problem(train), pose(held, intercept=False, standardize=False)
            tested = _padded(tested, min(longest, rows.columns) + 1) if xp is np else tested
            spectrum = factorise(problem)
            turned = spectrum.project(*frozen((problem, tested.rows)))
            # Folds are stacked, and only some may have formed their right vectors.
            if xp is np and problem.wide and problem.factors is None:
                spectrum = replace(spectrum, right=None)
            elif xp is np:
                spectrum = spectrum.completed(problem)
            return _Fold(problem, spectrum, tested, poison(~train.valid_design, weight), turned)

        return FoldError(map_compressed_folds(prepare, rows, fold_of_row, count), is_ols=isinstance(estimator, OLS))

    def spectral(self, lams: Floats, pooled: bool) -> Errors:
        def one_fold(fold: _Fold) -> Floats:
            coordinates = matmul(fold.spectrum.left.T, fold.train.targets)[:, None]

            def some_lams(lams: Floats) -> Floats:
                shrunk = by_setting(fold.spectrum.gain(lams), lams) * coordinates
                misses = matmul(fold.turned, shrunk.reshape(len(shrunk), -1)).reshape(-1, *shrunk.shape[1:])
                misses -= fold.held.targets[:, None]
                return sum_squares(misses) + fold.held.residual

            return map_in_chunks(some_lams, lams, max(1, CHUNK_CELLS // coordinates.size))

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
            return residual_squares(of_target(held, target), moments.system(lam).coefficients(target)).sum()

        totals = jax.lax.map(lambda fold: one_fold(*fold), (self.moments, self.folds.held))
        return jnp.log(jnp.where(self.folds.weight > 0, totals, 0).sum())

    def flags(self, lams: Floats) -> Count:
        ranks = (self.folds.spectrum.values > 0).sum(-1)
        return flag(Trouble.rank_deficient, (ranks < self.folds.train.rows.shape[-1]).any() & self.is_ols)


def of_target(problem: Problem, target: Any) -> Problem:
    changes = problem.changes and replace(problem.changes, cross=columns(problem.changes.cross, target))
    return replace(
        problem, targets=columns(problem.targets, target), residual=columns(problem.residual, target), changes=changes
    )


def _padded(problem: Problem, length: int) -> Problem:
    """Zero rows, so that folds of any size stack."""
    rows, targets = (np.pad(part, ((0, length - len(part)), (0, 0))) for part in (problem.rows, problem.targets))
    return replace(problem, rows=rows, targets=targets, conditioning=None, wide=False)  # type: ignore[arg-type]
