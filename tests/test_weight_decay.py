import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import statsmodels.api as sm
from oracles import FOUR_POINTS, assert_close, exact_ridge, relative_error, table
from sklearn import datasets

import jaxreg as jr


@pytest.fixture
def data(rng):
    return table(rng, 40, 4)


@pytest.mark.parametrize("load", [datasets.load_wine, datasets.load_breast_cancer, datasets.load_digits])
@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-8), (np.float32, 1e-4)])
def test_default_reaches_the_closed_form_on_unscaled_tables(load, dtype, tol):
    X, y = (part.astype(dtype) for part in load(return_X_y=True))
    centred = X - X.mean(0, dtype=float)
    expected = np.linalg.lstsq(np.r_[centred, np.eye(X.shape[1])], np.r_[y, np.zeros(X.shape[1])], rcond=0)[0]
    result = jr.fit(jr.WeightDecay(1.0), X, y)
    assert result.status.ok and result.coef.dtype == dtype
    assert_close(result.coef, expected, tol)


@pytest.mark.parametrize(
    "optimizer",
    [optax.sgd(0.3), optax.sgd(0.1, momentum=0.9), optax.adam(1e-2), optax.lbfgs()],
    ids=str.split("sgd momentum adam lbfgs"),
)
def test_any_optimizer_reaches_ridge(data, optimizer):
    result, exact = jr.fit(jr.WeightDecay(2.0, optimizer), *data), exact_ridge(*data, 2.0)
    assert result.status.ok and 0 < result.steps < 100_000
    assert_close(
        [*result.coef, result.intercept, result.rss, result.df],
        [*exact.coef, exact.intercept, exact.rss, exact.df],
        1e-8,
    )


@pytest.mark.parametrize("batch_size", [None, 8])
def test_weights_options_and_many_targets(rng, batch_size):
    X, Y = table(rng, 40, 4, targets=3)
    Y[:, 2] = 7
    weights, lams = rng.integers(0, 3, 40), [0.0, 5.0, 1.0]
    estimator = jr.WeightDecay(jr.PerTarget(lams), standardize=True, batch_size=batch_size)
    result = jr.fit(estimator, X, Y, weights=weights)
    assert_close(
        result.coef.T,
        [exact_ridge(X, y, lam, weights, standardize=True).coef for y, lam in zip(Y.T, lams, strict=True)],
        1e-8,
    )


@pytest.mark.parametrize("lam", [0.0, 1.0])
def test_wide_data(rng, lam):
    X, y = table(rng, 5, 9)
    assert_close(jr.fit(jr.WeightDecay(lam), X, y).coef, exact_ridge(X, y, lam).coef, 1e-8)


def test_default_minibatches_reach_the_closed_form_on_collinear_columns():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    assert_close(
        jr.fit(jr.WeightDecay(1.0, batch_size=32, standardize=True), X, y).coef,
        jr.fit(jr.Ridge(1.0, standardize=True), X, y).coef,
        1e-8,
    )


@pytest.mark.thorough
def test_minibatch_adam_converges_only_with_variance_reduction(data):
    options = {"batch_size": 8, "key": jax.random.key(1), "max_steps": 20_000}
    assert_close(
        jr.fit(jr.WeightDecay(2.0, optax.adam(1e-2), **options), *data).coef, exact_ridge(*data, 2.0).coef, 1e-8
    )
    with pytest.warns(jr.FitWarning, match="did not converge"):
        plain = jr.fit(jr.WeightDecay(2.0, optax.adam(1e-3), variance_reduction=False, **options), *data)
    assert 1e-6 < relative_error(plain.coef, exact_ridge(*data, 2.0).coef) < 0.2


def decayed(optimizer):
    return jr.fit(jr.WeightDecay(1.0, optimizer, decay="optimizer", intercept=False), *FOUR_POINTS)


def test_decay_in_the_optimizer():
    before, after = jr.convert.to_weight_decay(1.0, 4), jr.convert.to_weight_decay(1.0, 4, momentum=0.5)
    for optimizer in [
        optax.chain(optax.add_decayed_weights(before), optax.sgd(0.02, momentum=0.5)),
        optax.chain(optax.trace(0.5), optax.add_decayed_weights(after), optax.scale(-0.02)),
    ]:
        assert_close(decayed(optimizer).coef, [361 / 176, 207 / 704], 1e-8)


def test_adamw_is_reported_as_not_ridge():
    with pytest.warns(jr.FitWarning, match="AdamW, is not ridge"):
        result = decayed(optax.adamw(1e-2, weight_decay=0.5))
    assert result.status.not_converged
    assert relative_error(result.coef, [361 / 176, 207 / 704]) > 0.01


def test_a_small_gradient_alone_is_not_convergence(rng):
    X, y = table(rng, 40, 2)
    X[:, 1] = X[:, 0] + 1e-11 * rng.normal(size=40)
    with pytest.warns(jr.FitWarning):
        result = jr.fit(jr.WeightDecay(0.0, optax.sgd(0.5), max_steps=200, history=True), X, y)
    assert result.history.gradient[-1] < 1e-9 and result.history.distance[-1] > 0.9


def test_history(data):
    result = jr.fit(jr.WeightDecay(2.0, history=True), *data)
    assert result.history.objective.shape == (result.steps + 1,)
    assert_close(result.history.objective[0], 40 * data[1].var())
    assert_close(result.history.objective[-1], result.rss + 2 * (result.coef**2).sum())
    assert result.history.gradient[-1] <= 1e-9


@pytest.mark.thorough
def test_derivatives_are_implicit_and_nan_without_convergence(data):
    def gradient(estimator):
        return jax.jit(jax.grad(lambda lam, X: jr.fit(estimator(lam), X, data[1]).coef.sum(), (0, 1)))(2.0, data[0])

    for ours, closed in zip(gradient(jr.WeightDecay), gradient(jr.Ridge), strict=True):
        assert_close(ours, closed)
    assert all(jnp.isnan(part).all() for part in gradient(lambda lam: jr.WeightDecay(lam, max_steps=1)))


def test_converters(data):
    X, y = data
    alpha = jr.convert.to_statsmodels(3.0, 40)
    theirs = sm.OLS(y, sm.add_constant(X)).fit_regularized(alpha=np.r_[0, [alpha] * 4], L1_wt=0).params
    assert_close(theirs[1:], exact_ridge(X, y, 3.0).coef, 1e-9)
    assert_close(jr.convert.from_statsmodels(alpha, 40), 3.0)
    for loss, decay in {"mse": 0.15, "half_mse": 0.075, "rss": 6, "half_rss": 3}.items():
        assert_close(jr.convert.to_weight_decay(3.0, 40, loss=loss), decay)
        assert_close(jr.convert.from_weight_decay(decay, 40, loss=loss), 3.0)
