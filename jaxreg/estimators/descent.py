"""The compiled loop that runs an optax optimizer on a ridge objective and watches how close it gets."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import finite_or_zero, matmul, reciprocal, sum_squares
from jaxreg.base.record import record
from jaxreg.base.results import History
from jaxreg.base.shapes import Count, Flag, Floats, PerColumn, Scalar

if TYPE_CHECKING:
    import optax  # It is slow to load, so each function that needs it imports it.

Loss = Callable[[PerColumn], Scalar]


@record
class Objective:
    """`(|targets - rows @ u|**2 + shrink @ u**2) / 2` for one target, with `coef = u * to_coef`.

    The scaling gives the Hessian a unit diagonal, and the gradient at zero a largest entry of 1, so that one
    learning rate suits data in any units. The closed form serves only to judge the iterates.
    """

    rows: Floats
    targets: Floats
    shrink: PerColumn
    to_coef: PerColumn
    size: Scalar  # The unit of `targets`.
    residual: Scalar
    closed_form: PerColumn

    def loss(self, u: PerColumn) -> Scalar:
        return (sum_squares(self.targets - matmul(self.rows, u)) + (self.shrink * u * u).sum()) / 2

    def distance(self, u: PerColumn) -> Scalar:
        """The Newton step, which is the gradient in the Hessian's own metric, relative to the solution.

        A small plain gradient proves little when X is badly conditioned. Both the scaled and the user's units
        count, since either can hide a column.
        """
        units = self.to_coef * reciprocal(self.to_coef.max())
        errors = (_relative((u - self.closed_form) * unit, self.closed_form * unit) for unit in (1, units))
        return jnp.maximum(*errors)


def _relative(vector: Floats, reference: Floats) -> Scalar:
    size = sum_squares(reference)
    return jnp.sqrt(sum_squares(vector) / jnp.where(size > 0, size, 1))


@record
class Progress:
    """The optimizer's parameters are `u` unless a `Training` says otherwise."""

    step: Count
    params: PerColumn
    u: PerColumn
    value: Scalar
    gradient: PerColumn
    error: Scalar


class Training:
    """What the optimizer sees. This one is the whole objective, at every step."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def to_u(self, params: PerColumn) -> PerColumn:
        return params

    def start(self, progress: Progress) -> Any:
        return ()

    def observe(self, progress: Progress, memory: Any) -> tuple[Loss, Scalar, PerColumn, Any]:
        """This step's loss function, its value and gradient, and what to remember for the next step."""
        return self.objective.loss, progress.value, progress.gradient, memory

    def default_optimizer(self) -> "optax.GradientTransformation":
        import optax

        return optax.chain(optax.scale_by_lbfgs(memory_size=20), _exact_step())


def _exact_step() -> "optax.GradientTransformationExtraArgs":
    """The best step along a direction of a quadratic. Searching by function values would stall at sqrt(eps)."""
    import optax

    def update(direction: Any, state: Any, params: Any, *, grad: Any, value_fn: Loss, **_: Any) -> Any:
        direction = jnp.where(jnp.isfinite(direction).all(), direction, grad)
        direction = direction * reciprocal(abs(direction).max())
        curvature = (direction * jax.jvp(jax.grad(value_fn), (params,), (direction,))[1]).sum()
        return finite_or_zero(-direction * (grad * direction).sum() * reciprocal(curvature)), state

    return optax.GradientTransformationExtraArgs(lambda _: optax.EmptyState(), update)


def descend(
    training: Training,
    optimizer: "optax.GradientTransformation | None",
    tol: Scalar,
    max_steps: int,
    keep_history: bool,
) -> tuple[PerColumn, Count, Flag, History | None]:
    """The last coefficients, the steps taken, whether they met `tol`, and the history."""
    import optax

    objective = training.objective
    # A user's schedule may do nothing for long, but the default that stops improving has met rounding error.
    patience = 2000 if optimizer is None else max_steps
    transform = optax.with_extra_args_support(optimizer or training.default_optimizer())
    first_gradient = matmul(objective.rows.T, objective.targets)

    def measure(step: Any, params: PerColumn, history: History | None) -> tuple[Progress, History | None]:
        u = training.to_u(params)
        value, gradient = jax.value_and_grad(objective.loss)(u)
        now = History(
            2 * value * objective.size**2 + objective.residual,
            _relative(gradient, first_gradient),
            objective.distance(u),
        )
        if history is not None:
            history = jax.tree.map(lambda series, entry: series.at[step].set(entry), history, now)
        return Progress(step, params, u, value, gradient, jnp.maximum(now.gradient, now.distance)), history

    def unfinished(carry: Any) -> Flag:
        progress, (_, best_step) = carry[0], carry[-1]
        hopeful = jnp.isfinite(progress.error) & (progress.step - best_step <= patience)
        return (progress.step < max_steps) & (progress.error > tol) & hopeful

    def advance(carry: Any) -> Any:
        progress, history, state, memory, best = carry
        loss, value, gradient, memory = training.observe(progress, memory)
        updates, next_state = transform.update(
            gradient, state, progress.params, value=value, grad=gradient, value_fn=loss
        )
        next_state = jax.tree.map(lambda new, old: jnp.asarray(new).astype(old.dtype), next_state, state)
        progress, history = measure(progress.step + 1, optax.apply_updates(progress.params, updates), history)
        improved = progress.error < best[0]
        best = (jnp.where(improved, progress.error, best[0]), jnp.where(improved, progress.step, best[1]))
        return progress, history, next_state, memory, best

    zeros = jnp.zeros_like(objective.shrink)
    blank = jnp.full(max_steps + 1, jnp.nan, zeros.dtype) if keep_history else None
    start, history = measure(jnp.int32(0), zeros, None if blank is None else History(blank, blank, blank))
    state = jax.tree.map(jnp.asarray, transform.init(zeros))
    carry = (start, history, state, training.start(start), (start.error, start.step))
    last, history, *_ = jax.lax.while_loop(unfinished, advance, carry)
    return last.u * objective.to_coef, last.step, last.error <= tol, history
