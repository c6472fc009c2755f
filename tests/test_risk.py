import jax
import numpy as np
import pytest
from oracles import FOUR_POINTS, assert_close, exact_ridge, table

import jaxreg as jr


def by_weights(X, mean, lam, sigma, weights=None, at=None, **options):
    """Expectation and variance of each slope or prediction, from the exact weights on y."""
    w = np.ones(len(X)) if weights is None else weights
    on_y = exact_ridge(X, mean, lam, weights, **options).weights_on_y
    if at is not None:
        share = options.get("intercept", True) * w / w.sum()
        on_y = (at - share @ X) @ on_y + share
    return on_y @ mean, sigma**2 * (on_y[:, w > 0] ** 2 / w[w > 0]).sum(1)


@pytest.mark.parametrize("shape", [(10, 4), (4, 6)], ids=["tall", "wide"])
@pytest.mark.parametrize("options", [{}, {"intercept": False, "standardize": True}])
def test_equals_the_exact_weights(rng, shape, options):
    n, p = shape
    X, beta, at = table(rng, n, p)[0], rng.normal(size=p), table(rng, 3, p)[0]
    X[:, 1] = 2 * X[:, 0]
    weights, mean = np.r_[0, rng.uniform(1, 2, n - 1)], X @ beta + 4
    for lam in (0.0, 3.0, np.r_[rng.uniform(1, 9, p - 1), 0]):
        estimator = jr.Ridge(jr.PerFeature(lam) if np.ndim(lam) else lam, **options)
        for target, keywords in [(beta, {}), (at @ beta + 4, {"at": at})]:
            risk = jr.risk(estimator, X, beta, 1.5, weights=weights, intercept=4.0, each=True, **keywords)
            expected, variance = by_weights(X, mean, lam, 1.5, weights, **keywords, **options)
            np.testing.assert_allclose(risk.bias, expected - target, atol=1e-10)
            assert_close(risk.variance, variance, 1e-10)


def test_mse_is_variance_plus_squared_bias_and_noise_stands_apart(rng):
    X, beta = table(rng, 10, 4)[0], rng.normal(size=4)
    each, total = (jr.risk(jr.Ridge(3.0), X, beta, 2.0, each=each) for each in (True, False))
    assert_close([total.bias2, total.variance], [each.bias2.sum(), each.variance.sum()])
    assert_close(total.mse, total.bias2 + total.variance)
    assert total.noise is None
    ols = jr.risk(jr.OLS(), X, beta, 2.0, at=X)
    assert ols.bias2 == 0
    assert_close([ols.noise, ols.mse, ols.prediction_error], [4, 4 * 5 / 10, 4 + 4 * 5 / 10])


def test_contrast(rng):
    X, beta, contrast = table(rng, 10, 4)[0], rng.normal(size=4), np.array([1.0, -1, 0, 2])
    on_y = contrast @ exact_ridge(X, X @ beta, 3.0).weights_on_y
    risk = jr.risk(jr.Ridge(3.0), X, beta, 2.0, contrast=contrast)
    assert_close([risk.bias2, risk.variance], [(on_y @ X @ beta - contrast @ beta) ** 2, 4 * on_y @ on_y], 1e-10)


def test_degree_trades_bias_for_variance_when_the_mean_is_outside_the_model():
    x, new = np.linspace(-1, 1, 12), np.linspace(-0.9, 0.9, 5)
    risks = []
    for degree in (1, 3, 5):
        X, at = (np.vander(points, degree + 1)[:, :-1] for points in (x, new))
        risks.append(jr.risk(jr.OLS(), X, None, 0.5, mean=np.sin(3 * x), at=at, mean_at=np.sin(3 * new)))
        expected, variance = by_weights(X, np.sin(3 * x), 0.0, 0.5, at=at)
        assert_close(
            [risks[-1].bias2, risks[-1].variance], [((expected - np.sin(3 * new)) ** 2).mean(), variance.mean()]
        )
    assert risks[0].bias2 > risks[1].bias2 > risks[2].bias2
    assert risks[0].variance < risks[1].variance < risks[2].variance


def test_many_targets(rng):
    X, beta, sigma, lams = table(rng, 10, 4)[0], rng.normal(size=(4, 2)), np.array([1.0, 2]), np.array([0.5, 4])
    singles = [jr.risk(jr.Ridge(lams[j]), X, beta[:, j], sigma[j]).mse for j in range(2)]
    assert_close(jr.risk(jr.Ridge(jr.PerTarget(lams)), X, beta, sigma).mse, singles)
    best = jr.oracle(jr.Ridge(jr.PerTarget(lams)), X, beta, sigma)
    assert_close(best.lam.values, [jr.oracle(jr.Ridge(), X, beta[:, j], sigma[j]).lam for j in range(2)], 1e-9)


def test_some_ridge_always_beats_ols(rng):
    for _ in range(10):
        X, beta = table(rng, 10, 4)[0], rng.normal(size=4) * 10 ** rng.uniform(-2, 2)
        best = jr.oracle(jr.Ridge(), X, beta, 1.0)
        assert best.lam > 0
        assert jr.risk(best, X, beta, 1.0).mse < jr.risk(jr.OLS(), X, beta, 1.0).mse


def test_oracle_finds_the_lower_of_two_minima():
    X, grid = np.diag([1e3, 1.0]), np.logspace(-6, 12, 2000)
    for beta in ([1e-4, 2.0], [1e-4, 1e-3]):
        estimator = jr.Ridge(intercept=False)
        curve = jax.vmap(lambda lam, beta=beta: jr.risk(jr.Ridge(lam, intercept=False), X, beta, 1.0, at=X).mse)(grid)
        assert jr.risk(jr.oracle(estimator, X, beta, 1.0, at=X), X, beta, 1.0, at=X).mse <= curve.min()


@pytest.mark.parametrize(("beta", "sigma"), [(1e6, 1.0), (1e-5, 1.0), (1.0, 0.0)])
def test_oracle_far_outside_the_spectrum(beta, sigma):
    assert_close(jr.oracle(jr.Ridge(), [0, 1, 2, 3], [beta], sigma).lam, (sigma / beta) ** 2, 1e-8)


def test_oracle_shrinks_a_zero_truth_to_nothing():
    assert jr.risk(jr.oracle(jr.Ridge(), [0, 1, 2, 3], [0.0], 1.0), [0, 1, 2, 3], [0.0], 1.0).mse < 1e-30


def test_four_point_example():
    X, y = FOUR_POINTS
    ols = jr.fit(jr.OLS(intercept=False), X, y)
    truth = (X, ols.coef, np.sqrt(ols.rss / 2))
    best = jr.oracle(jr.Ridge(intercept=False), *truth)
    mses = [jr.risk(each, *truth).mse for each in (jr.OLS(intercept=False), jr.Ridge(1.0, intercept=False), best)]
    np.testing.assert_allclose([*mses, best.lam], [1.442, 2.295, 1.259, 0.192], atol=5e-4)


def test_collinear_weights_oppose_under_ols_and_follow_the_correlations_under_ridge():
    X, y = FOUR_POINTS
    second = jr.path(jr.Ridge(intercept=False), X, y, grid=[0, 98 / 305, 100]).coef[:, 1]
    assert second[0] < 0 < second[2] and (X.T @ y > 0).all()
    assert abs(second[1]) < 1e-14


def test_ridge_is_linear_in_y_depends_on_units_and_spares_the_intercept(rng):
    X, Y = table(rng, 10, 4, targets=2)
    coef = jr.fit(jr.Ridge(3.0), X, Y).coef
    assert_close(jr.fit(jr.Ridge(3.0), X, Y @ [2, -1]).coef, coef @ np.array([2.0, -1]))
    huge = jr.fit(jr.Ridge(1e30), X, Y)
    assert abs(huge.coef).max() < 1e-20
    assert_close(huge.intercept, Y.mean(0))
    assert not np.allclose(jr.fit(jr.Ridge(3.0), X / 100, Y).coef / 100, coef, rtol=0.1)
    assert_close(*(jr.fit(jr.Ridge(3.0, standardize=True), X * unit, Y).coef * unit for unit in (1, 100)))
