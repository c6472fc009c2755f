import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import assert_close, exact_ridge, table

import jaxreg as jr


def batches(size, *arrays):
    return (tuple(part[start : start + size] for part in arrays) for start in range(0, len(arrays[0]), size))


@given(st.integers(0, 10**6), st.sampled_from([(90, 4), (7, 9)]), st.sampled_from([1, 3, 40]), st.booleans())
def test_batches_give_the_exact_answer(seed, shape, size, intercept):
    rng = np.random.default_rng(seed)
    (X, y), weights = table(rng, *shape), rng.integers(0, 3, shape[0]) + (np.arange(shape[0]) < 2)
    X[:, 0] = np.sort(X[:, 0]) + 1e6 * intercept
    X[:, 1] = np.arange(shape[0]) // size
    data = jr.compress(batches(size, X, y, weights))
    fit, exact = jr.fit(jr.Ridge(0.5, intercept=intercept), data), exact_ridge(X, y, 0.5, weights, intercept)
    assert_close(fit.coef, exact.coef)
    assert_close([fit.rss, fit.df], [exact.rss, exact.df], 1e-9)
    assert len(data.rows) <= min(shape)


@pytest.mark.parametrize("shape", [(60, 4), (12, 15)])
def test_compressed_folds_validate_as_the_rows_do(rng, shape):
    X, Y = table(rng, *shape, 2)
    labels = np.resize(["a", "b", "a", "c", "b", "a"], len(X))
    parts = [jr.compress(*part[:2], folds=part[2]) for part in batches(5, X, Y, labels)]
    for data in (jr.merge(*parts), jr.compress(batches(7, X, Y, np.ones(len(X)), labels))):
        for estimator in (jr.Ridge(standardize=True), jr.Lasso()):
            tuned = jr.fit(jr.Tuned(estimator, per_target=True), data)
            expected = jr.fit(jr.Tuned(estimator, jr.ByGroup(labels), per_target=True), X, Y)
            assert_close(tuned.curve.error, expected.curve.error, 1e-8)
            assert_close(tuned.coef, expected.coef, 1e-6)
    in_turn = jr.cv_error(jr.Ridge(), jr.compress(batches(7, X, Y), folds=3), cv=jr.KFold(3))
    assert_close(in_turn, jr.cv_error(jr.Ridge(), X, Y, cv=jr.ByGroup(np.arange(len(X)) % 3)), 1e-9)
    assert_close(jr.cv_error(jr.Ridge(), data, cv=jr.GCV()), jr.cv_error(jr.Ridge(), X, Y, cv=jr.GCV()), 1e-9)


def test_many_float32_batches_and_a_reused_buffer(rng):
    X, y = (np.float32(part) for part in table(rng, 60_000, 3))
    buffer = np.empty((100, 3), np.float32)

    def refilled():
        for block, target in batches(100, X, y):
            buffer[:] = block
            yield {"X": buffer, "y": target}

    fit = jr.fit(jr.OLS(), jr.compress(refilled()))
    assert fit.coef.dtype == np.float32
    assert_close(fit.coef, jr.fit(jr.OLS(), np.float64(X), y).coef, 1e-5)


def test_frames_in_batches_keep_names_levels_and_the_dropped_count(rng):
    frame = pd.DataFrame({"x": rng.normal(size=12), "site": pd.Categorical(np.repeat(["a", "b", "c"], 4))})
    frame.loc[[3, 4, 5, 9], "x"], y = np.nan, rng.normal(size=12)
    fit = jr.fit(jr.Ridge(), jr.compress(batches(3, frame, y), missing="drop"))
    assert fit.names == ("x", "site=b", "site=c") and fit.dropped == 4
    assert_close(fit.coef, jr.fit(jr.Ridge(), frame, y, missing="drop").coef)


def test_refusals(rng):
    X, y = table(rng, 20, 3)
    whole, folded = jr.compress(X, y), jr.compress(X, y, folds=4)
    for call, message in [
        (lambda: jr.compress(iter([])), "no rows"),
        (lambda: jr.compress([(X, y), (X[:, :2], y)]), "In batch 1.*numbers of columns: 3 and 2"),
        (lambda: jr.compress([(X, y), (X, y * np.nan)]), "In batch 1.*NaN at row 0"),
        (lambda: jr.compress(X), "y is missing"),
        (lambda: jr.merge(whole, folded), "all have folds"),
        (lambda: jr.merge(whole, jr.compress(np.float32(X), np.float32(y))), "precision"),
        (lambda: jr.cv_error(jr.Ridge(), folded, cv=jr.KFold(5)), "4 fixed folds"),
        (lambda: jr.fit(jr.Tuned(jr.Ridge()), whole), "needs the rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(11, 3), (5, 6)])
def test_merging_is_differentiable(rng, shape):
    (X, y), direction = table(rng, *shape), rng.normal(size=shape)

    def loss(t, merged):
        rows = X + t * direction
        data = (
            jr.merge(jr.compress(rows[:2], y[:2] + t), jr.compress(rows[2:], y[2:] + t))
            if merged
            else jr.compress(rows, y + t)
        )
        fit = jr.fit(jr.Ridge(standardize=True), data)
        return fit.coef.sum() + fit.intercept + fit.rss

    both = jax.jit(lambda t, merged: jax.jvp(jax.grad(lambda t: loss(t, merged)), (t,), (1.0,)), static_argnums=1)
    assert_close(both(0.0, True), both(0.0, False), 1e-9)


SHARDED = """
import re, jax, numpy as np, jaxreg as jr
from jax.sharding import AxisType, NamedSharding, PartitionSpec
rng = np.random.default_rng(0)
X, y, weights = rng.normal(size=(40_000, 3)) + 5, rng.normal(size=40_000), np.arange(40_000.0) // 10_000
expected = jr.fit(jr.Ridge(), X, y, weights=weights).coef
for kind in (AxisType.Auto, AxisType.Explicit):
    sharded = jax.device_put(X, NamedSharding(jax.make_mesh((4,), ("rows",), (kind,)), PartitionSpec("rows")))
    fit = lambda X: jr.fit(jr.Ridge(), X, y, weights=weights).coef
    compiled = jax.jit(fit).lower(sharded).compile()
    assert not re.search(r"f64\\[40000,[2-9]\\]", compiled.as_text())
    for coef in (fit(sharded), compiled(sharded)):
        np.testing.assert_allclose(coef, expected, rtol=1e-11)
    tuned = [jr.fit(jr.Tuned(jr.Ridge()), each, y + X[:, 0]).coef for each in (sharded, X)]
    np.testing.assert_allclose(*tuned, rtol=1e-6)
"""


@pytest.mark.thorough
def test_sharded_rows_are_not_gathered():
    devices = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    result = subprocess.run([sys.executable, "-c", SHARDED], env=os.environ | devices, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
