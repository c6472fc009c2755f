"""The conditions of a study, and names for values that are the same on every run."""

import hashlib
import itertools
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxreg.base.tracing import is_key
from jaxreg.simulation.programs import without_addresses

_TABLE_FIELDS = ("method", "term", "measure", "outcome", "estimate", "mcse", "count")


def crossed(grid: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Every combination, the last setting varying fastest."""
    if grid is None:
        return [{}]
    if not isinstance(grid, Mapping):
        raise ValueError(f"grid must map names to lists of values, such as {{'n': [20, 50]}}, but is {grid!r}.")
    return _combinations({name: _levels(name, values) for name, values in grid.items()})


def _combinations(levels: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(levels, values, strict=True)) for values in itertools.product(*levels.values())]


def _levels(name: str, values: Any) -> list[Any]:
    if name in _TABLE_FIELDS:
        raise ValueError(f"The tables use {name!r} as a column, so give that setting of the grid another name.")
    if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
        raise ValueError(f"grid[{name!r}] must be a list of values that is not empty, but is {values!r}.")
    levels = [value.item() if getattr(value, "shape", None) == () else value for value in values]
    identities = list(map(identity, levels))
    if any(identities.count(each) > 1 for each in identities):
        raise ValueError(f"grid[{name!r}] holds the same value twice.")
    if any(isinstance(value, float) for value in levels):
        return [float(value) if type(value) is int else value for value in levels]
    return levels


def identity(value: Any) -> Any:
    """What tells the values of a setting apart. Functions may share a name."""
    return value if callable(value) else digest(value)


def digest(value: Any) -> str:
    """Equal for 1 and 1.0, and for a list and an array. A function is known by its name."""
    return hashlib.sha256(_canonical(value).encode()).hexdigest()


def _canonical(value: Any) -> str:
    if is_key(value):
        value = jax.random.key_data(value)
    if isinstance(value, numbers.Real | np.ndarray | jax.Array) or _is_number_list(value):
        array = np.asarray(value, np.float64) + 0.0
        return f"{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    if isinstance(value, Mapping):
        return str(sorted((str(name), _canonical(item)) for name, item in value.items()))
    if isinstance(value, list | tuple):
        return str([_canonical(item) for item in value])
    if hasattr(value, "__dataclass_fields__"):
        return type(value).__name__ + _canonical(vars(value))
    if isinstance(value, bytes):
        return value.hex()
    return getattr(value, "__name__", None) or without_addresses(repr(value))


def _is_number_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        isinstance(item, numbers.Real) or _is_number_list(item) for item in value
    )


def condition_key(key: jax.Array, condition: dict[str, Any]) -> jax.Array:
    """It depends on the condition's values, not on its place in the grid."""
    for word in np.frombuffer(bytes.fromhex(digest(condition))[:8], "<u4"):
        key = jax.random.fold_in(key, word)
    return key


def labels(grid: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """For tables, in the order of `crossed`. Values that would read the same are numbered."""

    def distinct(names: list[Any]) -> list[Any]:
        return [name if names.count(name) < 2 else f"{name} #{place + 1}" for place, name in enumerate(names)]

    levels = {name: distinct(list(map(label, _levels(name, values)))) for name, values in (grid or {}).items()}
    return _combinations(levels)


def label(value: Any) -> Any:
    if isinstance(value, numbers.Real | str):
        return value
    if isinstance(value, np.ndarray | jax.Array | list | tuple):
        array = np.asarray(value)
        return (
            str(array.tolist()) if array.size <= 6 else f"{'x'.join(map(str, array.shape))} array {digest(value)[:6]}"
        )
    return getattr(value, "__name__", None) or repr(value)
