"""Group labels of any type, as numbers that are part of the compiled program."""

from typing import Any, Self

import numpy as np

from jaxreg.base.tracing import is_traced


def numbered(labels: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's group, and the groups' labels in order of appearance."""
    if not isinstance(labels, list | tuple) and is_traced(labels):
        raise ValueError(f"The labels of {name} must be known at trace time: close over them.")
    if isinstance(labels, str) or not hasattr(labels, "__len__") or getattr(labels, "ndim", 1) != 1:
        raise ValueError(f"{name} needs a vector, with one label per row.")
    if not isinstance(labels, list | tuple):
        labels = np.asarray(labels).tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    codes = np.fromiter(map(numbers.__getitem__, labels), np.int32, len(labels))
    for label, number in numbers.items():
        if label is None or str(label != label) != "False":
            raise ValueError(f"A label of {name} is missing at row {(codes == number).argmax()} (counting from 0).")
    return codes, list(numbers)


class Labels(bytes):
    """Groups are numbered in order of appearance, and held as bytes so that JAX can hash them."""

    source: Any = None  # A pandas column, kept so that its index can be checked against that of X.

    @classmethod
    def of(cls, labels: Any, name: str) -> Self:
        made = cls(numbered(labels, name)[0].tobytes())
        made.source = labels if hasattr(labels, "iloc") else None
        return made

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self, np.int32)

    def checked(self, rows: int, name: str) -> Self:
        if len(self.array) != rows:
            raise ValueError(f"{name} needs one label per row, {rows}, but has {len(self.array)} labels.")
        if self.array.max() == 0:
            raise ValueError(f"{name} needs at least two groups, but every row has the same label.")
        return self

    def __repr__(self) -> str:
        return f"<{len(self.array)} labels>"
