"""Everything pairs up by position. pandas users expect it to pair up by label, so the two must agree."""

from typing import Any


def require_aligned(X: Any, other: Any, name: str) -> None:
    if not (hasattr(X, "iloc") and hasattr(other, "iloc")) or X.index.equals(other.index):
        return
    if len(X) == len(other) and X.index.isin(other.index).all() and other.index.isin(X.index).all():
        raise ValueError(
            f"X and {name} have the same index in different orders. Align them with .loc[X.index], or pass arrays "
            "to pair the rows by position."
        )


def require_column_order(names: tuple[str, ...] | None, other: Any, name: str, axis: int = 0) -> None:
    """`other` has one entry per coefficient along `axis`."""
    if names is None or not hasattr(other, "iloc"):
        return
    labels = tuple(map(str, other.axes[axis]))
    if labels != names and sorted(labels) == sorted(names):
        raise ValueError(
            f"{name} has the names of the columns of X in a different order. Put them in the order of X, or pass "
            "an array to pair them by position."
        )
