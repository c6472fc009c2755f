"""Ridge by an optax optimizer."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import frozen, matmul, poison, reciprocal, sum_squares
from jaxreg.base.inputs import as_count, as_key, as_setting, cast
from jaxreg.base.record import record, static
from jaxreg.base.results import Fit
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import ArrayLike, Coefficients, Floats, PerColumn, Scalar
from jaxreg.base.status import Trouble, flag
from jaxreg.core.cholesky_solve import Solution
from jaxreg.core.compress import row_weights
from jaxreg.core.compressed import Compressed
from jaxreg.core.derivatives import with_derivatives_of
from jaxreg.core.equations import residual_squares
from jaxreg.core.problem import Problem
from jaxreg.core.solve import solve
from jaxreg.estimators import penalties
from jaxreg.estimators.contract import Data, Regression, compressed
from jaxreg.estimators.descent import Objective, Training, descend
from jaxreg.estimators.penalties import Penalty
from jaxreg.estimators.ridge import Ridge
from jaxreg.estimators.training import BareError, Batches, Minibatch, VarianceReduced

if TYPE_CHECKING:
    import optax


@record
class WeightDecay(Regression):
    """The objective of `Ridge(lam)`, minimised by an optax optimizer in one compiled loop.

    The fit has converged when the ridge objective's gradient is below `tol`, both as it stands and as a
    distance from the solution. Derivatives are those of the solution, and NaN without convergence.

    Attributes:
        lam: As for `Ridge`.
        optimizer: Any optax optimizer. The default is L-BFGS with exact steps, or on minibatches SGD
            with a step and momentum taken from the data.
        tol: Relative; by default 1e-9 in float64 and 5e-5 in float32.
        max_steps: The most updates to make.
        decay: With `"loss"`, the penalty is part of the loss, and the problem is scaled so that learning rates
            do not depend on units. With `"optimizer"`, the loss is the bare mean squared error in the data's
            units, the optimizer must supply the decay, and `lam` says which ridge fit to judge it against.
        batch_size: Rows per step. None means all, on compressed data.
        key: Draws the minibatches.
        variance_reduction: Correct minibatch gradients by a periodic full one, so that they can converge.
            It applies to `decay="loss"`.
        history: Keep the objective, gradient and distance of each step in `Fit.history`.
    """

    lam: Penalty = 1.0
    optimizer: "optax.GradientTransformation | None" = static(default=None)
    tol: ArrayLike = None
    max_steps: int = static(default=100_000)
    decay: Literal["loss", "optimizer"] = static(default="loss")
    batch_size: int | None = static(default=None)
    key: jax.Array | None = None
    variance_reduction: bool = static(default=True)
    history: bool = static(default=False)

    def checked(self, data: Data) -> Self:
        if self.decay not in ("loss", "optimizer"):
            raise ValueError(f"decay must be 'loss' or 'optimizer', but is {self.decay!r}.")
        if self.optimizer is None and self.decay == "optimizer":
            raise ValueError("decay='optimizer' needs an optimizer that decays, such as optax.adamw(...).")
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError(f"optimizer must be an optax optimizer such as optax.adam(1e-2), not {self.optimizer!r}.")
        as_count(self.max_steps, "max_steps")
        if self.batch_size is not None:
            as_count(self.batch_size, "batch_size")
            if isinstance(data, Compressed):
                raise ValueError("Minibatches need the rows: pass X and y, not compressed data.")
        default_tol = 1e-9 if data.dtype == np.float64 else 5e-5
        tol = as_setting(default_tol if self.tol is None else self.tol, "tol", data.dtype)
        key = None if self.key is None else as_key(self.key)
        return replace(super().checked(data), lam=penalties.checked_penalty(self.lam, data), tol=tol, key=key)

    @property
    def needs_rows(self) -> bool:
        return self.batch_size is not None

    @property
    def ridge(self) -> Ridge:
        return Ridge(self.lam, intercept=self.intercept, standardize=self.standardize)

    def at(self, setting: Floats) -> Self:
        return replace(self, lam=penalties.on_grid(self.lam, setting))

    def default_grid(self, data: Compressed) -> Floats:
        return self.ridge.default_grid(data)

    def fit(self, data: Data) -> Fit:
        return _train(self, compressed(data), data if self.needs_rows else None)

    def solve(self, data: Compressed) -> Fit:
        return self.fit(data)


@jax.jit
def _train(estimator: WeightDecay, data: Compressed, rows: Rows | None) -> Fit:
    problem, lam = estimator.ridge.problem(data), penalties.strength(estimator.lam)
    exact, _ = solve(problem, lam)
    coef, steps, converged, history = _iterate(*frozen((estimator, data, rows, problem, lam, exact)))
    rss = residual_squares(frozen(problem), coef)

    def implicit(exact_coef: Coefficients, exact_rss: Floats, df: Floats, converged: Any) -> tuple[Floats, ...]:
        return poison(~converged, exact_coef), poison(~converged, exact_rss), df

    coef, rss, df = with_derivatives_of(implicit, (coef, rss, exact.df), exact.coef, exact.rss, exact.df, converged)
    fit = estimator.assemble(
        data,
        Solution(coef, rss, df, exact.rank),
        penalties.penalty_values(estimator.lam),
        flag(Trouble.not_converged, ~converged.all()),
        penalties.is_invalid(estimator.lam),
    )
    if data.single:
        steps, history = jax.tree.map(lambda leaf: leaf[..., 0], (steps, history))
    return replace(fit, steps=steps, history=history)


def _iterate(
    estimator: WeightDecay, data: Compressed, rows: Rows | None, problem: Problem, lam: Floats, exact: Solution
) -> Any:
    """Each target has an optimizer state of its own."""
    scale = jnp.ones_like(problem.norms) if problem.scale is None else problem.scale
    dependent = exact.rank < (problem.norms > 0).sum()

    def one_target(lam: Scalar, targets: Floats, residual: Scalar, closed_form: PerColumn, y: Any) -> Any:
        root = jnp.sqrt(lam) * problem.root_metric
        diagonal = jnp.hypot(problem.norms, root)
        # With no penalty, descent picks the shortest of the tied solutions, in whatever units it runs in.
        tied = dependent & ~(root > 0).any()
        unit = reciprocal(jnp.where(tied, scale * (problem.norms / scale).max(), diagonal))
        scaled = problem.rows * unit
        size = abs(matmul(scaled.T, targets)).max()
        size = jnp.where(size > 0, size, 1)
        objective = Objective(
            scaled,
            targets / size,
            (root * unit) ** 2,
            unit * size,
            size,
            residual,
            closed_form * reciprocal(unit * size),
        )
        batches = None if rows is None else _batches(estimator, data, rows, unit * (problem.norms > 0), y / size)
        training = Training(objective)
        if estimator.decay == "optimizer":
            training = BareError(objective, scale, data.weight, batches)
        elif batches is not None:
            training = (VarianceReduced if estimator.variance_reduction else Minibatch)(objective, batches)
        return descend(training, estimator.optimizer, estimator.tol, estimator.max_steps, estimator.history)

    y = None
    if rows is not None:
        y = data.y_mean.centre(rows.y) if estimator.intercept else rows.y
    per_target = (problem.targets, problem.residual, exact.coef, y)
    if data.responses == 1:
        first = jax.tree.map(lambda leaf: leaf[..., 0], per_target)
        return jax.tree.map(lambda leaf: leaf[..., None], one_target(lam.reshape(()), *first))
    return jax.vmap(one_target, (0 if lam.ndim else None, -1, -1, -1, -1), -1)(lam, *per_target)


def _batches(estimator: WeightDecay, data: Compressed, rows: Rows, unit: PerColumn, y: Floats) -> Batches:
    assert estimator.batch_size is not None
    X = cast(rows.X, rows.dtype)
    X = (data.x_mean.centre(X) if estimator.intercept else X) * unit
    # Drawing long rows more often keeps an outlier from dictating the step.
    importance = sum_squares(X.T) if estimator.variance_reduction and estimator.decay == "loss" else 1
    key = jax.random.key(0) if estimator.key is None else estimator.key
    return Batches.of(X, y, row_weights(rows), importance, key, estimator.batch_size)
