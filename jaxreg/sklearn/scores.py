"""scikit-learn's scores for any splitter, from one factorisation a fold."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

import jaxreg as jr
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows
from jaxreg.core.compress import row_weights
from jaxreg.estimators.contract import Data
from jaxreg.selection.criterion import errors
from jaxreg.selection.folds import in_pieces
from jaxreg.selection.schemes import Split
from jaxreg.selection.shortcuts import criterion_for

# The scores that follow from a fold's mean squared error and the variance of its targets.
_FOLD_SCORES = {
    "r2": lambda error, variance: 1 - error / variance,
    "neg_mean_squared_error": lambda error, _: -error,
    "neg_root_mean_squared_error": lambda error, _: -np.sqrt(error),
}


@record
class _Folds(Split):
    fold_of_row: Any
    count: int = static()

    def folds(self, rows: Rows) -> tuple[Any, int]:
        return self.fold_of_row, self.count


def scores_from_errors(
    ridge: jr.Ridge, rows: Rows, splits: list[Any], alphas: Any, scoring: Any
) -> tuple[np.ndarray, Data] | None:
    """Mean scores with one factorisation a fold. None for other scores, and for folds where one is undefined."""
    if not isinstance(scoring, str) or scoring not in _FOLD_SCORES or not splits:
        return None
    weights, indices = row_weights(rows), np.arange(len(rows.y))
    splits = [(indices[np.asarray(train)], indices[np.asarray(test)]) for train, test in splits]
    variances = []
    for train, test in splits:
        y, held = rows.y[test], weights[test]
        if not (weights[train].any() and held.any() and np.isfinite(y).all() and np.ptp(y[held > 0], axis=0).all()):
            return None
        variances.append(held @ (y - held @ y / held.sum()) ** 2 / held.sum())

    fold_of_row = _as_partition(splits, len(indices))
    data: Data = rows
    if fold_of_row is not None:
        data = in_pieces(ridge, _Folds(fold_of_row, len(splits)), rows)
        by_fold = _fold_errors(ridge, data, _Folds(fold_of_row, len(splits)), alphas)
    else:
        by_fold = []
        for train, test in splits:
            both = jax.tree.map(lambda leaf, chosen=(train, test): leaf[np.concatenate(chosen)], rows)
            by_fold += _fold_errors(ridge, both, _Folds(np.repeat([-1, 0], [len(train), len(test)]), 1), alphas)
    return _FOLD_SCORES[scoring](np.array(by_fold), np.array(variances)[:, None]).mean((0, 2)), data


def _as_partition(splits: list[Any], rows: int) -> np.ndarray | None:
    """Each row's fold, if none is held out twice and every fold trains on exactly the other rows."""
    fold_of_row = np.full(rows, -1)
    for fold, (train, test) in enumerate(splits):
        covered = np.zeros(rows, bool)
        covered[train] = covered[test] = True
        if len(train) + len(test) != rows or not covered.all() or (fold_of_row[test] >= 0).any():
            return None
        fold_of_row[test] = fold
    # jaxreg merges each fold's training data from the other folds, so a row in none would be lost.
    return fold_of_row if (fold_of_row >= 0).all() else None


def _fold_errors(ridge: jr.Ridge, data: Data, folds: _Folds, alphas: np.ndarray) -> list[Any]:
    """For each fold, its mean squared error by alpha and target."""
    criterion, lams = criterion_for(ridge, folds, data, None), alphas.astype(data.dtype)[:, None]
    each = (jax.tree.map(lambda leaf, at=at: leaf[at : at + 1], criterion.folds) for at in range(folds.count))
    return [errors(replace(criterion, folds=fold), lams)[0] for fold in each]
