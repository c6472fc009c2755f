import os
import subprocess
import sys

import array_api_strict
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from oracles import B, assert_close, table

import jaxreg as jr

X, y = np.arange(12.0).reshape(6, 2) ** 2, np.arange(6.0)


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": spoiled(X, (4, 1), np.nan)}, "X must be finite, but has NaN at row 4, column 1"),
        ({"X": spoiled(np.ones((50_000, 2)), (7, 0), -np.inf), "y": np.ones(50_000)}, "infinity at row 7, column 0"),
        ({"X": spoiled(X.T, (1, 3), np.inf), "y": y[:2]}, "infinity at row 1, column 3"),
        ({"y": spoiled(y, 2, np.inf)}, "y must be finite, but has infinity at row 2"),
        ({"y": y[:5]}, "X has 6 rows but y has 5"),
        ({"y": None}, "y is missing"),
        ({"X": X[:0], "y": y[:0]}, "X has no rows"),
        ({"X": X[:, :0]}, "X has no columns"),
        ({"X": X[None]}, "X must be a vector or a matrix"),
        ({"X": [[1, 2], [3]]}, "ragged"),
        ({"X": X + 1j}, "complex"),
        ({"X": X.astype(str)}, "text"),
        ({"X": X.astype(str).astype(object)}, "text"),
        ({"y": y.astype("datetime64[D]")}, "dates"),
        ({"X": np.ma.masked_less(X, 2)}, "masked"),
        ({"X": scipy.sparse.csr_array(X)}, "sparse"),
        ({"weights": spoiled(y, 3, -1)}, "weights must not be negative, but has -1.0 at row 3"),
        ({"weights": spoiled(y, 3, np.nan)}, "weights must be finite"),
        ({"weights": 0 * y}, "all zero"),
        ({"weights": y[:, None]}, "one value per row"),
        ({"estimator": jr.Ridge(-1.0)}, "lam must not be negative"),
        ({"estimator": jr.Ridge(np.nan)}, "lam must be finite"),
        ({"estimator": jr.Ridge([1.0, 2.0])}, "must name its axis"),
        ({"estimator": jr.Ridge(jr.PerFeature([1.0]))}, "one lam per column of X"),
        ({"estimator": jr.Ridge(jr.PerTarget([1.0, 2.0]))}, "one lam per column of y"),
        ({"estimator": jr.Ridge(jr.PerGroup([1.0, 2.0], [0, 2]))}, "labels from 0 to 1"),
        ({"estimator": jr.Ridge(jr.PerGroup([1.0, 2.0], [0]))}, "one label per column"),
        ({"estimator": jr.Ridge}, "parentheses"),
        ({"estimator": jr.WeightDecay(1.0, "adam")}, "optax optimizer"),
        ({"estimator": jr.WeightDecay(1.0, decay="optimizer")}, "needs an optimizer"),
        ({"estimator": jr.WeightDecay(1.0, batch_size=0)}, "batch_size"),
        ({"X": jr.compress(X, y)}, "already hold y"),
    ],
)
def test_fit_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        jr.fit(**{"estimator": jr.Ridge(), "X": X, "y": y, **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jr.compress(spoiled(X, (1, 0), np.nan), y), "row 1, column 0"),
        (lambda: jr.path(jr.Ridge(), spoiled(X, (1, 0), np.nan), y), "row 1, column 0"),
        (lambda: jr.path(jr.Ridge(), X, y, grid=[]), "not empty"),
        (lambda: jr.path(jr.Ridge(), X, y, grid=[1, -1]), "grid must not be negative"),
        (lambda: jr.predict(jr.fit(jr.Ridge(), X, y), X[0]), "for one row"),
        (lambda: jr.predict(jr.fit(jr.Ridge(), X, y), spoiled(X, (1, 0), np.nan)), "row 1, column 0"),
        (lambda: jr.risk(jr.Ridge(), spoiled(X, (1, 0), np.nan), [1, 2], 1), "row 1, column 0"),
        (lambda: jr.risk(jr.Ridge(), X, [1, 2, 3], 1), "one entry per column of X"),
        (lambda: jr.risk(jr.Ridge(), X, [1, 2], -1), "sigma must not be negative"),
        (lambda: jr.risk(jr.Ridge(), X, [1, 2], 1, at=X[:2], mean=y), "pass mean_at"),
        (lambda: jr.risk(jr.WeightDecay(), X, [1, 2], 1), "Use simulate"),
        (lambda: jr.oracle(jr.OLS(), X, [1, 2], 1), "no lam"),
        (lambda: jax.grad(lambda lam: jr.fit(jr.Ridge(lam), X, y).rss)(-1.0), "lam must not be negative"),
        (lambda: jax.jit(lambda lam: jr.fit(jr.Ridge(lam), X, spoiled(y, 1, np.nan)))(1.0), "row 1"),
    ],
)
def test_other_functions_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("convert", [jnp.asarray, array_api_strict.asarray, np.ndarray.tolist, np.asfortranarray])
def test_array_types(convert):
    assert_close(jr.fit(jr.OLS(), convert(B[0]), convert(B[1])).coef, [1.4])


def test_booleans_are_indicators():
    assert_close(jr.fit(jr.OLS(), B[0] > 1, B[1]).coef, [2.0])


@pytest.mark.parametrize("shape", [(8, 3), (3, 8), (20_000, 3)])
def test_inputs_are_never_changed(rng, shape):
    inputs = (*table(rng, *shape), rng.uniform(size=shape[0]))
    for array in inputs:
        array.flags.writeable = False
    assert jr.fit(jr.Ridge(standardize=True), *inputs[:2], weights=inputs[2]).status.ok


def test_without_64_bit_mode_float64_is_refused():
    script = """
import numpy as np, jaxreg as jr
print(jr.fit(jr.OLS(), np.float32([0, 1, 2, 3]), [1, 3, 2, 6]).coef.dtype)
jr.fit(jr.OLS(), np.arange(4.0), np.arange(4.0))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "JAX_ENABLE_X64": "0"}, capture_output=True, text=True
    )
    assert done.stdout == "float32\n"
    assert "Unset JAX_ENABLE_X64" in done.stderr
