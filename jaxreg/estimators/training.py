"""Losses other than the whole ridge objective: minibatches of it, and the bare error for decoupled decay."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from jaxreg.base.arrays import matmul, reciprocal, sum_squares
from jaxreg.base.record import record, static
from jaxreg.base.shapes import Floats, Matrix, PerColumn, PerRow, Scalar
from jaxreg.estimators.descent import Loss, Objective, Progress, Training

if TYPE_CHECKING:
    import optax  # It is slow to load, so each function that needs it imports it.

_MOST_STEPS_PER_SNAPSHOT = 100


@record
class Batches:
    """Centred rows in the objective's scaling, drawn with replacement so that a zero weight drops a row."""

    X: Matrix
    y: PerRow
    weights: PerRow
    chances: PerRow
    cumulative: PerRow
    key: jax.Array
    size: int = static()

    @staticmethod
    def of(X: Matrix, y: PerRow, weights: PerRow, importance: Any, key: jax.Array, size: int) -> "Batches":
        chances = jnp.where(weights > 0, weights * importance, 0)
        chances *= reciprocal(chances.sum())
        return Batches(X, y, weights, chances, jnp.cumsum(chances), key, size)

    def draw(self, step: Any) -> tuple[Matrix, PerRow]:
        """Rows whose sum of squares is an unbiased estimate of that of all rows."""
        uniform = jax.random.uniform(jax.random.fold_in(self.key, step), (self.size,), self.y.dtype)
        chosen = jnp.searchsorted(self.cumulative, (1 - uniform) * self.cumulative[-1])
        root = jnp.sqrt(self.weights[chosen] * reciprocal(self.chances[chosen] * self.size))
        return self.X[chosen] * root[:, None], self.y[chosen] * root


def _observed(loss: Loss, progress: Progress, memory: Any) -> tuple[Loss, Scalar, PerColumn, Any]:
    return loss, *jax.value_and_grad(loss)(progress.params), memory


class Minibatch(Training):
    """Plain stochastic gradients. Their noise never fades, so only a falling learning rate gets close."""

    def __init__(self, objective: Objective, batches: Batches) -> None:
        super().__init__(objective)
        self.batches = batches

    def observe(self, progress: Progress, memory: Any) -> tuple[Loss, Scalar, PerColumn, Any]:
        X, y = self.batches.draw(progress.step)
        shrink = self.objective.shrink
        return _observed(lambda u: (sum_squares(y - matmul(X, u)) + (shrink * u * u).sum()) / 2, progress, memory)

    def default_optimizer(self) -> "optax.GradientTransformation":
        """A step that is safe for the curvature, and as much momentum as the noise of a batch allows."""
        import optax

        batches, rows = self.batches, self.objective.rows
        short = rows if len(rows) < rows.shape[1] else rows.T
        curvature = jnp.sqrt(sum_squares(matmul(short, short.T)).sum()) + self.objective.shrink.max()
        noise = (sum_squares(batches.X.T) * batches.weights * reciprocal(batches.chances)).max() / batches.size
        rate = reciprocal(curvature + 2 * noise)
        return optax.sgd(rate, momentum=jnp.clip(1 - 2 * noise * rate, 0, 0.98))


class VarianceReduced(Minibatch):
    """A batch estimates only the change in the gradient since a snapshot (SVRG), so its noise fades."""

    def start(self, progress: Progress) -> Any:
        return progress.u, progress.value, progress.gradient

    def observe(self, progress: Progress, memory: Any) -> tuple[Loss, Scalar, PerColumn, Any]:
        epoch = jnp.clip((self.batches.weights > 0).sum() // self.batches.size, 1, _MOST_STEPS_PER_SNAPSHOT)
        fresh = progress.step % epoch == 0
        memory = jax.tree.map(lambda new, old: jnp.where(fresh, new, old), self.start(progress), memory)
        (snapshot, value, gradient), X = memory, self.batches.draw(progress.step)[0]

        def loss(u: PerColumn) -> Scalar:
            moved = u - snapshot
            bend = sum_squares(matmul(X, moved)) + (self.objective.shrink * moved * moved).sum()
            return value + (gradient * moved).sum() + bend / 2

        return _observed(loss, progress, memory)


class BareError(Training):
    """The mean squared error alone. The optimizer's own decay acts on the parameters, so none are rescaled."""

    def __init__(self, objective: Objective, scale: Floats, weight: Scalar, batches: Batches | None) -> None:
        super().__init__(objective)
        self.from_params = reciprocal(scale * objective.to_coef)
        self.weight, self.batches = weight, batches

    def to_u(self, params: PerColumn) -> PerColumn:
        return params * self.from_params

    def observe(self, progress: Progress, memory: Any) -> tuple[Loss, Scalar, PerColumn, Any]:
        objective = self.objective
        X, y = (objective.rows, objective.targets) if self.batches is None else self.batches.draw(progress.step)
        floor = objective.residual if self.batches is None else 0

        def loss(params: PerColumn) -> Scalar:
            return (sum_squares(y - matmul(X, self.to_u(params))) * objective.size**2 + floor) / self.weight

        return _observed(loss, progress, memory)
