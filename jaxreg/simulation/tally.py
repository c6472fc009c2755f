"""Summaries of replicates that can be merged, so that a study of any length needs fixed memory.

The `of` methods run in NumPy or in a trace. Merging and reading are for NumPy.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy  # It loads `special`, which is slow to import, at first use.

from jaxreg.base.arrays import matmul, namespace
from jaxreg.base.record import record
from jaxreg.base.results import Risk

_TOP = 5
_DOMINANT_SHARE = 0.3
_QUANTILE_DEGREE = 48
LEAST_TRACED_DF = 1


@dataclass(frozen=True)
class Measure:
    """A performance measure, its Monte Carlo standard error, and how many replicates it used and left out."""

    estimate: Any
    mcse: Any
    used: Any
    failed: Any


@record
class Spread:
    """Count, mean and centred sum of squares of each column, over the entries that are not NaN."""

    count: Any
    mean: Any
    squares: Any

    @staticmethod
    def of(values: np.ndarray) -> "Spread":
        xp = namespace(values)
        present = ~xp.isnan(values)
        count, filled = present.sum(0), xp.where(present, values, 0)
        mean = filled.sum(0) / xp.maximum(count, 1)
        return Spread(count, mean, (((filled - mean) * present) ** 2).sum(0))

    def __add__(self, other: "Spread") -> "Spread":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        return Spread(count, self.mean + gap * share, self.squares + other.squares + gap**2 * self.count * share)

    @property
    def average(self) -> Any:
        return np.where(self.count > 0, self.mean, np.nan)[()]

    @property
    def variance(self) -> Any:
        return self.squares / np.where(self.count > 1, self.count - 1, np.nan)

    @property
    def std_error(self) -> Any:
        return np.sqrt(self.variance / np.maximum(self.count, 1))


def add_fields(left: Any, right: Any) -> Any:
    return type(left)(*(a + b for a, b in zip(left, right, strict=True)))


def half_widths(stderr: np.ndarray, df: Any, level: float) -> np.ndarray:
    """Of the intervals: by the t distribution where there are degrees of freedom, else by the normal."""
    if df is None:
        return stderr * scipy.special.ndtri((1 + level) / 2)
    if namespace(stderr) is np:
        distinct, which = np.unique(df, return_inverse=True)
        critical = scipy.special.stdtrit(distinct, (1 + level) / 2)[which].reshape(np.shape(df))
    else:
        critical = _interpolated_critical(df.astype(stderr.dtype), level)
    return stderr * critical.reshape(critical.shape + (1,) * (stderr.ndim - critical.ndim))


def _interpolated_critical(df: Any, level: float) -> Any:
    """JAX has no t quantile. Its logarithm is smooth in 1 / df, so a Chebyshev series gives it to rounding."""

    def exact(points: Any) -> Any:
        return np.log(scipy.special.stdtrit(2 * LEAST_TRACED_DF / (points + 1), (1 + level) / 2))

    terms = np.polynomial.chebyshev.chebinterpolate(exact, _QUANTILE_DEGREE)
    point, latest, before = 2 * LEAST_TRACED_DF / df - 1, 0.0, 0.0
    for term in terms[:0:-1]:
        latest, before = term + 2 * point * latest - before, latest
    return jnp.exp(terms[0] + point * latest - before)


def indicator(event: np.ndarray, *sources: np.ndarray) -> Spread:
    """The rate of `event`, over the replicates whose `sources` are all there."""
    xp = namespace(sources[0])
    return Spread.of(xp.where(xp.isnan(sum(sources)), np.float64(np.nan), event))


def rate(spread: Spread, total: Any) -> Measure:
    share = spread.average
    return Measure(
        share, np.sqrt(abs(share * (1 - share)) / np.maximum(spread.count, 1)), spread.count, total - spread.count
    )


@record
class _Largest:
    """The few largest values of each column."""

    values: Any

    @staticmethod
    def of(values: np.ndarray) -> "_Largest":
        if namespace(values) is np:
            padded = np.concatenate([np.fmax(values, 0), np.zeros((_TOP, *values.shape[1:]))])
            return _Largest(np.sort(np.partition(padded, -_TOP, axis=0)[-_TOP:], axis=0))
        # XLA would sort every column whole.
        left, found = jnp.fmax(values, 0), []
        for _ in range(_TOP):
            found.append(left.max(0))
            left = jnp.where(jnp.arange(len(left))[:, None] == left.argmax(0), 0, left)
        return _Largest(jnp.stack(found[::-1]))

    def __add__(self, other: "_Largest") -> "_Largest":
        return _Largest.of(np.concatenate([self.values, other.values]))


class Tally(NamedTuple):
    """One method's replicates, for each of its terms. A failed replicate is NaN on the way in."""

    total: Any
    error: Spread
    squared: Spread
    largest: _Largest
    reported: Spread  # Squared standard errors, where they are finite.
    covered: Spread
    rejected: Spread

    @staticmethod
    def of(estimates: np.ndarray, truth: Any, stderr: Any = None, df: Any = None, level: float = 0.95) -> "Tally":
        xp, error = namespace(estimates), estimates - truth
        stderr = xp.where(xp.isnan(error), np.nan, np.nan if stderr is None else stderr)
        reach = half_widths(stderr, df, level)
        covered, rejected = indicator(abs(error) <= reach, reach), indicator(abs(estimates) > reach, reach)
        squared, finite = error**2, xp.where(xp.isinf(stderr), np.nan, stderr)
        spreads = Spread.of(error), Spread.of(squared), _Largest.of(squared), Spread.of(finite**2)
        return Tally(np.int64(len(error)), *spreads, covered, rejected)

    def _measure(self, estimate: Any, mcse: Any, source: Spread) -> Measure:
        return Measure(estimate, mcse, source.count, self.total - source.count)

    def bias(self) -> Measure:
        return self._measure(self.error.average, self.error.std_error, self.error)

    def empirical_se(self) -> Measure:
        sd = np.sqrt(self.error.variance)
        return self._measure(sd, sd / np.sqrt(2 * np.maximum(self.error.count - 1, 1)), self.error)

    def mse(self) -> Measure:
        return self._measure(self.squared.average, self.squared.std_error, self.squared)

    def _root(self, source: Spread) -> Measure:
        root = np.sqrt(source.average)
        return self._measure(root, source.std_error / np.where(root == 0, 1, 2 * root), source)

    def rmse(self) -> Measure:
        return self._root(self.squared)

    def model_se(self) -> Measure:
        finite, unbounded = self._root(self.reported), self.covered.count > self.reported.count
        used = np.maximum(self.covered.count, self.reported.count)
        estimate, mcse = np.where(unbounded, np.inf, finite.estimate), np.where(unbounded, np.nan, finite.mcse)
        return Measure(estimate[()], mcse[()], used, self.total - used)

    def coverage(self) -> Measure:
        return rate(self.covered, self.total)

    def power(self) -> Measure:
        return rate(self.rejected, self.total)

    def dominance(self) -> tuple[int, float] | None:
        """How many replicates hold what share of some term's squared error, if that is far more than is usual."""
        used = int(np.min(self.squared.count))
        few = min(_TOP, max(1, used // 100))
        total = self.squared.mean * self.squared.count
        share = float(np.max(self.largest.values[-few:].sum(0) / np.where(total > 0, total, np.inf)))
        return (few, share) if used >= 50 and share > _DOMINANT_SHARE else None


class Pairs(NamedTuple):
    """Two methods on the replicates where both succeeded."""

    total: Any
    first: Spread
    second: Spread
    gap: Spread
    squared_gap: Spread
    summed_squared_gap: Spread

    @staticmethod
    def of(first: np.ndarray, second: np.ndarray) -> "Pairs":
        """The arguments are errors."""
        gap, squared = first - second, first**2 - second**2
        parts = (first + 0 * gap, second + 0 * gap, gap, squared, squared.reshape(len(gap), -1).sum(1))
        return Pairs(np.int64(len(gap)), *map(Spread.of, parts))

    def difference(self, spread: Spread) -> Measure:
        return Measure(spread.average, spread.std_error, spread.count, self.total - spread.count)

    def relative_precision(self) -> Measure:
        """The percentage by which the first method is more precise than the second."""
        first, second, count = self.first.variance, self.second.variance, self.gap.count
        with np.errstate(divide="ignore", invalid="ignore"):
            ratio, r2 = second / first, (first + second - self.gap.variance) ** 2 / (4 * first * second)
            mcse = 200 * ratio * np.sqrt(np.maximum(1 - r2, 0) / (count - 1))
        return Measure(100 * (ratio - 1), mcse, count, self.total - count)


@record
class Joint:
    """The mean and the co-moments of the error vector, with its squared length as one more entry."""

    count: Any
    mean: Any
    products: Any

    @staticmethod
    def of(errors: np.ndarray) -> "Joint":
        xp, errors = namespace(errors), errors.reshape(len(errors), -1)
        table = xp.column_stack([errors, (errors**2).sum(1)])
        complete = ~xp.isnan(table[:, -1:])
        table, count = xp.where(complete, table, 0), complete.sum()
        mean = table.sum(0) / xp.maximum(count, 1)
        table = (table - mean) * complete
        return Joint(count, mean, matmul(table.T, table))

    def __add__(self, other: "Joint") -> "Joint":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        products = self.products + other.products + np.outer(gap, gap) * self.count * share
        return Joint(count, self.mean + gap * share, products)

    def risk(self, divisor: int = 1) -> Any:
        """Summed over the terms and divided by `divisor`."""
        count = float(self.count) if self.count > 1 else np.nan
        full = self.products / (count - 1)
        bias, cov = self.mean[:-1] + 0 * count, full[:-1, :-1]
        variance, spread, along_bias = cov.trace(), (cov**2).sum(), bias @ cov @ bias
        errors = (
            4 * np.maximum(along_bias - spread / count, 0) + 2 * spread / count,
            np.maximum(full[-1, -1] - 4 * bias @ full[:-1, -1] + 4 * along_bias, 0),
            full[-1, -1],
        )
        se: Any = np.sqrt(np.array(errors) / count) / divisor
        mcse = Risk(se[0], se[1], se[2], np.sqrt(cov.diagonal() / count))
        # The square of the mean error overstates the squared bias by the variance of that mean.
        bias2 = (bias @ bias - variance / count) / divisor
        return Risk(bias2, variance / divisor, (self.mean[-1] + 0 * count) / divisor, bias, mcse=mcse)
