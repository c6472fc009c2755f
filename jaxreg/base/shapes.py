"""Shape aliases. n: rows; p: columns; k: targets; m: rows after compression; r: directions."""

from typing import Any

from jax import Array
from jaxtyping import Bool, Float, Int

Scalar = Float[Array, ""]
Flag = Bool[Array, ""]
Count = Int[Array, ""]
PerColumn = Float[Array, " p"]
PerRow = Float[Array, " n"]
PerResponse = Float[Array, " k"]
Matrix = Float[Array, "n p"]
Square = Float[Array, "p p"]
Responses = Float[Array, "n k"]
Coefficients = Float[Array, "p k"]
Floats = Float[Array, "..."]

# What a user may pass for an array: NumPy, JAX, array-API or DLPack arrays, lists and numbers.
ArrayLike = Any
