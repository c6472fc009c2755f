"""Constrained ridge, principal components and early stopping."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import FOUR_POINTS, U, V, assert_close, exact_ridge, table

import jaxreg as jr

SHAPES = st.sampled_from([(15, 4), (5, 9)])


def test_four_points():
    X, y = FOUR_POINTS
    assert round(float(jr.convert.to_bound(1.0, X, y, intercept=False)), 4) == 4.2936
    assert_close(jr.convert.from_bound((361 / 176) ** 2 + (207 / 704) ** 2, X, y, intercept=False), 1.0)
    slack, shut = (jr.fit(jr.ConstrainedRidge(bound, intercept=False), X, y) for bound in (10.8585, 0.0))
    assert_close([*slack.coef, slack.lam], [23 / 7, -1 / 4, 0])
    assert shut.coef.tolist() == [0, 0] and shut.lam == np.inf and shut.rss == pytest.approx(y @ y) and shut.df == 0


@given(st.integers(0, 10**6), SHAPES, st.booleans(), st.booleans())
def test_every_form_of_constraint_recovers_lam(seed, shape, intercept, standardize):
    rng = np.random.default_rng(seed)
    (X, y), weights, lam = table(rng, *shape), rng.uniform(0.5, 2, shape[0]), 10 ** rng.uniform(-2, 4)
    options = {"intercept": intercept, "standardize": standardize}
    ridge, ols = (exact_ridge(X, y, each, weights, **options) for each in (lam, 0))
    scale = np.sqrt(np.cov(X.T, aweights=weights, ddof=0).diagonal()) if standardize else 1
    norm, ols_norm = (np.linalg.norm(each.coef * scale) for each in (ridge, ols))
    for form in ({"bound": norm**2}, {"df": ridge.df}, {"fraction": norm / ols_norm}):
        fit = jr.fit(jr.ConstrainedRidge(**form, **options), X, y, weights=weights)
        assert_close(fit.coef, ridge.coef, 1e-9)
        assert_close(fit.lam, lam, 1e-7)


def test_constraints_along_a_path_and_per_target(rng):
    X, Y = table(rng, 20, 3, 2)
    fits = jr.path(jr.ConstrainedRidge(), X, Y, grid=[1e-3, 1e-2])
    assert_close((fits.coef**2).sum(1), [[1e-3, 1e-3], [1e-2, 1e-2]])
    tuned = jr.fit(jr.Tuned(jr.ConstrainedRidge(df=2)), X, Y[:, 0])
    assert_close(tuned.df, tuned.curve.chosen)


def weights_on_y(X, weights, estimator):
    """By the definitions: a truncated pseudo-inverse, or the steps themselves."""
    root, centred = jnp.sqrt(weights), X - weights @ X / weights.sum()
    scale = jnp.sqrt(weights @ centred**2 / weights.sum()) if estimator.standardize else jnp.ones(X.shape[1])
    rows = centred / scale * root[:, None]
    if isinstance(estimator, jr.PCR):
        left, values, right = jnp.linalg.svd(rows, full_matrices=False)
        kept = slice(estimator.components)
        return (right[kept].T / values[kept]) @ left[:, kept].T * root / scale[:, None]
    rate = (
        0.5 / jnp.linalg.norm(rows, 2) ** 2
        if estimator.learning_rate is None
        else 2 * estimator.learning_rate / weights.sum()
    )
    on_y = jnp.zeros(X.T.shape)
    for _ in range(estimator.steps):
        on_y += rate * rows.T @ (jnp.diag(root) - rows @ on_y)
    return on_y / scale[:, None]


FILTERS = [jr.PCR(2, standardize=True), jr.GradientDescent(7), jr.GradientDescent(5, 0.11, standardize=True)]


@pytest.mark.parametrize("shape", [(15, 4), (5, 9)], ids=["tall", "wide"])
@pytest.mark.parametrize("estimator", FILTERS, ids=["pcr", "descent", "long_steps"])
def test_filters_and_their_risk_follow_the_definitions(rng, shape, estimator):
    (X, y), weights, beta = table(rng, *shape), rng.uniform(0.5, 2, shape[0]), rng.normal(size=shape[1])
    on_y = np.asarray(jax.jit(lambda X: weights_on_y(X, weights, estimator))(X))
    fit = jr.fit(estimator, X, y, weights=weights)
    assert_close([*fit.coef, fit.df], [*(on_y @ y), np.trace(on_y @ X) + 1], 1e-10)
    assert_close(fit.rss, weights @ (y - jr.predict(fit, X)) ** 2, 1e-10)
    assert_close(jr.linear.weights(estimator, X, weights=weights).slopes, on_y, 1e-10)
    risk = jr.risk(estimator, X, beta, 2.0, weights=weights)
    assert_close([*risk.bias, risk.variance], [*(on_y @ X @ beta - beta), 4 * (on_y**2 / weights).sum()], 1e-10)


DIFFERENTIATED = {
    "pcr": lambda t: jr.PCR(2),
    "descent": lambda t: jr.GradientDescent(6 + t, standardize=True),
    "rate": lambda t: jr.GradientDescent(6, 0.01 + 0.01 * t),
    "bound": lambda t: jr.ConstrainedRidge(0.01 + 0.01 * t, standardize=True),
    "df": lambda t: jr.ConstrainedRidge(df=2 + t),
    "fraction": lambda t: jr.ConstrainedRidge(fraction=0.3 + t),
}


@pytest.mark.thorough
@pytest.mark.parametrize("wide", [False, True], ids=["tall", "wide"])
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_derivatives_to_second_order_where_singular_values_repeat(rng, name, wide):
    # The default learning rate follows the largest singular value, which must then stand alone.
    X = np.column_stack([2 * U, 2 * V, U * V, *([2 * U, 2 * V, U * V + U * (name == "descent")] if wide else [])])
    X = X if wide else np.vstack([X, X])
    if name == "descent" and not wide:
        X = np.column_stack([np.tile(U, 2), np.tile(V, 2), np.tile(U * V, 2), np.tile(U, 2) + np.repeat([1, -1], 4)])
    y, dX, dy = rng.normal(size=len(X)), rng.normal(size=X.shape), rng.normal(size=len(X))

    def outputs(t):
        estimator = DIFFERENTIATED[name](t)
        fit = jr.fit(estimator, X + t * dX, y + t * dy)
        risk = 0 if isinstance(estimator, jr.ConstrainedRidge) else jr.risk(estimator, X + t * dX, dX[0], 1.0).mse
        return fit.coef @ np.arange(1, X.shape[1] + 1) + fit.rss + fit.df + risk

    step = 1e-4
    (_, slope), (_, bend) = jax.jit(lambda t: jax.jvp(jax.value_and_grad(outputs), (t,), (1.0,)))(0.0)
    low, middle, high = outputs(-step), outputs(0.0), outputs(step)
    assert_close(slope, (high - low) / (2 * step), 1e-5)
    assert_close(bend, (high - 2 * middle + low) / step**2, 1e-4)


def test_cutting_between_equal_components_is_flagged():
    with pytest.warns(jr.FitWarning, match="arbitrary"):
        assert jr.fit(jr.PCR(1), np.column_stack([U, V]), U + 2 * V).status.tied_components


def test_pcr_is_refitted_for_loo(rng):
    X, y = table(rng, 12, 3)
    fits = [jr.fit(jr.PCR(1), np.delete(X, row, 0), np.delete(y, row)) for row in range(12)]
    expected = [jr.predict(fit, X[[row]])[0] for row, fit in enumerate(fits)]
    assert_close(jr.cv_predict(jr.PCR(1), X, y, cv=jr.LOO()), expected, 1e-10)


def test_pls_package(reference, prostate):
    for name, standardize in (("pcr", False), ("pcr_scaled", True)):
        fits = jr.path(jr.PCR(standardize=standardize), *prostate[:2])
        assert_close(np.column_stack([fits.intercept, fits.coef])[1:], reference("r/pcr_pls.json")[name], 1e-10)


def test_elements_of_statistical_learning(reference, prostate):
    X, y, X_test, y_test = prostate
    both = np.vstack([X, X_test])
    Z, Z_test = ((part - both.mean(0)) / both.std(0, ddof=1) for part in (X, X_test))
    book = reference("prostate/esl.json")["table_3_3"]
    estimators = {
        "ls": jr.OLS(),
        "best_subset": jr.BestSubset(2),
        "ridge": jr.ConstrainedRidge(df=5 + 1),
        "lasso": jr.Lasso(2 * 67 * book["lasso"]["conventional"]["lambda"]),
        "pcr": jr.PCR(7),
    }
    for name, estimator in estimators.items():
        expected, fit = book[name].get("conventional", book[name]["recomputed"]), jr.fit(estimator, Z, y)
        error = ((jr.predict(fit, Z_test) - y_test) ** 2).mean()
        assert_close([fit.intercept, *fit.coef, error], [*expected["coef"], expected["test_error"]], 1e-9)


@pytest.mark.thorough
def test_every_rival_cuts_variance_in_a_study():
    methods = {
        "ols": jr.OLS(),
        "ridge": jr.ConstrainedRidge(fraction=0.7),
        "lasso": jr.Tuned(jr.Lasso(), jr.KFold(3)),
        "stepwise": jr.Stepwise("forward", "bic"),
        "subset": jr.BestSubset(1),
        "pcr": jr.PCR(2),
    }
    study = jr.simulate(
        jax.random.key(0),
        jr.LinearModel([1.0, 0, 0, 0, 0], n=20, cov=np.diag([3.0, 2, 1, 1, 1])),
        methods,
        replicates=256,
    )
    for name, method in methods.items():
        assert name == "ols" or study.risk(name).variance < study.risk("ols").variance
        assert (study.estimates[name] == 0).any() == (name in ("lasso", "stepwise", "subset"))
        assert_close(jr.fit(method, *study.replicate(3)).coef, study.estimates[name][3], 1e-8)
