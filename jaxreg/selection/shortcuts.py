"""Which criterion serves a scheme."""

from dataclasses import replace
from typing import Any

import jax

from jaxreg.base.rows import Rows
from jaxreg.base.tracing import host_or_compiled, is_traced, on_host, to_jax
from jaxreg.core.compressed import Compressed
from jaxreg.core.problem import Problem
from jaxreg.core.spectrum import Spectrum
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Estimator
from jaxreg.estimators.ridge import Quadratic, Ridge
from jaxreg.selection.fold_error import FoldError
from jaxreg.selection.leave_one_out import LeaveOneOut
from jaxreg.selection.schemes import GCV, LOO, Evidence, Interleaved, KFold, Scheme, Split
from jaxreg.selection.whole_fit import GeneralisedError, NegativeEvidence

Whole = tuple[Compressed, Problem, Spectrum]


def checked_scheme(cv: Any, estimator: Any, data: Data) -> Scheme:
    if cv is None and isinstance(data, Compressed) and data.pieces:
        cv = KFold(len(data.pieces))
    elif cv is None:
        cv = LOO() if isinstance(estimator, Quadratic) else Interleaved()
    if not isinstance(cv, Scheme):
        raise ValueError(f"cv must be a scheme such as LOO() or KFold(5), but is {cv!r}.")
    if not isinstance(cv, Split) and not isinstance(estimator, Quadratic):
        raise ValueError(f"{type(cv).__name__} is exact only for OLS and Ridge. Use KFold, ByGroup, Holdout or LOO.")
    if isinstance(data, Compressed) and isinstance(cv, Split) and getattr(estimator, "needs_rows", True):
        raise ValueError("This estimator cannot be validated on compressed data: pass X and y.")
    return cv.checked(data)


def uses_whole_fit(cv: Scheme) -> bool:
    return isinstance(cv, LOO | GCV | Evidence)


def criterion_for(estimator: Quadratic, cv: Scheme, data: Data, whole: Whole | None) -> Any:
    """Nothing here depends on the penalty's strength, so a traced one leaves the work on the host."""
    rows = data if isinstance(data, Rows) else None
    if uses_whole_fit(cv):
        return _from_whole_fit(_options(estimator), cv, rows if isinstance(cv, LOO) else None, whole)
    assert isinstance(cv, Split)
    if isinstance(estimator, Ridge) and not isinstance(estimator.lam, penalties.PerFeature | penalties.PerGroup):
        estimator = replace(estimator, lam=data.dtype.type(1))
    if rows is None and not is_traced((estimator, data)) and not on_host((estimator, data)):
        # Fold by fold, so that each step compiles once and not once for each fold.
        with jax.core.eval_context():
            return FoldError.of(estimator, to_jax(data), None, 0)
    fold_of_row, count = (None, 0) if rows is None else cv.folds(rows)
    return _from_folds(estimator, data, fold_of_row, [None] * count)


def _options(estimator: Estimator) -> Ridge:
    return Ridge(None, intercept=estimator.intercept)


@host_or_compiled
def _from_whole_fit(options: Estimator, cv: Scheme, rows: Rows | None, whole: Whole) -> Any:
    if rows is not None:
        return LeaveOneOut.of(rows, *whole, options.intercept)
    return (GeneralisedError if isinstance(cv, GCV) else NegativeEvidence).of(*whole, options.intercept)


@host_or_compiled
def _from_folds(estimator: Quadratic, data: Data, fold_of_row: Any, folds: list[None]) -> FoldError:
    return FoldError.of(estimator, data, fold_of_row, len(folds))
