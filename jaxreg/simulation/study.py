"""The results of a simulation."""

import operator
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxreg.base.inputs import as_count, as_floats
from jaxreg.base.results import Risk
from jaxreg.base.rows import as_design
from jaxreg.base.shapes import ArrayLike
from jaxreg.base.status import FitWarning, Status
from jaxreg.base.tables import Table
from jaxreg.base.tracing import broadcasting
from jaxreg.simulation import report
from jaxreg.simulation.conditions import identity
from jaxreg.simulation.engine import Outcomes, replicate_key
from jaxreg.simulation.record_keeping import Results, usable
from jaxreg.simulation.scenario import LinearModel, NoiseFunction
from jaxreg.simulation.tally import Joint, Measure, Spread

_NOISE_DRAWS = 2**20


class Study:
    """What `simulate` returns. Failed replicates are left out of every measure, and counted.

    With a grid, the tables cover every condition, arrays gain a leading axis of conditions, and `at` picks one.
    """

    def __init__(self, results: list[Results]) -> None:
        self._results = results

    @property
    def conditions(self) -> list[dict[str, Any]]:
        return [results.condition for results in self._results]

    def at(self, **settings: Any) -> "Study":
        """The part of the study whose conditions have these values."""
        chosen = [
            results
            for results in self._results
            if all(
                name in results.condition and identity(results.condition[name]) == identity(value)
                for name, value in settings.items()
            )
        ]
        if not chosen:
            raise ValueError(f"No condition has {settings}. The conditions are {self.conditions}.")
        return Study(chosen)

    def _field(self, field: str) -> dict[str, Any]:
        if not self._results[0].keep:
            raise ValueError("This study kept only summaries. Run it with keep=True to have every replicate.")
        found = {}
        for name in self._results[0].kept:
            arrays = [getattr(results.kept[name], field) for results in self._results]
            if len({np.shape(array) for array in arrays}) > 1:
                raise ValueError("The conditions differ in shape. Pick one with study.at(...).")
            found[name] = arrays[0] if len(arrays) == 1 or arrays[0] is None else np.stack(arrays)
        return found

    @property
    def estimates(self) -> dict[str, Any]:
        """For each method, one row per replicate, failed ones included. For a regression these are the slopes."""
        return self._field("estimate")

    @property
    def intercepts(self) -> dict[str, Any]:
        """None for a method that has none."""
        return self._field("intercept")

    @property
    def stderrs(self) -> dict[str, Any]:
        """None for a method that has none."""
        return self._field("stderr")

    @property
    def status(self) -> dict[str, Status]:
        return {name: Status(code) for name, code in self._field("code").items()}

    def _only(self, *names: str) -> Results:
        self._require(*names)
        if len(self._results) > 1:
            raise ValueError(f"The study has {len(self._results)} conditions. Pick one with study.at(...).")
        return self._results[0]

    def _require(self, *names: str) -> None:
        known = self._results[0].runner.methods
        for name in names:
            if name not in known:
                raise ValueError(f"No estimator is named {name!r}. The study has {', '.join(map(repr, known))}.")

    @broadcasting
    def replicate(self, index: int) -> Any:
        """The data of one replicate: `X, y` for a `LinearModel`."""
        runner = self._only().runner
        if as_count(index, "index", 0) >= runner.replicates:
            raise ValueError(f"There is no replicate {index}: the study has {runner.replicates}, counted from 0.")
        return runner.sampler.data(replicate_key(runner.key_data, np.uint32(index)))

    def risk(self, name: str, *, at: ArrayLike = None) -> Risk:
        """Squared bias, variance and MSE, summed over the terms, with their Monte Carlo errors in `.mcse`.

        They are unconditional: where X is random, the variance includes what X adds. The squared bias is corrected
        for the variance of the mean error, so it can fall just below 0. With `at`, the errors are those of the
        predictions at these rows, averaged, and `prediction_error` adds the noise. With a grid, each field has a
        leading axis of conditions; `bias` is a list if their terms differ in number.
        """
        self._require(name)
        for results in self._results:
            for note in report.notes(results, name):
                warnings.warn(note, FitWarning, stacklevel=2)
        risks = [
            results.summary(name).joint.risk() if at is None else _prediction_risk(results, name, at)
            for results in self._results
        ]
        return risks[0] if len(risks) == 1 else jax.tree.map(_stacked, *risks)

    def loss(self, name: str, loss: Callable[[Any, Any], Any]) -> Measure:
        """The mean of `loss(estimate, truth)`, summed over the terms."""
        results = self._only(name)

        def summed(chunk: Outcomes) -> Spread:
            estimates = usable(chunk[name], chunk[name].estimate)
            losses = np.asarray(loss(estimates, results.truth)).reshape(len(estimates), -1).sum(1)
            return Spread.of(losses + 0 * estimates[:, 0])

        spread = results.total(summed, operator.add)
        return Measure(spread.average, spread.std_error, spread.count, results.done - spread.count)

    def performance(self, *measures: str) -> Table:
        """Each method's measures for each term, with Monte Carlo standard errors. By default, all that apply."""
        return report.performance(self._results, measures)

    def compare(self, first: str, second: str) -> Table:
        """`first` minus `second`, paired over the replicates where both succeeded."""
        self._require(first, second)
        return report.comparison(self._results, first, second)

    def failures(self) -> Table:
        """How many replicates each method used, and how many failed for each reason."""
        return report.failures(self._results)

    def __repr__(self) -> str:
        runner = self._results[0].runner
        return f"Study({len(self._results)} conditions x {runner.replicates:,} replicates of {list(runner.methods)})"


def _stacked(*parts: Any) -> Any:
    return np.stack(parts) if len(set(map(np.shape, parts))) == 1 else list(parts)


def _noise_moments(results: Results) -> tuple[Any, ...]:
    """The mean and the variance of the noise, each with its Monte Carlo error. A user's function is sampled."""
    model = results.scenario
    if not isinstance(model.noise, NoiseFunction):
        return 0.0, 0.0, 1.0, 0.0
    # No study is long enough to reach this index, so these draws are independent of its replicates.
    key = replicate_key(results.runner.key_data, np.uint32(2**32 - 1))
    keys = jax.random.split(key, max(32, _NOISE_DRAWS // model.n))
    draws = np.asarray(jax.vmap(model.noise.program)(keys), np.float64)
    level = Spread.of(draws.mean(1))
    # Most noise is centred, and there a sampled mean would only add error.
    mean, mean_error = (level.mean, level.std_error) if abs(level.mean) > 5 * level.std_error else (0.0, 0.0)
    squares = Spread.of(((draws - mean) ** 2).mean(1))
    return mean, mean_error, squares.mean, squares.std_error


def _prediction_risk(results: Results, name: str, at: ArrayLike) -> Risk:
    model = results.scenario
    if not isinstance(model, LinearModel):
        raise ValueError("The risk of predictions needs a LinearModel, which knows the true mean at new rows.")
    new = np.asarray(as_floats(as_design(at, "at", model.schema), "at", np.dtype(np.float64)))
    if new.shape[1] != len(model.beta):
        raise ValueError(f"at must have the model's {len(model.beta)} columns, but has {new.shape[1]}.")
    now, then = model.traced(), results.runner.sampler.model
    if (now.mean, now.noise_scale) != (then.mean, then.noise_scale):
        raise ValueError("A value that mean or noise_scale reads has changed since the study ran. Run it again.")
    mean, sd = (np.asarray(part) for part in model.moments_at(new))
    shift, shift_error, variance, variance_error = _noise_moments(results)
    mean = mean + shift * sd

    def errors(chunk: Outcomes) -> Joint:
        outcome = chunk[name]
        intercept = 0 if outcome.intercept is None else usable(outcome, outcome.intercept)
        return Joint.of(usable(outcome, outcome.estimate) @ new.T + intercept - mean)

    risk, scale = results.total(errors, operator.add).risk(len(new)), np.mean(sd**2)
    noise, noise_error, from_shift = scale * variance, scale * variance_error, 2 * shift_error * np.mean(sd * risk.bias)
    bias2, mse = np.hypot([risk.mcse.bias2, risk.mcse.mse], from_shift)
    mcse = replace(risk.mcse, bias2=bias2, mse=mse, noise=noise_error, prediction_error=np.hypot(mse, noise_error))
    return replace(risk, noise=noise, prediction_error=noise + risk.mse, mcse=mcse)
