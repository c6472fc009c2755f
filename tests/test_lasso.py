import warnings

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import B, assert_close, exact_ridge, table

import jaxreg as jr


def violation(coef, intercept, X, y, l1, l2=0.0, weights=None, scale=1.0):
    """The largest breach of the optimality conditions, as a share of what the data could pull."""
    weights = np.ones(len(y)) if weights is None else weights
    pull = 2 * (X.T @ (weights * (y - X @ coef - intercept)) - l2 * scale**2 * coef)
    breach = np.where(coef != 0, abs(pull - l1 * scale * np.sign(coef)), np.maximum(abs(pull) - l1 * scale, 0))
    return (breach / np.sqrt(weights @ X**2 * (weights @ y**2))).max()


def awkward(rng, n, p):
    X, y = table(rng, n, p)
    X[:, 1] = X[:, 0]
    X[:, 2] = 0.1
    X[:, 3] = X[:, 4] + 1e-3 * X[:, 3]
    return X, y


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.sampled_from([(40, 8), (9, 8), (6, 40)]), *[st.booleans()] * 5)
def test_optimality_along_the_path(seed, shape, net, intercept, standardize, per_feature, discrete):
    rng = np.random.default_rng(seed)
    X, y = awkward(rng, *shape)
    if discrete:
        X, y = np.float64(rng.random(shape) < 0.5) * 2 - 1, rng.integers(1, 4, len(y)) * 1.0
    weights = rng.integers(0, 3, len(y)) + (np.arange(len(y)) < 3) * 1.0
    factors = rng.integers(0, 4, shape[1]) * 1.0 if per_feature else np.ones(shape[1])
    standardize &= intercept
    options, l2 = {"intercept": intercept, "standardize": standardize}, 10 ** rng.uniform(-4, 2) * factors * net
    l1 = jr.PerFeature(factors)
    estimator = jr.ElasticNet(l1, jr.PerFeature(l2), **options) if net else jr.Lasso(l1, **options)
    fits = jax.device_get(jr.path(estimator, X, y, weights=weights))
    scale = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()) if standardize else 1.0
    for index in range(0, 100, 9):
        assert violation(fits.coef[index], fits.intercept[index], X, y, fits.lam[index], l2, weights, scale) < 1e-8
    assert fits.rss[-1] == pytest.approx(weights @ (y - X @ fits.coef[-1] - fits.intercept[-1]) ** 2, abs=1e-8)
    assert not fits.coef[-1][factors > 0].any()
    assert fits.status.ok.all()


def test_the_default_grid_ends_where_the_first_slope_enters(rng):
    X, y = table(rng, 30, 4)
    fits = jr.path(jr.Lasso(), X, y)
    assert_close(fits.lam[-1], 2 * abs(X.T @ (y - y.mean())).max(), 1e-10)
    assert fits.df[-2:].tolist() == [2, 1]
    assert_close(fits.coef[0], exact_ridge(X, y).coef, 1e-2)


@pytest.mark.thorough
def test_limits_are_least_squares_and_ridge(rng):
    for shape in [(30, 5), (5, 30)]:
        X, y = table(rng, *shape)
        net, ridge = jr.fit(jr.ElasticNet(0.0, 2.0), X, y), exact_ridge(X, y, 2.0)
        assert_close([*net.coef, net.df, net.rss], [*ridge.coef, ridge.df, ridge.rss], 1e-9)
    X = np.vander(np.linspace(0, 1, 40), 10)[:, :-1]
    assert_close(jr.fit(jr.Lasso(0.0), X, np.cos(9 * X[:, -1])).coef, exact_ridge(X, np.cos(9 * X[:, -1])).coef, 1e-7)


def test_glmnet(reference, prostate):
    for case in reference("r/glmnet.json")["fits"]:
        for l1, l2, expected in zip(case["l1"], case["l2"], case["coef"], strict=True):
            fit = jr.fit(jr.ElasticNet(l1, l2, standardize=case["standardize"]), *prostate[:2])
            assert_close([fit.intercept, *fit.coef], expected, 1e-9)
            assert (np.asarray(fit.coef) == 0).tolist() == [value == 0 for value in expected[1:]]


def test_each_target_has_its_own_penalty(rng):
    X, Y = table(rng, 30, 4, 3)
    fit = jr.fit(jr.Lasso(jr.PerTarget([0.0, 30.0, 1e9])), X, Y)
    for target, lam in enumerate([0.0, 30.0, 1e9]):
        assert violation(fit.coef[:, target], fit.intercept[target], X, Y[:, target], lam) < 1e-12
    tuned = jr.fit(jr.Tuned(jr.Lasso(), grid=[0.0, 3.0, 30.0, 1e4], per_target=True), X, Y)
    alone = jr.fit(jr.Tuned(jr.Lasso(), grid=[0.0, 3.0, 30.0, 1e4]), X, Y[:, 1])
    assert_close(tuned.coef[:, 1], alone.coef)


def test_stopping_short_is_flagged_and_the_gap_bounds_the_loss(rng):
    X, y = table(rng, 30, 6)
    with pytest.warns(jr.FitWarning, match="did not converge"):
        short = jr.fit(jr.Lasso(5.0, max_steps=2), X, y)
    best = jr.fit(jr.Lasso(5.0), X, y)
    loss = short.rss + 5 * abs(short.coef).sum() - best.rss - 5 * abs(best.coef).sum()
    assert short.status.not_converged and 0 < loss <= short.gap and best.gap < 1e-9


@pytest.mark.parametrize("n", [40, 4000])
def test_validation_equals_refitting_and_tuning_ignores_units(rng, n):
    X, y = table(rng, n, 20)
    grid, folds = [1.0, 30.0, 300.0], np.arange(n) % 10
    misses = np.empty((3, n))
    for fold in range(10):
        fits = jr.path(jr.Lasso(standardize=True), X[folds != fold], y[folds != fold], grid=grid)
        misses[:, folds == fold] = jr.predict(fits, X[folds == fold]) - y[folds == fold]
    assert_close(jr.cv_curve(jr.Lasso(standardize=True), X, y, grid=grid).error, (misses**2).mean(1), 1e-10)
    tuned, scaled = (jr.fit(jr.Tuned(jr.Lasso()), X * unit, y) for unit in (1, 1e6))
    assert_close(scaled.coef * 1e6, tuned.coef, 1e-8)
    assert tuned.lam == tuned.curve.chosen == tuned.curve.grid[tuned.curve.error.argmin()]


def test_loo_refits_and_risk_refuses():
    X, y = B
    fits = [jr.fit(jr.Lasso(3.0), np.delete(X, row), np.delete(y, row)) for row in range(4)]
    misses = [y[row] - jr.predict(fit, X[[row]])[0] for row, fit in enumerate(fits)]
    assert_close(jr.cv_error(jr.Lasso(3.0), X, y, cv=jr.LOO()), np.mean(np.square(misses)))
    for estimator in (jr.Lasso(), jr.ElasticNet(), jr.Stepwise(), jr.BestSubset(1), jr.ConstrainedRidge(1.0)):
        with pytest.raises(ValueError, match="simulate"):
            jr.risk(estimator, X, [1.0], 1.0)
    for estimator in (jr.Lasso(), jr.Stepwise(), jr.Tuned(jr.BestSubset())):
        with pytest.raises(ValueError, match="p-values"):
            jr.infer(estimator, X, y)


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(12, 4), (4, 14)], ids=["tall", "wide"])
@pytest.mark.parametrize("net", [False, True], ids=["lasso", "net"])
def test_derivatives_to_second_order(rng, shape, net):
    X, y = table(rng, *shape)
    dX, dy = rng.normal(size=shape) * X.std(0), rng.normal(size=len(y))

    def outputs(t):
        estimator = jr.ElasticNet(0.5 + t, 3 + t, standardize=True) if net else jr.Lasso(2 + t, standardize=True)
        fit = jr.fit(estimator, X + t * dX, y + t * dy)
        return fit.coef @ np.arange(1, shape[1] + 1) + fit.intercept + fit.rss + fit.df

    step, both = 1e-4, jax.jit(lambda t: jax.jvp(jax.value_and_grad(outputs), (t,), (1.0,)))
    (value, slope), (_, bend) = both(0.0)
    low, high = outputs(-step), outputs(step)
    assert_close(value, outputs(0.0), 1e-10)
    assert_close(slope, (high - low) / (2 * step), 1e-6)
    assert_close(bend, (high - 2 * outputs(0.0) + low) / step**2, 1e-4)


def test_float32_and_extreme_units(rng):
    X, y = table(rng, 200, 12)
    expected = jr.fit(jr.Lasso(50.0), np.float64(np.float32(X)), np.float64(np.float32(y))).coef
    assert_close(jr.fit(jr.Lasso(50.0), np.float32(X), np.float32(y)).coef, expected, 1e-4)
    with warnings.catch_warnings(action="error"):
        assert_close(jr.fit(jr.Lasso(50e-100), X * 1e-100, y).coef * 1e-100, jr.fit(jr.Lasso(50.0), X, y).coef)
