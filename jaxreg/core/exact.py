"""Sums and matrix products with about 28 digits, from ordinary float64 products.

A matrix is cut into slices of some 20 bits on a common grid. Products of such slices are exact, even through
BLAS, so only the small remainder is rounded. A value is a pair: the high part and the low part.
"""

import math
from typing import Any

from jaxreg.base.arrays import matmul, namespace
from jaxreg.base.shapes import Floats

Pair = tuple[Floats, Floats]
Slices = tuple[Floats, Floats, Floats]


def add_exactly(left: Any, right: Any) -> Pair:
    """Knuth's two-sum."""
    total = left + right
    shift = total - left
    return total, (left - (total - shift)) + (right - shift)


def power_of_two_above(size: Floats) -> Floats:
    xp = namespace(size)
    return xp.ldexp(xp.ones_like(size), xp.frexp(size)[1])


def on_grid(values: Floats, step: Any) -> Floats:
    return namespace(values).rint(values * (1 / step)) * step


def multiply_exactly(left: Floats, right: Floats) -> Pair:
    """Elementwise. Halves of 26 bits have exact products."""
    left_high, right_high = (on_grid(part, power_of_two_above(abs(part)) * 2.0**-26) for part in (left, right))
    return add_exactly(left_high * right_high, left_high * (right - right_high) + (left - left_high) * right)


def slice_bits(inner: int) -> int:
    """The most bits for which a sum of `inner` products of slices is exact."""
    return (52 - math.ceil(math.log2(inner + 1))) // 2


def sliced(matrix: Floats, bits: int) -> tuple[Slices, Floats]:
    """The slices of `matrix / scale`, and that scale: a power of two for each column."""
    scale = power_of_two_above(abs(matrix).max(0))
    rest = matrix / scale
    first = on_grid(rest, 2.0**-bits)
    rest -= first
    second = on_grid(rest, 4.0**-bits)
    rest -= second
    return (first, second, rest), scale


def product(left: Slices, right: Floats, right_low: Any, bits: int) -> Pair:
    """`sum(left) @ (right + right_low)`."""
    (first, second, rest), scale = sliced(right, bits)
    rest = rest + right_low / scale
    high, low = add_exactly(matmul(left[0], first), matmul(left[0], second) + matmul(left[1], first))
    low += matmul(left[0], rest) + matmul(left[1], second + rest) + matmul(left[2], right / scale)
    return high * scale, low * scale
