"""Array helpers that serve NumPy and JAX alike, so that each kernel is written once."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.columns import Columns
from jaxreg.base.shapes import Floats, Matrix, PerColumn, Square
from jaxreg.base.tracing import is_traced

_INVERSE_LEAF = 64
_ON_HOST = (np.ndarray, np.generic, Columns)


def namespace(array: Any) -> Any:
    return np if isinstance(array, _ON_HOST) else jnp


def matmul(left: Any, right: Any) -> Any:
    """The only product in jaxreg: a GPU would otherwise multiply float32 with three digits."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        return left @ right
    # float64 is exact anyway, and asking for it makes a large matrix times a vector ten times slower in JAX 0.12.
    plain = min(left.ndim, right.ndim) == 1 and max(left.size, right.size) > 2**12 and left.dtype == np.float64
    return jnp.matmul(left, right, precision=None if plain else jax.lax.Precision.HIGHEST)


def frozen(tree: Any) -> Any:
    """The same values, with no derivative."""
    if not is_traced(tree):
        return tree
    return jax.tree.map(lambda x: jax.lax.stop_gradient(x) if isinstance(x, jax.core.Tracer) else x, tree)


def with_floats(tree: Any, dtype: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(dtype, copy=False) if leaf.dtype.kind == "f" else leaf, tree)


def epsilon(array: Any) -> float:
    return float(np.finfo(array.dtype).eps)


def tolerance(array: Any) -> float:
    """The relative error that jaxreg promises for coefficients of this precision."""
    return 1e-11 if array.dtype == np.float64 else 1e-4


def reciprocal(values: Any) -> Floats:
    """1/x, and 0 where x is 0, with finite derivatives there."""
    xp = namespace(values)
    return (values != 0) / xp.where(values != 0, values, 1)


def poison(bad: Any, values: Any) -> Floats:
    """NaN where `bad`. A product, since a plain `where` would leave a derivative of 0."""
    return values * namespace(values if isinstance(bad, bool | np.bool_ | np.ndarray) else bad).where(
        bad, np.nan, 1
    ).astype(values.dtype)


def sum_squares(values: Any) -> Floats:
    """Down the first axis."""
    if isinstance(values, np.ndarray):
        return np.einsum("i...,i...->...", values, values)
    return (values * values).sum(0)


def squares_are_safe(magnitude: Any) -> Any:
    """Whether the square of this size, and its rounding error, stay far inside the float range."""
    limit = float(np.finfo(magnitude.dtype).max) ** 0.3
    return (magnitude < limit) & (magnitude > 1 / limit)


def column_norms(matrix: Matrix) -> PerColumn:
    """Euclidean norms, also of columns whose squares overflow or underflow."""
    xp = namespace(matrix)
    if xp is np:
        norms: Any = np.sqrt(sum_squares(matrix))
        unsafe = ~squares_are_safe(norms)
        norms[unsafe] = np.hypot.reduce(matrix[:, unsafe], axis=0, initial=0)
        return norms
    largest = frozen(abs(matrix).max(0))
    return largest * xp.sqrt(sum_squares(matrix * reciprocal(largest)))


def unit_diagonal(matrix: Square, scale: PerColumn) -> Any:
    """`matrix` with its rows and columns multiplied by `scale`, and its diagonal set to 1."""
    scaled: Any = matrix * scale
    scaled *= scale[:, None]
    if isinstance(scaled, np.ndarray):
        np.fill_diagonal(scaled, 1)
        return scaled
    return jnp.where(jnp.eye(len(scale), dtype=bool), 1, scaled)


def cholesky(matrix: Square) -> Square:
    """The upper factor, NaN where there is none."""
    if not isinstance(matrix, np.ndarray):
        return jax.lax.linalg.cholesky(matrix, symmetrize_input=False).T
    try:
        return np.linalg.cholesky(matrix.T).T
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def invert_triangle(upper: Square) -> Square:
    if not isinstance(upper, np.ndarray):
        return jax.lax.linalg.triangular_solve(upper, jnp.eye(len(upper), dtype=upper.dtype), left_side=True)
    # NumPy has no triangular solve, and SciPy's runs in a second BLAS whose threads fight NumPy's.
    if not upper.diagonal().all() or not np.isfinite(upper.diagonal()).all():
        return np.full_like(upper, np.nan)
    inverse = np.zeros_like(upper)
    _invert_by_halves(upper, inverse)
    return inverse


def _invert_by_halves(upper: Any, out: Any) -> None:
    if len(upper) <= _INVERSE_LEAF:
        out[...] = np.linalg.inv(upper)
        return
    half = len(upper) // 2
    _invert_by_halves(upper[:half, :half], out[:half, :half])
    _invert_by_halves(upper[half:, half:], out[half:, half:])
    out[:half, half:] = -(out[:half, :half] @ upper[:half, half:]) @ out[half:, half:]


def finite_or_zero(values: Any) -> Floats:
    """For LAPACK's iterative routines, which may raise or never return on NaN and infinity."""
    xp = namespace(values)
    return xp.where(xp.isfinite(values), values, 0)


def column_of(array: Any, index: Any) -> Any:
    """One entry of the last axis, which is kept; all of it for an index of None."""
    return array if index is None else array[..., index][..., None]


def with_entry(array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`. A NumPy array is changed in place."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(value)
    array[index] = value
    return array


def with_rows(table: Any, chosen: Any, rows_for: Callable[[Any], Any], keys: Any) -> Any:
    """`table`, with `rows_for(keys)` in the chosen rows. NumPy computes only those, and changes it in place."""
    if not isinstance(table, np.ndarray):
        return jnp.where(chosen[:, None], rows_for(keys), table)
    return with_entry(table, chosen, rows_for(keys[chosen])) if chosen.any() else table


def safe_sqrt(values: Any) -> Floats:
    """With a derivative of 0 at 0, not infinity, so that a mask of zero weights leaves gradients finite."""
    xp = namespace(values)
    return xp.sqrt(xp.where(values == 0, 1, values)) * (values != 0)
