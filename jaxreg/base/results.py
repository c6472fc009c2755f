"""What the public functions return."""

import numpy as np

from jaxreg.base.record import record, static
from jaxreg.base.schema import NO_SCHEMA, Schema, term_names
from jaxreg.base.shapes import Count, Flag, Floats
from jaxreg.base.status import Status
from jaxreg.base.tables import Table
from jaxreg.base.tracing import is_traced

_MOST_SHOWN = 400


@record
class History:
    """One entry per step of an iterative fit, from the start. Under `jit`, steps not taken are NaN.

    Attributes:
        objective: The ridge objective, `RSS + penalty`.
        gradient: The norm of its gradient, relative to that at zero.
        distance: The relative distance to the closed-form solution.
    """

    objective: Floats
    gradient: Floats
    distance: Floats


@record
class Trace:
    """The steps of a stepwise search. Under `jit`, steps not taken have column -1 and NaN values.

    Attributes:
        column: The column that each step added or dropped.
        added: Whether it was added.
        rss: At the start, and after each step.
        value: Likewise the criterion; the RSS again for a search that ends at a size.
    """

    column: Count
    added: Flag
    rss: Floats
    value: Floats


@record
class Curve:
    """Validation error along a grid.

    Attributes:
        grid: The settings tried.
        error: `(grid,)`, or `(grid, targets)`.
        std_error: From the spread between folds; NaN for a scheme that has one fold or none.
        status: The flags raised anywhere along the grid.
        chosen: For a tuned fit, the point of the grid's axis that was chosen, or one per target.
        setting: The name of what the grid varies.
    """

    grid: Floats
    error: Floats
    std_error: Floats
    status: Status
    chosen: Floats | None = None
    setting: str = static(default="lam")


@record
class Fit:
    """A fitted linear model, in the units of the data. From `path`, each field has a leading grid axis.

    Attributes:
        coef: The slopes: `(p,)` if y was a vector, else `(p, targets)`.
        intercept: One per target; 0 with `intercept=False`.
        rss: The weighted residual sum of squares of each target.
        df: Effective degrees of freedom, the intercept included.
        rank: The rank of X, after centring if there is an intercept. For the lasso, the elastic net and subsets,
            the number of columns kept.
        lam: The penalty's values, or the number of components, columns or steps.
        status: Flags; see `Status`.
        steps: The steps that an iterative estimator took.
        history: Its progress, if asked for.
        curve: The validation curve of a tuned estimator. It has no derivatives; `cv_curve` does.
        gap: For the lasso and the elastic net, a bound on how far the objective is above its minimum.
        trace: The steps of `Stepwise`.
        setting: The name of what `lam` holds.
    """

    coef: Floats
    intercept: Floats
    rss: Floats
    df: Floats
    rank: Count
    lam: Floats
    status: Status
    steps: Count | None = None
    history: History | None = None
    curve: Curve | None = None
    gap: Floats | None = None
    trace: Trace | None = None
    setting: str = static(default="lam")
    schema: Schema = static(default=NO_SCHEMA)

    @property
    def names(self) -> tuple[str, ...] | None:
        """One per row of `coef`, if X was a data frame. An indicator is named `column=level`."""
        return self.schema.names

    @property
    def target_names(self) -> tuple[str, ...] | None:
        return self.schema.targets

    @property
    def dropped(self) -> int:
        """The rows that `missing="drop"` left out."""
        return self.schema.dropped

    def table(self) -> Table:
        """The intercept and the slopes by name, to print or export."""
        if self.rank.ndim:
            raise ValueError("table takes a single fit, not a path or a batch.")
        values = np.vstack([np.reshape(self.intercept, (1, -1)), np.reshape(self.coef, (len(self.coef), -1))])
        targets = term_names(self.target_names, values.shape[1], "y") if self.coef.ndim > 1 else ["estimate"]
        records = [
            {"term": term, "target": target, "estimate": value}
            for term, row in zip(["(intercept)", *term_names(self.names, len(self.coef))], values.tolist(), strict=True)
            for target, value in zip(targets, row, strict=True)
        ]
        return Table(records, "target", dropped_notes(self.dropped))

    def __repr__(self) -> str:
        if (
            is_traced(self)
            or getattr(self.rank, "ndim", None) != 0
            or self.coef.size > _MOST_SHOWN
            or self.rss.size > 8
        ):
            shown = ("coef", "intercept", "rss", "df", "rank", "lam", "status", "dropped")
            return f"Fit({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
        values = {self.setting: self.lam, "df": self.df, "RSS": self.rss}
        line = ", ".join(
            f"{name}: {np.array2string(np.asarray(value), formatter={'all': '{:.6g}'.format}, threshold=8)}"
            for name, value in values.items()
        )
        return f"{self.table()}\n{line}; {self.status}"


def dropped_notes(dropped: int) -> tuple[str, ...]:
    return (f"{dropped:,} {'row' if dropped == 1 else 'rows'} with missing values left out.",) if dropped else ()


@record
class Risk:
    """The error of an estimator: `mse = bias2 + variance`.

    Attributes:
        bias2: Squared bias.
        variance: Variance.
        mse: Mean squared error.
        bias: The signed bias of each coefficient, prediction or contrast, never summed.
        noise: For predictions, the variance of a new observation.
        prediction_error: For predictions, `noise + mse`.
        mcse: For a simulated risk, the Monte Carlo standard error of each field.
    """

    bias2: Floats
    variance: Floats
    mse: Floats
    bias: Floats
    noise: Floats | None = None
    prediction_error: Floats | None = None
    mcse: "Risk | None" = None
