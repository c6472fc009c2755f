"""Performance measures with Monte Carlo standard errors, for simulation results from anywhere.

Each function takes one row per replicate, and returns a `Measure` for each column. A replicate that is not
finite is a failure: it is left out, and counted in `failed`. An infinite standard error is kept, and covers.

>>> measure = bias([1, 2, 3, 6, float("nan")], truth=2)
>>> float(measure.estimate), round(float(measure.mcse), 6), int(measure.used), int(measure.failed)
(1.0, 1.080123, 4, 1)
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.base.inputs import as_level, as_numbers
from jaxreg.base.shapes import ArrayLike
from jaxreg.simulation.tally import Measure, Pairs, Spread, Tally


def _replicates(values: ArrayLike, name: str, like: Any = None, unbounded: bool = False) -> np.ndarray:
    array = np.asarray(as_numbers(values, name), np.float64)
    if not array.ndim or not len(array):
        raise ValueError(f"{name} needs one row per replicate, but has shape {array.shape}.")
    if like is not None and array.shape != like.shape:
        raise ValueError(f"{name} must have the shape of the estimates, {like.shape}, but has shape {array.shape}.")
    return array if unbounded else np.where(np.isfinite(array), array, np.nan)


def _truth(truth: ArrayLike, estimates: np.ndarray) -> np.ndarray:
    array = np.asarray(as_numbers(truth, "truth"), np.float64)
    if array.shape not in ((), estimates.shape[1:], estimates.shape) or not np.isfinite(array).all():
        raise ValueError(f"truth must be finite, and a number or of shape {estimates.shape[1:]}, but is {truth!r}.")
    return array


def _tally(
    estimates: ArrayLike, truth: ArrayLike, stderr: ArrayLike = None, df: Any = None, level: float = 0.95
) -> Tally:
    values = _replicates(estimates, "estimates")
    reported = None if stderr is None else _replicates(stderr, "stderr", values, unbounded=True)
    if reported is not None and (reported < 0).any():
        raise ValueError("stderr must not be negative.")
    return Tally.of(values, _truth(truth, values), reported, df, as_level(level))


def bias(estimates: ArrayLike, truth: ArrayLike) -> Measure:
    """The mean error."""
    return _tally(estimates, truth).bias()


def relative_bias(estimates: ArrayLike, truth: ArrayLike) -> Measure:
    """The mean error as a fraction of the truth."""
    values = _replicates(estimates, "estimates")
    if not _truth(truth, values).all():
        raise ValueError("Relative bias needs a truth that is not 0.")
    return bias(values / _truth(truth, values), 1)


def empirical_se(estimates: ArrayLike) -> Measure:
    """The standard deviation of the estimates. Its MCSE assumes that they are roughly normal."""
    return _tally(estimates, 0).empirical_se()


def mse(estimates: ArrayLike, truth: ArrayLike) -> Measure:
    """The mean squared error."""
    return _tally(estimates, truth).mse()


def rmse(estimates: ArrayLike, truth: ArrayLike) -> Measure:
    """The root of the mean squared error."""
    return _tally(estimates, truth).rmse()


def model_se(stderr: ArrayLike) -> Measure:
    """The root mean square of the reported standard errors."""
    return _tally(np.zeros_like(_replicates(stderr, "stderr")), 0, stderr).model_se()


def model_se_error(estimates: ArrayLike, stderr: ArrayLike) -> Measure:
    """The percentage by which the model SE exceeds the empirical SE."""
    tally = _tally(estimates, 0, stderr)
    model, empirical = tally.model_se(), tally.empirical_se()
    ratio = model.estimate / empirical.estimate
    mcse = ratio * np.hypot(model.mcse / model.estimate, empirical.mcse / empirical.estimate)
    return replace(model, estimate=100 * (ratio - 1), mcse=100 * mcse)


def coverage(
    estimates: ArrayLike, stderr: ArrayLike, truth: ArrayLike, *, level: float = 0.95, df: Any = None
) -> Measure:
    """How often the interval holds the truth: a normal one, or a t interval with `df`. NaN if `stderr` is None."""
    return _tally(estimates, truth, stderr, df, level).coverage()


def bias_eliminated_coverage(
    estimates: ArrayLike, stderr: ArrayLike, *, level: float = 0.95, df: Any = None
) -> Measure:
    """How often the interval holds the mean of the estimates."""
    return coverage(estimates, stderr, _tally(estimates, 0).error.mean, level=level, df=df)


def power(estimates: ArrayLike, stderr: ArrayLike, *, level: float = 0.95, df: Any = None) -> Measure:
    """How often the interval excludes 0."""
    return _tally(estimates, 0, stderr, df, level).power()


def _pairs(first: ArrayLike, second: ArrayLike, truth: ArrayLike) -> Pairs:
    values = _replicates(first, "estimates")
    centre = _truth(truth, values)
    return Pairs.of(values - centre, _replicates(second, "reference", values) - centre)


def relative_precision(estimates: ArrayLike, reference: ArrayLike) -> Measure:
    """The percentage gain in precision over `reference`, whose rows are the same replicates."""
    return _pairs(estimates, reference, 0).relative_precision()


def compare(estimates: ArrayLike, reference: ArrayLike, truth: ArrayLike) -> dict[str, Measure]:
    """The paired differences in `"bias"` and `"mse"`: `estimates` minus `reference`."""
    pairs = _pairs(estimates, reference, truth)
    return {"bias": pairs.difference(pairs.gap), "mse": pairs.difference(pairs.squared_gap)}


def expected_loss(estimates: ArrayLike, truth: ArrayLike, loss: Callable[[Any, Any], Any]) -> Measure:
    """The mean of `loss(estimate, truth)`, such as those of `jaxreg.normal`."""
    values = _replicates(estimates, "estimates")
    spread = Spread.of(np.asarray(loss(values, _truth(truth, values)), np.float64))
    return Measure(spread.average, spread.std_error, spread.count, len(values) - spread.count)
