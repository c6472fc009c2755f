"""The lasso and the elastic net."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxreg.base.arrays import epsilon, frozen, namespace, reciprocal
from jaxreg.base.inputs import as_count, as_setting
from jaxreg.base.record import record, static
from jaxreg.base.shapes import ArrayLike, Floats, PerColumn
from jaxreg.base.tracing import host_or_compiled
from jaxreg.core.active_set import System
from jaxreg.core.compressed import Compressed
from jaxreg.core.lasso_path import duality_gap, finish_in_dual, follow_path
from jaxreg.core.problem import Problem, pose
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data
from jaxreg.estimators.penalties import Penalty
from jaxreg.estimators.sparse import Found, Sparse, Task, each_system

_GRID_POINTS = 100


@dataclass(frozen=True, eq=False, kw_only=True)
class Absolute(Sparse):
    """Least squares with a penalty on `abs(b)`.

    Attributes:
        tol: The most that the duality gap may be, over the sum of squares that X can explain. By default 1e-9 in
            float64 and 1e-4 in float32.
        max_steps: The most changes of the active set.
    """

    tol: ArrayLike = None
    max_steps: int = static(default=100_000)

    @property
    def both_penalties(self) -> tuple[Penalty, Penalty | None]:
        raise NotImplementedError

    def checked(self, data: Data) -> Self:
        as_count(self.max_steps, "max_steps")
        default_tol = 1e-9 if data.dtype == np.float64 else 1e-4
        tol = as_setting(default_tol if self.tol is None else self.tol, "tol", data.dtype)
        l1: Any = penalties.checked_penalty(self.both_penalties[0], data, self.setting)
        return replace(super().checked(data), tol=tol, **{self.setting: l1})

    def at(self, setting: Floats) -> Self:
        return super().at(penalties.on_grid(self.both_penalties[0], setting))

    def tasks(self, problem: Problem, grid: Any) -> tuple[Task, Floats, Any]:
        xp, (l1, l2), shape = namespace(problem.rows), self.both_penalties, (len(problem.residual), len(problem.norms))
        values, scale = penalties.penalty_values(l1), problem.root_metric
        if grid is None and isinstance(l1, penalties.Structured):
            settings, lam = xp.ones(1, values.dtype), values[None]
        elif isinstance(l1, penalties.Structured):
            settings, lam = grid, grid[:, None] * values
        else:
            settings = lam = values[None] if grid is None else grid
            l1 = xp.ones_like(values)
        bad = penalties.is_invalid(l1) | ~((settings >= 0) & (settings < np.inf))[:, None]
        if l2 is not None:
            bad, l2 = bad | penalties.is_invalid(l2), penalties.by_target(l2, shape) * scale * scale
        settings = xp.broadcast_to(settings, (shape[0], len(settings)))
        return Task(settings, penalties.by_target(l1, shape) * scale, l2), lam, bad

    def search(self, system: System, task: Task, data: Compressed, on_grid: bool) -> Found:
        weights, levels, capacity = _weights(system, task), task.settings, _capacity(system, task)
        progress = follow_path(system, weights, levels, capacity, self.max_steps)
        if task.l2 is not None and capacity < data.columns:
            progress = finish_in_dual(system, weights, levels, progress, self.tol, self.max_steps)
        gap = duality_gap(system, progress.coef, levels[:, None] * weights, self.tol)
        return Found(progress.coef, gap <= self.tol, None if task.l2 is None else progress.df, gap, progress.steps)

    def default_grid(self, data: Compressed) -> Floats:
        return _default_grid(*frozen((self, data)))


def _weights(system: System, task: Task) -> PerColumn:
    return task.l1 * system.unit / (2 * system.size)


def _capacity(system: System, task: Task) -> int:
    """The lasso never has more active columns than rows. The elastic net's dual takes over at twice as many."""
    rows, columns = system.rows.shape
    return min(columns, rows if task.l2 is None else 2 * rows)


@host_or_compiled
def _default_grid(estimator: Absolute, data: Compressed) -> Floats:
    """From well below the noise of the least penalised column, up to where the last slope reaches zero."""
    xp, info = namespace(data.rows), np.finfo(data.dtype)
    problem, highest = pose(data, estimator.intercept, estimator.standardize), xp.full(1, info.max / 4, data.dtype)

    def ends(system: System, task: Task, _: Any) -> tuple[Floats, Floats]:
        weights = _weights(system, task)
        top = follow_path(system, weights, task.settings, _capacity(system, task), estimator.max_steps).reached
        share = 1e-3 * xp.where(weights > 0, weights, np.inf).min() * reciprocal(weights.max())
        spare = (data.count - data.columns - estimator.intercept).astype(data.dtype)
        noise = xp.sqrt(system.floor / xp.maximum(spare, 1)) * reciprocal(weights.max())
        bottom = xp.where(spare > 0, xp.minimum(0.1 * top * share, 0.02 * noise), top * share)
        return xp.where(top > 0, xp.maximum(bottom, top * share * info.eps**0.5), np.inf), top

    bottoms, tops = each_system(ends, problem, estimator.tasks(problem, highest)[0])
    # The margin keeps the last fit empty through rounding.
    top = xp.where(tops.max() > 0, tops.max(), 1) * (1 + 1e3 * epsilon(tops))
    bottom = xp.minimum(bottoms.min(), top * 1e-3)
    return top * (bottom / top) ** xp.linspace(1, 0, _GRID_POINTS, dtype=data.dtype)


@record
class Lasso(Absolute):
    """Minimises `sum(w * (y - intercept - X @ b)**2) + lam * sum(abs(b))`.

    `lam` is `2 * n` times scikit-learn's `alpha` and glmnet's `lambda`. It takes the same forms as for `Ridge`.

    >>> import jaxreg as jr
    >>> round(float(jr.fit(Lasso(4.0), [0, 1, 2, 3], [1, 3, 2, 6]).coef[0]), 6)
    1.0
    """

    lam: Penalty = 1.0

    @property
    def both_penalties(self) -> tuple[Penalty, Penalty | None]:
        return self.lam, None


@record
class ElasticNet(Absolute):
    """Minimises `sum(w * (y - intercept - X @ b)**2) + l1 * sum(abs(b)) + l2 * sum(b**2)`. A grid varies `l1`.

    Each penalty takes the same forms as the `lam` of `Ridge`.
    """

    l1: Penalty = 1.0
    l2: Penalty = 1.0
    setting = "l1"

    @property
    def both_penalties(self) -> tuple[Penalty, Penalty | None]:
        return self.l1, self.l2

    def checked(self, data: Data) -> Self:
        return replace(super().checked(data), l2=penalties.checked_penalty(self.l2, data, "l2"))
