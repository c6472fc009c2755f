"""What every estimator provides, and the step from a solution to a `Fit` that they share."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from jaxreg.base.arrays import matmul, namespace, poison
from jaxreg.base.inputs import as_nonnegative
from jaxreg.base.record import static
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import ArrayLike, Count, Flag, Floats
from jaxreg.base.status import Status, Trouble, flag
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compress import compress_rows
from jaxreg.core.compressed import Compressed

Data = Rows | Compressed


class Estimator:
    """A frozen pytree whose numeric settings are leaves."""

    intercept: bool
    standardize: bool
    setting = "lam"  # The field that a grid varies.

    def checked(self, data: Data) -> Self:
        """Refuse bad settings, and turn the numeric ones into arrays of the data's precision."""
        raise NotImplementedError

    def unstandardised(self) -> Self:
        raise NotImplementedError

    def solve(self, data: Compressed) -> Fit:
        """Fit compressed data. Callers pass a checked estimator, here and below."""
        raise NotImplementedError

    def fit(self, data: Data) -> Fit:
        """Estimators that need the rows themselves override this."""
        return self.solve(compressed(data))

    @property
    def needs_rows(self) -> bool:
        """Whether compressed data are not enough."""
        return False

    @property
    def reads_blocks(self) -> bool:
        """Whether its kernels take the rows only block by block, so that a frame need not be copied."""
        return not self.needs_rows

    def at(self, setting: Any) -> Self:
        """The estimator with a new value of the one setting that a grid varies."""
        if not hasattr(self, self.setting):
            raise self.no_setting()
        return replace(self, **{self.setting: setting})  # type: ignore[type-var]

    @property
    def shrinks_along_grid(self) -> bool:
        """Whether a larger setting gives a simpler fit."""
        return self.setting in ("lam", "l1")

    def largest_setting(self, data: Compressed) -> float:
        """Nothing lies beyond it, so it is no edge of a grid."""
        return min(data.rows.shape) if self.setting in ("components", "size") else np.inf

    def checked_grid(self, grid: ArrayLike, data: Data) -> Floats | None:
        if grid is None:
            return None
        values = as_nonnegative(grid, "grid", data.dtype)
        if values.ndim != 1 or not values.size:
            raise ValueError(f"grid must be a vector that is not empty, but has shape {values.shape}.")
        return values

    def default_grid(self, data: Compressed) -> Floats:
        raise self.no_setting()

    def no_setting(self) -> ValueError:
        return ValueError(f"{type(self).__name__} has no setting for a grid to vary. Use Ridge(), where 0 is OLS.")

    def path(self, data: Data, grid: Floats | None) -> Fit:
        """Estimators that can share work along the grid override this."""
        reduced = compressed(data)
        grid = self.default_grid(reduced) if grid is None else grid
        return _fit_each(self, data if self.needs_rows else reduced, grid)


@dataclass(frozen=True, eq=False, kw_only=True)
class Regression(Estimator):
    """An estimator with the two options of a linear model.

    Attributes:
        intercept: Fit an unpenalised intercept.
        standardize: Penalise as if each column were divided by its weighted standard deviation.
    """

    intercept: bool = static(default=True)
    standardize: bool = static(default=False)

    def checked(self, data: Data) -> Self:
        for name in ("intercept", "standardize"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be True or False, but is {getattr(self, name)!r}.")
        return self

    def unstandardised(self) -> Self:
        return replace(self, standardize=False)

    def assemble(self, data: Compressed, solution: Solution, lam: Floats, code: Count, bad_setting: Flag) -> Fit:
        """Add the intercept, and leave NaN wherever bad input under `jit` means that there is no answer.

        The solution may have a leading grid axis. The last axis of `bad_setting` is that of the targets.
        """
        xp = namespace(solution.coef)
        bad_design = xp.broadcast_to(~data.valid_design | bad_setting, solution.rss.shape)
        bad = bad_design | ~data.valid_targets
        coef = poison(bad[..., None, :], solution.coef)
        intercept = poison(bad, xp.zeros_like(solution.rss))
        if self.intercept:
            x_mean, y_mean = data.x_mean, data.y_mean
            intercept = (y_mean.origin - matmul(x_mean.origin, coef)) + (y_mean.offset - matmul(x_mean.offset, coef))
        df = poison(bad_design if solution.df.ndim else bad_design.any(), solution.df + self.intercept)
        status = Status(xp.where(bad.any(-1), flag(Trouble.invalid_input, bad.any(-1)), code))
        rss = poison(bad, solution.rss)
        if data.single:
            coef, intercept, rss, df = coef[..., 0], intercept[..., 0], rss[..., 0], df.reshape(solution.rank.shape)
        return Fit(coef, intercept, rss, df, solution.rank, lam, status, setting=self.setting)


@jax.jit
def _fit_each(estimator: Estimator, data: Data, grid: Floats) -> Fit:
    return jax.lax.map(lambda setting: estimator.at(setting).fit(data), grid)


def compressed(data: Data) -> Compressed:
    return data.bare() if isinstance(data, Compressed) else compress_rows(data)


def require_estimator(estimator: Any) -> Estimator:
    if isinstance(estimator, Estimator):
        return estimator
    if isinstance(estimator, type) and issubclass(estimator, Estimator):
        raise ValueError(f"estimator must be a value: write {estimator.__name__}(), with the parentheses.")
    raise ValueError(f"estimator must be a jaxreg estimator such as Ridge(1.0), but is a {type(estimator).__name__}.")
