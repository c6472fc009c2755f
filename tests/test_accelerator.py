"""The routes that only an accelerator takes. Without one, they run on the CPU under another name."""

from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_close, table

import jaxreg as jr
from jaxreg.base import tracing
from jaxreg.core import spectrum
from jaxreg.selection import folds, tuned
from jaxreg.simulation import engine


@pytest.fixture
def accelerator(monkeypatch):
    @contextmanager
    def taking(everything=True):
        with monkeypatch.context() as patch:
            patch.setattr(jax, "default_backend", lambda: "gpu")
            patch.setattr(tracing, "MOST_HOST_CELLS", 0 if everything else 2**22)
            patch.setattr(folds, "_FEW_CELLS", 0)
            patch.setattr(engine, "_FEWEST_ON_DEVICE", 1)
            yield patch

    return taking


def test_small_host_data_of_a_new_shape_compile_nothing(rng, accelerator, compilations):
    with accelerator(everything=False):
        for rows in (900, 901):
            compilations.clear()
            fit = jr.fit(jr.Tuned(jr.Ridge()), *table(rng, rows, 40))
    assert not compilations
    assert fit.coef.devices() == {jax.devices()[0]}


@pytest.mark.thorough
@pytest.mark.parametrize("place", [np.asarray, jnp.asarray])
def test_uneven_weighted_folds_and_chunks_of_targets_match_refits(rng, accelerator, place):
    X, Y, weights = rng.normal(size=(60, 4)) + 50, rng.normal(size=(60, 6)), rng.uniform(size=60)
    Y[:, :3] += X[:, :3]
    labels, grid = rng.permutation(np.repeat([0, 1, 2], [3, 22, 35])), np.array([0.1, 10.0, 1000.0])
    weights[:5] = 0

    def held_squares(lam, held):
        fit = jr.fit(jr.Ridge(lam), X[~held], Y[~held], weights=weights[~held])
        return weights[held] @ (Y[held] - jr.predict(fit, X[held])) ** 2

    errors = np.array([sum(held_squares(lam, labels == fold) for fold in range(3)) for lam in grid]) / weights.sum()
    with accelerator() as patch, pytest.warns(jr.FitWarning, match="grid"):
        patch.setattr(tuned, "accelerator_memory", lambda: 3 * 20 * 8 * tuned._COPIES_OF_FOLDS)
        estimator = jr.Tuned(jr.Ridge(), jr.ByGroup(labels), grid, per_target=True)
        fit = jr.fit(estimator, place(X), place(Y), weights=place(weights))
    assert_close(fit.curve.error, errors, 1e-10)
    assert_close(fit.coef, jr.fit(jr.Ridge(jr.PerTarget(grid[errors.argmin(0)])), X, Y, weights=weights).coef, 1e-10)


@pytest.mark.parametrize("least_df", [1.0, 0.2])
def test_summaries_on_the_device_match_those_of_kept_replicates(accelerator, least_df):
    def method(x):
        estimates = jnp.where(x[2] > 1.5, jnp.nan, x[:2])
        return estimates, jnp.where(x[3] > 1.5, jnp.nan, abs(x[4:6]) / 2), least_df + 20 * x[6] ** 4

    def study(keep):
        scenario = jr.Scenario(lambda key: jax.random.normal(key, (7,)), np.array([0.0, 0.3]))
        return jr.simulate(jax.random.key(0), scenario, {"m": method}, replicates=3000, chunk=1500, keep=keep)

    def figures(study):
        performance = study.performance()
        cells = [[cell["estimate"], cell["mcse"]] for cell in performance.records]
        with pytest.warns(jr.FitWarning, match="not finite"):
            risk = study.risk("m")
        return np.r_[np.ravel(cells), *map(np.ravel, jax.tree.leaves(risk))], performance.notes

    with accelerator():
        found, notes = figures(study(False))
    expected, expected_notes = figures(study(True))
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert notes == expected_notes


def test_many_correlated_float32_columns_need_no_robust_spectrum(rng, monkeypatch):
    X = np.float32((rng.normal(size=(600, 150)) + 3 * rng.normal(size=(600, 1))) * np.geomspace(1, 30, 150))
    y, grid = np.float32(X @ rng.normal(size=150) + rng.normal(size=600)), [0.0, 1.0, 1e4]
    expected = jr.path(jr.Ridge(), np.float64(X), y, grid=grid).coef
    monkeypatch.setattr(tracing, "MOST_HOST_CELLS", 2**22)
    monkeypatch.delattr(spectrum, "_by_graded_svd")
    found = jr.path(jr.Ridge(), X, y, grid=grid).coef
    assert found.dtype == np.float32
    assert_close(found, expected, 1e-4)
