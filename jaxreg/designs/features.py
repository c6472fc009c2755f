"""Candidate points and their terms."""

import itertools
import math
from typing import Any

import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.inputs import as_count, cast, working_dtype
from jaxreg.base.rows import as_design
from jaxreg.base.shapes import ArrayLike, Floats


def grid(*ranges: tuple[float, float], points: int = 21) -> Any:
    """Every combination of `points` equally spaced values in each range, one row each.

    >>> grid((20, 80), points=3).tolist()
    [[20.0], [50.0], [80.0]]
    """
    if not ranges or not all(np.shape(ends) == (2,) and ends[0] < ends[1] for ends in ranges):
        raise ValueError(f"grid needs a (low, high) pair for each factor, such as grid((20, 80)), but has {ranges}.")
    dtype = working_dtype(ranges=(ranges, np.zeros(0)))
    axes = [np.linspace(low, high, as_count(points, "points", 2), dtype=dtype) for low, high in ranges]
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(ranges))


def polynomial(X: ArrayLike, degree: int) -> Floats:
    """All products of up to `degree` columns, by rising degree: X itself comes first, and there is no constant.

    >>> polynomial([[2, 3]], 2).tolist()
    [[2.0, 3.0, 4.0, 6.0, 9.0]]
    """
    design = as_design(X)
    design = cast(design, working_dtype(X=(X, design)))
    degrees = range(1, as_count(degree, "degree") + 1)
    terms = (term for each in degrees for term in itertools.combinations_with_replacement(range(design.shape[1]), each))
    powers = np.array([np.bincount(term, minlength=design.shape[1]) for term in terms]).tolist()
    columns = [math.prod(design[:, j] ** power for j, power in enumerate(term) if power) for term in powers]
    return namespace(design).stack(columns, 1)
