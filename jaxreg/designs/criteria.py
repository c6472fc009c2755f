"""What a design minimises, as a function of its information matrix."""

from typing import Any

import jax.numpy as jnp

from jaxreg.base.arrays import cholesky, invert_triangle, matmul
from jaxreg.base.record import record
from jaxreg.base.shapes import ArrayLike, Floats, Scalar, Square


@record
class Contrast:
    """The c criterion: the variance of `intercept * (the intercept) + slopes @ coef`.

    For the prediction at a row x, use `Contrast(x, intercept=1)`.
    """

    slopes: ArrayLike
    intercept: ArrayLike = 0.0


@record
class ExactRisk:
    """The MSE that `risk` gives for this truth: of the slopes, or of the predictions `at` new rows."""

    beta: ArrayLike
    sigma: ArrayLike
    at: ArrayLike = None


@record
class Objective:
    """With V the inverse of the information: `det(V)`, or `trace(L V) + trace(L V Q V)`, on a log scale."""

    fixed: Square  # Information that the new runs do not change: existing rows and the penalty.
    weighting: Square | None  # L
    bias: Square | None  # Q

    def inverse(self, information: Square) -> Square:
        factor = invert_triangle(cholesky(self.fixed + information))
        return matmul(factor, factor.T)

    def loss(self, information: Square) -> Scalar:
        if self.weighting is None:
            return -2 * jnp.log(cholesky(self.fixed + information).diagonal()).mean()
        inverse = self.inverse(information)
        cov = inverse if self.bias is None else inverse + matmul(inverse, matmul(self.bias, inverse))
        return jnp.log((self.weighting * cov).sum())

    def swap_gains(self, information: Square, candidates: Floats, chosen: Floats) -> Floats:
        """How much each swap of a chosen row for a candidate helps, on some rising scale: (chosen, candidates)."""
        inverse = self.inverse(information)

        def forms(matrix: Square) -> tuple[Floats, Floats, Floats]:
            """`x' matrix x` for candidate and candidate, chosen and candidate, chosen and chosen."""
            image = matmul(chosen, matrix)
            own = (matmul(candidates, matrix) * candidates).sum(1)
            return own, matmul(image, candidates.T), (image * chosen).sum(1)[:, None]

        def both_sides(matrix: Square) -> Square:
            return matmul(inverse, matmul(matrix, inverse))

        added, shared, removed = forms(inverse)
        ratio = (1 + added) * (1 - removed) + shared**2
        if self.weighting is None:
            return ratio

        def through_update(form: Any) -> tuple[Floats, ...]:
            """The 2 by 2 core of Woodbury's update times a form, in row order, before dividing by `ratio`."""
            return (
                (1 - removed) * form[0] + shared * form[1],
                (1 - removed) * form[1] + shared * form[2],
                shared * form[0] - (1 + added) * form[1],
                shared * form[1] - (1 + added) * form[2],
            )

        weighted = through_update(forms(both_sides(self.weighting)))
        gain = (weighted[0] + weighted[3]) / ratio
        if self.bias is not None:
            biased = through_update(forms(both_sides(self.bias)))
            mixed = matmul(both_sides(self.bias), matmul(self.weighting, inverse))
            linear = through_update(forms(mixed + mixed.T))
            quadratic = sum(weighted[i] * biased[j] for i, j in ((0, 0), (1, 2), (2, 1), (3, 3)))
            gain += (linear[0] + linear[3]) / ratio - quadratic / ratio**2
        return jnp.where(ratio > 1e-7, gain, -jnp.inf)
