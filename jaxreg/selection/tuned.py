"""An estimator whose setting is chosen from the data."""

from dataclasses import replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import frozen, namespace, poison
from jaxreg.base.inputs import as_setting
from jaxreg.base.progress import with_progress
from jaxreg.base.record import record, static
from jaxreg.base.results import Curve, Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import ArrayLike, Count, Floats
from jaxreg.base.status import Status, Trouble, any_of, flag
from jaxreg.base.tracing import (
    accelerator_memory,
    eagerly_unless_traced,
    host_or_compiled,
    in_host_memory,
    on_cpu,
    on_host,
    to_jax,
    to_numpy,
)
from jaxreg.core.blocks import map_leading, stack
from jaxreg.core.compressed import Compressed
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.problem import Problem
from jaxreg.core.search import follow_minimum
from jaxreg.core.solve import solve_with
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Estimator, compressed, require_estimator
from jaxreg.estimators.ridge import Ridge, fit_compressed
from jaxreg.selection.choice import at_edge, best_index, refined_minimum, search_grid
from jaxreg.selection.criterion import at_one_lam
from jaxreg.selection.direct import Moments
from jaxreg.selection.folds import in_pieces
from jaxreg.selection.many_lams import free_lams
from jaxreg.selection.refits import refit_errors
from jaxreg.selection.schemes import Holdout
from jaxreg.selection.shortcuts import Whole, checked_scheme, criterion_for, uses_whole_fit
from jaxreg.selection.validation import whole_fit
from jaxreg.selection.whole_fit import is_constant

_MOST_FOLD_CELLS = 2**26  # What the folds of one chunk of targets may hold, on a CPU.
_COPIES_OF_FOLDS = 12  # A bound on the temporaries of one chunk, in units of its folds.


@record
class Tuned(Estimator):
    """`estimator`, with its setting chosen by validation. The fit has the choice in `lam`, and the `curve`.

    Attributes:
        estimator: Such as `Ridge()`. Its `intercept` and `standardize` apply.
        cv: A scheme, as for `cv_error`, or `Evidence()`.
        grid: The settings to pick from, read as in `path`. With none, ridge is searched over all of lam, and
            each value of a `PerFeature` or `PerGroup` penalty is tuned; zeros stay zero.
        rule: `"min"`, or `"1se"` for the most shrinkage within one standard error of the least error.
        per_target: Choose for each target, not once for the mean of their errors.
        pull: How strongly many lams are held to a shared value. 0 leaves them free, to overfit.

    >>> import jaxreg as jr
    >>> int(jr.fit(Tuned(jr.Ridge()), [0, 100, 200, 300], [1, 1, 3, 4]).lam)
    5471
    """

    estimator: Estimator
    cv: Any = None
    grid: ArrayLike = None
    rule: Literal["min", "1se"] = static(default="min")
    per_target: bool = static(default=False)
    pull: ArrayLike = 1.0

    @property
    def intercept(self) -> bool:  # type: ignore[override]
        return require_estimator(self.estimator).intercept

    @property
    def standardize(self) -> bool:  # type: ignore[override]
        return self.estimator.standardize

    @property
    def needs_rows(self) -> bool:
        return self.cv.needs_rows

    @property
    def reads_blocks(self) -> bool:
        return isinstance(self.estimator, Ridge) and not self.frees_lams and not isinstance(self.cv, Holdout)

    def unstandardised(self) -> Self:
        return replace(self, estimator=self.estimator.unstandardised())

    def checked(self, data: Data) -> Self:
        estimator: Any = require_estimator(self.estimator).checked(data)
        if isinstance(estimator, Tuned) or not hasattr(estimator, estimator.setting):
            raise estimator.no_setting()
        if self.rule not in ("min", "1se"):
            raise ValueError(f"rule must be 'min' or '1se', but is {self.rule!r}.")
        cv = checked_scheme(self.cv, estimator, data)
        if self.rule == "1se" and not cv.has_std_error:
            raise ValueError(f"rule='1se' needs a standard error, and {type(cv).__name__} has none. Use LOO or KFold.")
        per_target = self.per_target
        if isinstance(getattr(estimator, estimator.setting), penalties.PerTarget):
            estimator, per_target = replace(estimator, **{estimator.setting: np.ones((), data.dtype)}), True
        grid, pull = estimator.checked_grid(self.grid, data), as_setting(self.pull, "pull", data.dtype)
        return replace(
            self, estimator=estimator, cv=cv, grid=grid, per_target=per_target and not data.single, pull=pull
        )

    def solve(self, data: Compressed) -> Fit:
        return self.fit(data)

    def path(self, data: Data, grid: Floats | None) -> Fit:
        raise ValueError("Tuned chooses its own setting, so it has no path. Use the estimator inside it.")

    def fit(self, data: Data) -> Fit:
        if not isinstance(self.estimator, Ridge):
            return _fit_by_refits(self, data)
        size = data.responses
        if self.per_target and isinstance(data, Rows) and not uses_whole_fit(self.cv):
            size = _targets_at_once(data, self.cv.folds(data)[1])
        if size >= data.responses or not isinstance(data, Rows):
            return _fit_ridge(self, data)
        starts = with_progress(range(0, data.responses, size), "chunks of targets")
        return _joined([_fit_ridge(self, replace(data, y=data.y[:, start : start + size])) for start in starts])

    @property
    def frees_lams(self) -> bool:
        return self.grid is None and isinstance(self.estimator.lam, penalties.Structured)  # type: ignore[attr-defined]


def _targets_at_once(data: Rows, folds: int) -> int:
    """Every chunk factorises the folds again, so an accelerator takes as many as it has room for."""
    per_target = folds * min(data.X.shape)
    if on_cpu():
        return max(1, _MOST_FOLD_CELLS // per_target)
    cells = accelerator_memory() // (_COPIES_OF_FOLDS * data.dtype.itemsize)
    return max(1, cells // max(per_target, len(data.y) // 3))


def _joined(fits: list[Fit]) -> Fit:
    """Fits of consecutive chunks of targets, as one."""

    def join(*parts: Any) -> Any:
        return np.concatenate(parts, -1) if in_host_memory(parts) else jnp.concatenate(parts, -1)

    curves: list[Any] = [fit.curve for fit in fits]
    parts = [(f.coef, f.intercept, f.rss, f.df, f.lam) for f in fits]
    coef, intercept, rss, df, lam = jax.tree.map(join, *parts)
    error, std_error, chosen = jax.tree.map(join, *((c.error, c.std_error, c.chosen) for c in curves))
    status = Status(any_of(stack([fit.status.code for fit in fits])))
    curve = replace(curves[0], error=error, std_error=std_error, chosen=chosen)
    return Fit(coef, intercept, rss, df, fits[0].rank, lam, status, curve=curve)


def _curve(tuned: Tuned, grid: Floats, error: Floats, std_error: Floats, code: Count, chosen: Floats) -> Curve:
    error, std_error, chosen = (part if tuned.per_target else part[..., 0] for part in (error, std_error, chosen))
    return Curve(grid, error, std_error, Status(code), frozen(chosen), tuned.estimator.setting)


def _edge_flag(tuned: Tuned, data: Compressed, grid: Floats, index: Any) -> Count:
    """Every setting fits a constant target equally well."""
    varies = ~(is_constant(data) & tuned.intercept)
    inside = grid[index] < tuned.estimator.largest_setting(data)
    return flag(Trouble.grid_edge, (at_edge(grid, index) & inside & varies).any())


def _fit_ridge(tuned: Tuned, data: Data) -> Fit:
    ridge: Any = tuned.estimator
    folded = in_pieces(ridge, tuned.cv, data)
    whole = whole_fit(ridge, folded)
    criterion = criterion_for(ridge, tuned.cv, folded, whole)
    strength, curve, code = _choose_strength(replace(tuned, cv=None), criterion, whole)
    rows = data if isinstance(data, Rows) else None
    if tuned.frees_lams:
        fit = _fit_free_lams(tuned, criterion, whole, strength)
    else:
        fit = _fit_at_strength(replace(tuned, cv=None), whole, rows, strength)
    return replace(fit, status=Status(fit.status.code | code), curve=curve)


@host_or_compiled
def _choose_strength(tuned: Tuned, criterion: Any, whole: Whole) -> tuple[Floats, Curve, Count]:
    """One strength, or one per target; the curve; and the flags of the choice."""
    fixed, (data, _, spectrum), pooled = frozen(criterion), whole, not tuned.per_target
    xp = namespace(spectrum.values)
    logs = search_grid(spectrum)
    grid = xp.exp(logs) if tuned.grid is None else tuned.grid
    error, std_error = fixed.spectral(frozen(grid)[:, None], pooled)
    index = best_index(frozen(grid), error, std_error, tuned.rule)
    strength, code = grid[index], flag(Trouble.grid_edge, False)
    if tuned.grid is not None:
        code = _edge_flag(tuned, frozen(data), frozen(grid), index)
    elif tuned.rule == "min":
        best, inside = refined_minimum(logs, error, lambda logs: fixed.spectral(xp.exp(logs), pooled)[0])

        def smooth(best: Floats, inside: Any, criterion: Any) -> Floats:
            def error_at(logs: Floats) -> Floats:
                error = at_one_lam(criterion, jnp.exp(logs))[0]
                return error.mean(keepdims=True) if pooled else error

            return follow_minimum(error_at, best, inside)

        strength = xp.exp(with_derivatives_of(smooth, best, best, inside, criterion))
    strength = poison(xp.isnan(error).all(0) | ~(grid >= 0).all(), strength)
    curve = _curve(tuned, frozen(grid), error, std_error, fixed.flags(frozen(grid)), strength)
    return strength, curve, code | fixed.flags(frozen(strength))


@host_or_compiled
def _fit_at_strength(tuned: Tuned, whole: Whole, rows: Rows | None, strength: Floats) -> Fit:
    ridge: Any = tuned.estimator
    data, problem, spectrum = whole
    if not tuned.per_target and not data.wide:
        return fit_compressed(ridge.at(strength[0]), data, rows)
    strength = strength if tuned.per_target else strength[0]
    lam = strength
    if isinstance(ridge.lam, penalties.Structured):
        lam = ridge.lam.values[(...,) + (None,) * strength.ndim] * strength
    no_flags = flag(Trouble.grid_edge, False)
    bad = ~(strength >= 0) | penalties.is_invalid(ridge.lam)
    return ridge.assemble(data, solve_with(spectrum, problem, strength), lam, no_flags, bad)


def _each_target(tuned: Tuned, data: Compressed, fit_target: Any, on_this_host: bool) -> Fit:
    """`fit_target(index)` for every target, as one fit."""
    indices = (np if on_this_host else jnp).arange(data.responses)
    fits = map_leading(fit_target, indices, "targets")
    xp = namespace(fits.coef)
    moved = jax.tree.map(lambda leaf: xp.moveaxis(leaf, 0, -1), fits)
    return replace(moved, rank=fits.rank.max(), status=Status(any_of(fits.status.code)))


def _fit_free_lams(tuned: Tuned, criterion: Any, whole: Whole, strength: Floats) -> Fit:
    ridge: Any = tuned.estimator
    if tuned.rule == "1se":
        raise ValueError(
            "rule='1se' needs settings in order of shrinkage, and free PerGroup or PerFeature values have none. "
            "Tune them with rule='min'; then tune Ridge with those values, a grid of multiples and rule='1se'."
        )
    eager, (data, problem, _) = on_host((tuned, criterion)), whole
    (criterion, moments), strength = _with_moments(criterion, problem), strength if eager else to_jax(strength)
    data = data if eager else to_jax(data)
    # The error of a constant target is only rounding, which must not steer the descent.
    counts = data.count.astype(data.dtype) * ~(is_constant(frozen(data)) & tuned.intercept)

    def fit_target(target: Any) -> Fit:
        pooled = target is None
        shared = strength[0 if pooled else target]
        with eagerly_unless_traced((criterion, tuned, shared, target)):
            values, converged = free_lams(
                criterion,
                ridge.lam,
                shared,
                moments,
                counts.max() * data.responses if pooled else counts[target],
                tuned.pull,
                target,
            )
        values, converged = to_numpy((values, converged)) if eager else (values, converged)
        chosen = replace(ridge, lam=penalties.with_values(ridge.lam, values))
        fit = chosen.solve(data if pooled else data.of_target(target))
        return replace(fit, status=Status(fit.status.code | flag(Trouble.not_converged, ~converged)))

    return _each_target(tuned, data, fit_target, eager) if tuned.per_target else fit_target(None)


def _with_moments(criterion: Any, problem: Problem) -> Any:
    with eagerly_unless_traced((criterion, problem)):
        return _compiled_moments(criterion, problem)


@jax.jit
def _compiled_moments(criterion: Any, problem: Problem) -> Any:
    return criterion.with_moments(), Moments.of(frozen(problem))


def _fit_by_refits(tuned: Tuned, given: Data) -> Fit:
    given = in_pieces(tuned.estimator, tuned.cv, given)
    estimator, data, pooled = tuned.estimator, compressed(given), not tuned.per_target
    grid = frozen(estimator.default_grid(data)) if tuned.grid is None else tuned.grid
    error, std_error, code = refit_errors(frozen(estimator), tuned.cv, frozen(given), frozen(grid), pooled)
    eager, rows = on_host((tuned, given, error)), given if estimator.needs_rows else data
    grid, rows = (to_numpy if eager else to_jax)((grid, rows))
    index = best_index(frozen(grid) * (1 if estimator.shrinks_along_grid else -1), error, std_error, tuned.rule)
    chosen = poison(namespace(error).isnan(error).all(0), grid[index])

    def fit_target(target: Any) -> Fit:
        fit = estimator.at(chosen[target]).fit(rows.of_target(target))
        return to_numpy(fit) if eager else fit

    fit = estimator.at(chosen[0]).fit(rows) if pooled else _each_target(tuned, data, fit_target, eager)
    if tuned.grid is not None:
        fit = replace(fit, status=Status(fit.status.code | _edge_flag(tuned, frozen(data), frozen(grid), index)))
    # A choice among errors that did not converge cannot be trusted either.
    status = Status(fit.status.code | (code & int(Trouble.not_converged)))
    return replace(fit, status=status, curve=_curve(tuned, frozen(grid), error, std_error, code, chosen))
