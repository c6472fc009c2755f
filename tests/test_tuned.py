import jax
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.stats
from oracles import B, assert_close, exact_ridge, table

import jaxreg as jr
from jaxreg.selection import tuned as tuning

SCHEMES = {
    "loo": jr.LOO(),
    "gcv": jr.GCV(),
    "kfold": jr.KFold(3, jax.random.key(0)),
    "groups": jr.ByGroup([(row % 3, "a") for row in range(21)]),
    "holdout": jr.Holdout(np.arange(21) % 3 == 0),
}


def test_cases():
    fit = jr.fit(jr.Tuned(jr.Ridge(), grid=[0, 1]), *B)
    assert fit.lam == 0 and fit.status.ok
    x, y = [0, 100, 200, 300], [1, 1, 3, 4]
    fit = jr.fit(jr.Tuned(jr.Ridge()), x, y)
    assert int(fit.lam) == 5471
    assert_close(jr.cv_error(jr.Ridge(fit.lam), x, y), 0.58290, 1e-5)


@pytest.mark.parametrize("shape", [(21, 5), (21, 30)], ids=["tall", "wide"])
@pytest.mark.parametrize("cv", SCHEMES.values(), ids=SCHEMES)
def test_each_target_gets_the_global_minimum_in_any_units(rng, shape, cv):
    X, Y = table(rng, *shape, targets=4)
    Y[:, 2], Y[:, 3] = 0.1, rng.normal(size=21)
    tuned = jr.Tuned(jr.Ridge(), cv, per_target=True)
    fit = jr.fit(tuned, X, Y)
    assert fit.status.ok and fit.curve.error.shape == (len(fit.curve.grid), 4)
    dense = jr.cv_curve(jr.Ridge(), X, Y, cv=cv, grid=np.logspace(-6, 7, 2000)).error.min(0)
    assert (jr.cv_error(jr.Ridge(jr.PerTarget(fit.lam)), X, Y, cv=cv) <= dense * (1 + 1e-7) + 1e-25).all()
    assert_close(fit.coef[:, 0], exact_ridge(X, Y[:, 0], float(fit.lam[0])).coef, 1e-9)
    assert_close(jr.predict(fit, X)[:, 2], Y[:, 2])
    for unit in (1e6, 1e-6):
        assert_close(jr.predict(jr.fit(tuned, unit * X, Y), unit * X), jr.predict(fit, X), 1e-8)


def test_noiseless_data_are_not_shrunk(rng):
    X = table(rng, 20, 3)[0]
    assert_close(jr.fit(jr.Tuned(jr.Ridge()), X, X @ [1, 2, 3]).coef, [1, 2, 3], 1e-9)


def test_grid_rules_and_edge(rng):
    (X, Y), grid = table(rng, 30, 8, targets=2), rng.permutation(np.logspace(-3, 4, 30))
    best, cautious = (jr.fit(jr.Tuned(jr.Ridge(), jr.KFold(5), grid, rule), X, Y) for rule in ("min", "1se"))
    error, std_error = best.curve.error, best.curve.std_error
    assert_close(error, jr.cv_curve(jr.Ridge(), X, Y, cv=jr.KFold(5), grid=grid).error.mean(1))
    assert best.lam == grid[error.argmin()]
    assert cautious.lam == grid[error <= error.min() + std_error[error.argmin()]].max() > best.lam
    with pytest.warns(jr.FitWarning, match="edge of the grid"):
        assert jr.fit(jr.Tuned(jr.Ridge(), grid=[1e5, 1e6]), X, Y).status.grid_edge


def test_chunks_of_targets_change_nothing(rng, monkeypatch):
    (X, Y), tuned = table(rng, 21, 3, targets=5), jr.Tuned(jr.Ridge(), jr.KFold(3), per_target=True)
    whole = jr.fit(tuned, X, Y)
    monkeypatch.setattr(tuning, "_MOST_FOLD_CELLS", 20)
    chunked = jr.fit(tuned, X, Y)
    assert_close(chunked.coef, whole.coef, 1e-9)
    assert_close(chunked.curve.error, whole.curve.error)


@pytest.mark.parametrize("shape", [(15, 4), (8, 12)])
def test_evidence_maximises_the_marginal_likelihood(rng, shape):
    X = rng.normal(size=shape) * np.logspace(0, -1.5, shape[1])
    y = X[:, 0] + rng.normal(size=shape[0])
    contrasts = scipy.linalg.null_space(np.ones((1, shape[0]))).T

    def negative_log_likelihood(logs):
        cov = np.exp(logs[0]) * (np.eye(len(y)) + X @ X.T / np.exp(logs[1]))
        return -scipy.stats.multivariate_normal.logpdf(contrasts @ y, cov=contrasts @ cov @ contrasts.T)

    best = scipy.optimize.minimize(negative_log_likelihood, [0, 0], method="Nelder-Mead", tol=1e-11).x[1]
    assert_close(jr.fit(jr.Tuned(jr.Ridge(), jr.Evidence()), X, y).lam, np.exp(best), 1e-5)


def test_refitted_estimators_pick_from_the_grid(rng):
    X, Y = table(rng, 21, 3, targets=2)
    fits = [
        jr.fit(jr.Tuned(each, jr.KFold(3), [0, 0.1, 1, 10, 1e6], per_target=True), X, Y)
        for each in (jr.WeightDecay(), jr.Ridge())
    ]
    assert_close(fits[0].lam, fits[1].lam)
    assert_close(fits[0].coef, fits[1].coef, 1e-8)


def grouped(rng, n, p, targets=()):
    X = rng.normal(size=(n, p))
    return X, X[:, : p // 2] @ rng.normal(size=(p // 2, *targets)) + 0.2 * X[:, p // 2 :] @ rng.normal(
        size=(p // 2, *targets)
    ) + rng.normal(size=(n, *targets))


@pytest.mark.parametrize(
    ("cv", "shape"), [(jr.LOO(), (30, 12)), (jr.LOO(), (20, 24)), (jr.KFold(3), (30, 12)), (jr.GCV(), (30, 12))]
)
def test_free_group_lams_minimise_the_validation_error(rng, cv, shape):
    (X, y), groups = grouped(rng, *shape), np.repeat([0, 1], shape[1] // 2)
    fit = jr.fit(jr.Tuned(jr.Ridge(jr.PerGroup([1, 1], groups)), cv, pull=0), X, y)

    def error(logs):
        return float(jr.cv_error(jr.Ridge(jr.PerGroup(np.exp(logs), groups)), X, y, cv=cv))

    best = scipy.optimize.minimize(error, np.log(fit.lam), method="Nelder-Mead", options={"maxfev": 60})
    assert fit.status.ok and error(np.log(fit.lam)) < best.fun * (1 + 1e-5)
    assert_close(fit.coef, exact_ridge(X, y, np.asarray(fit.lam)[groups]).coef, 1e-9)


@pytest.mark.thorough
def test_group_lams_per_target_equal_separate_fits_and_zeros_stay(rng):
    (X, Y), penalty = grouped(rng, 60, 12, (2,)), jr.PerGroup([0, 1, 1], [0] + [1] * 5 + [2] * 6)
    Y = np.c_[Y, np.ones(60)]
    fit = jr.fit(jr.Tuned(jr.Ridge(penalty), jr.Evidence(), per_target=True), X, Y)
    assert (
        fit.status.ok
        and fit.lam.shape == (3, 3)
        and (fit.lam[0] == 0).all()
        and (fit.lam[2, :2] > fit.lam[1, :2]).all()
    )
    assert_close(fit.coef[:, 1], jr.fit(jr.Tuned(jr.Ridge(penalty), jr.Evidence()), X, Y[:, 1]).coef, 1e-6)


@pytest.mark.thorough
def test_the_default_pull_keeps_many_lams_from_overfitting(rng):
    X, noise = rng.normal(size=(150, 50, 30)), rng.normal(size=(150, 50))
    dense = 0.3 * rng.normal(size=(150, 30))
    per_feature = jr.Ridge(jr.PerFeature(np.ones(30)))
    fit = jax.jit(jax.vmap(lambda tuned, X, y: jr.fit(tuned, X, y).coef, (None, 0, 0)))

    def risks(tuned, beta):
        return 1 + ((fit(tuned, X, np.einsum("rnp,rp->rn", X, beta) + noise) - beta) ** 2).sum(1)

    one, default, free = (
        risks(each, dense) for each in (jr.Tuned(jr.Ridge()), jr.Tuned(per_feature), jr.Tuned(per_feature, pull=0.0))
    )
    assert free.mean() > 1.1 * one.mean()
    assert default.mean() < one.mean() * 1.002
    sparse = 2.0 * (np.arange(30) < 3) + 0 * dense
    assert risks(jr.Tuned(per_feature), sparse).mean() < 0.95 * risks(jr.Tuned(jr.Ridge()), sparse).mean()


def test_validation_estimates_prediction_error_and_chooses_the_shrinkage(rng):
    X, beta = rng.normal(size=(60, 10)), rng.normal(size=10) / 4
    Y = (X @ beta)[:, None] + rng.normal(size=(60, 2000))
    exact = jr.risk(jr.Ridge(10.0), X, beta, 1.0, at=X).prediction_error
    assert jr.cv_error(jr.Ridge(10.0), X, Y).mean() == pytest.approx(float(exact), rel=0.06)
    coef = jr.fit(jr.Tuned(jr.Ridge(), per_target=True), X, Y).coef
    assert ((coef.T - beta) ** 2).sum(1).mean() < jr.risk(jr.OLS(), X, beta, 1.0).mse


TWO_GROUPS = jr.Ridge(jr.PerGroup([1.0, 1.0], [0, 0, 1, 1]))


@pytest.mark.thorough
def test_the_derivative_through_group_lams_is_that_of_the_value():
    total = jax.jit(lambda X, y: jr.fit(jr.Tuned(TWO_GROUPS, jr.KFold(3)), X, y).coef.sum())
    gradient = jax.jit(jax.grad(total, 1))
    for rng in map(np.random.default_rng, range(12)):
        X = rng.normal(size=(30, 4))
        y = X @ [1, 1, 0.1, 0.1] + rng.normal(size=30)
        assert_close(gradient(X, y), [(total(X, y + h) - total(X, y - h)) / 2e-4 for h in 1e-4 * np.eye(30)], 1e-4)


@pytest.mark.thorough
def test_a_constant_target_keeps_the_shared_lam(rng):
    X, y = table(rng, 30, 4)
    fit = jr.fit(jr.Tuned(TWO_GROUPS, per_target=True), X, np.c_[y, np.full(30, 0.1)])
    assert fit.status.ok
    assert_close(fit.lam[:, 1], [fit.curve.chosen[1]] * 2)


def test_free_lams_have_no_one_standard_error_rule(rng):
    with pytest.raises(ValueError, match="order of shrinkage"):
        jr.fit(jr.Tuned(TWO_GROUPS, rule="1se"), *table(rng, 30, 4))


@pytest.mark.parametrize(("signal", "units"), [(10, 1), (1e3, 1), (1, 1e3)])
def test_a_useless_group_is_shrunk_where_the_error_is_flat_at_the_shared_lam(rng, signal, units):
    groups = np.arange(80) // 20 > 0
    X = rng.normal(size=(200, 80)) + 0.5 * rng.normal(size=(200, 1))
    Y = signal * X[:, :20] @ rng.normal(size=(20, 12)) + rng.normal(size=(200, 12))
    X[:, 20:] *= units
    tuned = jr.Tuned(jr.Ridge(jr.PerGroup([1, 1], groups.astype(int))), jr.KFold(5), per_target=True)
    useless, unshrunk = (fit.coef[20:] for fit in (jr.fit(tuned, X, Y), jr.fit(jr.OLS(), X, Y)))
    assert ((useless**2).sum(0) < 0.25 * (unshrunk**2).sum(0)).all()


def test_more_free_lams_than_the_rows_can_judge_keep_the_shared_one(rng):
    X, y = table(rng, 12, 24)
    fit = jr.fit(jr.Tuned(jr.Ridge(jr.PerFeature(np.ones(24)))), X, y)
    assert fit.status.ok
    assert_close(fit.coef, jr.fit(jr.Tuned(jr.Ridge()), X, y).coef, 1e-8)
