"""What estimators that set coefficients to zero share: a search per target, and derivatives on its support."""

from dataclasses import replace
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import frozen, namespace, poison, sum_squares, with_floats
from jaxreg.base.record import record
from jaxreg.base.results import Fit, Trace
from jaxreg.base.shapes import Count, Floats, PerColumn
from jaxreg.base.status import Trouble, flag
from jaxreg.base.tracing import has_float64, host_or_compiled
from jaxreg.core.active_set import System
from jaxreg.core.blocks import map_leading
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compressed import Compressed
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.equations import residual_squares
from jaxreg.core.problem import Problem, pose
from jaxreg.core.support import SupportEquations
from jaxreg.estimators.contract import Data, Regression, compressed


@record
class Task:
    """One target's search: its settings, and the penalties per column for a setting of 1."""

    settings: Floats
    l1: PerColumn
    l2: PerColumn | None = None


@record
class Found:
    """One row per setting, in the units of the `System`. Only an estimator that shrinks gives `df`."""

    coef: Floats
    converged: Any = np.True_
    df: Floats | None = None
    gap: Floats | None = None
    steps: Count | None = None
    trace: Trace | None = None


class Sparse(Regression):
    def tasks(self, problem: Problem, grid: Floats | None) -> tuple[Task, Floats, Any]:
        """The tasks, stacked by target; the fit's `lam`; and which settings are invalid, by setting and target.

        With no grid, there is one setting: the estimator's own.
        """
        raise NotImplementedError

    def search(self, system: System, task: Task, data: Compressed, on_grid: bool) -> Found:
        """Everything is frozen, and `data` has the one target."""
        raise NotImplementedError

    def solve(self, data: Compressed) -> Fit:
        return _fit_along(self, data, None)

    def path(self, data: Data, grid: Floats | None) -> Fit:
        reduced = compressed(data)
        return _fit_along(self, reduced, self.default_grid(reduced) if grid is None else grid)


def each_system(function: Any, problem: Problem, tasks: Task) -> Any:
    """`function(system, task, target's index)`, stacked by target.

    A search compares nearly equal numbers at every step, so it runs in float64 wherever there is one.
    """
    xp, dtype = namespace(problem.rows), problem.rows.dtype
    problem, tasks = with_floats(frozen((problem, tasks)), np.float64 if has_float64() else dtype)

    def one_target(entry: Any) -> Any:
        index, target, residual, task = entry
        ridge = xp.zeros_like(problem.norms) if task.l2 is None else task.l2
        return with_floats(function(System.of(problem, target, residual, ridge), task, index), dtype)

    entries = (xp.arange(len(problem.residual)), problem.targets.T, problem.residual, tasks)
    if len(problem.residual) == 1:
        return jax.tree.map(lambda leaf: xp.asarray(leaf)[None], one_target(jax.tree.map(itemgetter(0), entries)))
    return map_leading(one_target, entries, "targets")


@host_or_compiled
def _fit_along(estimator: Sparse, data: Compressed, grid: Floats | None) -> Fit:
    xp, problem = namespace(data.rows), pose(data, estimator.intercept, estimator.standardize)
    tasks, lam, bad = estimator.tasks(problem, grid)

    def search(system: System, task: Task, index: Any) -> tuple[Found, Floats]:
        found = frozen(estimator).search(system, task, frozen(data).of_target(index), grid is not None)
        rss = (system.floor + sum_squares(system.misses(found.coef).T)) * system.size * system.size
        df = (found.coef != 0).sum(1).astype(rss.dtype) if found.df is None else found.df
        gap = None if found.gap is None else found.gap * system.size * system.size
        converged = xp.broadcast_to(found.converged, rss.shape)
        return replace(found, coef=found.coef * (system.unit * system.size), converged=converged, df=df, gap=gap), rss

    found, rss = each_system(search, problem, tasks)
    values = with_derivatives_of(_smooth, (found.coef, rss, found.df), problem, tasks, found.coef, found.converged)
    (coef, rss, df), found = jax.tree.map(lambda leaf: xp.moveaxis(leaf, 0, -1), (values, found))
    solution = Solution(coef, rss, df, (found.coef != 0).sum(1, dtype=np.int32).max(-1))
    fit = estimator.assemble(data, solution, lam, flag(Trouble.not_converged, ~found.converged.all(-1)), bad)
    gap, steps, trace = jax.tree.map(
        itemgetter((..., 0) if data.single else ...), (found.gap, found.steps, found.trace)
    )
    if grid is not None:
        return replace(fit, gap=gap)
    return replace(jax.tree.map(itemgetter(0), replace(fit, gap=gap)), steps=steps, trace=trace)


def _smooth(problem: Problem, tasks: Task, starts: Floats, converged: Any) -> tuple[Floats, ...]:
    def one_setting(index: Any, task: Task, setting: Floats, start: PerColumn, converged: Any) -> tuple[Floats, ...]:
        own = problem.of_target(index)
        equations = SupportEquations(own, start, setting * task.l1, task.l2)
        coef = poison(~converged, equations.coefficients())
        return coef[:, 0], residual_squares(own, coef)[0], jax.checkpoint(SupportEquations.df)(equations)

    def one_target(entry: Any) -> tuple[Floats, ...]:
        index, task, *rest = entry
        return jax.lax.map(lambda each: one_setting(index, task, *each), (task.settings, *rest))

    return jax.lax.map(one_target, (np.arange(len(starts)), tasks, starts, converged))
