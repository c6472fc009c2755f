"""Everything pairs up by position. pandas users expect it to pair up by label, so the two must agree."""

from dataclasses import is_dataclass
from typing import Any

from jaxreg.base.labels import Labels
from jaxreg.base.schema import Schema


def require_aligned(X: Any, other: Any, name: str) -> None:
    if not (hasattr(X, "iloc") and hasattr(other, "iloc")) or X.index.equals(other.index):
        return
    if len(X) == len(other) and X.index.isin(other.index).all() and other.index.isin(X.index).all():
        raise ValueError(
            f"X and {name} have the same index in different orders. Align them with .loc[X.index], or pass arrays "
            "to pair the rows by position."
        )


def require_column_order(names: tuple[str, ...] | None, other: Any, name: str, axis: int = 0) -> None:
    """`other` has one entry per name along `axis`."""
    if names is None or not hasattr(other, "iloc"):
        return
    labels = tuple(map(str, other.axes[axis]))
    if labels != names and sorted(labels) == sorted(names):
        raise ValueError(
            f"{name} has the names of the data's columns in a different order. Put them in the same order, or pass "
            "an array to pair them by position."
        )


def require_aligned_settings(owner: Any, X: Any, schema: Schema) -> None:
    """Both checks, on whatever pandas objects an estimator or a scheme holds."""
    for field, value in getattr(owner, "__dict__", {}).items():
        value = value.source if isinstance(value, Labels) else value
        if is_dataclass(value):
            require_aligned_settings(value, X, schema)
        elif hasattr(value, "iloc"):
            name = f"{type(owner).__name__}.{field}"
            require_aligned(X, value, name)
            require_column_order(schema.names, value, name)
            require_column_order(schema.targets, value, name)
