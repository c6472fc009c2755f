"""Validation schemes: which rows are held out together."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.frames import is_frame
from jaxreg.base.inputs import as_count, as_key, as_numbers, peek
from jaxreg.base.labels import Labels
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows
from jaxreg.base.shapes import ArrayLike
from jaxreg.base.tracing import eagerly_unless_traced, is_traced
from jaxreg.core.compressed import Compressed
from jaxreg.estimators.contract import Data


class Scheme:
    has_std_error = False
    needs_rows = True

    def checked(self, data: Data) -> Self:
        if self.needs_rows and not isinstance(data, Rows):
            raise ValueError(
                f"{type(self).__name__} needs the rows. On compressed data use GCV(), or give compress some folds."
            )
        return self


class Split(Scheme):
    """A scheme that holds out folds of rows."""

    has_std_error = True
    partitions = True  # Into a few folds, which together hold every row.

    def folds(self, rows: Rows) -> tuple[Any, int]:
        """Each row's fold, -1 for none, and the number of folds."""
        raise NotImplementedError


def _used(rows: Rows) -> Any:
    return np.ones(len(rows.y), bool) if rows.weights is None else rows.weights > 0


def _known_rows(data: Data) -> int:
    """The rows of positive weight, as far as tracing lets them be counted."""
    assert isinstance(data, Rows)
    weights = None if data.weights is None else peek(data.weights)
    return len(data.y) if weights is None else int((weights > 0).sum())


def _require_rows(data: Data, folds: int, name: str) -> None:
    if _known_rows(data) < folds:
        raise ValueError(f"{name} needs at least {folds} rows of positive weight, but there are {_known_rows(data)}.")


@record
class LOO(Split):
    """Leave one out. Standardising uses the scales of all rows, so there it differs from `KFold(n)`."""

    partitions = False

    def checked(self, data: Data) -> Self:
        super().checked(data)
        _require_rows(data, 2, "LOO")
        return self

    def folds(self, rows: Rows) -> tuple[Any, int]:
        return np.arange(len(rows.y)), len(rows.y)


@record
class GCV(Scheme):
    """Generalised cross-validation: `(RSS / sum(w)) / (1 - df / n)**2`. For OLS and ridge."""

    needs_rows = False


@record
class Evidence(Scheme):
    """The marginal likelihood of ridge's Gaussian prior, with the noise variance profiled out. For `Tuned`."""

    needs_rows = False


@record
class KFold(Split):
    """`k` folds of nearly equal size: contiguous, or shuffled by `key`. On compressed data, the folds it was given."""

    k: int = static(default=5)
    key: jax.Array | None = None

    def checked(self, data: Data) -> Self:
        if isinstance(data, Compressed) and data.pieces:
            if self.k != len(data.pieces) or self.k < 2 or self.key is not None:
                raise ValueError(
                    f"These data were compressed in {len(data.pieces)} fixed folds. Validation needs two or more, "
                    "and must use just those: leave cv out."
                )
            return self
        super().checked(data)
        _require_rows(data, as_count(self.k, "k, the number of folds,", 2), f"KFold with {self.k} folds")
        return self if self.key is None else replace(self, key=as_key(self.key))

    def folds(self, rows: Rows) -> tuple[Any, int]:
        # Places are counted among the rows of positive weight, so that a zero weight equals dropping the row.
        used = _used(rows)
        place = used.cumsum() - 1
        if self.key is not None:
            with eagerly_unless_traced((self.key, used)):
                place = _shuffled(self.key, place, used)
            place = place if is_traced(place) else np.asarray(place)
        xp, (size, larger) = namespace(place), divmod(used.sum(), self.k)
        fold = xp.maximum(place // (size + 1), (place - larger) // xp.maximum(size, 1))
        return xp.where(used, fold, -1), self.k


@jax.jit
def _shuffled(key: jax.Array, place: Any, used: Any) -> Any:
    draws = jax.vmap(lambda each: jax.random.bits(jax.random.fold_in(key, each), dtype=np.uint32))(place)
    return jnp.argsort(jnp.lexsort((draws, ~used)))


@record
class Interleaved(Split):
    """The default where there is no shortcut: ten folds that take rows in turn, or one per row if fewer."""

    def checked(self, data: Data) -> Self:
        super().checked(data)
        _require_rows(data, 2, "Cross-validation")
        return self

    def folds(self, rows: Rows) -> tuple[Any, int]:
        used, count = _used(rows), min(10, len(rows.y))
        return namespace(used).where(used, (used.cumsum() - 1) % count, -1), count


@record
class ByGroup(Split):
    """Hold out one group at a time. `labels` has one entry per row, of any hashable type."""

    labels: Any = static()

    def __post_init__(self) -> None:
        # The labels fix the number of folds, so they are part of the program.
        if not isinstance(self.labels, Labels):
            object.__setattr__(self, "labels", Labels.of(self.labels, "ByGroup"))

    def checked(self, data: Data) -> Self:
        super().checked(data)
        assert isinstance(data, Rows)
        codes = self.labels.checked(len(data.y), "ByGroup").array
        used = peek(_used(data))
        if used is not None and len(np.unique(codes[used])) < 2:
            raise ValueError("Only one group has positive weight, so its fold would have no training weight.")
        return self

    def folds(self, rows: Rows) -> tuple[Any, int]:
        return self.labels.array, int(self.labels.array.max()) + 1


@record
class Holdout(Split):
    """Hold out the rows where `mask` is True, and train on the rest."""

    mask: ArrayLike
    has_std_error = partitions = False

    def checked(self, data: Data) -> Self:
        super().checked(data)
        assert isinstance(data, Rows)
        mask = as_numbers(self.mask, "mask")
        if is_frame(self.mask) and np.isin(mask, (0, 1)).all():  # A frame's booleans are read as numbers.
            mask = mask == 1
        if mask.dtype != bool or mask.shape != (len(data.y),):
            raise ValueError(
                f"Holdout needs a mask of {len(data.y)} booleans, one per row, but has {mask.dtype} of shape "
                f"{mask.shape}."
            )
        held, used = peek(mask), peek(_used(data))
        if held is not None and used is not None and len(np.unique(held[used])) < 2:
            side = "training" if held[used][0] else "held-out"
            raise ValueError(f"Holdout's mask leaves no {side} weight: it needs rows of positive weight on both sides.")
        return replace(self, mask=mask)

    def folds(self, rows: Rows) -> tuple[Any, int]:
        return namespace(self.mask).where(self.mask, 0, -1), 1
