"""Penalties with more than one value. Each names the axis that its values run along."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.inputs import as_nonnegative, as_numbers, peek
from jaxreg.base.record import record, static
from jaxreg.base.shapes import ArrayLike, Flag, Floats, PerColumn
from jaxreg.estimators.contract import Data


@record
class PerFeature:
    """One `lam` for each column of X. A zero leaves that column unpenalised."""

    values: ArrayLike


@record
class PerTarget:
    """One `lam` for each column of y."""

    values: ArrayLike


@record
class PerGroup:
    """One `lam` for each group of columns: column j gets `values[groups[j]]`."""

    values: ArrayLike
    groups: ArrayLike = static()

    def __post_init__(self) -> None:
        # Labels are part of the program, not leaves, so that `grad` can take the whole estimator.
        if not isinstance(self.groups, tuple):
            labels = peek(as_numbers(self.groups, "groups"))
            if labels is None:
                raise ValueError("groups must be known at trace time: close over them, or pass the PerGroup.")
            if labels.dtype.kind == "f" and (labels % 1 == 0).all():  # A frame's integers are read as floats.
                labels = labels.astype(int)
            object.__setattr__(self, "groups", tuple(np.atleast_1d(labels).tolist()))


Structured = PerFeature | PerTarget | PerGroup
Penalty = Structured | ArrayLike


def checked_penalty(lam: Penalty, data: Data, name: str = "lam") -> Penalty:
    values = as_nonnegative(penalty_values(lam), name, data.dtype)
    if not isinstance(lam, Structured):
        if values.ndim:
            raise ValueError(
                f"{name} has shape {values.shape}, and a vector must name its axis: use PerFeature(lam), "
                "PerTarget(lam) or PerGroup(lam, groups). To try several values, use path."
            )
        return values
    if isinstance(lam, PerGroup):
        _check_groups(lam.groups, values, data.columns)
    else:
        length, axis = (data.columns, "X") if isinstance(lam, PerFeature) else (data.responses, "y")
        if values.shape != (length,):
            raise ValueError(
                f"{type(lam).__name__} needs one lam per column of {axis}, shape ({length},), "
                f"but has shape {values.shape}."
            )
    return replace(lam, values=values)


def _check_groups(groups: tuple[Any, ...], values: Floats, columns: int) -> None:
    labels = np.asarray(groups)
    if values.ndim != 1:
        raise ValueError(f"PerGroup needs a vector with one lam per group, but has shape {values.shape}.")
    if labels.shape != (columns,):
        raise ValueError(f"groups needs one label per column of X, {columns}, but has shape {labels.shape}.")
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= len(values):
        raise ValueError(
            f"groups must hold integer labels from 0 to {len(values) - 1}, one for each lam in PerGroup, "
            f"but runs from {labels.min()} to {labels.max()}."
        )


def penalty_values(lam: Penalty) -> Floats:
    return lam.values if isinstance(lam, Structured) else lam


def with_values(lam: Penalty, values: Floats) -> Penalty:
    return replace(lam, values=values) if isinstance(lam, Structured) else values


def on_grid(lam: Penalty, setting: Floats) -> Penalty:
    """The penalty at one point of a grid: a plain one is replaced, a structured one multiplied."""
    return replace(lam, values=lam.values * setting) if isinstance(lam, Structured) else setting


def by_target(lam: Penalty, shape: tuple[int, int]) -> Floats:
    """The penalty on each coefficient, as (targets, columns)."""
    factors = column_factors(lam)
    values = strength(lam).reshape(-1, 1) if factors is None else factors
    return namespace(values).broadcast_to(values, shape)


def column_factors(lam: Penalty) -> PerColumn | None:
    """The penalty is `strength(lam)` times these."""
    if isinstance(lam, PerGroup):
        return lam.values[np.asarray(lam.groups)]
    return lam.values if isinstance(lam, PerFeature) else None


def sum_by_value(lam: PerFeature | PerGroup, terms: PerColumn) -> Floats:
    """For each value of the penalty, the sum over the columns that it applies to."""
    if isinstance(lam, PerFeature):
        return terms
    return jax.ops.segment_sum(terms, np.asarray(lam.groups), len(lam.values))


def strength(lam: Penalty) -> Floats:
    values = penalty_values(lam)
    return namespace(values).ones((), values.dtype) if isinstance(lam, PerFeature | PerGroup) else values


def is_invalid(lam: Penalty) -> Flag:
    """For values that `jit` hid from the checks. One flag per target under `PerTarget`."""
    values = penalty_values(lam)
    bad = ~((values >= 0) & (values < np.inf))
    return bad if isinstance(lam, PerTarget) else bad.any()
