import jax
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_close, exact_ridge, relative_error, table

import jaxreg as jr

jitted_fit = jax.jit(jr.fit)


@st.composite
def awkward_problems(draw, shapes=((12, 6), (5, 8), (6, 6))):
    """Integers times powers of two, so that the dependencies are exact."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, p = draw(st.sampled_from(shapes))
    X, y = rng.integers(-9, 10, (n, p)).astype(float), rng.normal(size=n)
    duplicate, total, constant, twin_rows, offset, units, weighted, per_feature = rng.random(8) < 0.35
    X[:, 1] = X[:, 0] if duplicate else X[:, 1]
    X[:, 4] = X[:, 2] + 2 * X[:, 3] if total else X[:, 4]
    X[:, 5] = rng.choice([0, 3]) if constant else X[:, 5]
    X[1] = X[0] if twin_rows else X[1]
    X = (X + offset * 1024 * rng.integers(0, 3, p)) * 2.0 ** (units * rng.integers(-20, 20, p))
    weights = rng.integers(0, 4, n) + np.isin(np.arange(n), (2, 3)) if weighted else np.ones(n)
    lam = rng.choice([0, 1, 64.0], p) if per_feature else rng.choice([0, 2.0**-40, 1, 2.0**20])
    return X, y, weights.astype(float), lam, {"intercept": rng.random() < 0.7, "standardize": rng.random() < 0.3}


def ridge(lam, options):
    return jr.Ridge(jr.PerFeature(lam) if np.ndim(lam) else lam, **options)


def assert_matches(result, X, y, exact):
    assert_close(result.coef, exact.coef)
    assert_close(result.coef * X.std(0), exact.coef * X.std(0))
    assert result.rss == pytest.approx(exact.rss, rel=1e-9, abs=1e-18 * (y @ y))
    assert result.df == pytest.approx(exact.df, abs=1e-9)
    assert result.intercept == pytest.approx(exact.intercept, abs=1e-11 * (1 + abs(X.mean(0)) @ abs(exact.coef)))


@settings(max_examples=120)
@given(awkward_problems())
def test_host_route_equals_the_exact_answer(problem):
    X, y, weights, lam, options = problem
    result = jr.fit(ridge(lam, options), jr.compress(X, y, weights=weights))
    assert_matches(result, X, y, exact_ridge(X, y, lam, weights, **options))


@pytest.mark.thorough
@pytest.mark.parametrize("options", [{}, {"intercept": False, "standardize": True}])
@given(awkward_problems(shapes=((12, 6), (5, 8))))
def test_compiled_route_equals_the_exact_answer(options, problem):
    X, y, weights, lam, _ = problem
    lam = np.broadcast_to(lam, X.shape[1:]) if options else np.max(lam)
    result = jitted_fit(ridge(lam, options), X, y, weights=weights)
    assert_matches(result, X, y, exact_ridge(X, y, lam, weights, **options))


@given(awkward_problems(shapes=((12, 6), (5, 8))))
def test_path_equals_the_exact_answer(problem):
    X, y, weights, *_ = problem
    grid = [0.0, 1e-9, 1.0, 1e9]
    path = jr.path(jr.Ridge(), X, y, grid=grid, weights=weights)
    for index, lam in enumerate(grid):
        point = jax.tree.map(lambda leaf, index=index: np.asarray(leaf)[index], path)
        assert_matches(point, X, y, exact_ridge(X, y, lam, weights))


def householder(X, y, lam):
    p = X.shape[1]
    Q, R = scipy.linalg.qr(
        np.vstack([X - X.mean(0), np.sqrt(X.dtype.type(lam)) * np.eye(p, dtype=X.dtype)]), mode="economic"
    )
    return scipy.linalg.solve_triangular(R, Q[: len(y)].T @ (y - y.mean()))


@pytest.mark.parametrize(("dtype", "conditions"), [(np.float64, [1, 3, 5, 8, 11]), (np.float32, [0, 1, 2, 3, 4])])
@pytest.mark.parametrize("fit", [jr.fit, jitted_fit, None], ids=["eager", "jit", "compressed"])
def test_accuracy_convention(rng, fit, dtype, conditions):
    """With the rows at hand, refinement beats QR every time. Compressed data are one more backward-stable
    method, so they are held to the error that QR makes on most orderings of the rows, not to a lucky one."""
    for digits in conditions:
        for spectrum in (np.logspace(0, -digits, 7), np.r_[np.ones(6), 10.0**-digits]):
            left, right = np.linalg.qr(rng.normal(size=(40, 7)))[0], np.linalg.qr(rng.normal(size=(7, 7)))[0]
            X = (left * spectrum @ right).astype(dtype)
            for noise, lam in [(0, 0.0), (0.1, 0.0), (0.1, 2.0**-20), (0.1, 1.0)]:
                y = (X @ rng.normal(size=7) + noise * rng.normal(size=40)).astype(dtype)
                exact = exact_ridge(X, y, lam).coef
                orders = [np.arange(40)] if fit else [rng.permutation(40) for _ in range(9)]
                qr_error = np.median([relative_error(householder(X[rows], y[rows], lam), exact) for rows in orders])
                result = fit(jr.Ridge(lam), X, y) if fit else jr.fit(jr.Ridge(lam), jr.compress(X, y))
                assert_close(result.coef, exact, max(1e-11 if dtype == np.float64 else 1e-4, 10 * qr_error))


@pytest.mark.parametrize("fit", [jr.fit, jitted_fit], ids=["host", "jit"])
def test_many_blocks_with_weak_directions(rng, fit):
    """Repeating rows is the same as weighting them, and the short version has an exact answer."""
    X, y = table(rng, 30, 9)
    X[:, 0] = X[:, 1] + 1e-3 * rng.normal(size=30)
    X[:, 2] = 0.1
    X[:, 3] = 2 * X[:, 4]
    result = fit(jr.Ridge(0.0), np.tile(X, (1500, 1)), np.tile(y, 1500))
    exact = exact_ridge(X, y, 0.0, np.full(30, 1500))
    assert result.rank == 7
    assert_close(result.coef, exact.coef)
    assert_close(result.rss, exact.rss)


def test_rss_of_a_nearly_exact_fit_keeps_its_digits(rng):
    X, _ = table(rng, 30, 3)
    y = X @ [1, 2, 3] + 1e-7 * rng.normal(size=30)
    for data in [(X, y), (jr.compress(X, y),)]:
        assert_close(jr.fit(jr.OLS(), *data).rss, exact_ridge(X, y).rss, 1e-6)


@pytest.mark.parametrize("shape", [(20, 4), (4, 7)])
def test_each_kind_of_penalty_with_many_targets(rng, shape):
    X, Y = table(rng, *shape, targets=3)
    groups, lams = np.arange(shape[1]) % 2, np.array([0.0, 2.0, 50.0])
    for penalty, per_target in [
        (2.0, [2.0] * 3),
        (jr.PerTarget(lams), lams),
        (jr.PerGroup([0.0, 3.0], groups), [np.array([0.0, 3.0])[groups]] * 3),
    ]:
        result = jr.fit(jr.Ridge(penalty), X, Y)
        exact = [exact_ridge(X, y, lam) for y, lam in zip(Y.T, per_target, strict=True)]
        assert_close(result.coef.T, [each.coef for each in exact])
        assert_close(result.intercept, [each.intercept for each in exact])
        assert_close(np.broadcast_to(result.df, 3), [each.df for each in exact])
        assert_close(jr.predict(result, X), X @ np.asarray(result.coef) + np.asarray(result.intercept))


def test_default_path_runs_from_ols_to_zero_and_predicts(rng):
    X, y = table(rng, 20, 4)
    path = jr.path(jr.Ridge(), X, y)
    assert path.coef.shape == (100, 4) and path.status.ok.all()
    assert_close(path.coef[0], exact_ridge(X, y).coef, 1e-3)
    assert path.df[-1] == pytest.approx(1, abs=5e-3)
    assert_close(jr.predict(path, X[:5])[40], jr.predict(jr.fit(jr.Ridge(path.lam[40]), X, y), X[:5]))
    assert_close(jr.path(jr.OLS(), X, y).coef, [exact_ridge(X, y).coef])


def test_a_grid_multiplies_a_structured_penalty(rng):
    X, y = table(rng, 20, 4)
    factors = np.array([0.0, 1, 2, 3])
    path = jr.path(jr.Ridge(jr.PerFeature(factors)), X, y, grid=[0.5, 8.0])
    assert_close(path.lam, [0.5 * factors, 8 * factors])
    assert_close(path.coef, [exact_ridge(X, y, each * factors).coef for each in (0.5, 8.0)])


def test_one_row_gives_its_own_mean():
    result = jr.fit(jr.Ridge(), [[1.0, 2.0]], [3.0])
    assert_close([*result.coef, result.intercept, result.df, result.rank], [0, 0, 3, 1, 0])


def test_agrees_with_r(reference, prostate):
    X, y, *_ = prostate
    ols = jr.fit(jr.OLS(), X, y)
    assert_close([ols.intercept, *ols.coef], reference("r/lm.json")["ols"]["coef"])
    for case in (each for each in reference("r/glmnet.json")["fits"] if each["alpha"] == 0):
        grid = jr.convert.from_glmnet(case["lambda"], y)
        assert_close(jr.convert.to_glmnet(grid, y), case["lambda"])
        path = jr.path(jr.Ridge(standardize=case["standardize"]), X, y, grid=grid)
        assert_close(np.c_[path.intercept, path.coef], case["coef"], 1e-9)


def test_compressing_keeps_the_total_sum_of_squares_when_rounding_fills_the_rows():
    for seed in range(200):
        rng = np.random.default_rng(seed)
        (X, y), weights = table(rng, 9, 8), np.r_[0, rng.integers(1, 4, 8)]
        X[:, 1], X[:, 2], X[:, 3] = X[:, 0], 0.1, X[:, 4] + 1e-3 * X[:, 3]
        rss = jr.fit(jr.Ridge(1e30), jr.compress(X, y, weights=weights)).rss
        assert_close(rss, weights @ (y - np.average(y, weights=weights)) ** 2, 1e-9)
