"""Least squares on a subset of the columns, chosen step by step or by trying all."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from jaxreg.base.arrays import namespace, poison, sum_squares
from jaxreg.base.inputs import as_setting, as_sizes, peek
from jaxreg.base.record import record, static
from jaxreg.base.results import Fit, Trace
from jaxreg.base.shapes import ArrayLike, Floats, Scalar
from jaxreg.base.tracing import known, to_numpy
from jaxreg.core.active_set import ActiveSet, System
from jaxreg.core.blocks import map_leading
from jaxreg.core.compressed import Compressed
from jaxreg.core.problem import Problem
from jaxreg.core.rank import rounding_noise
from jaxreg.core.stepwise import residual_squares_of, walk
from jaxreg.core.subsets import best_subsets, largest_size
from jaxreg.estimators.contract import Data
from jaxreg.estimators.sparse import Found, Sparse, Task


class Subset(Sparse):
    size: ArrayLike
    setting = "size"

    def checked(self, data: Data) -> Self:
        size = (
            None if self.size is None else self.checked_sizes(as_setting(self.size, "size", data.dtype), "size", data)
        )
        return super().checked(data).at(size)  # type: ignore[arg-type]

    def checked_grid(self, grid: ArrayLike, data: Data) -> Floats | None:
        return self.checked_sizes(super().checked_grid(grid, data), "grid", data)

    def checked_sizes(self, sizes: Any, name: str, data: Data) -> Any:
        return as_sizes(sizes, name, data.columns)

    def default_grid(self, data: Compressed) -> Floats:
        return self.checked_sizes(np.arange(min(data.rows.shape) + 1, dtype=data.dtype), "grid", data)

    def tasks(self, problem: Problem, grid: Floats | None) -> tuple[Task, Floats, Any]:
        xp, targets = namespace(problem.rows), len(problem.residual)
        if grid is None:
            grid = xp.zeros(1, problem.rows.dtype) if self.size is None else self.size[None]
        task = Task(xp.broadcast_to(grid, (targets, len(grid))), xp.zeros((targets, len(problem.norms)), grid.dtype))
        return task, grid, ~(grid >= 0)[:, None]


@record
class BestSubset(Subset):
    """Least squares on the `size` columns that give the least RSS. The search is exact.

    It is refused where it would take more than some seconds: for all sizes that is past 23 columns, for size 5
    past 70, and for size 3 past 316.
    """

    size: ArrayLike = 1

    def checked_sizes(self, sizes: Any, name: str, data: Data) -> Any:
        rows = len(data.rows if isinstance(data, Compressed) else data.y)
        values, most = None if sizes is None else peek(sizes), largest_size(rows, data.columns)
        sizes = super().checked_sizes(sizes, name, data)
        if values is not None and min(values.max(), rows) > most:
            remedy = "a smaller size" if name == "size" else f"pass grid=range({most + 1})"
            raise ValueError(
                f"Trying every subset of {values.max():g} among {data.columns} columns would take too long: the "
                f"limit here is size {most}. Use Stepwise, or {remedy}."
            )
        return sizes

    def search(self, system: System, task: Task, data: Compressed, on_grid: bool) -> Found:
        xp, most = namespace(system.rows), largest_size(len(data.rows), data.columns)
        sizes = xp.clip(task.settings, 0, min(data.rows.shape)).astype(np.int32)
        affordable = sizes <= most
        masks = best_subsets(system, (sizes * affordable).max(), most)
        masks = (to_numpy(masks) if xp is np else masks)[sizes * affordable]
        coef = map_leading(lambda mask: ActiveSet.of(system, most, mask).fit(system)[1], masks, "sizes")
        return Found(poison(~affordable[:, None], coef), affordable)


@record
class Stepwise(Subset):
    """Least squares on columns added or dropped one at a time. `fit.trace` holds the steps.

    Attributes:
        direction: `"forward"` starts with no columns, and `"backward"` with all. `"both"` may add and drop; it
            starts with all if that leaves residual degrees of freedom, and otherwise with none.
        criterion: `"aic"`, `"bic"` or `"cp"`. The search ends when no step lowers it.
        size: End at this many columns instead. `"both"` then starts with none, and drops a column whenever that
            beats every earlier set of the smaller size. A grid varies this setting.
    """

    direction: Literal["forward", "backward", "both"] = static(default="both")
    criterion: Literal["aic", "bic", "cp"] = static(default="aic")
    size: ArrayLike = None

    def checked(self, data: Data) -> Self:
        options = {"direction": ("forward", "backward", "both"), "criterion": ("aic", "bic", "cp")}
        chosen: Any = {name: str(getattr(self, name)).lower() for name in options}
        for name, allowed in options.items():
            if chosen[name] not in allowed:
                raise ValueError(f"{name} must be one of {', '.join(allowed)}, but is {getattr(self, name)!r}.")
        return replace(super().checked(data), **chosen)

    def solve(self, data: Compressed) -> Fit:
        fit = super().solve(data)
        return fit if self.size is not None else replace(fit, lam=fit.df - self.intercept)

    def search(self, system: System, task: Task, data: Compressed, on_grid: bool) -> Found:
        xp, capacity, rows = namespace(system.rows), min(system.rows.shape), data.count.astype(system.rows.dtype)
        by_size, freedom = on_grid or self.size is not None, rows - self.intercept
        needs_full = self.direction == "backward" or (self.criterion == "cp" and not by_size)
        has_full = freedom > data.columns
        if needs_full and known(~has_full & data.valid_design):
            raise ValueError(
                f"Backward steps and Cp start from all {data.columns} columns, which needs more than "
                f"{data.columns + self.intercept} rows. Use direction='forward' with 'aic' or 'bic'."
            )
        exact, variance = _rounding_floor(system, data), xp.ones((), data.dtype)
        start = empty = ActiveSet.empty(system, capacity)
        from_full = self.direction == "backward" or (self.direction == "both" and not by_size)
        if needs_full or from_full:
            full = ActiveSet.of(system, capacity, has_full)
            variance = residual_squares_of(system, full, exact) / (freedom - full.count.astype(data.dtype))
            start = full if from_full else empty

        def criterion(rss: Floats, size: Any) -> Floats:
            terms = (size + self.intercept).astype(rows.dtype)
            if self.criterion == "cp":
                return rss / variance - rows + 2 * terms
            misfit = rows * (xp.log(rss / rows) + 2 * xp.log(system.size))
            return xp.where(terms < rows, misfit + terms * (2 if self.criterion == "aic" else xp.log(rows)), np.inf)

        first_size = start.count
        end = walk(system, start, self.direction, None if by_size else criterion, task.settings, exact)
        signs = xp.where(end.added, 1, -1) * (end.columns >= 0)
        rss = end.rss * system.size * system.size
        value = rss if by_size else criterion(end.rss, first_size + signs.cumsum() - signs)
        possible = has_full | (not needs_full)
        trace = Trace(end.columns[:-1], end.added[:-1], rss, poison(xp.isnan(rss), value))
        return Found(poison(~possible, end.coef), possible, steps=end.steps, trace=trace)


def _rounding_floor(system: System, data: Compressed) -> Scalar:
    """The RSS of a fit that is exact but for rounding."""
    xp, level = namespace(system.rows), data.y_mean.value[0] * data.weight**0.5 / system.size
    noise = rounding_noise(xp.sqrt(1 + system.floor).astype(data.dtype), level, len(system.rows))
    return 4 * (noise**2 + sum_squares(system.noise))
