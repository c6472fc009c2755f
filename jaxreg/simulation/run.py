"""`simulate`."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jaxreg.base.inputs import as_count, as_key
from jaxreg.base.status import Status
from jaxreg.estimators.contract import Estimator, require_estimator
from jaxreg.simulation.samplers import RowSampler, sampler_for
from jaxreg.simulation.scenario import LinearModel
from jaxreg.simulation.study import Study


def simulate(key: jax.Array, scenario: LinearModel, estimators: Mapping[str, Estimator], *, replicates: int) -> Study:
    """Fit every estimator to the same `replicates` data sets."""
    key, replicates = as_key(key), as_count(replicates, "replicates", 2)
    model = scenario.checked()
    sampler = sampler_for(model)
    example = jax.eval_shape(sampler.rows, key)
    checked = {name: require_estimator(estimator).checked(example) for name, estimator in estimators.items()}
    size = min(replicates, max(1, 2**20 // len(model.beta) ** 2))
    chunks = [
        _run_chunk(key, jnp.arange(start, start + size), sampler, checked) for start in range(0, replicates, size)
    ]
    results = jax.tree.map(lambda *parts: jnp.concatenate(parts)[:replicates], *chunks)
    coef, intercepts, codes = ({name: results[name][field] for name in checked} for field in range(3))
    return Study(coef, intercepts, {name: Status(code) for name, code in codes.items()}, model.beta)


@jax.jit
def _run_chunk(key: jax.Array, indices: Any, sampler: RowSampler, estimators: dict[str, Estimator]) -> Any:
    def replicate(index: Any) -> Any:
        own_key = jax.random.fold_in(key, index)
        data, rows = sampler.compressed(own_key), sampler.rows(own_key)
        fits = {name: each.fit(rows if each.needs_rows else data) for name, each in estimators.items()}
        return {name: (fit.coef, fit.intercept, fit.status.code) for name, fit in fits.items()}

    return jax.vmap(replicate)(indices)
