"""From whatever a user passes to checked numeric arrays."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.columns import dense
from jaxreg.base.frames import is_frame, read_frame
from jaxreg.base.shapes import ArrayLike, Floats
from jaxreg.base.tracing import has_float64, is_key, is_traced

_DLPACK_CPU = 1
_NOT_NUMBERS = {
    "c": "complex numbers. Fit the real and imaginary parts as separate columns or targets",
    "U": "text. Convert it to numbers or indicator columns",
    "S": "text. Convert it to numbers or indicator columns",
    "T": "text. Convert it to numbers or indicator columns",
    "M": "dates. Convert them to numbers, such as days since a start",
    "m": "durations. Convert them to numbers, such as seconds",
}


def as_numbers(value: ArrayLike, name: str) -> Any:
    """A NumPy or JAX array of real numbers or booleans, not copied and not yet cast."""
    array: Any = value if type(value) is np.ndarray or isinstance(value, jax.Array) else _convert(value, name)
    kind = array.dtype.kind
    if kind in "fiub" or array.dtype == jnp.bfloat16:
        return array
    if kind == "O" and all(isinstance(item, numbers.Real | np.bool_) for item in array.flat):
        return array.astype(float)  # As from a data frame that mixes floats and booleans.
    if kind == "O" and any(isinstance(item, str | bytes) for item in array.flat):
        kind = "U"
    elif kind == "O":
        stranger = next(item for item in array.flat if not isinstance(item, numbers.Real | np.bool_))
        raise ValueError(f"{name} must hold real numbers, but holds a {type(stranger).__name__}.")
    held = _NOT_NUMBERS.get(kind, f"values of type {array.dtype}. Convert them to floats")
    raise ValueError(f"{name} must hold real numbers, but holds {held}.")


def _convert(value: Any, name: str) -> Any:
    if value is None:
        raise ValueError(f"{name} is missing: it must be an array of numbers, not None.")
    if is_frame(value):
        return dense(read_frame(value, name)[0])
    if isinstance(value, np.ma.MaskedArray):
        raise ValueError(f"{name} is a masked array. Drop or fill the masked entries, and pass a plain array.")
    if hasattr(value, "todense") or getattr(value, "is_sparse", False) is True:
        raise ValueError(f"{name} is sparse, and jaxreg needs dense arrays. Pass {name}.todense().")
    if isinstance(value, list | tuple):
        if any(isinstance(item, np.ma.MaskedArray) for item in value):
            return _convert(np.ma.masked, name)
        try:
            return np.asarray(value)
        except jax.errors.TracerArrayConversionError:
            return jnp.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} is ragged: its rows must all have the same length.") from error
    if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray):
        return np.from_dlpack(value) if value.__dlpack_device__()[0] == _DLPACK_CPU else jnp.from_dlpack(value)
    return np.asarray(value)


def working_dtype(**given: tuple[ArrayLike, Any]) -> np.dtype:
    """float32 if all the data are float32 or narrower, else float64. Takes (as passed, as converted) pairs."""
    if has_float64():
        narrow = all(array.dtype.kind not in "iub" and array.dtype.itemsize <= 4 for _, array in given.values())
        return np.dtype(np.float32 if narrow else np.float64)
    for name, (passed, array) in given.items():
        if array.dtype == np.float64 and not isinstance(passed, list | tuple | numbers.Number):
            raise ValueError(
                f"{name} is float64, but JAX's 64-bit mode is off, so it would lose half its digits. "
                f"Unset JAX_ENABLE_X64, or convert with {name}.astype('float32')."
            )
    return np.dtype(np.float32)


def cast(array: Any, dtype: np.dtype) -> Floats:
    return array if array.dtype == dtype else array.astype(dtype)


def as_floats(value: ArrayLike, name: str, dtype: np.dtype) -> Floats:
    """A finite array in the working precision."""
    array = as_numbers(value, name)
    require_finite(array, name)
    values = peek(array) if array.dtype.itemsize > dtype.itemsize else None
    if values is not None:
        _refuse(abs(values) > np.finfo(dtype).max, values, name, f"must fit in {dtype}, like the data")
    return cast(array, dtype)


def as_nonnegative(value: ArrayLike, name: str, dtype: np.dtype) -> Floats:
    if type(value) is float and 0 <= value < 1e38:  # The usual lam, which small fits cannot afford to scan.
        return np.asarray(value, dtype)  # type: ignore[return-value]
    array = as_floats(value, name, dtype)
    values = peek(array)
    if values is not None:
        _refuse(values < 0, values, name, "must not be negative")
    return array


def as_setting(value: ArrayLike, name: str, dtype: np.dtype) -> Floats:
    number = as_nonnegative(value, name, dtype)
    if number.ndim:
        raise ValueError(f"{name} must be a number, but has shape {number.shape}. To try several values, use path.")
    return number


def as_sizes(sizes: Any, name: str, columns: int) -> Any:
    """Numbers of columns or components, held as floats like every other setting."""
    values = None if sizes is None else peek(sizes)
    if values is not None:
        _refuse(values % 1 != 0, values, name, "must be whole")
        _refuse(values > columns, values, name, f"must not exceed the {columns} columns of X")
    return sizes


def as_matrix(array: Any, name: str) -> Any:
    """A vector is one column."""
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} must be a vector or a matrix, but has shape {array.shape}.")
    return array[:, None] if array.ndim == 1 else array


def as_count(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def as_covariance(cov: ArrayLike, size: int, dtype: np.dtype) -> Floats:
    matrix = as_floats(cov, "cov", dtype)
    if matrix.shape != (size, size):
        raise ValueError(f"cov must have shape ({size}, {size}), but has shape {matrix.shape}.")
    values = peek(matrix)
    if values is not None:
        sd = np.sqrt(abs(values.diagonal()))
        if (abs(values - values.T) > 1e3 * np.finfo(dtype).eps * sd * sd[:, None]).any():
            raise ValueError("cov must be symmetric.")
        try:
            np.linalg.cholesky(values)
        except np.linalg.LinAlgError:
            raise ValueError("cov must be positive definite.") from None
    return matrix


def as_contrast(contrast: ArrayLike, columns: int, dtype: np.dtype) -> Floats:
    array = as_floats(contrast, "contrast", dtype)
    if array.ndim not in (1, 2) or array.shape[-1] != columns:
        raise ValueError(f"contrast must have shape ({columns},) or (q, {columns}), but has shape {array.shape}.")
    return array


def as_level(level: Any) -> float:
    if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but is {level!r}.")
    return float(level)


def as_key(key: Any) -> jax.Array:
    """A typed threefry key: only its draws are the same for any chunk size and device count."""
    if is_key(key) and not key.ndim and jax.random.key_impl(key) == "threefry2x32":
        return key
    if getattr(key, "dtype", None) == np.uint32 and key.shape == (2,):
        return jax.random.wrap_key_data(key, impl="threefry2x32")
    raise ValueError(f"key must be one threefry key, such as jax.random.key(0), but is {key!r}.")


def peek(array: Any) -> Any:
    """The values, unless `jit` or `vmap` hides them."""
    if isinstance(array, jax.ShapeDtypeStruct):
        return None
    if is_traced(array):
        array = array.to_concrete_value()
    return None if array is None else np.asarray(array)


def require_finite(array: Any, name: str, columns: tuple[str, ...] | None = None) -> None:
    values = None if array.dtype.kind in "iub" else peek(array)
    # The extremes show NaN and infinity without a mask the size of the data.
    if values is not None and values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
        _refuse(~np.isfinite(values), values, name, "must be finite", columns)


def _refuse(bad: np.ndarray, values: np.ndarray, name: str, rule: str, columns: tuple[str, ...] | None = None) -> None:
    if not bad.any():
        return
    index = np.unravel_index(bad.argmax(), bad.shape)
    value = "NaN" if np.isnan(values[index]) else "infinity" if np.isinf(values[index]) else values[index]
    if not index:
        raise ValueError(f"{name} {rule}, but is {value}.")
    axes = ["row", "column"] if bad.ndim == 2 or name in ("X", "y", "weights") else ["position"] * bad.ndim
    places: Any = index
    if columns:
        axes, places = ["row", "column"], (index[0], repr(columns[index[1] if bad.ndim == 2 else 0]))
    place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, places, strict=False))
    advice = " To leave such rows out, pass missing='drop'." if name in ("X", "y") and np.isnan(values[index]) else ""
    others = f", and {bad.sum() - 1} more such values" if bad.sum() > 1 else ""
    raise ValueError(f"{name} {rule}, but has {value} at {place} (counting from 0){others}.{advice}")
