"""Small inputs that break regression software, with their exact answers."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import FOUR_POINTS, B, U, V, W, assert_close

import jaxreg as jr


@pytest.fixture(params=["eager", "compressed", pytest.param("jit", marks=pytest.mark.thorough)])
def fit(request):
    def through_compress(estimator, X, y, weights=None):
        return jr.fit(estimator, jr.compress(X, y, weights=weights))

    return {"eager": jr.fit, "compressed": through_compress, "jit": jax.jit(jr.fit)}[request.param]


def test_line(fit):
    assert_close(fit(jr.OLS(), *B).coef, [7 / 5])
    ridge = fit(jr.Ridge(1.0), *B)
    assert_close([ridge.intercept, *ridge.coef], [5 / 4, 7 / 6])
    assert ridge.status.ok


@pytest.mark.parametrize(
    ("weights", "expected"), [([1.0, 2, 3, 4], [87 / 110, 16 / 11]), ([1.0, 1, 0, 1], [26 / 17, 23 / 17])]
)
def test_weights(fit, weights, expected):
    result = fit(jr.Ridge(1.0), *B, weights=np.array(weights))
    assert_close([result.intercept, *result.coef], expected)


def test_a_zero_weight_hides_any_value(fit):
    result = fit(
        jr.Ridge(1.0), np.array([0, 1, 1e300, 3]), np.array([1, 3, -1e300, 6]), weights=np.array([1.0, 1, 0, 1])
    )
    assert_close([result.intercept, *result.coef], [26 / 17, 23 / 17])


@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
def test_integers_become_float64(fit, dtype):
    result = fit(jr.OLS(), B[0].astype(dtype), B[1].astype(dtype))
    assert result.coef.dtype == np.float64
    assert_close(result.coef, [1.4])


def test_rank_cutoff_does_not_grow_with_n_in_float32(fit):
    X, y = np.tile(np.c_[100 * U, V], (25_000, 1)), np.tile(2 * U + 3 * V, 25_000)
    result = fit(jr.OLS(), X.astype(np.float32), y.astype(np.float32))
    np.testing.assert_allclose(result.coef, [0.02, 3], rtol=1e-5)


def test_offset(fit):
    assert_close(fit(jr.OLS(), B[0] + 1e9, B[1]).coef, [1.4])


@pytest.mark.parametrize("unit", [1e7, 1e-200, 1e200])
def test_units(fit, unit):
    result = fit(jr.OLS(), np.c_[unit * U, V], 2 * U + 3 * V)
    np.testing.assert_allclose(result.coef, [2 / unit, 3], rtol=1e-12)


@pytest.mark.filterwarnings("ignore::jaxreg.FitWarning")
def test_collinear_up_to_rounding(fit):
    X = np.c_[(0.1 * B[0]) * 1000 + 7, (0.3 * B[0]) * 1000 + 7]
    result = fit(jr.OLS(), X, B[1])
    assert result.status.rank_deficient and not result.status.ok and result.rank == 1
    assert_close(result.coef, [0.0014, 0.0042])


def test_rank_warns_for_ols_and_not_for_the_limit_of_ridge():
    with pytest.warns(jr.FitWarning, match="rank deficient") as caught:
        ols = jr.fit(jr.OLS(), *W)
    assert caught[0].filename == __file__
    limit = jr.fit(jr.Ridge(0.0), *W)
    assert limit.status.ok
    assert_close(limit.coef, ols.coef)
    assert_close(jr.fit(jr.Ridge(1e-15), *W).coef, ols.coef)


def test_condition_number_is_not_squared(fit):
    X, y = np.float32([[1, 1], [1e-4, 0], [0, 1e-4]]), np.float32([3, 1e-4, 2e-4])
    assert_close(fit(jr.OLS(intercept=False), X, y).coef, [1, 2], 2e-3)  # QR's own error is eps * 1e4.


def test_constant_column(fit):
    X, y = np.c_[[0.0, 1, 2], [0.1] * 3], np.array([1.0, 3, 2])
    assert_close(fit(jr.Ridge(1.0), X, y).coef, [1 / 3, 0])
    assert fit(jr.Ridge(1.0, standardize=True), X, y).coef[1] == 0


def test_per_feature_penalty_on_wide_data(fit):
    result = fit(jr.Ridge(jr.PerFeature(np.array([1.0, 2, 3, 4])), intercept=False), *W)
    np.testing.assert_allclose(result.coef, [0.876833, 0.692669, -0.012903, 0.331378], atol=1e-6)


def test_ridge_covariance():
    risk = jr.risk(jr.Ridge(1.0), B[0], [1.0], 1.0)
    assert_close([risk.variance, *risk.bias, risk.mse], [5 / 36, -1 / 6, 1 / 6])
    assert_close(jr.oracle(jr.Ridge(), B[0], [1.0], 1.0).lam, 1.0)
    assert_close(jax.grad(lambda lam: jr.risk(jr.Ridge(lam), B[0], [1.0], 1.0).mse)(0.0), -0.08)


def test_repeated_singular_values():
    gradient = jax.grad(lambda X: jr.fit(jr.Ridge(3.0, intercept=False), X, [1, 2]).coef.sum())(jnp.eye(2))
    assert_close(gradient, [[1 / 8, 1 / 16], [5 / 16, 1 / 4]])


def test_tall_data_need_no_large_buffer(rng):
    x = np.arange(1, 200_001)
    assert_close(jr.fit(jr.OLS(), x, 3 * x).coef, [3.0])
    X = rng.normal(size=(100_000, 20))
    X[:, 0] = X[:, 1]
    y = X[:, 2].copy()
    jr.fit(jr.Ridge(), X, y)
    tracemalloc.start()
    jr.fit(jr.Ridge(), X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_y_as_a_column(fit):
    result = fit(jr.OLS(), B[0], B[1][:, None])
    assert_close(result.coef, [[1.4]])
    assert jr.predict(result, B[0]).shape == (4, 1)


@pytest.mark.parametrize(
    ("estimator", "coef", "fitted", "rss"),
    [
        (jr.OLS(intercept=False), [23 / 7, -1 / 4], [-5.9464, -3.1607, -0.1250, 7.9821], 3.669643),
        (jr.Ridge(1.0, intercept=False), [361 / 176, 207 / 704], [-4.8374, -2.1982, 0.1470, 8.3587], 6.041966),
    ],
)
def test_four_point_example(estimator, coef, fitted, rss):
    result = jr.fit(estimator, *FOUR_POINTS)
    assert_close(result.coef, coef)
    np.testing.assert_allclose(jr.predict(result, FOUR_POINTS[0]), fitted, atol=5e-5)
    assert result.rss == pytest.approx(rss, abs=1e-6)
