"""`simulate`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxreg.base import progress
from jaxreg.base.inputs import as_count, as_key, as_level
from jaxreg.base.tracing import broadcasting, is_traced
from jaxreg.estimators.contract import require_estimator
from jaxreg.simulation import engine
from jaxreg.simulation.checkpoint import Checkpoint, claim
from jaxreg.simulation.conditions import condition_key, crossed, digest, labels
from jaxreg.simulation.methods import Function
from jaxreg.simulation.record_keeping import Results
from jaxreg.simulation.samplers import sampler_for, shapes_of
from jaxreg.simulation.scenario import LinearModel, Scenario
from jaxreg.simulation.study import Study

_MOST_REPLICATES = 2**31


@broadcasting
def simulate(
    key: jax.Array,
    scenario: LinearModel | Scenario,
    estimators: Mapping[str, Any],
    *,
    replicates: int,
    grid: Mapping[str, Any] | None = None,
    keep: bool = True,
    level: float = 0.95,
    chunk: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Study:
    """Apply every estimator to the same simulated data sets, on all the devices that JAX has.

    Replicate i depends only on `key`, the values of its condition, and i.

    Args:
        key: Such as `jax.random.key(0)`.
        scenario: How the data arise.
        estimators: Names, each with an estimator or a JAX function of the data. A function returns estimates,
            `(estimates, stderr)`, `(estimates, stderr, df)`, a `Fit` or an `Inference`.
        replicates: For each condition.
        grid: Settings of the scenario, each with a list of values. Every combination is a condition.
        keep: Keep every estimate. With False, only summaries are kept, in fixed memory.
        level: Of the intervals whose coverage is measured.
        chunk: Replicates to run at once. The default suits the memory.
        checkpoint: A folder to save progress in, and to resume from.
    """
    if is_traced((key, scenario, estimators if isinstance(estimators, dict) else None)):
        raise ValueError("simulate compiles and vectorises by itself, so call it outside jit, vmap and grad.")
    key, replicates = as_key(key), as_count(replicates, "replicates")
    if replicates > _MOST_REPLICATES:
        raise ValueError(f"{replicates:,} replicates do not fit: a key gives at most {_MOST_REPLICATES:,}.")
    if not isinstance(scenario, LinearModel | Scenario):
        raise ValueError("scenario must be a LinearModel, or Scenario(draw, truth) around a function of your own.")
    if not isinstance(estimators, Mapping) or not estimators or not all(isinstance(name, str) for name in estimators):
        raise ValueError("estimators must map names to estimators, such as {'ols': OLS()}.")
    level, chunk = as_level(level), None if chunk is None else as_count(chunk, "chunk")

    plan, needed = [], 0
    for condition, names in zip(crossed(grid), labels(grid), strict=True):
        checked = scenario.under(condition)
        key_data = np.asarray(jax.random.key_data(condition_key(key, condition)))
        sampler = sampler_for(checked)
        runner = engine.Runner(key_data, sampler, _methods(estimators, sampler), replicates, chunk)
        runner.lanes()
        shapes = runner.shapes()
        needed += replicates * sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
        plan.append(Results(condition, names, checked, runner, _truth(checked.true_value(), shapes), level, keep))
    if keep and needed > 0.7 * engine.host_memory():
        raise ValueError(
            f"Keeping every estimate needs {needed / 2**30:,.0f} GiB, which does not fit in memory. "
            "Pass keep=False to keep only the summaries."
        )
    if checkpoint is not None:
        claim(Path(checkpoint), digest([replicates, keep, level, *map(_identifying, plan)]))
    _run(plan, None if checkpoint is None else Path(checkpoint))
    return Study(plan)


def _identifying(results: Results) -> list[Any]:
    """A linear model stands for its sampler, whose factorisations would differ between machines."""
    runner = results.runner
    return [runner.key_data, getattr(runner.sampler, "model", runner.sampler), [*runner.methods.items()], results.truth]


def _methods(estimators: Mapping[str, Any], sampler: Any) -> dict[str, Any]:
    def checked(method: Any) -> Any:
        if callable(method) and not isinstance(method, type):
            return Function.of(method, shapes_of(sampler, "data"))
        return require_estimator(method).checked(sampler.row_shapes())

    return {name: checked(method) for name, method in estimators.items()}


def _truth(truth: np.ndarray, shapes: engine.Outcomes) -> np.ndarray:
    for name, outcome in shapes.items():
        if truth.size > 1 and np.squeeze(np.empty(outcome.estimate.shape, bool)).shape != np.squeeze(truth).shape:
            raise ValueError(
                f"{name!r} returns estimates of shape {outcome.estimate.shape}, but the truth has shape {truth.shape}."
            )
        if truth.ndim and outcome.estimate.size != truth.size:
            raise ValueError(f"{name!r} returns {outcome.estimate.size} estimates, but the truth has {truth.size}.")
    return truth.astype(np.float64).reshape(-1)


def _run(plan: list[Results], folder: Path | None) -> None:
    total = sum(results.runner.replicates for results in plan)
    quiet: dict[str, Any] = {"disable": True} if jax.process_index() else {}
    with progress.bar("replicates", total=total, unit_scale=True, delay=progress.DELAY_SECONDS, **quiet) as bar:
        for number, results in enumerate(plan):
            saver = None if folder is None else Checkpoint(folder, number, results)
            bar.update(results.done)
            for chunk in results.runner.chunks(results.done, to_host=results.keep):
                before = results.done
                results.add(chunk)
                bar.update(results.done - before)
                if saver is not None:
                    saver.save(when_due=results.done < results.runner.replicates)
