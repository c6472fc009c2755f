"""The one rank rule: a direction counts when it stands above the rounding noise of its columns."""

import math

from jaxreg.base.arrays import epsilon, sum_squares
from jaxreg.base.shapes import Flag, PerColumn, Square


def rounding_noise(spread: PerColumn, level: PerColumn, directions: int) -> PerColumn:
    """The norm below which a part of each column is rounding error.

    `spread` is the norm of the centred column and `level` that of its mean. Storing the data costs an ulp of
    both. Factorising adds error in proportion to the spread alone, growing with the number of directions but
    not with the number of rows.
    """
    return epsilon(spread) * (abs(level) + 4 * (1 + math.sqrt(directions)) * spread)


def clearly_independent(inverse: Square, noise: PerColumn) -> Flag:
    """Whether the columns of a triangle, given its inverse, are sure to pass the rule. False for NaN."""
    return sum_squares(inverse * noise[:, None]).sum() < 0.25
